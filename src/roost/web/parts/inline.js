// Markdown within a paragraph. Every search ahead is bounded, so that no text can make it slow.

import { h } from "../core/dom.js";

const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>[^]{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]\n]{0,500})\]\(<?(?<target>(?:[^\s()<>]|\([^\s()]{0,200}\)){1,2000})>?(?: "[^"\n]{0,200}")?\)/,
    /<(?<bracketed>https?:\/\/[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/(?:[^\s<>"`()]|\([^\s<>"`()]{0,200}\)){1,2000})(?<![.,;:!?'*_\]])/,
    // Stricter than CommonMark, which would eat the marks of 2*3*4, src/**/*.py and __init__.py.
    /(?<![\w*/])\*\*(?=\*?[^\s*])(?<strong>[^]{1,500}?)(?<=[^\s*]\*?)\*\*(?!\*)/,
    /(?<![\w*/])\*(?=[^\s*./])(?<starred>[^]{1,500}?)(?<![\s*])\*(?![\w*])/,
    /(?<![\w./])_(?=\S)(?<barred>[^_]{1,500})(?<=\S)_(?!\w)/,
    /~~(?=[^\s~])(?<struck>[^]{1,500}?)(?<=\S)~~/,
    /(?<newline><br ?\/?>)/,
  ]
    .map((one) => one.source)
    .join("|"),
  "g",
);

/** @param {string} text @returns {Child[]} */
export function inline(text, depth = 0) {
  if (depth > 4) return [text];
  /** @type {Child[]} */
  const parts = [];
  let at = 0;
  for (const match of text.matchAll(SPAN)) {
    parts.push(text.slice(at, match.index), span(match.groups ?? {}, depth + 1) ?? match[0]);
    at = match.index + match[0].length;
  }
  return [...parts, text.slice(at)];
}

/** @param {Record<string, string | undefined>} found @param {number} depth @returns {Child} */
function span(found, depth) {
  const { escaped, code, image, label, target, bracketed, bare, strong, starred, barred, struck, newline } = found;
  if (escaped) return escaped;
  if (newline) return h("br");
  if (code) return h("code", null, code.replace(/^ (.+) $/, "$1"));
  if (target)
    return link(
      target,
      image ? `Image: ${label || target}` : label?.includes("://") ? label : inline(label || target, depth),
    );
  const address = bracketed ?? bare;
  if (address) return link(address, address);
  return h(strong ? "strong" : struck ? "del" : "em", null, inline(strong ?? struck ?? starred ?? barred ?? "", depth));
}

/** Anything but a web or mail address is shown, and leads nowhere. @param {string} target @param {Child} label */
function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return h("span", { class: "nowhere", title: target }, label);
  return h("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, label);
}
