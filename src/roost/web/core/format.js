// Numbers, times and untrusted text, as people read them.

import { h } from "./dom.js";

const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))/g;
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
// A space that is not the ordinary one counts too: to a shell, a # after it begins no comment.
const UNSEEN = /(?![\t\n \ufe0f])([\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
const MOST_MARKS = 200; // past that they are text, which costs less to lay out
const SLABS = /[^]{1,10000}(?:\n|$)|[^]{1,10000}/gu;

/** For reading: without escape sequences, or anything that would reorder what follows. @param {string} text */
export const plain = (text) => text.replace(ESCAPES, "").replace(CONTROLS, "");

/** For deciding on: all of it, with what cannot be seen shown by its code. @param {string} text @returns {Child[]} */
export function exact(text) {
  const parts = text.split(UNSEEN);
  /** @param {string} unseen */
  const code = (unseen) => `U+${(unseen.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}`;
  if (parts.length > 2 * MOST_MARKS)
    return [parts.map((part, index) => (index % 2 ? `‹${code(part)}›` : part)).join("")];
  return parts.map((part, index) => (index % 2 ? h("span", "unseen", code(part)) : part));
}

/**
 * Text of any length. A long one is in slabs, which are laid out only as they come near the screen.
 * @param {string} text @param {(text: string) => Child} [draw]
 */
export function inSlabs(text, draw = String) {
  const slabs = text.match(SLABS) ?? [];
  return slabs.length < 3 ? draw(text) : slabs.map((slab) => h("span", "slab", draw(slab)));
}

/** A message of Roost's own, which puts commands in backticks. @param {string} text @returns {Child[]} */
export const advice = (text) =>
  plain(text)
    .split(/`([^`\n]+)`/)
    .map((part, index) => (index % 2 ? h("code", null, part) : part));

/** A tilde marks an amount that is partly an estimate. @param {number | null} usd */
export function dollars(usd, estimated = 0) {
  if (usd === null) return "unknown";
  const digits = usd > 0 && usd < 0.01 ? 4 : 2;
  return `${estimated ? "~" : ""}$${usd.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** To follow an amount. @param {number} estimated */
export const estimatedPart = (estimated) => (estimated ? ` (${dollars(estimated)} of it estimated)` : "");

/** To follow an amount of which some may be notional. @param {number | null} usd @param {number} notional */
function notionalPart(usd, notional) {
  if (!notional) return "";
  return dollars(usd) === dollars(notional) ? " notional" : ` (${dollars(notional)} notional)`;
}

export const NOTIONAL = "Notional cost is a subscription's usage at list price. It is not a bill, but caps count it.";

/** An amount with its marks. @param {number | null} usd @param {{ estimated_usd: number, notional_usd: number }} shares */
export const marked = (usd, shares) => dollars(usd, shares.estimated_usd) + notionalPart(usd, shares.notional_usd);

/** @template {string} Field @param {Record<Field, number>[]} rows @param {Field} field */
export const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);

/** Of rows of the ledger. @param {{ known_usd: number, estimated_usd: number, notional_usd: number }[]} rows */
export const total = (rows) =>
  marked(sum(rows, "known_usd"), {
    estimated_usd: sum(rows, "estimated_usd"),
    notional_usd: sum(rows, "notional_usd"),
  });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function duration(seconds) {
  const [size, unit] =
    seconds >= 172800 ? [86400, "d"] : seconds >= 3600 ? [3600, "h"] : seconds >= 60 ? [60, "m"] : [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / size)}${unit}`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const SECOND = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

/** With the date, unless that is today. @param {number} time */
export const clock = (time, today = CLOCK) =>
  (new Date(time * 1000).toDateString() === new Date().toDateString() ? today : DATE).format(time * 1000);

/** To the second, if it is today. @param {number} time */
export const moment = (time) => clock(time, SECOND);

/** How long ago, kept current. @param {number} time */
export function age(time, suffix = "") {
  const element = h("time", { "data-since": time, "data-suffix": suffix, title: DATE.format(time * 1000) });
  showAge(element);
  return element;
}

/** @param {HTMLElement} element */
function showAge(element) {
  const text = duration(Date.now() / 1000 - Number(element.dataset.since)) + element.dataset.suffix;
  if (element.textContent !== text) element.textContent = text;
}

setInterval(
  () => document.hidden || document.querySelectorAll("time").forEach((one) => one.dataset.since && showAge(one)),
  1000,
);

/** @param {string} word such as external_wait */
export const spoken = (word) => word.charAt(0).toUpperCase() + word.slice(1).replaceAll("_", " ");
