"""Shows the end of a transcript or a screen. A passage is laid out only once it is scrolled to."""

import asyncio
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.strip import Strip

from roost.cli.top.lines import MAX_LINES, Canvas, strip_of


class Passage:
    """A piece of text that is laid out on demand, and cached for the last width."""

    def __init__(self, lay_out: Callable[[int], list[Strip]]) -> None:
        self._lay_out = lay_out
        self._width = 0
        self._lines: list[Strip] = []

    def lines(self, width: int) -> list[Strip]:
        if width != self._width:
            self._width, self._lines = width, self._lay_out(width)
        return self._lines


class Pager(Canvas, can_focus=True):
    """Scrolls through passages. It follows the end, and keeps its place while it is scrolled back."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys, action, priority=True)
        for keys, action in (
            *(("up,k", "back(1, 0)"), ("down,j", "back(-1, 0)"), ("pageup", "back(0, 1)"), ("pagedown", "back(0, -1)")),
            *(("home", f"back({MAX_LINES}, 0)"), ("end", f"back({-MAX_LINES}, 0)")),
            *(("left,h", "pan(-20)"), ("right,l", "pan(20)")),
        )
    ]

    def __init__(self, want_more: Callable[[], bool]) -> None:
        """`want_more` is called on reaching the first passage, and tells whether earlier ones may come."""
        super().__init__()
        self._want_more = want_more
        self._passages: Sequence[Passage] = ()
        self._back = self._left = 0
        self._moved = asyncio.Event()
        self._window: list[Strip] | None = None
        self._anchor: tuple[Passage, int] | None = None  # the top passage, and the lines from it to the end

    @property
    def is_scrolled_back(self) -> bool:
        return self._back > 0

    async def until_at_end(self) -> None:
        while self._back:
            self._moved.clear()
            await self._moved.wait()

    def clear(self) -> None:
        self._back = self._left = 0
        self.show(())

    def show(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        if self._back and self._anchor and self._anchor[0] in passages:
            passage, length = self._anchor
            grown = sum(len(later.lines(self.size.width)) for later in passages[passages.index(passage) :])
            self._back, self._anchor = max(self._back + grown - length, 0), (passage, grown)
        self._redraw()

    def action_back(self, lines: int, pages: int) -> None:
        self._back = max(self._back + lines + pages * max(self.size.height - 2, 1), 0)
        self._redraw()

    def action_pan(self, columns: int) -> None:
        self._left = max(self._left + columns, 0)
        self._redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_back(3, 0)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_back(-3, 0)

    def on_resize(self) -> None:
        self._redraw()

    def render_line(self, y: int) -> Strip:
        if self._window is None:
            self._window = self._lay_out()
        line = self._window[y] if y < len(self._window) else Strip([])
        return self.filled(line)

    def _redraw(self) -> None:
        self._window = None
        self.refresh()

    def _lay_out(self) -> list[Strip]:
        width, height = self.size
        self._back = max(min(self._back, MAX_LINES - height), 0)
        lines: list[Strip] = []
        for passage in reversed(self._passages):
            lines[:0] = passage.lines(width)
            self._anchor = passage, len(lines)
            if len(lines) >= self._back + height:
                break
        back = min(self._back, max(len(lines) - height, 0))
        if len(lines) >= self._back + height or not self._want_more():
            self._back = back
        self._moved.set()
        window = lines[: len(lines) - back][-height:]
        self._left = max(min(self._left, max((line.cell_length for line in window), default=0) - width), 0)
        window = [line.crop(self._left, self._left + width) for line in window]
        if back and window:
            window[-1] = strip_of(Text(f" ↓ {back + 1:,} more lines · End follows ", "reverse blue"))
        return window
