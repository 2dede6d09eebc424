// Who needs you, what failed, what finished, and what it cost.

import { get, path, post } from "../core/api.js";
import { fill, h, keyed, more, refill } from "../core/dom.js";
import { allAgents, endedBadly, fleet, inbox, isBusy, reloadOn, watch } from "../core/fleet.js";
import { advice, counted, dollars, plain } from "../core/format.js";
import { agentPlace } from "../core/places.js";
import { attempt, empty, firstAgent, problemBox, showProblem } from "../parts/feedback.js";
import { icon } from "../parts/icons.js";
import { markdown } from "../parts/markdown.js";
import { cardHead, requestList } from "../parts/requests.js";
import { retryButton } from "../parts/retry.js";
import { badge, costOf, doing, outcomeLook, stateLook, workLooks } from "../parts/state.js";

const PAGE = 12;
const PREVIEW_CHARS = 1500;

/** @type {View} */
export function inboxView(_, signal) {
  const [tiles, nothing] = [h("div", "tiles"), h("div")];
  const [requests, showRequests] = requestList();
  const [stuck, failures, results] = [h("div", "cards"), h("div", "cards"), h("div", "cards")];
  const showStuck = keyed(stuck, (/** @type {Agent} */ agent) => agent.id + agent.waiting_on, stuckCard);
  const showFailures = keyed(
    failures,
    (/** @type {Agent} */ agent) => agent.id + agent.failure,
    failureCard,
    updateFailure,
  );
  const showResults = keyed(results, (/** @type {Agent} */ agent) => agent.id, resultCard, updateResult);
  let [requestRoom, failureRoom, resultRoom] = [4 * PAGE, PAGE, PAGE];
  const moreWaiting = more("Show more", () => ((requestRoom += 4 * PAGE), draw()), signal);
  const moreFailures = more("Show more", () => ((failureRoom += PAGE), draw()), signal);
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
  const failuresPart = h(
    "section",
    null,
    h("div", "section-title", h("h2", null, "Failed"), h("span", "muted", "until retried, or sent a new message")),
    failures,
    moreFailures,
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
    showFailures(box.failed.sort((a, b) => finishedAt(b) - finishedAt(a)).slice(0, failureRoom));
    box.unread.sort((a, b) => +endedBadly(b) - +endedBadly(a) || finishedAt(b) - finishedAt(a));
    showResults(box.unread.slice(0, resultRoom));
    waitingPart.hidden = !box.waiting;
    failuresPart.hidden = !box.failed.length;
    moreFailures.hidden = box.failed.length <= failureRoom;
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
  return h("div", "page narrow", h("h1", null, "Inbox"), tiles, waitingPart, failuresPart, resultsPart, nothing);
}

/** One that is at work again would jump at every step. @param {Agent} agent */
const finishedAt = (agent) => (isBusy(agent) ? 0 : agent.active_at);

const allClear = () =>
  empty(
    "done",
    "Nothing needs you",
    "Approvals, questions, failures and results arrive here, and are counted in the tab's title.",
  );

/** @param {ReturnType<typeof inbox>} box @param {Cost | undefined | null} day */
function tilesFor({ waiting, failed, unread }, day) {
  const working = allAgents().filter((agent) => agent.state === "working").length;
  const notOk = failed.length + unread.filter(endedBadly).length;
  // The ledger's days are the supervisor's, which may not be this browser's.
  const isToday = !day || day.name === new Date().toLocaleDateString("sv");
  const cap = day?.cap_usd ? `of ${dollars(day.cap_usd)} a day` : "across the fleet";
  const notional = day?.notional_usd ? `; ${dollars(day.notional_usd)} on subscriptions, not billed` : "";
  return [
    [
      "Need you",
      waiting,
      waiting ? "held up until you act" : "nobody is held up",
      "#/fleet?state=needs-you",
      waiting && "warn",
    ],
    [
      "Finished",
      failed.length + unread.length,
      notOk ? `${notOk} did not end ok` : "unread",
      `#/fleet?state=${failed.length ? "failed" : "unread"}`,
    ],
    ["Working", working, `of ${counted(fleet.agents.size, "agent")}`, "#/fleet?state=working"],
    [
      isToday ? "Cost today" : `Cost on ${day?.name}`,
      day === null ? "…" : dollars(day?.known_usd ?? 0, day?.estimated_usd),
      (day?.cost_usd === null ? "and more, unpriced" : cap) + notional,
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
  const element = h("article", { class: "card request", "data-item": true, tabindex: -1 });
  // What has no cause may be a program that could not start, which has no message to retry.
  const start = () => attempt(element, problem, () => post(path`/agents/${agent.name}/start`));
  const actions = [
    isTerminal && h("a", { class: "button", href: agentPlace(agent.name) }, "Open its terminal"),
    agent.cause
      ? retryButton(agent, element, problem)
      : !isTerminal && h("button", { "data-key": "r", onclick: start }, "Try again"),
  ];
  fill(
    element,
    cardHead(agent.name, badge(stateLook(agent)), agent.active_at, ""),
    h("p", "question", advice(agent.cause ? `Waiting on ${doing(agent)}` : doing(agent))),
    h("div", "actions", actions),
    problem,
  );
  return element;
}

const failureCard = () => h("article", { class: "card failed", "data-item": true, tabindex: -1 });

/** @param {HTMLElement} card @param {Agent} agent */
function updateFailure(card, agent) {
  refill(card, [agent.outcome, agent.error, stateLook(agent), costOf(agent), finishedAt(agent)], () => {
    const problem = problemBox();
    const states = [badge(outcomeLook(agent.outcome ?? "failed")), agent.state !== "done" && badge(stateLook(agent))];
    return [
      cardHead(agent.name, states, agent.active_at),
      agent.error && h("pre", "code failure", plain(agent.error)),
      h("div", "actions", h("span", "muted meta", costOf(agent)), retryButton(agent, card, problem), waysIn(agent)),
      problem,
    ];
  });
}

/** @param {Agent} agent */
const waysIn = ({ name, branch }) => [
  branch && h("a", { class: "button", href: agentPlace(name, "changes") }, icon("branch"), "Review"),
  h("a", { class: "button", href: agentPlace(name, "conversation") }, "Open"),
];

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
      cardHead(agent.name, [look, ...workLooks(agent)].map(badge), agent.active_at),
      preview,
      h(
        "div",
        "actions",
        h("span", "muted meta", costOf(agent)),
        h("button", { class: "quiet", "data-key": "e", onclick: markRead }, "Mark read"),
        waysIn(agent),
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
