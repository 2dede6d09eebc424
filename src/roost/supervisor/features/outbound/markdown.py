"""Reads a model's Markdown into the lines of a chat post. What is not clearly markup stays as it was written."""

import re
import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, TypeVar
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from roost.channels.protocol import Style
from roost.supervisor.features.outbound import links
from roost.supervisor.features.outbound.lines import Line, Span, as_written

T = TypeVar("T")

_STYLES: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "strike"}
_NOT_MARKUP = re.compile(r"[^\s#>*+.)_`~|:\\-]")  # of a block
_LANGUAGE = re.compile(r"[\w+#.-]{1,32}", re.ASCII)
_CRON = re.compile(r"\* \*(/\d+)? \S+ \S+ \S")
_PADDED_WIDTH = 40  # a longer cell does not widen its column


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return links.is_allowed(url)

    def normalizeLink(self, url: str) -> str:
        return url


def in_time(deadline: float, items: Iterable[T]) -> Iterator[T]:
    """Yield items, and raise TimeoutError once this thread's CPU time is past `deadline`."""
    for item in items:
        if time.thread_time() > deadline:
            raise TimeoutError
        yield item


def _check_time(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that never matches."""
    return next(in_time(state.env["deadline"], [False]))


def _spaced_quote(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Take `> a` for a quote, but not `>= 3` or `>>> a`."""
    after = state.bMarks[line] + state.tShift[line] + 1
    return not state.src[after : after + 1].strip() and blockquote(state, line, end, silent)


def _unspaced_emphasis(state: StateInline, silent: bool) -> bool:
    """Let `**` beside a wide character open or close bold.

    CommonMark wants a space outside it if there is punctuation inside, and Chinese and Japanese have no spaces.
    """
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    if state.src[start : state.pos] == "**":
        for mark in state.delimiters[-2:]:
            mark.open |= _width(before) > 1 and bool(after.strip())
            mark.close |= _width(after) > 1 and bool(before.strip())
    return True


# Each of the disabled rules would drop characters, such as the backslashes of a path or the indent of a line.
_PARSER = _Parser("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable(["reference", "lheading", "entity", "escape", "autolink", "newline"])
_PARSER.block.ruler.at("blockquote", _spaced_quote, {"alt": ["paragraph", "blockquote", "list"]})
_PARSER.block.ruler.before("table", "time", _check_time, {"alt": ["paragraph", "blockquote", "list"]})
_PARSER.inline.ruler.at("emphasis", _unspaced_emphasis)
_PARSER.inline.ruler.before("text", "time", _check_time)


def lines_of(source: str, deadline: float) -> list[Line]:
    """Read Markdown. Raises TimeoutError once this thread's CPU time is past `deadline`."""
    tokens = _PARSER.parse(source, {"deadline": deadline})
    is_a_diff = any(token.markup == "+" for token in tokens)
    layout, start = _Layout(source.split("\n"), "" if is_a_diff else "•", deadline), 0
    for end, token in enumerate(tokens, 1):
        if token.level == 0 and token.nesting <= 0:
            layout.add_block(tokens[start:end])
            start = end
    return layout.lines if any(line.plain.strip() for line in layout.lines) else as_written(source)


class _Layout:
    """Lays blocks out as lines. Lists become indented text, and blank lines stay where the source has them."""

    def __init__(self, rows: list[str], bullet: str, deadline: float) -> None:
        self.lines: list[Line] = []
        self._rows = rows
        self._bullet = bullet
        self._deadline = deadline
        self._margins: list[str] = []  # of the open list items and quotes: a marker until it is shown, then spaces
        self._quotes = 0

    def add_block(self, tokens: list[Token]) -> None:
        first, end = tokens[0].map or (0, 0)
        source = "\n".join(self._rows[first:end])
        kept = "".join(token.info + token.content for token in tokens)
        if len(_NOT_MARKUP.findall(kept)) < len(_NOT_MARKUP.findall(source)):  # too many cells, or too deep
            self._space(first)
            return self._add_code(source)
        remaining = in_time(self._deadline, tokens)
        for token in remaining:
            if token.map and token.type != "inline":
                self._space(token.map[0])
            self._add_token(token, remaining)
        return None

    def _add_token(self, token: Token, remaining: Iterator[Token]) -> None:
        row = self._rows[token.map[0]].strip() if token.map else ""
        match token.type:
            case "list_item_open":
                is_bullet = self._bullet and not token.info and not _CRON.match(row)
                marker = self._bullet if is_bullet else token.info + token.markup
                self._margins.append(f"{marker} ")
            case "blockquote_open":
                self._margins.append("> " if self._quotes else "")
                self._quotes += 1
            case "list_item_close" | "blockquote_close":
                self._show_markers()
                self._margins.pop()
                self._quotes -= token.tag == "blockquote"
            case "heading_open":
                self._add_text(_spans(next(remaining), self._deadline, ("bold",)) or [Span(token.markup)])
            case "inline":
                self._add_text(_spans(token, self._deadline))
            case "hr":
                self._add_text([Span(row if _CRON.match(row) else "———")])
            case "fence" | "code_block":
                info = token.info.strip()
                language = info if _LANGUAGE.fullmatch(info) and token.content.strip() else ""
                if info and not language:
                    self._add_text([Span(info)])
                self._add_code(token.content.removesuffix("\n"), language)
            case "table_open":
                self._add_code(_table(remaining, self._deadline))

    def _space(self, row: int) -> None:
        is_apart = row > 0 and not self._rows[row - 1].strip("> \t")
        if is_apart and self.lines and self.lines[-1].spans:
            self.lines.append(Line(self._kind, []))

    @property
    def _kind(self) -> Literal["text", "quote"]:
        return "quote" if self._quotes else "text"

    def _show_markers(self) -> None:
        if "".join(self._margins).strip("> "):
            self._add_text([])

    def _add_text(self, spans: list[Span]) -> None:
        rows: list[list[Span]] = [[]]
        for span in spans:
            first, *more = span.text.split("\n")
            rows[-1].append(span._replace(text=first))
            rows += [[span._replace(text=text)] for text in more]
        for row in in_time(self._deadline, rows):
            self.lines.append(Line(self._kind, [span for span in (Span("".join(self._margins)), *row) if span.plain]))
            self._margins = [margin if margin == "> " else " " * len(margin) for margin in self._margins]

    def _add_code(self, code: str, language: str = "") -> None:
        self._show_markers()
        self.lines += [line._replace(kind="code", language=language) for line in as_written(code)]


def _table(tokens: Iterator[Token], deadline: float) -> str:
    """Consume a table's tokens, and return it as text for a fixed width."""
    rows: list[list[str]] = []
    to_the_right = []
    while (token := next(tokens)).type != "table_close":
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "th_open":
            to_the_right.append(token.attrs.get("style") == "text-align:right")
        elif token.type == "inline":
            rows[-1].append(Line("text", _spans(token, deadline)).plain)
    widths = [min(max(map(_width, column)), _PADDED_WIDTH) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])

    def padded(cell: str, width: int, is_right: bool) -> str:
        padding = " " * (width - _width(cell))
        return padding + cell if is_right else cell + padding

    return "\n".join(" | ".join(map(padded, row, widths, to_the_right)).rstrip() for row in rows)


def _width(text: str) -> int:
    return len(text) + sum(east_asian_width(char) in "WF" for char in text)


def _spans(inline: Token, deadline: float, outer: tuple[Style, ...] = ()) -> list[Span]:
    tokens = [token for token in inline.children or () if token.content or token.type != "text"]
    _undo_accidental_emphasis(tokens)
    spans: list[Span] = []
    open_styles, link, label_start = list(outer), None, 0
    for token in in_time(deadline, tokens):
        styles = tuple(sorted(set(open_styles)))
        if token.tag in _STYLES:
            if token.nesting > 0:
                open_styles.append(_STYLES[token.tag])
            else:
                open_styles.pop()
        elif token.type == "link_open":
            link, label_start = token, len(spans)
        elif token.type == "link_close" and link:
            spans[label_start:] = links.labelled(spans[label_start:], str(link.attrs["href"]), _title(link))
            link = None
        elif token.type == "image":
            shown = links.labelled([Span(token.content, styles)], str(token.attrs["src"]), _title(token))
            spans += [Span(Line("text", shown).plain, styles)] if link else shown
        else:
            spans.append(Span(token.content, (*styles, "code") if token.type == "code_inline" else styles))
    return list(in_time(deadline, (part for span in _joined(spans) for part in links.with_bare_links(span))))


def _title(link: Token) -> str:
    return str(link.attrs.get("title", ""))


def _joined(spans: Iterable[Span]) -> Iterator[Span]:
    for look, alike in groupby(spans, lambda span: span._replace(text="")):
        yield look._replace(text="".join(span.text for span in alike))


def _undo_accidental_emphasis(tokens: list[Token]) -> None:
    """Restore the marks of `a*b*c`, `__init__` and `src/*.py, lib/*.py`, which Markdown takes for emphasis."""

    def text_at(index: int) -> str:
        return tokens[index].content if 0 <= index < len(tokens) and tokens[index].type == "text" else ""

    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.tag in _STYLES and token.nesting > 0:
            opened.append(index)
        elif token.tag in _STYLES:
            start = opened.pop()
            before, first, last, after = map(text_at, (start - 1, start + 1, index - 1, index + 1))
            if (
                token.markup == "__"
                or re.match(r"[\w\\]", before[-1:], re.ASCII)  # not any letter: Chinese has no spaces
                or re.match(r"[./]?\w", after, re.ASCII)
                or re.match(r"[/.(\[][/.,)\]]", before[-1:] + first[:1])
                or last.endswith("\\")
            ):
                for at in (start, index):
                    tokens[at] = Token("text", "", 0, content=token.markup)
