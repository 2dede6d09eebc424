// Who needs you, what finished, and what it cost.

import { get, path, post } from "../core/api.js";
import { fill, h, keyed, more, refill } from "../core/dom.js";
import { allAgents, endedBadly, fleet, inbox, isBusy, reloadOn, watch } from "../core/fleet.js";
import { advice, counted, dollars, plain } from "../core/format.js";
import { agentPlace } from "../core/places.js";
import { attempt, empty, firstAgent, problemBox, showProblem } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";
import { markdown } from "../parts/markdown.js";
import { cardHead, requestList } from "../parts/requests.js";
import { badge, costOf, doing, outcomeLook, stateLook } from "../parts/state.js";

const PAGE = 12;
const PREVIEW_CHARS = 1500;

/** @type {View} */
export function inboxView(_, signal) {
  const [tiles, nothing] = [h("div", "tiles"), h("div")];
  const [requests, showRequests] = requestList();
  const [stuck, results] = [h("div", "cards"), h("div", "cards")];
  const showStuck = keyed(stuck, (/** @type {Agent} */ agent) => agent.id + agent.waiting_on, stuckCard);
  const showResults = keyed(results, (/** @type {Agent} */ agent) => agent.id, resultCard, updateResult);
  let [requestRoom, resultRoom] = [4 * PAGE, PAGE];
  const moreWaiting = more("Show more", () => ((requestRoom += 4 * PAGE), draw()), signal);
  const moreResults = more("Show more", () => ((resultRoom += PAGE), draw()), signal);

  const problem = problemBox();
  const readAll = h(
    "button",
    { class: "quiet", onclick: () => attempt(readAll, problem, markAllRead) },
    "Mark all read",
  );
  const waitingPart = h(
    "section",
    null,
    h("div", "section-title", h("h2", null, "Needs you")),
    requests,
    stuck,
    moreWaiting,
  );
  const resultsPart = h(
    "section",
    null,
    h("div", "section-title", h("h2", null, "Finished"), readAll),
    problem,
    results,
    moreResults,
  );
  /** @type {Cost | undefined | null} null until it is known */
  let lastDay = null;

  function draw() {
    const box = inbox();
    const figures = tilesFor(box, lastDay);
    refill(tiles, figures, () => figures.map(tile));
    showRequests(box.requests.slice(0, requestRoom));
    showStuck(box.stuck.slice(0, requestRoom));
    box.unread.sort((a, b) => +endedBadly(b) - +endedBadly(a) || finishedAt(b) - finishedAt(a));
    showResults(box.unread.slice(0, resultRoom));
    waitingPart.hidden = !box.waiting;
    resultsPart.hidden = !box.unread.length;
    moreWaiting.hidden = Math.max(box.requests.length, box.stuck.length) <= requestRoom;
    moreResults.hidden = box.unread.length <= resultRoom;
    refill(
      nothing,
      [!box.count, !fleet.agents.size],
      () => !box.count && (fleet.agents.size ? allClear() : firstAgent()),
    );
  }

  watch(signal, draw);
  reloadOn(
    signal,
    () => fleet.seq,
    async () => ((lastDay = (await get("/costs?by=day")).at(-1)), draw()),
    1000,
  );
  return h("div", "page narrow", h("h1", null, "Inbox"), tiles, waitingPart, resultsPart, nothing);
}

/** One that is at work again would jump at every step. @param {Agent} agent */
const finishedAt = (agent) => (isBusy(agent) ? 0 : agent.active_at);

const allClear = () =>
  empty(
    "done",
    "Nothing needs you",
    "Approvals, questions and results arrive here, and are counted in the tab's title.",
  );

/** @param {ReturnType<typeof inbox>} box @param {Cost | undefined | null} day */
function tilesFor({ waiting, unread }, day) {
  const working = allAgents().filter((agent) => agent.state === "working").length;
  const failed = unread.filter(endedBadly).length;
  // The ledger's days are the supervisor's, which may not be this browser's.
  const isToday = !day || day.name === new Date().toLocaleDateString("sv");
  const cap = day?.cap_usd ? `of ${dollars(day.cap_usd)} a day` : "across the fleet";
  return [
    [
      "Need you",
      waiting,
      waiting ? "held up until you act" : "nobody is held up",
      "#/fleet?state=needs-you",
      waiting && "warn",
    ],
    ["Finished", unread.length, failed ? `${failed} did not end ok` : "unread", "#/fleet?state=unread"],
    ["Working", working, `of ${counted(fleet.agents.size, "agent")}`, "#/fleet?state=working"],
    [
      isToday ? "Cost today" : `Cost on ${day?.name}`,
      day === null ? "…" : dollars(day?.known_usd ?? 0),
      day?.cost_usd === null ? "and more, unpriced" : cap,
      "#/activity",
    ],
  ];
}

/** @param {(string | number | undefined)[]} figure */
const tile = ([label, value, note, href, tone]) =>
  h(
    "a",
    { class: `tile ${tone || ""}`, href },
    h("span", null, label),
    h("strong", null, value),
    h("span", "muted", note),
  );

/** Blocked on a person, with no request to decide. @param {Agent} agent */
function stuckCard(agent) {
  const problem = problemBox();
  const isTerminal = agent.kind === "terminal" && agent.worker_runtime;
  const retry = () => attempt(element, problem, () => post(path`/agents/${agent.name}/start`));
  const action = isTerminal
    ? h("a", { class: "button", href: agentPlace(agent.name) }, "Open its terminal")
    : h("button", { onclick: retry }, "Try again");
  const element = h(
    "article",
    { class: "card request", "data-item": true, tabindex: -1 },
    cardHead(agent.name, badge(stateLook(agent)), agent.active_at, ""),
    h("p", "question", advice(doing(agent))),
    h("div", "actions", action),
    problem,
  );
  return element;
}

const resultCard = () => h("article", { class: "card result", "data-item": true, tabindex: -1 });

/** @param {HTMLElement} card @param {Agent} agent */
function updateResult(card, agent) {
  // If it is still unread once marked, there is a later reply to show.
  const atRest = agent.state !== "working";
  refill(card, [agent.outcome, agent.state, atRest && agent.active_at, agent.read_at, fleet.connections], () => {
    const [preview, problem, through] = [h("div", "preview"), problemBox(), fleet.seq];
    get(path`/agents/${agent.name}/messages?peek=true&last=${Math.min(agent.queued, 100) + 3}`).then(
      (entries) => fill(preview, previewOf(entries)),
      (error) => fleet.link === "live" && showProblem(problem, error),
    );
    const markRead = () => attempt(card, problem, () => post(path`/agents/${agent.name}/read`, { through }));
    // With a message still open, the outcome is that of an earlier one.
    const look = agent.outcome && !isBusy(agent) ? outcomeLook(agent.outcome) : stateLook(agent);
    return [
      cardHead(agent.name, badge(look), agent.active_at),
      preview,
      h(
        "div",
        "actions",
        h("span", "muted meta", costOf(agent)),
        h("button", { class: "quiet", "data-key": "e", onclick: markRead }, "Mark read"),
        agent.branch && h("a", { class: "button", href: agentPlace(agent.name, "changes") }, icon("branch"), "Review"),
        h("a", { class: "button", href: agentPlace(agent.name, "conversation") }, "Open"),
      ),
      problem,
    ];
  });
}

/** @param {Entry[]} entries */
function previewOf(entries) {
  const last = entries.findLast((entry) => entry.role === "assistant" || (entry.role === "roost" && entry.status));
  if (!last) return h("p", "muted", "Open it to read the conversation.");
  const text = last.text.length > PREVIEW_CHARS ? `${last.text.slice(0, PREVIEW_CHARS)}…` : last.text;
  return last.role === "roost" ? h("pre", "code failure", plain(text)) : markdown(text);
}

async function markAllRead() {
  const [through, names] = [fleet.seq, inbox().unread.map((agent) => agent.name)];
  const work = async () => {
    for (let name; (name = names.pop());) await post(path`/agents/${name}/read`, { through });
  };
  await Promise.all([work(), work(), work(), work()]);
}
