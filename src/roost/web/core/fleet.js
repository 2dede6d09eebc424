// The fleet as the supervisor last described it, and what that means for a person.

import { ApiError, follow, isSignedOut } from "./api.js";
import { perFrame } from "./dom.js";

const FOR_A_PERSON = ["approval", "question", "authentication", "tool_error", "unknown"];

export const fleet = {
  /** @type {Map<string, Agent>} by id, oldest first */
  agents: new Map(),
  /** @type {OpenRequest[]} */
  requests: [],
  /** @type {Cost[]} of each group, from the ledger, which also has what removed agents and former members spent */
  costs: [],
  seq: 0,
  /** @type {"connecting" | "live" | "lost" | "signed-out"} */
  link: "connecting",
  lostAt: 0,
  connections: 0,
};

const changes = new EventTarget();

/** @param {AbortSignal} signal */
export function connect(signal) {
  /** @param {typeof fleet.link} link */
  const announce = (link) => {
    fleet.link = link;
    changes.dispatchEvent(new Event("change"));
  };
  fleet.link = "connecting";
  follow(() => "/agent-updates", signal, {
    /** @param {FleetUpdate[]} updates */
    take(updates) {
      for (const update of updates) {
        if (fleet.link !== "live") {
          fleet.agents.clear();
          fleet.connections++;
        }
        for (const agent of update.agents) fleet.agents.set(agent.id, agent);
        for (const id of update.removed) fleet.agents.delete(id);
        fleet.requests = update.requests;
        fleet.costs = update.costs ?? fleet.costs;
        fleet.seq = update.seq;
        announce("live");
      }
    },
    lost() {
      if (fleet.link === "live") fleet.lostAt = Date.now() / 1000;
      announce("lost");
      isSignedOut().then((out) => out && !signal.aborted && announce("signed-out"));
    },
  });
}

/** Calls `notice` now and at each change, also in a tab that is hidden. @param {AbortSignal} signal @param {() => void} notice */
export function listen(signal, notice) {
  changes.addEventListener("change", notice, { signal });
  notice();
}

/** Calls `draw` now, and in each frame that follows a change. @param {AbortSignal} signal @param {() => void} draw */
export function watch(signal, draw) {
  changes.addEventListener(
    "change",
    perFrame(() => signal.aborted || draw()),
    { signal },
  );
  draw();
}

export const allAgents = () => [...fleet.agents.values()];

/** @param {string} name */
export const agentNamed = (name) => allAgents().find((agent) => agent.name.toLowerCase() === name.toLowerCase());

/** @param {string | null} reason */
export const isForAPerson = (reason) => FOR_A_PERSON.includes(reason ?? "");

/** @param {Agent} agent */
export const needsYou = (agent) => agent.state === "blocked" && isForAPerson(agent.reason);

/** @param {Agent} agent */
export const isBusy = (agent) => agent.state === "working" || agent.state === "blocked";

/** Whether its outcome is one that nobody asked for. @param {Agent} agent */
export const endedBadly = (agent) => !!agent.failure || ![null, "ok", "cancelled"].includes(agent.outcome);

/** Reading a failure does not settle it, except a child's, which is for its parent to act on. @param {Agent} agent */
export const hasFailedYou = (agent) => !!agent.failure && (!agent.parent || agent.unread);

/** An agent does not wait for a host to be opened. @param {OpenRequest} request */
export const holdsUp = (request) => request.tool !== "roost:connect";

export function inbox() {
  const asking = new Set(fleet.requests.filter(holdsUp).map((request) => request.agent));
  const stuck = allAgents().filter((agent) => needsYou(agent) && !asking.has(agent.name));
  const failed = allAgents().filter(hasFailedYou);
  const unread = allAgents().filter((agent) => agent.unread && !agent.failure);
  const waiting = fleet.requests.length + stuck.length;
  return { requests: fleet.requests, stuck, failed, unread, waiting, count: waiting + failed.length + unread.length };
}

/**
 * Calls `load` now and after the fleet has changed, but spends at most a tenth of the time on it.
 * @param {AbortSignal} signal @param {() => unknown} facts it is called only when these differ @param {() => Promise<unknown>} load
 */
export function reloadOn(signal, facts, load, pauseMs = 0) {
  let loaded = "";
  let busy = false;
  async function look() {
    const wanted = JSON.stringify([fleet.connections, facts()]);
    if (busy || wanted === loaded || signal.aborted) return;
    [busy, loaded] = [true, wanted];
    const began = performance.now();
    await load().catch((error) => error instanceof ApiError || reportError(error));
    const pause = pauseMs && Math.max(pauseMs, 9 * (performance.now() - began));
    setTimeout(() => ((busy = false), look()), pause);
  }
  watch(signal, look);
  return look;
}
