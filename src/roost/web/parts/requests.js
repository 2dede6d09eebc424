// Open requests: exactly what is asked, and the ways to decide it.

import { path, post } from "../core/api.js";
import { h, keyed } from "../core/dom.js";
import { agentNamed, holdsUp } from "../core/fleet.js";
import { age, counted, exact, inSlabs } from "../core/format.js";
import { agentPlace, drafts } from "../core/places.js";
import { AT_ONCE, hunks } from "./diff.js";
import { attempt, problemBox } from "./feedback.js";
import { icon } from "./icons.js";
import { badge, stateLook } from "./state.js";

const SETTLING_MS = 500;
const LONGEST_CHANGE = 100_000; // characters that are worth colouring
const FILE_TITLE = /^(write_file|edit_file|delete|move) \//;
const TALL = 10; // lines, of which some may be off the screen

/** @returns {[HTMLElement, (requests: OpenRequest[]) => void]} */
export function requestList() {
  const list = h("div", "cards");
  const show = keyed(list, (/** @type {OpenRequest} */ request) => request.id, card);
  /** @type {string[] | undefined} */
  let before;
  return [
    list,
    (requests) => {
      show(requests);
      requests.forEach(({ id }, index) => before && before[index] !== id && settle(list.children[index]));
      before = requests.map(({ id }) => id);
    },
  ];
}

/** @type {WeakMap<Element, number>} */
const settlings = new WeakMap();

/** It has come to where another may have been, so a click or a key meant for that one must do nothing. @param {Element} card */
function settle(card) {
  card.classList.add("settling");
  clearTimeout(settlings.get(card));
  settlings.set(
    card,
    setTimeout(() => card.classList.remove("settling"), SETTLING_MS),
  );
}

/** @param {OpenRequest} request */
function card(request) {
  const isQuestion = request.kind === "question";
  const problem = problemBox();
  const words = h("textarea", {
    rows: 1,
    "data-key": "/",
    "aria-label": isQuestion ? "Your answer" : "A reason for denying",
    placeholder: isQuestion ? "Your answer" : "Why, if you deny it",
    oninput: () => drafts.set(request.id, words.value),
    onkeydown: (/** @type {KeyboardEvent} */ event) =>
      isQuestion && isPlainEnter(event) && (event.preventDefault(), answer()),
  });
  words.value = drafts.get(request.id) ?? "";

  /** @param {string} decision @param {object} [body] */
  const decide = (decision, body) =>
    attempt(element, problem, async () => {
      await post(path`/requests/${request.id}/${decision}`, body);
      drafts.set(request.id, null);
    });
  const answer = () => (words.value.trim() ? decide("answer", { text: words.value }) : words.focus());
  /** The second half of a double click may land on the next card. @param {object} body */
  const approving = (body) => (/** @type {MouseEvent} */ event) => event.detail < 2 && decide("approve", body);
  const always = {
    class: "quiet",
    title: `Also allow ${request.pattern} from now on`,
    onclick: approving({ always: true }),
  };

  const element = h(
    "article",
    { class: "card request", "data-item": true, tabindex: -1, "aria-label": `${request.agent}: ${request.kind}` },
    cardHead(request.agent, badge(stateLook({ state: "blocked", reason: request.kind })), request.created_at),
    isQuestion ? h("p", "question", inSlabs(request.text, exact)) : subject(request),
    h(
      "div",
      "actions",
      words,
      !isQuestion &&
        request.pattern &&
        holdsUp(request) &&
        h("button", always, request.pattern.includes("(") ? "Always allow" : "Always allow this tool"),
      h(
        "button",
        { "data-key": "d", onclick: () => decide("deny", { reason: words.value || null }) },
        isQuestion ? "Decline" : "Deny",
      ),
      isQuestion
        ? h("button", { class: "primary", onclick: answer }, "Answer")
        : h("button", { class: "primary", "data-key": "a", onclick: approving({}) }, icon("check"), "Approve"),
    ),
    problem,
  );
  return element;
}

/** It is never cut short or put in a box that scrolls, where the end of a command could hide. @param {OpenRequest} request */
function subject({ tool, text }) {
  const [first, ...rest] = text.split("\n");
  const isChange = tool !== "exec" && FILE_TITLE.test(first) && text.includes("\n@@");
  if (isChange && rest.length <= AT_ONCE && text.length <= LONGEST_CHANGE) {
    return text.split(/\n(?=(?:write_file|edit_file|delete|move) \/)/).map((part) => {
      const [title, ...lines] = part.split("\n");
      const name = title.replace(/ \([^(]*\)$/, "");
      return h("div", "file", h("div", "file-title", h("span", "path", exact(title))), hunks(lines, name, true));
    });
  }
  return [
    h("pre", tool === "exec" ? "code command" : "code", inSlabs(text, exact)),
    rest.length >= TALL && h("p", "muted", `${counted(rest.length + 1, "line")} in all`),
  ];
}

/** @param {string} name @param {Child} status @param {number} time */
export function cardHead(name, status, time, tab = "conversation") {
  const group = agentNamed(name)?.group;
  const link = h("a", { class: "name", href: agentPlace(name, tab), "data-key": "Enter" }, name);
  return h(
    "header",
    null,
    link,
    status,
    group && h("span", "chip", exact(group)),
    h("span", "when", age(time, " ago")),
  );
}

/** On a touch screen, Enter is the only way to begin a new line. @param {KeyboardEvent} event */
export const isPlainEnter = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches;
