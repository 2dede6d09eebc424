// Charts, made of plain elements so that they fit any width.

import { h } from "../core/dom.js";
import { isForAPerson } from "../core/fleet.js";
import { clock, dollars, duration, marked, total } from "../core/format.js";
import { agentPlace } from "../core/places.js";

const KINDS = {
  working: "Working",
  person: "Needs a person",
  waiting: "Waiting",
  unknown: "Unknown",
  idle: "Idle",
  exited: "Stopped",
};
const RANKED = 6;
const CELLS = 600; // across a lane; a finer span is drawn as one

/** @param {number} part */
const percent = (part) => `${(100 * part).toFixed(3)}%`;

/** @param {Timeline} timeline */
export function costChart(timeline) {
  const top = roundUp(Math.max(...timeline.spent.map((step) => step.known_usd)) || 0.01);
  const bars = timeline.spent.map(({ start, known_usd, unpriced, ...shares }) => {
    const title = `${clock(start)}: ${marked(known_usd, shares)}${unpriced ? `, and ${unpriced} unpriced` : ""}`;
    return h(
      "div",
      { class: "step", title },
      known_usd > 0 && h("div", { style: { height: percent(known_usd / top) } }),
    );
  });
  const each = `per ${duration(Math.round((timeline.end - timeline.start) / bars.length))}`;
  const scale = h(
    "div",
    "scale",
    [top, top / 2, 0].map((usd) => h("span", null, dollars(usd))),
  );
  return h(
    "div",
    { class: "chart", role: "img", "aria-label": `Cost ${each}` },
    scale,
    h("div", "bars", bars),
    h("span", "unit", each),
    axis(timeline),
  );
}

/** To 2, 4 or 10 times a power of ten, so that half of it is round too. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([2, 4].find((step) => value <= step * power) ?? 10);
}

/** @param {Timeline} timeline */
const axis = ({ start, end }) =>
  h(
    "div",
    "axis",
    [0, 1, 2, 3, 4].map((quarter) =>
      h("span", null, quarter < 4 ? clock(start + ((end - start) * quarter) / 4) : "now"),
    ),
  );

export const legend = () =>
  h(
    "div",
    "legend",
    Object.entries(KINDS).map(([kind, label]) => h("span", null, h("i", `span-${kind}`), label)),
  );

/** @param {Timeline} timeline */
export function lanes(timeline) {
  const rows = timeline.lanes.map((lane) => [
    h("a", { href: agentPlace(lane.agent) }, lane.agent),
    track(lane, timeline),
  ]);
  return h("div", "lanes", rows, h("span"), axis(timeline));
}

/** @param {Lane} lane @param {Timeline} timeline */
function track({ spans, created_at }, { start, end }) {
  /** @param {keyof typeof KINDS} kind @param {number} from @param {number} to */
  const bar = (kind, from, to) => {
    const style = { left: percent((from - start) / (end - start)), width: percent((to - from) / (end - start)) };
    return h("i", {
      class: `span-${kind}`,
      style,
      title: `${KINDS[kind]} from ${clock(from)}, for ${duration(to - from)}`,
    });
  };
  const bars = [bar("idle", Math.max(start, created_at), end)];
  /** @type {Map<keyof typeof KINDS, { seconds: number, cell: number }>} */
  const totals = new Map();
  for (const span of spans) {
    const kind = kindOf(span);
    const [before, cell] = [totals.get(kind), Math.floor((CELLS * (span.end - start)) / (end - start))];
    if (before?.cell !== cell) bars.push(bar(kind, span.start, span.end));
    totals.set(kind, { seconds: (before?.seconds ?? 0) + span.end - span.start, cell });
  }
  const told = [...totals].map(([kind, { seconds }]) => `${KINDS[kind]} for ${duration(seconds)}`).join(", ");
  return h("div", { class: "track", role: "img", "aria-label": told || "Idle" }, bars);
}

/** @param {Lane["spans"][number]} span */
function kindOf({ state, reason }) {
  if (state === "blocked") return isForAPerson(reason) ? "person" : "waiting";
  return state === "working" || state === "exited" ? state : "unknown";
}

/** The dearest few, and the rest as one, so that they add up. @param {Cost[]} costs @param {(name: string | null) => Child} label */
export function ranking(costs, label) {
  const ranked = costs.filter((cost) => cost.known_usd > 0).sort((a, b) => b.known_usd - a.known_usd);
  if (!ranked.length) return h("p", "note", "Nothing is known to have been spent.");
  const rest = ranked.length > RANKED + 1 ? ranked.splice(RANKED) : [];
  const rows = ranked.map(({ name, known_usd, cap_usd, ...shares }) => [
    h("span", "label", label(name)),
    h("div", "meter", h("div", { style: { width: percent(known_usd / ranked[0].known_usd) } })),
    h("span", "right", marked(known_usd, shares), !!cap_usd && h("span", "muted", ` of ${dollars(cap_usd)}`)),
  ]);
  const others = rest.length > 0 && [
    h("span", "label muted", `${rest.length} others`),
    h("div"),
    h("span", "right", total(rest)),
  ];
  return h("div", "ranking", rows, others);
}
