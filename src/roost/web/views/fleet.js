// Every agent, children under their parents, those who need you first.

import { h, keyed, more, refill } from "../core/dom.js";
import { allAgents, endedBadly, fleet, hasFailedYou, isBusy, needsYou, watch } from "../core/fleet.js";
import { age, counted, dollars, NOTIONAL, plain, total } from "../core/format.js";
import { agentPlace, remember } from "../core/places.js";
import { empty, firstAgent } from "../parts/feedback.js";
import { groupPicker } from "../parts/groups.js";
import { icon } from "../parts/icons.js";
import { currentStep, progress } from "../parts/plan.js";
import { badge, doing, gist, outcomeLook, stateLook, workLooks } from "../parts/state.js";

const PAGE = 60;
const COLUMNS = ["Agent", "State", "Now", "Branch", "Queue", "Cost", "Age"];

/** @type {[value: string, label: string, test: (agent: Agent) => boolean][]} */
const STATES = [
  ["", "All", () => true],
  ["needs-you", "Need you", needsYou],
  ["working", "Working", (agent) => agent.state === "working"],
  ["waiting", "Waiting", (agent) => agent.state === "blocked" && !needsYou(agent)],
  ["unread", "Unread", (agent) => agent.unread],
  ["failed", "Failed", (agent) => !!agent.failure || (!isBusy(agent) && endedBadly(agent))],
  ["done", "Done", (agent) => agent.state === "done" && !endedBadly(agent)],
  ["idle", "Idle", (agent) => agent.state === "idle"],
  ["exited", "Stopped", (agent) => agent.state === "exited"],
  ["unknown", "Unknown", (agent) => agent.state === "unknown"],
];

/** @typedef {{ agent: Agent, depth: number, matches: boolean }} Row */

/** @type {View} */
export function fleetView({ query }, signal) {
  const filter = { state: query.get("state") ?? "", group: query.get("group") ?? "", text: query.get("text") ?? "" };
  let room = PAGE;
  /** @param {Partial<typeof filter>} change */
  const narrow = (change) => {
    remember(Object.assign(filter, change));
    room = PAGE;
    draw();
  };
  const search = h("input", {
    type: "search",
    value: filter.text,
    placeholder: "Filter agents",
    "aria-label": "Filter agents",
    "data-key": "/",
    oninput: () => narrow({ text: search.value }),
  });
  const chips = STATES.map(([state, label]) =>
    h("button", { onclick: () => narrow({ state }) }, label, h("span", "count")),
  );
  const [rows, summary, nothing] = [h("div", "rows"), h("span", "muted"), h("div")];
  const showRows = keyed(rows, (/** @type {Row} */ { agent }) => agent.id, rowFor, updateRow);
  const rest = more("Show more", () => ((room += 2 * PAGE), draw()), signal);
  const table = h(
    "div",
    "table",
    h(
      "div",
      { class: "row head", "aria-hidden": "true" },
      COLUMNS.map((name) => h("span", name.toLowerCase(), name)),
    ),
    rows,
    rest,
  );

  function draw() {
    const words = filter.text.toLowerCase().split(/\s+/).filter(Boolean);
    const found = allAgents().filter(
      (agent) => (!filter.group || agent.group === filter.group) && mentions(agent, words),
    );
    let matching = found;
    STATES.forEach(([state, , test], index) => {
      const these = found.filter(test);
      if (state === filter.state) matching = these;
      chips[index].ariaPressed = String(state === filter.state);
      chips[index].hidden = !these.length && state !== filter.state && index > 2;
      chips[index].children[0].textContent = String(these.length);
    });
    const listed = families(new Set(matching));
    showRows(listed.slice(0, room));
    rest.hidden = listed.length <= room;
    table.hidden = !listed.length;
    summary.textContent = `${counted(matching.length, "agent")} · ${spentBy(filter.group)}`;
    refill(
      nothing,
      [!listed.length, !fleet.agents.size],
      () => !listed.length && (fleet.agents.size ? noMatch() : firstAgent()),
    );
  }

  watch(signal, draw);
  const groups = groupPicker(filter.group, signal, (group) => narrow({ group }));
  const toolbar = h(
    "div",
    "toolbar",
    h("div", "segments", chips),
    h("label", "search", icon("search"), search),
    groups,
  );
  return h("div", "page", h("div", "page-title", h("h1", null, "Fleet"), summary), toolbar, table, nothing);
}

/** Whatever else is filtered, and whoever is in the group now. @param {string} group */
function spentBy(group) {
  const costs = fleet.costs.filter((cost) => !group || cost.name === group);
  const unpriced = costs.some((cost) => cost.cost_usd === null) ? ", and more that is unpriced" : "";
  return `the ${group ? "group" : "fleet"} has spent ${total(costs)}${unpriced}`;
}

const noMatch = () => empty("search", "No agent matches", "Try fewer words, or another state or group.");

/** @param {Agent} agent @param {string[]} words */
function mentions(agent, words) {
  if (!words.length) return true;
  const { name, group, branch, kind, model, runtime, spec } = agent;
  const text = [name, group, branch, kind, model, runtime, spec.description, spec.program, doing(agent), agent.error]
    .join(" ")
    .toLowerCase();
  return words.every((word) => text.includes(word));
}

/** A parent that does not match is listed all the same if a child does. @param {Set<Agent>} matching */
function families(matching) {
  const agents = allAgents();
  const byName = new Map(agents.map((agent) => [agent.name, agent]));
  // A removed parent's name may have been taken since, but only by someone younger.
  const children = Map.groupBy(agents, (agent) => {
    const parent = byName.get(agent.parent ?? "");
    return parent && parent !== agent && parent.created_at <= agent.created_at ? parent : null;
  });
  /** @param {Agent} agent @param {number} depth @returns {Row[]} */
  const family = (agent, depth) => {
    const below = (children.get(agent) ?? []).flatMap((child) => family(child, depth + 1));
    return below.length || matching.has(agent) ? [{ agent, depth, matches: matching.has(agent) }, ...below] : [];
  };
  const found = (children.get(null) ?? []).reverse().map((agent) => family(agent, 0));
  const ranked = found.map((rows) => ({
    rows,
    rank: rows.reduce((most, row) => Math.max(most, urgency(row.agent)), 0),
  }));
  return ranked.sort((a, b) => b.rank - a.rank).flatMap(({ rows }) => rows);
}

/** @param {Agent} agent */
const urgency = (agent) => (needsYou(agent) ? 4 : hasFailedYou(agent) ? 3 : isBusy(agent) ? 2 : +agent.unread);

/** @param {Row} row */
const rowFor = ({ agent }) =>
  h(
    "a",
    { class: "row", href: agentPlace(agent.name), "data-item": true },
    COLUMNS.map((name) => h("span", name.toLowerCase())),
  );

/** Cell by cell, so that a spinner keeps turning and a click is not lost. @param {HTMLElement} element @param {Row} row */
function updateRow(element, { agent, depth, matches }) {
  const [name, state, now, branch, queue, cost, since] = element.children;
  const look = stateLook(agent);
  const [step, news] = [currentStep(agent.plan), gist(agent) || agent.error || agent.warnings[0]];
  const parts = agent.state === "working" ? [step, news] : [news, step]; // what holds it up must not be cut off
  const text = parts.filter(Boolean).join(" · ") || agent.spec.description || "";
  const failed = agent.failure && agent.state !== "done" && outcomeLook(agent.outcome ?? "failed"); // which the state hides
  element.classList.toggle("context", !matches);
  element.style.setProperty("--depth", String(depth));
  refill(name, [agent.name, depth, agent.unread, agent.group], () => [
    depth > 0 && icon("child"),
    h("span", "name", agent.name),
    agent.unread && h("span", { class: "dot unread", role: "img", "aria-label": "unread", title: "Unread" }),
    !depth && agent.group && h("span", "chip", plain(agent.group)),
  ]);
  refill(state, look, () => badge(look));
  const looks = [...(failed ? [failed] : []), ...workLooks(agent)];
  refill(now, [text, looks, agent.plan], () => [
    looks.map((one) => [badge(one), " "]),
    step && [progress(agent.plan), " "],
    plain(text.slice(0, 300)),
  ]);
  now.setAttribute("title", plain([agent.error, step, doing(agent)].filter(Boolean).join("\n")));
  refill(branch, agent.branch, () => agent.branch && [icon("branch"), h("span", null, plain(agent.branch))]);
  refill(queue, agent.queued, () => agent.queued > 0 && [agent.queued, h("span", "phone-only", " queued")]);
  refill(cost, [agent.cost_usd, agent.estimated_usd, agent.notional_usd], () => [
    agent.cost_usd === null && h("span", "phone-only", "cost "),
    dollars(agent.cost_usd, agent.estimated_usd),
    agent.notional_usd > 0 &&
      h(
        "div",
        { class: "muted", title: NOTIONAL },
        agent.notional_usd === agent.cost_usd ? "notional" : "part notional",
      ),
  ]);
  refill(since, agent.created_at, () => age(agent.created_at));
}
