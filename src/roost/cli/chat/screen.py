"""Prints above the prompt. The lines and the redrawn prompt go out in one write, so nothing flickers."""

import os
import sys

from prompt_toolkit.data_structures import Size
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    except OSError:  # the terminal has been closed
        columns = rows = 0
    return Size(rows or 24, columns or 80)


class ChatOutput(Vt100_Output):
    """Terminal output that holds lines back until the next frame, and can erase those that it has printed."""

    def __init__(self) -> None:
        super().__init__(sys.stdout, _size, os.environ.get("TERM"), enable_cpr=False)
        self._waiting: list[str] = []
        self._printed = 0
        self._to_erase = 0
        self._in_frame = False
        self._size_at_mark = _size()
        self._reach = 0  # the lowest row that has been drawn on

    @property
    def columns(self) -> int:
        return _size().columns

    @property
    def rows(self) -> int:
        return _size().rows

    def print(self, lines: list[str]) -> None:
        self._waiting += lines

    def mark(self) -> int:
        """Return the current position, for `take_back`."""
        self._size_at_mark = _size()
        return self._printed + len(self._waiting)

    def take_back(self, mark: int) -> bool:
        """Erase what was printed since the mark, unless some of it may have left the screen."""
        if mark < self._printed and (self._reach - mark > self.rows or _size() != self._size_at_mark):
            return False
        del self._waiting[max(mark - self._printed, 0) :]
        self._to_erase += max(self._printed - mark, 0)
        self._printed = min(self._printed, mark)
        return True

    def begin_frame(self, renderer: Renderer) -> None:
        self._in_frame = True
        if self._waiting or self._to_erase:
            renderer.erase()
            self.cursor_up(self._to_erase)
            self.erase_down()
            self.write_raw("".join(f"{line}\r\n" for line in self._waiting))
            self._printed += len(self._waiting)
            self._waiting, self._to_erase = [], 0

    def end_frame(self, renderer: Renderer) -> None:
        drawn = renderer.last_rendered_screen
        self._reach = max(self._reach, self._printed + (drawn.height if drawn else 0))
        self._in_frame = False
        self.flush()

    def flush(self) -> None:
        if not self._in_frame:
            super().flush()
