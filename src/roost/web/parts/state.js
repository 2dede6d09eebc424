// A state always has a word and a shape, as well as a colour.

import { h } from "../core/dom.js";
import { isForAPerson } from "../core/fleet.js";
import { marked, moment, spoken } from "../core/format.js";
import { icon } from "./icons.js";

/** @typedef {[label: string, icon: import("./icons.js").Icon, tone: string]} Look */

/** @type {Record<string, Look>} */
const OUTCOMES = {
  ok: ["Done", "done", "good"],
  failed: ["Failed", "failed", "bad"],
  limit: ["Hit a limit", "failed", "bad"],
  interrupted: ["Interrupted", "failed", "bad"],
  unconfirmed: ["Unconfirmed", "question", "warn"],
  cancelled: ["Cancelled", "offline", "calm"],
};
/** @type {Record<string, Look>} */
const REASONS = {
  approval: ["Needs approval", "attention", "warn"],
  question: ["Has a question", "question", "warn"],
  authentication: ["Needs a key", "attention", "warn"],
  external_wait: ["Waiting", "waiting", "calm"],
};
/** @type {Record<string, Look>} the causes that only a person can mend */
const CAUSES = {
  credit: ["Needs credit", "attention", "warn"],
  login: ["Needs a login", "attention", "warn"],
  unreachable: ["Unreachable", "attention", "warn"],
};

/** @type {Record<string, Look>} */
const WORK = {
  none: ["No changes", "idle", "warn"],
  unmerged: ["Unmerged", "branch", "calm"],
  conflicts: ["Conflicts", "attention", "warn"],
  stale: ["Stale", "attention", "warn"],
  merged: ["Merged", "check", "good"],
};
/** @type {Look} */
export const WEAKENED = ["Check weakened", "attention", "warn"];

/** While it is at work, these would be those of its last message. @param {Agent} agent @returns {Look[]} */
export const workLooks = ({ state, work, weakened }) =>
  work && work in WORK && !["working", "blocked"].includes(state)
    ? [WORK[work], ...(weakened.length ? [WEAKENED] : [])]
    : [];

/** A request in one chat goes before a wait in another. @param {string | null} reason */
const isAsking = (reason) => reason === "approval" || reason === "question";

/** @param {Look} look */
export const badge = ([label, shape, tone]) => h("span", `badge ${tone}`, icon(shape), label);

/** @param {string} status @returns {Look} */
export const outcomeLook = (status) => OUTCOMES[status] ?? [spoken(status), "question", "calm"];

/** @param {Pick<Agent, "state" | "reason"> & Partial<Agent>} agent @returns {Look} */
export function stateLook({ state, reason, cause, outcome, stopped }) {
  if (state === "blocked" && cause && cause in CAUSES && !isAsking(reason)) return CAUSES[cause];
  if (state === "blocked")
    return REASONS[reason ?? ""] ?? ["Blocked", "attention", isForAPerson(reason) ? "warn" : "calm"];
  if (state === "working") return ["Working", "working", "busy"];
  if (state === "done") return outcomeLook(outcome ?? "ok");
  if (state === "exited") return [stopped ? "Stopped" : "Exited", "stopped", "calm"];
  return [spoken(state), state === "idle" ? "idle" : "question", "calm"];
}

/** @param {Agent} agent */
export const costOf = (agent) => (agent.cost_usd === null ? "cost unknown" : marked(agent.cost_usd, agent));

/** What it is doing, for a place with little room: the whole text of a wait has its next try last. @param {Agent} agent */
export const gist = (agent) =>
  agent.cause && agent.state === "blocked" && !isAsking(agent.reason)
    ? `${spoken(agent.cause)}; ${agent.next_try ? `next try ${moment(agent.next_try)}` : "being tried now"}`
    : doing(agent);

/** What it is doing or waiting for. A request's id means nothing here. @param {Agent} agent */
export const doing = (agent) => agent.activity ?? agent.waiting_on?.replace(/^(request )?r_\w+: /, "") ?? "";
