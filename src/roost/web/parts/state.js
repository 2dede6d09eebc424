// A state always has a word and a shape, as well as a colour.

import { h } from "../core/dom.js";
import { isForAPerson } from "../core/fleet.js";
import { dollars, spoken } from "../core/format.js";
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

/** @param {Look} look */
export const badge = ([label, shape, tone]) => h("span", `badge ${tone}`, icon(shape), label);

/** @param {string} status @returns {Look} */
export const outcomeLook = (status) => OUTCOMES[status] ?? [spoken(status), "question", "calm"];

/** @param {{ state: string, reason: string | null, outcome?: string | null, stopped?: boolean }} agent @returns {Look} */
export function stateLook({ state, reason, outcome, stopped }) {
  if (state === "blocked")
    return REASONS[reason ?? ""] ?? ["Blocked", "attention", isForAPerson(reason) ? "warn" : "calm"];
  if (state === "working") return ["Working", "working", "busy"];
  if (state === "done") return outcomeLook(outcome ?? "ok");
  if (state === "exited") return [stopped ? "Stopped" : "Exited", "stopped", "calm"];
  return [spoken(state), state === "idle" ? "idle" : "question", "calm"];
}

/** @param {Agent} agent */
export const costOf = ({ cost_usd }) => (cost_usd === null ? "cost unknown" : dollars(cost_usd));

/** What it is doing or waiting for. A request's id means nothing here. @param {Agent} agent */
export const doing = (agent) => agent.activity ?? agent.waiting_on?.replace(/^(request )?r_\w+: /, "") ?? "";
