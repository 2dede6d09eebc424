"""Lines of formatted text, and how they are divided among posts."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from roost.channels.protocol import POST_UNITS, Block, Post, Run, Style, utf16_units

_MARKS_PER_POST = 80  # Telegram shows 100, and needs some for mentions
_LINE_UNITS = POST_UNITS - len("> ~~~~\n")


class Span(NamedTuple):
    """A `Run`, with what a post without formatting has in its place."""

    text: str
    styles: tuple[Style, ...] = ()
    url: str = ""
    instead: str = ""  # no shorter than the text

    @property
    def plain(self) -> str:
        return f"~~{self.text}~~" if self.text and "strike" in self.styles else self.instead or self.text

    @property
    def marks(self) -> int:
        return len(self.styles) + bool(self.url)


class Line(NamedTuple):
    """One line of a `Block`."""

    kind: Literal["text", "quote", "code"]
    spans: list[Span]
    language: str = ""

    @property
    def plain(self) -> str:
        return ("> " if self.kind == "quote" else "") + "".join(span.plain for span in self.spans)


def as_written(text: str) -> list[Line]:
    return [Line("text", [Span(row)] if row else []) for row in text.split("\n")]


def as_posts(lines: Iterable[Line]) -> list[Post]:
    """Fill posts with whole lines. A block that does not fit goes on in the next post."""
    pages: list[list[Line]] = [[]]
    units = marks = 0
    for line in (part for whole in lines for part in _fitted(whole)):
        is_new_block = not pages[-1] or pages[-1][-1].kind != line.kind or pages[-1][-1].language != line.language
        size, count = utf16_units(line.plain) + 1, sum(span.marks for span in line.spans) + is_new_block
        if units + size > POST_UNITS or marks + count > _MARKS_PER_POST:
            pages.append([])
            units = marks = 0
        pages[-1].append(line)
        units, marks = units + size, marks + count
    return [post for post in map(_post, pages) if post.text]


def split(text: str, units: int = POST_UNITS) -> list[str]:
    """Split text to fit posts, after a line or a word where that wastes little. The parts add up to the whole."""
    parts = []
    while text:
        size = units
        while (over := utf16_units(text[:size]) - units) > 0:
            size -= (over + 1) // 2
        if size < len(text):
            size = text.rfind("\n", size // 2, size) + 1 or text.rfind(" ", size // 2, size) + 1 or size
        parts.append(text[:size])
        text = text[size:]
    return parts


def _fitted(line: Line) -> Iterator[Line]:
    """Break a line that is too much for one post. A link's label stays with its host."""
    spans: list[Span] = []
    units = marks = 0
    for span in (whole._replace(text=text) for whole in line.spans for text in split(whole.text, _LINE_UNITS)):
        size = utf16_units(span.plain)
        if spans and (units + size > _LINE_UNITS or marks + span.marks > _MARKS_PER_POST):
            cut = len(spans)
            while cut and spans[cut - 1].url and (span.instead or span.url == spans[cut - 1].url):
                cut -= 1
            cut = cut or len(spans)
            yield line._replace(spans=spans[:cut])
            spans = spans[cut:]
            units, marks = sum(utf16_units(kept.plain) for kept in spans), sum(kept.marks for kept in spans)
        spans.append(span)
        units, marks = units + size, marks + span.marks
    yield line._replace(spans=spans)


def _post(lines: list[Line]) -> Post:
    text = "\n".join(line.plain for line in lines).lstrip("\n").rstrip()
    if not any(line.kind != "text" or any(span.marks for span in line.spans) for line in lines):
        return Post(text)
    alike = groupby(lines, lambda line: (line.kind, line.language))
    blocks = (Block(kind, _runs(list(group)), language) for (kind, language), group in alike)
    return Post(text, blocks=tuple(block for block in blocks if block.runs))


def _runs(lines: list[Line]) -> tuple[Run, ...]:
    """Join a block's lines, without the blank ones at its ends."""
    if not (filled := [at for at, line in enumerate(lines) if any(span.text.strip() for span in line.spans)]):
        return ()
    spans = [span for line in lines[filled[0] : filled[-1] + 1] for span in (Span("\n"), *line.spans)][1:]
    alike = groupby(spans, lambda span: (span.styles, span.url))
    return tuple(Run("".join(span.text for span in group), styles, url) for (styles, url), group in alike)
