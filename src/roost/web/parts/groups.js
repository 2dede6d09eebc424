// Choosing one group, or all.

import { h, refill } from "../core/dom.js";
import { allAgents, fleet, watch } from "../core/fleet.js";
import { plain } from "../core/format.js";

/** Hidden while there are no groups. @param {string} chosen @param {AbortSignal} signal @param {(group: string) => void} choose */
export function groupPicker(chosen, signal, choose) {
  const select = h("select", { "aria-label": "Group", onchange: () => choose((chosen = select.value)) });
  watch(signal, () => {
    const named = [...allAgents().map((agent) => agent.group ?? ""), ...fleet.costs.map((cost) => cost.name ?? "")];
    const groups = [...new Set(["", chosen, ...named])].sort();
    select.hidden = groups.length < 2;
    refill(select, groups, () =>
      groups.map((value) => h("option", { value, selected: value === chosen }, plain(value) || "All groups")),
    );
  });
  return select;
}
