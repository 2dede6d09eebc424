"""Lays untrusted text out as lines to draw. Nothing is read as markup, and control characters are spelled out."""

import re
from itertools import dropwhile

from rich.cells import chop_cells
from rich.color import Color
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from roost.cli.render.markdown import markdown_blocks
from roost.core.text import printable, printable_lines
from roost.core.views import Run

MAX_LINES = 2000

_FENCE = re.compile(r"^ {0,3}(?:```|~~~).*", re.MULTILINE)
_CONSOLE = Console(markup=False, emoji=False, highlight=False)


class Canvas(Widget):
    """A widget that looks its style up once a frame. Textual recomputes it on each access, too slowly for each line."""

    frame_style = Style()

    def render_lines(self, crop: Region) -> list[Strip]:
        self.frame_style = self.rich_style
        return super().render_lines(crop)

    def filled(self, line: Strip) -> Strip:
        """Pad a line to the widget's width, on the widget's background."""
        return line.adjust_cell_length(self.size.width).apply_style(self.frame_style)


def strip_of(text: Text) -> Strip:
    own = _CONSOLE.get_style(text.style)
    return Strip([Segment(part, own + style) for part, style, _ in text.render(_CONSOLE)])


def prose(text: str, width: int, style: str, margin: tuple[str, str]) -> list[Strip]:
    """Wrap text at words, behind a `margin` that is a text and its style."""
    lines = by_words(printable_lines(_end(text, width)), width - len(margin[0]))
    edge, look = Segment(margin[0], Style.parse(margin[1])), Style.parse(style)
    return [Strip([edge, Segment(line, look)]) for line in lines]


def by_words(text: str, width: int) -> list[str]:
    if text.isascii() and text.isprintable() and len(text) <= width:
        return [text]
    return [line.plain for line in Text(text).wrap(_CONSOLE, max(width, 2), overflow="fold", tab_size=4)]


def markdown(source: str, width: int) -> list[Strip]:
    """Render Markdown, with a blank line before each block."""
    lines, options = [], _CONSOLE.options.update_width(width)
    end = _end(source, width)
    fences = _FENCE.findall(source[: len(source) - len(end)])
    if len(fences) % 2:  # cut within code, which would be read as prose and lose its * and _
        end = f"{fences[-1]}\n{end}"
    for block in markdown_blocks(printable_lines(end)):
        drawn = _CONSOLE.render_lines(block, options, pad=False)
        strips = (
            Strip([Segment(printable(text), _without_background(style)) for text, style, _ in line]) for line in drawn
        )
        lines += [Strip([]), *dropwhile(lambda strip: not strip.text.strip(), strips)]
    return lines


def verbatim(line: str, width: int) -> list[str]:
    """Wrap a line at the edge and not between words, so that every space of a command can be seen."""
    line = line.expandtabs(4)
    return [line] if line.isascii() and len(line) <= width else chop_cells(line, max(width, 2)) or [""]


def painted(runs: list[Run]) -> Strip:
    """Draw one line of a terminal's screen in its own colours."""
    return Strip([Segment(printable(run.text), _style_of(run)) for run in runs])


def _end(text: str, width: int) -> str:
    """Return as much of the text's end as could ever be scrolled to."""
    return "\n".join(text[-MAX_LINES * width :].rsplit("\n", MAX_LINES)[-MAX_LINES:])


def _without_background(style: Style | None) -> Style:
    """Drop a style's background, since Rich puts inline code on black whatever the theme."""
    return Style(color=style.color) if style and style.bgcolor else style or Style.null()


def _style_of(run: Run) -> Style:
    def colour(given: int | str | None) -> Color | None:
        if given is None:
            return None
        return Color.from_ansi(given) if isinstance(given, int) else Color.parse(given)

    return Style(
        color=colour(run.fg),
        bgcolor=colour(run.bg),
        bold=run.bold,
        dim=run.dim,
        italic=run.italic,
        underline=run.underline,
        strike=run.strike,
        reverse=run.inverse,
    )
