// Colours code a line at a time. It knows no grammar: only what comments, strings, numbers and keywords tend to look like.

import { h } from "../core/dom.js";
import { exact } from "../core/format.js";

const KEYWORDS =
  `and as async await break case catch class const continue def default defer del do done elif else enum except
  export extends false False fi finally fn for from func function if impl import in interface is lambda let match mut new nil
  None not null or package pass private pub public raise return self static struct switch then this throw trait true True try
  type use var void while with yield`.split(/\s+/);
const REST = String.raw`("(?:\\.|[^"\\])*"|(?<!\w{2})'(?:\\.|[^'\\])*')|\b(\d[\d_]*(?:\.\d+)?)\b|\b(${KEYWORDS.join("|")})\b`;
const HASHES = new RegExp(String.raw`((?<!\S)#.*)|${REST}`, "g");
const SLASHES = new RegExp(String.raw`((?<!:)//.*|/\*.*)|${REST}`, "g");
const CLASSES = ["comment", "string", "number", "keyword"];
const LONGEST = 500;

/** @param {string} language a fence's word, or a file's name */
function patternFor(language) {
  const word = language.toLowerCase().split(".").at(-1) ?? "";
  if (/^(pyi?|python|sh|bash|zsh|shell|rb|ruby|toml|ya?ml)$/.test(word)) return HASHES;
  return (
    /^([cm]?[jt]sx?|javascript|typescript|json|go|rs|rust|java|kt|swift|cs|[ch](pp)?|cc|css|php)$/.test(word) && SLASHES
  );
}

/** @param {string} language @returns {(line: string) => Child} */
export function highlighter(language) {
  const pattern = patternFor(language);
  return (line) => {
    if (!pattern || line.length > LONGEST) return exact(line);
    /** @type {Child[]} */
    const parts = [];
    let at = 0;
    for (const match of line.matchAll(pattern)) {
      const kind = CLASSES[match.slice(1).findIndex(Boolean)];
      parts.push(exact(line.slice(at, match.index)), h("span", kind, exact(match[0])));
      at = match.index + match[0].length;
    }
    return [parts, exact(line.slice(at))];
  };
}
