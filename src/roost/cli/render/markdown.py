"""Renders a model's Markdown as terminal lines. All of its text is shown, and no control code in it takes effect."""

import re
from collections.abc import Iterator
from copy import copy
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment, Segments
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from roost.core.text import printable

# Each of these rules would hide text, or turn harmless characters into others.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["strikethrough", "table"])
    .disable(["reference", "entity", "image", "autolink"])
)
_MAX_DEPTH = 12  # beyond it there is no width left, and the parser drops text
_LIVE_CHARS = 4000


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar[dict[str, type[markdown.MarkdownElement]]] = {
        **markdown.Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }


_BLANK = _Markdown("", hyperlinks=False)  # copied, because making one builds a parser


def markdown_lines(source: str, width: int) -> list[str]:
    return [line for block in markdown_blocks(source) for line in ("", *lines_of(block, width))][1:]


def markdown_blocks(source: str) -> Iterator[RenderableType]:
    """Yield each top-level block of the source as something that Rich can render."""
    rows, block = source.split("\n"), []
    for token in _PARSER.parse(source):
        block.append(token)
        if token.level == 0 and token.nesting <= 0:
            yield _formatted(block, rows)
            block = []


def _formatted(block: list[Token], rows: list[str]) -> RenderableType:
    if block[0].map and _would_lose_text(block, rows):
        return Text("\n".join(rows[slice(*block[0].map)]))
    for token in block:
        for child in token.children or ():
            if child.type == "softbreak":
                child.type = "hardbreak"  # in a chat, a new line is meant
    document = copy(_BLANK)
    document.parsed = block
    return document


def _would_lose_text(tokens: list[Token], lines: list[str]) -> bool:
    """Whether rendering would drop text: by deep nesting, a link's title, or a table row with too many cells."""
    columns = 0
    for token in tokens:
        if token.level > _MAX_DEPTH or any(child.attrs.get("title") for child in token.children or ()):
            return True
        if token.map and token.type in ("table_open", "tr_open"):
            cells = len(re.split(r"(?<!\\)\|", lines[token.map[0]].lstrip("> ").strip().strip("|")))
            if token.type == "table_open":
                columns = cells
            elif cells > columns:
                return True
    return False


def lines_of(content: RenderableType, width: int) -> list[str]:
    """Render content as lines that each carry their own colour codes, with no blank line at either end."""
    console = Console(width=width, force_terminal=True, markup=False, emoji=False, highlight=False)
    lines = []
    for segments in console.render_lines(content, pad=False):
        length = len("".join(segment.text for segment in segments).rstrip())
        kept = []
        for text, style, _ in segments:
            kept.append(Segment(printable(text[: max(length, 0)]), style))
            length -= len(text)
        with console.capture() as captured:
            console.print(Segments(kept), end="", crop=False)
        lines.append(captured.get())
    joined = "\n".join(lines).strip("\n")
    return joined.split("\n") if joined else []


def split_finished(source: str) -> tuple[str, str]:
    """Split streamed Markdown into the blocks that more text cannot change, and the rest."""
    lines = source.split("\n")
    whole = "".join(f"{line}\n" for line in lines[:-1])  # half a line could still turn out to be anything
    blocks = [(token.type, token.map) for token in _PARSER.parse(whole) if token.level == 0 and token.map]
    if not blocks:
        return "", source
    kind, (start, end) = blocks[-1]
    closed = kind in ("paragraph_open", "heading_open", "table_open", "fence") and end < len(lines) - 1
    cut = end if closed else start
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])


def end_of(block: str, rows: int) -> str:
    """Return enough of an unfinished block's end to fill `rows`, so that a long block is as cheap as a short one."""
    lines = block.lstrip("\n").split("\n")
    head = 0  # how many first lines are needed to parse the rest
    if lines[0].startswith("|"):
        head = 2
    elif lines[0].startswith(("```", "~~~")):
        head = 1
    return "\n".join([*lines[:head], "\n".join(lines[head:][-rows - 1 :])[-_LIVE_CHARS:]])
