"""Shows text that has to be seen exactly as it is: a request, or a diff."""

from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from roost.cli.top.lines import Canvas, by_words, strip_of, verbatim
from roost.cli.top.themes import MUTED
from roost.core.diffs import Place, places
from roost.core.text import has_diff, printable, printable_lines
from roost.core.trees import Diff
from roost.core.views import Request

_MARGIN = 2
_NARROWEST = 6  # with less, rows are cut at the side
_CHANGES = {"+": "green", "-": "red"}


class StyledLine(NamedTuple):
    """One line of text with its style. Prose wraps at words, and anything else at the edge."""

    text: str
    style: str = ""
    is_prose: bool = False
    place: Place | None = None  # of a line of a diff


def request_lines(request: Request) -> list[StyledLine]:
    is_change = request.kind == "approval" and request.tool != "exec" and has_diff(request.text)
    lines = printable(request.text).split("\n")
    return [
        StyledLine(line, _CHANGES.get(line[:1], "") if is_change else "", request.kind == "question") for line in lines
    ]


def diff_lines(diff: Diff) -> list[StyledLine]:
    lines: list[StyledLine] = []
    for file in diff.files:
        size = "binary" if file.added is None else f"+{file.added} -{file.removed}"
        lines.append(StyledLine(f"{file.status:9}{size:>12}  {printable(file.path).replace(chr(10), ' ')}"))
    for line, place in zip(printable_lines(diff.patch or "").split("\n"), places(diff), strict=False):
        if place:
            lines.append(StyledLine(line, _CHANGES.get(line[:1], ""), place=place))
        elif line.startswith("diff --git "):
            lines += [StyledLine(""), StyledLine(line, "bold")]
        else:
            lines.append(StyledLine(line, "cyan" if line.startswith("@@") else MUTED))
    if diff.masked:
        lines.append(StyledLine("Its work holds a key or secret, which is shown as [key hidden].", "yellow"))
    if diff.truncated:
        lines.append(StyledLine("The patch is cut short; the list above has every file.", "yellow"))
    return lines


class Sheet(ScrollView, Canvas):
    """A scrolling text that tracks how much of it has been drawn.

    A long line continues in the next row, behind a mark, and is never cut off at the side.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k", "scroll_up"),
        Binding("j", "scroll_down"),
        Binding("space", "page_down"),
    ]

    class Seen(Message):
        """Posted when the last unseen row has been drawn."""

    def __init__(self, lines: list[StyledLine]) -> None:
        super().__init__()
        self._lines = lines
        self._rows: list[tuple[bool, str, int]] = []  # whether it continues a line, its text, and which line that is
        self._width = 0
        self._drawn = 0  # how many rows, from the first, have been on the screen

    @property
    def has_been_seen(self) -> bool:
        """Whether every row has been drawn."""
        return self._width >= _NARROWEST and self._drawn >= len(self._rows)

    @property
    def is_cut(self) -> bool:
        """Whether some of the text is out of sight, even if only because the terminal is tiny."""
        return bool(self._width) and self.screen.find_widget(self).visible_region.height < len(self._rows)

    def show(self, lines: list[StyledLine]) -> None:
        self._lines, self._width = lines, 0
        self.refresh(layout=True)

    def show_unseen(self) -> None:
        self.scroll_to(y=self._drawn, animate=False, immediate=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """Return the number of rows, capped at `max-height`, which a parent that fits its children would ignore."""
        self._wrap(width)
        max_height = self.styles.max_height
        return min(len(self._rows), int(max_height.resolve(container, viewport))) if max_height else len(self._rows)

    def on_resize(self) -> None:
        self._wrap(self.size.width)

    def render_line(self, y: int) -> Strip:
        self._wrap(self.size.width)
        text, index = Text(), self.scroll_offset.y + y
        if index < len(self._rows):
            goes_on, piece, line = self._rows[index]
            text = Text.assemble(("↪ " if goes_on else "  ", MUTED), (piece, self._style_of(line)))
            if index == self._drawn:
                self._drawn += 1
                if self.has_been_seen:
                    self.post_message(self.Seen())
        return self.filled(strip_of(text))

    def _style_of(self, line: int) -> str:
        return self._lines[line].style

    def _wrap(self, width: int) -> None:
        if width and width != self._width:
            room = width - _MARGIN - 2  # a scrollbar may come
            self._rows = [
                (index > 0 and not line.is_prose, piece, number)
                for number, line in enumerate(self._lines)
                for index, piece in enumerate((by_words if line.is_prose else verbatim)(line.text, room))
            ]
            self._width, self._drawn = width, 0
            self.virtual_size = Size(0, len(self._rows))
