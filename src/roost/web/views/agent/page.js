// One agent: its state, what can be done with it, and a tab of its work.

import { call, path, post } from "../../core/api.js";
import { fill, h, refill } from "../../core/dom.js";
import { agentNamed, fleet, watch } from "../../core/fleet.js";
import { advice, dollars, plain } from "../../core/format.js";
import { agentPlace } from "../../core/places.js";
import { attempt, dialog, empty, problemBox, toast } from "../../parts/feedback.js";
import { icon } from "../../parts/icons.js";
import { planPanel } from "../../parts/plan.js";
import { retryButton } from "../../parts/retry.js";
import { badge, costOf, gist, outcomeLook, stateLook } from "../../parts/state.js";
import { changesTab } from "./changes.js";
import { conversationTab } from "./conversation.js";
import { detailsTab, memoryTab } from "./details.js";
import { schedulesTab } from "./schedules.js";
import { terminalTab } from "./terminal.js";

/** @typedef {(current: () => Agent, signal: AbortSignal) => HTMLElement} Tab */

/** @type {[name: string, label: string, tab: Tab, applies?: (agent: Agent) => boolean][]} */
const TABS = [
  ["terminal", "Terminal", terminalTab, (agent) => agent.kind === "terminal"],
  ["conversation", "Conversation", conversationTab],
  ["changes", "Changes", changesTab],
  ["details", "Details", detailsTab],
  ["memory", "Memory", memoryTab, (agent) => agent.kind === "builtin"],
  ["schedules", "Schedules", schedulesTab],
];

/** @type {View} */
export function agentView({ path: [, name = "", tab] }, signal) {
  const element = h("div", "agent-page");
  let shown = new AbortController();
  signal.addEventListener("abort", () => shown.abort());
  /** @type {string | undefined | null} */
  let shownId = null;
  // One that has just been made may not have been heard of yet.
  watch(signal, () => {
    const agent = agentNamed(name);
    if (agent?.id === shownId) return;
    shown.abort();
    [shown, shownId] = [new AbortController(), agent?.id];
    fill(element, agent ? page(agent, tab, shown.signal) : missing(name));
  });
  return element;
}

/** @param {string} name */
const missing = (name) =>
  h(
    "div",
    "belated",
    empty(
      "search",
      `There is no agent ${name.slice(0, 63)}`,
      "If it was removed, `roost trash` can bring it back.",
      h("a", { class: "button", href: "#/fleet" }, "See the fleet"),
    ),
  );

/** On every tab, since the end of the conversation may be a later success. @param {Agent} agent */
const troubles = (agent) => [
  agent.failure &&
    h("div", "notice", badge(outcomeLook(agent.outcome ?? "failed")), h("span", null, plain(agent.error ?? ""))),
  agent.cause &&
    agent.waiting_on &&
    h("div", "notice", icon("waiting"), h("span", null, advice(`Waiting on ${agent.waiting_on}`))),
];

/** @param {Agent} first @param {string | undefined} wanted @param {AbortSignal} signal */
function page(first, wanted, signal) {
  const current = () => fleet.agents.get(first.id) ?? first;
  const tabs = TABS.filter(([, , , applies]) => applies?.(first) ?? true);
  const at = Math.max(
    0,
    tabs.findIndex(([name]) => name === wanted),
  );
  const links = tabs.map(([name, label], index) => {
    const key = { [at - 1]: "[", [at + 1]: "]" }[index];
    return h(
      "a",
      { href: agentPlace(first.name, name), "aria-current": index === at && "page", "data-key": key },
      label,
    );
  });
  const [state, now, facts, reasons, retry, controls, problem] = [
    h("span"),
    h("span", "now"),
    h("div", "agent-facts"),
    h("div", "reasons"),
    h("div"),
    h("div", "actions"),
    problemBox(),
  ];
  const trouble = h("div", "troubles", reasons, retry);
  const plan = planPanel();

  /** @param {string} action */
  const act = (action) => () => attempt(controls, problem, () => post(path`/agents/${first.name}/${action}`));
  async function remove() {
    const terms = h(
      "p",
      null,
      advice(
        "Its open messages are cancelled. Its files and history go to the trash, and `roost trash restore` brings them back.",
      ),
    );
    if (!(await dialog(`Remove ${first.name}?`, terms, "Remove"))) return;
    await attempt(controls, problem, async () => {
      await call("DELETE", path`/agents/${first.name}`);
      toast(`${first.name} is in the trash.`);
      location.hash = "#/fleet";
    });
  }

  watch(signal, () => {
    const agent = current();
    const { parent, group, branch, runtime, spec } = agent;
    const thinker = spec.program ?? agent.model;
    refill(state, stateLook(agent), () => badge(stateLook(agent)));
    now.textContent = plain(gist(agent));
    refill(facts, [parent, group, branch, runtime, costOf(agent), spec.budget_usd, thinker], () => [
      parent && h("span", null, "child of ", h("a", { href: agentPlace(parent) }, parent)),
      group && h("span", "chip", plain(group)),
      thinker && h("span", null, plain(thinker)),
      h("span", null, runtime),
      branch && h("span", null, icon("branch"), plain(branch)),
      h("span", null, costOf(agent), spec.budget_usd !== null && ` of ${dollars(spec.budget_usd)}`),
    ]);
    refill(reasons, [agent.failure, agent.outcome, agent.error, agent.cause && agent.waiting_on], () =>
      troubles(agent),
    );
    plan.show(agent.plan);
    trouble.hidden = !agent.failure && !agent.cause;
    refill(retry, [trouble.hidden, !agent.failure], () => !trouble.hidden && retryButton(agent, retry, problem));
    const exited = agent.state === "exited";
    refill(controls, exited, () => [
      h(
        "button",
        { onclick: act(exited ? "start" : "stop") },
        icon(exited ? "play" : "stop"),
        exited ? "Resume" : "Stop",
      ),
      h("button", { class: "square", title: "Remove", "aria-label": "Remove", onclick: remove }, icon("trash")),
    ]);
  });
  const title = h("div", "agent-title", h("h1", null, first.name), state, now, controls);
  const nav = h("nav", { class: "tabs", "aria-label": "Tabs" }, links);
  return [h("header", "agent-head", title, facts, trouble, problem, plan.element, nav), tabs[at][2](current, signal)];
}
