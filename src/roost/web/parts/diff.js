// A patch, file by file.

import { folded, h } from "../core/dom.js";
import { counted, exact } from "../core/format.js";
import { highlighter } from "./highlight.js";
import { icon } from "./icons.js";

export const AT_ONCE = 1500; // lines
const OPEN_FILES = 50;

/** @param {Diff} diff */
export function diffView({ files, patch }) {
  const sections = (patch ?? "").split(/^(?=diff --git )/m).filter(Boolean);
  /** @type {Map<string, string[]>} */
  const byHeader = new Map();
  for (const section of sections) {
    const [header, ...lines] = section.replace(/\n$/, "").split("\n");
    byHeader.set(header, [...(byHeader.get(header) ?? []), ...lines]);
  }
  let room = AT_ONCE;
  /** @param {Child} title @param {string} name @param {string[] | undefined} lines @param {number} index */
  const box = (title, name, lines, index) => {
    const open = index < OPEN_FILES && !!lines && lines.length <= room;
    if (open) room -= lines.length;
    const body = () => (lines ? hunks(lines, name) : h("p", "note", "Its lines are not in this part of the patch."));
    return folded("file", [icon("chevron"), title], body, open);
  };
  const shown = files.map((file, index) => {
    const header = `diff --git ${quoted(`a/${file.old_path ?? file.path}`)} ${quoted(`b/${file.path}`)}`;
    const lines = byHeader.get(header);
    byHeader.delete(header);
    return box(heading(file), file.path, lines, index);
  });
  // Whatever could not be matched to a name is shown all the same.
  return [
    shown,
    [...byHeader].map(([header, lines], index) => box(h("span", "path", exact(header)), "", lines, index)),
  ];
}

/** As git writes a name that has a quote, a backslash or a control character in it. @param {string} name */
const quoted = (name) => (/["\\\t\n]/.test(name) ? JSON.stringify(name) : name);

/** @param {FileChange} file */
const heading = (file) => [
  h("span", "path", file.old_path && [exact(file.old_path), " → "], exact(file.path)),
  file.status !== "modified" && h("span", "chip", file.status),
  file.added === null ? h("span", "muted", "binary") : tally(file.added, file.removed ?? 0),
];

/** @param {number} added @param {number} removed */
export const tally = (added, removed) =>
  h("span", "tally", h("span", "added", `+${added}`), " ", h("span", "removed", `−${removed}`));

/** @param {string[]} lines @param {string} name @param {boolean} began whether they come without git's header */
export function hunks(lines, name, began = false) {
  const colour = highlighter(name);
  let [old, now, placed] = [0, 0, false];
  return rows(lines, (line) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [old, now, began, placed] = [+hunk[1], +hunk[2], true, true];
    if (!began && /^(index |--- |\+\+\+ |(new|deleted) file mode 100644|rename |similarity )/.test(line)) return null;
    if (hunk || !began || !/^[-+ ]/.test(line)) return h("div", "line hunk", h("code", null, exact(line)));
    const numbers = [line[0] !== "+" && old++, line[0] !== "-" && now++];
    return marked(line, colour, placed && numbers.map((number) => h("span", "number-cell", number)));
  });
}

/** @param {string} line @param {(text: string) => Child} colour @param {Child} [numbers] */
function marked(line, colour, numbers) {
  const side = { "+": "plus", "-": "minus", " ": "same" }[line[0]];
  const text = side ? line.slice(1) : line;
  const ending = text.endsWith("\r") && h("span", { class: "muted", title: "A carriage return" }, "␍");
  return h(
    "div",
    `line ${side ?? ""}`,
    numbers,
    h("span", "sign", side && line[0]),
    h("code", null, colour(ending ? text.slice(0, -1) : text), ending),
  );
}

/** @param {string[]} lines @param {(line: string) => HTMLElement | null} draw called in order */
function rows(lines, draw) {
  const element = h("div", "lines");
  const button = h("button", { class: "quiet more", onclick: showMore });
  let at = 0;
  function showMore() {
    for (const line of lines.slice(at, (at += AT_ONCE))) element.append(draw(line) ?? "");
    button.textContent = `Show more: ${counted(lines.length - at, "line")} to go`;
    if (at < lines.length) element.append(button);
    else button.remove();
  }
  showMore();
  return element;
}
