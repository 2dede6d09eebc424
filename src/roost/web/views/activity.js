// Cost over time, and who was working, blocked or idle.

import { get, path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { agentNamed, allAgents, fleet, reloadOn } from "../core/fleet.js";
import { counted, estimatedPart, NOTIONAL, plain, sum, total } from "../core/format.js";
import { agentPlace, remember } from "../core/places.js";
import { costChart, lanes, legend, ranking } from "../parts/charts.js";
import { firstAgent, problemBox, showProblem } from "../parts/feedback.js";
import { groupPicker } from "../parts/groups.js";

const RANGES = new Map(
  Object.entries({ "5m": 300, "15m": 900, "1h": 3600, "6h": 21600, "24h": 86400, "7d": 604800, "30d": 2592000 }),
);
const LANES = 60;

/** @type {View} */
export function activityView({ query }, signal) {
  const title = h("h1", null, "Activity");
  if (!fleet.agents.size && !fleet.costs.length) return h("div", "page", title, firstAgent());
  const choice = {
    range: RANGES.has(query.get("range") ?? "") ? String(query.get("range")) : fittingRange(),
    group: query.get("group") ?? "",
  };
  const [cost, timeline, byGroup, byAgent] = [1, 2, 3, 4].map(() => h("section", "card"));
  const problem = problemBox();
  let asked = 0;

  async function load() {
    const mine = ++asked;
    for (const chip of chips) chip.ariaPressed = String(chip.textContent === choice.range);
    const inGroup = choice.group && path`&group=${choice.group}`;
    const stretch = path`/timeline?seconds=${RANGES.get(choice.range) ?? 0}&agents=${LANES}`;
    try {
      /** @type {[Timeline, Cost[], Cost[]]} */
      const [found, groups, agents] = await Promise.all([
        get(stretch + inGroup),
        get(`/costs?by=group${inGroup}`),
        get(`/costs?by=agent${inGroup}`),
      ]);
      if (mine === asked) draw(found, groups, agents);
    } catch (error) {
      if (fleet.link === "live") showProblem(problem, error);
    }
  }

  /** @param {Timeline} found @param {Cost[]} groups @param {Cost[]} agents */
  function draw(found, groups, agents) {
    const [estimated, unpriced] = [sum(found.spent, "estimated_usd"), sum(found.spent, "unpriced")];
    const span = found.truncated
      ? "since the chart's start; more happened before than can be shown"
      : `in the last ${choice.range}`;
    const note = `${span}${estimatedPart(estimated)}${unpriced ? `, and ${counted(unpriced, "call")} of unknown cost` : ""} · ${total(groups)} in all`;
    fill(problem);
    fill(
      cost,
      h("header", null, h("h2", null, "Cost"), h("strong", "figure", total(found.spent)), h("span", "muted", note)),
      costChart(found),
      sum(groups, "notional_usd") > 0 && h("p", "note", NOTIONAL),
    );
    const leftOut =
      found.left_out > 0 &&
      h("p", "note", `${counted(found.left_out, "agent")} that acted less recently are not shown.`);
    fill(timeline, h("header", null, h("h2", null, "Timeline"), legend()), lanes(found), leftOut);
    fill(byAgent, heading("By agent"), ranking(agents, agentLabel));
    fill(
      byGroup,
      heading("By group"),
      ranking(groups, (name) => plain(name ?? "No group")),
    );
  }

  /** @param {Partial<typeof choice>} change */
  const choose = (change) => (remember(Object.assign(choice, change)), load());
  const chips = [...RANGES.keys()].map((range) => h("button", { onclick: () => choose({ range }) }, range));
  const toolbar = h(
    "div",
    "toolbar",
    h("div", "segments", chips),
    groupPicker(choice.group, signal, (group) => choose({ group })),
  );
  // Time passes even when nothing happens.
  const look = reloadOn(signal, () => [fleet.seq, Math.floor(Date.now() / 10_000)], load, 2000);
  const timer = setInterval(() => document.hidden || look(), 10_000);
  signal.addEventListener("abort", () => clearInterval(timer));
  return h(
    "div",
    "page",
    h("div", "page-title", title),
    toolbar,
    problem,
    h("div", "cards", cost, timeline, h("div", "pair", byAgent, byGroup)),
  );
}

/** One that has been removed has no page. @param {string | null} name */
const agentLabel = (name) => (name && agentNamed(name) ? h("a", { href: agentPlace(name) }, name) : name);

/** @param {string} text */
const heading = (text) => h("header", null, h("h2", null, text), h("span", "muted", "all time, as far as it is known"));

/** The shortest that holds all of the fleet's life, up to a day. */
function fittingRange() {
  if (!fleet.agents.size) return "24h";
  const life = Date.now() / 1000 - allAgents().reduce((oldest, agent) => Math.min(oldest, agent.created_at), Infinity);
  return [...RANGES].find(([, seconds]) => seconds >= Math.min(life, 86400))?.[0] ?? "24h";
}
