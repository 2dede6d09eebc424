// The blocks of Markdown that models write, as elements. HTML is text. What has not been closed yet is shown as it stands.

import { h } from "../core/dom.js";
import { inSlabs, plain } from "../core/format.js";
import { highlighter } from "./highlight.js";
import { inline } from "./inline.js";

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const DIVIDER = /^(?=.*\|)\|? *:?-+:? *(?:\| *:?-+:? *)*\|?$/;
const DEEPEST = 12;
// Beyond these, laying it out would freeze the page.
const LONGEST = 100_000;
const MOST_ELEMENTS = 15_000;
const WIDEST = 40; // columns

/** @param {string} text */
export function markdown(text) {
  const readable = plain(text);
  if (readable.length <= LONGEST) {
    const lines = readable.split("\n").map((line) => line.trimEnd());
    const prose = h("div", "prose", blocks(lines, 0));
    if (prose.querySelectorAll("*").length <= MOST_ELEMENTS) return prose;
  }
  return h("div", "prose verbatim", inSlabs(readable));
}

/** @param {string[]} lines @param {number} depth @returns {HTMLElement[]} */
function blocks(lines, depth) {
  if (depth > DEEPEST) return [h("p", null, lines.join("\n"))];
  const found = [];
  let at = 0;
  /** Takes lines for as long as they belong. @param {(line: string) => unknown} belongs */
  const run = (belongs) => {
    const first = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(first, at);
  };
  const isTable = () => lines[at].includes("|") && lines[at + 1]?.length < 1000 && DIVIDER.test(lines[at + 1].trim());
  const startsBlock = () => [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(lines[at])) || isTable();

  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line) at++;
    else if ((match = FENCE.exec(line))) {
      const [, margin, fence, language] = match;
      at++;
      const body = run((one) => !(one.trim().startsWith(fence) && /^[`~]+$/.test(one.trim())));
      at++;
      found.push(
        code(
          body.map((one) => (one.startsWith(margin) ? one.slice(margin.length) : one)),
          language,
        ),
      );
    } else if ((match = HEADING.exec(line))) {
      at++;
      found.push(h(match[1].length < 3 ? "h3" : "h4", null, inline(match[2])));
    } else if (RULE.test(line)) {
      at++;
      found.push(h("hr"));
    } else if (QUOTE.test(line)) {
      const quoted = run((one) => QUOTE.test(one)).map((one) => one.replace(QUOTE, ""));
      found.push(h("blockquote", null, blocks(quoted, depth + 1)));
    } else if ((match = ITEM.exec(line))) {
      const [margin, start] = [match[1].length, parseInt(match[2])];
      const list = isNaN(start) ? h("ul") : h("ol", { start });
      while ((match = ITEM.exec(lines[at] ?? "")) && isNaN(parseInt(match[2])) === isNaN(start)) {
        const width = match[0].length;
        const first = lines[at++].slice(width).replace(/^\[([ xX])\] /, (_, mark) => (mark === " " ? "☐ " : "☑ "));
        const rest = run((one) => !one || one.startsWith("\t") || indent(one) > margin + 1);
        const inset = rest.reduce((least, one) => (one ? Math.min(least, indent(one)) : least), width);
        list.append(h("li", null, blocks([first, ...rest.map((one) => one.slice(inset))], depth + 1)));
      }
      found.push(list);
    } else if (isTable()) {
      const [head, divider] = [lines[at++], cells(lines[at++])];
      /** Models seldom escape a bar in code. @param {string} row */
      const fitted = (row) =>
        cells(row).length > divider.length
          ? cells(row.replace(/`[^`]+`/g, (code) => code.replace(/\\?\|/g, "\\|")))
          : cells(row);
      found.push(table(fitted(head), divider, run((one) => one.includes("|")).map(fitted)));
    } else {
      at++;
      found.push(h("p", null, inline([line, ...run((one) => one && !startsBlock())].join("\n"))));
    }
  }
  return found;
}

/** @param {string} line */
const indent = (line) => line.length - line.trimStart().length;

/** @param {string} row */
const cells = (row) =>
  row
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim().replaceAll("\\|", "|"));

/** @param {string[]} head @param {string[]} divider @param {string[][]} rows */
function table(head, divider, rows) {
  const sides = divider.map((cell) => (cell.endsWith(":") ? (cell.startsWith(":") ? "centre" : "right") : null));
  /** @param {"th" | "td"} tag @param {string[]} row */
  const line = (tag, row) => {
    const texts = row.length > WIDEST ? [...row.slice(0, WIDEST), row.slice(WIDEST).join(" | ")] : row;
    return h(
      "tr",
      null,
      texts.map((text, column) => h(tag, sides[column], inline(text))),
    );
  };
  return h(
    "div",
    "scrolls",
    h(
      "table",
      null,
      h("thead", null, line("th", head)),
      h(
        "tbody",
        null,
        rows.map((row) => line("td", row)),
      ),
    ),
  );
}

/** @param {string[]} lines @param {string} language */
function code(lines, language) {
  const colour = highlighter(language);
  /** @param {string} line */
  const side = (line) => language === "diff" && { "+": "added", "-": "removed" }[line[0]];
  return h(
    "pre",
    "code",
    lines.map((line) => [side(line) ? h("span", side(line) || "", colour(line)) : colour(line), "\n"]),
  );
}
