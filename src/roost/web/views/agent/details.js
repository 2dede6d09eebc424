// Why Roost says what it does about an agent, what the agent is, and what it remembers.

import { get, path } from "../../core/api.js";
import { fill, h, refill, scrolling } from "../../core/dom.js";
import { allAgents, reloadOn, watch } from "../../core/fleet.js";
import { advice, age, clock, dollars, estimatedPart, NOTIONAL, plain } from "../../core/format.js";
import { agentPlace } from "../../core/places.js";
import { empty, problemBox, showProblem } from "../../parts/feedback.js";
import { icon } from "../../parts/icons.js";
import { markdown } from "../../parts/markdown.js";
import { badge, stateLook } from "../../parts/state.js";

/** @param {string} title @param {Child} note @param {Child} body */
export const section = (title, note, body) =>
  h("section", "card", h("header", null, h("h2", null, title), h("span", "muted", note)), body);

/** @param {[string, Child][]} pairs */
const facts = (pairs) =>
  h(
    "dl",
    "facts",
    pairs.map(([name, value]) => (value || value === 0) && [h("dt", null, name), h("dd", null, value)]),
  );

/** @type {import("./page.js").Tab} */
export function detailsTab(current, signal) {
  const [evidence, warnings, overview, spec] = [h("div", "evidence"), h("div"), h("div"), h("div", "spec")];
  reloadOn(
    signal,
    current,
    async () => {
      /** @type {Evidence[]} */
      const reports = (await get(path`/agents/${current().name}/why`)).reports;
      fill(
        evidence,
        reports.length
          ? reports.map((report) => reportRow(report, current()))
          : h("p", "note", "No source has a report, so its state is unknown."),
      );
    },
    500,
  );
  watch(signal, () => {
    const agent = current();
    const children = allAgents().flatMap((other) => (other.parent === agent.name ? other.name : []));
    refill(warnings, agent.warnings, () =>
      agent.warnings.map((text) => h("div", "notice warn", icon("attention"), h("span", null, advice(text)))),
    );
    refill(overview, [agent, children], () => overviewOf(agent, children));
    refill(spec, agent.spec, () =>
      facts(Object.entries(agent.spec).map(([name, value]) => [name, applies(name, agent) && written(value)])),
    );
  });
  const parts = [
    section("Evidence", "among reports that still hold, the highest tier decides", [evidence, warnings]),
    h("div", "pair", section("Overview", null, overview), section("Spec", advice("`roost set` changes it"), spec)),
  ];
  return scrolling("scroller-plain", h("div", "page cards", parts));
}

/** @param {Evidence} report @param {Agent} agent */
function reportRow(report, { outcome, stopped }) {
  const effect = report.decides ? "decides" : report.expired ? "expired" : "outranked";
  return h(
    "div",
    report.decides ? "report" : "report context",
    badge(stateLook({ ...report, outcome, stopped })),
    h("code", null, plain(report.source)),
    h("span", "detail", advice(report.detail ?? "")),
    h("span", "muted", effect, report.age_s >= 1 && [", from ", age(Date.now() / 1000 - report.age_s, " ago")]),
  );
}

/** @param {Agent} agent @param {string[]} children */
function overviewOf(agent, children) {
  const tokens = [agent.input_tokens, agent.output_tokens].map((count) => count?.toLocaleString("en") ?? "unknown");
  return facts([
    ["Id", h("code", null, agent.id)],
    ["Created", clock(agent.created_at)],
    ["Last active", age(agent.active_at, " ago")],
    ["Outcome", agent.outcome && [agent.outcome, agent.failure && [", of ", h("code", null, agent.failure)]]],
    ["Worker", agent.worker_runtime ? `awake, in ${agent.worker_runtime}` : "asleep"],
    ["Tokens", agent.input_tokens === null ? "unknown" : `${tokens[0]} in, ${tokens[1]} out`],
    ["Cost", dollars(agent.cost_usd) + estimatedPart(agent.estimated_usd)],
    ["Notional", agent.notional_usd ? `${dollars(agent.notional_usd)} of that. ${NOTIONAL}` : null],
    [
      "Children",
      children.length > 0 &&
        children.map((name, index) => [index > 0 && ", ", h("a", { href: agentPlace(name) }, name)]),
    ],
  ]);
}

/** Every spec has every default, but these would pass for limits that hold. @param {string} name @param {Agent} agent */
function applies(name, { kind, runtime }) {
  if (name === "max_steps" || name === "memory_window") return kind === "builtin";
  if (name === "memory_limit" || name === "cpus") return runtime === "docker" || runtime === "kubernetes";
  return name !== "max_processes" || runtime === "docker";
}

/** Nothing, for a field that is not set. @param {unknown} value */
function written(value) {
  if (value === null || (typeof value === "object" && !Object.keys(value).length)) return null;
  return plain(
    Array.isArray(value)
      ? value.join("\n")
      : typeof value === "object"
        ? JSON.stringify(value, null, 2)
        : String(value),
  );
}

/** @type {import("./page.js").Tab} */
export function memoryTab(current, signal) {
  const [body, problem] = [h("div", "cards"), problemBox()];
  /** @param {{ dir: string, memory: string, history: string }} found */
  function draw({ dir, memory, history }) {
    fill(problem);
    refill(body, [memory, history], () => [
      memory && section("Memory", plain(`${dir}/MEMORY.md`), markdown(memory)),
      history && section("History", "the latest of HISTORY.md", markdown(history)),
      !memory &&
        !history &&
        empty(
          "inbox",
          "It remembers nothing yet",
          `As its conversations grow, what matters goes into \`${dir}/MEMORY.md\`. You can write there too.`,
        ),
    ]);
  }
  const load = () => get(path`/agents/${current().name}/memory`).then(draw, (error) => showProblem(problem, error));
  reloadOn(signal, () => current().active_at, load, 2000);
  return scrolling("scroller-plain", h("div", "page", problem, body));
}
