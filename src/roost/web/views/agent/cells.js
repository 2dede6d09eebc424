// Between a browser and a terminal: colours one way, and the names of keys the other.

import { h } from "../../core/dom.js";

const BASIC =
  "1b1d23 f7768e 7fcf8b e6c07b 7aa2f7 c792ea 6fd0dd d0d3dc 6b7080 ff97a8 a3e6ad f5d899 9dbbff dcb3f5 9be4ee ffffff".split(
    " ",
  );
/** @type {Record<string, string>} */
const NAMED = { Escape: "esc", ArrowUp: "up", ArrowDown: "down", ArrowLeft: "left", ArrowRight: "right" };
const AS_SPELT = /^(Enter|Tab|Backspace|Delete|Insert|Home|End|PageUp|PageDown|F\d|F1[0-2])$/;

/** One of xterm's 256, or its own. @param {number | string | undefined} colour */
function css(colour) {
  if (typeof colour !== "number") return colour;
  if (colour < 16) return `#${BASIC[colour]}`;
  const cube = [36, 6, 1].map((step) => Math.floor((colour - 16) / step) % 6).map((level) => level && 55 + 40 * level);
  return `rgb(${(colour < 232 ? cube : Array(3).fill(8 + 10 * (colour - 232))).join(" ")})`;
}

/** Each run has the width of its cells, whatever the font makes of its characters. @param {Run[]} runs */
export const lineOf = (runs) =>
  runs.map((run) => {
    const [ink, paper] = [css(run.fg), css(run.bg)];
    const colours = run.inverse
      ? { color: paper ?? "var(--paper)", background: ink ?? "var(--ink)" }
      : { color: ink, background: paper };
    const looks = /** @type {const} */ (["bold", "dim", "italic", "underline", "strike"]).filter((look) => run[look]);
    const style = {
      color: colours.color ?? "",
      "background-color": colours.background ?? "",
      width: `${run.cells ?? [...run.text].length}ch`,
    };
    return h("span", { class: looks.join(" "), style }, run.text);
  });

/** Nothing, for a key that types text or that is the browser's. @param {KeyboardEvent} event */
export function keyName(event) {
  const { key, ctrlKey, altKey, shiftKey } = event;
  if (event.isComposing || event.metaKey || event.getModifierState("AltGraph")) return null;
  if (key === "Enter") return shiftKey || altKey ? "alt-enter" : "enter";
  const named = NAMED[key] ?? (AS_SPELT.test(key) && key.toLowerCase());
  if (named === "esc" || named === "backspace") return (altKey ? "alt-" : "") + named;
  if (named === "tab") return shiftKey ? "shift-tab" : "tab";
  if (named) return `${ctrlKey ? "ctrl-" : ""}${altKey ? "alt-" : ""}${shiftKey ? "shift-" : ""}${named}`;
  const copies = key === "c" && !!String(getSelection());
  if (ctrlKey) return /^[a-z[\\\]^_]$/.test(key) && key !== "v" && !copies && !altKey ? `ctrl-${key}` : null;
  return altKey && /^[a-z.]$/.test(key) ? `alt-${key}` : null;
}
