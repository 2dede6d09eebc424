"""The terminal emulator. Only this module and `painting` know which library it is."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from unicodedata import east_asian_width

from roost.core import limits
from roost.core.views import Screen

try:
    from pyghostty import Terminal
    from pyghostty._ffi import check, ffi, lib
    from pyghostty.core import init_sized, read_buf
except ModuleNotFoundError:
    raise ImportError(
        "the terminal emulator, pyghostty, needs glibc, so an Alpine image cannot host a terminal agent; "
        "use an image such as python:3.12-slim, or run the program with --acp"
    ) from None

CURSOR_MARK = "‸"
APPLICATION_CURSOR, BRACKETED_PASTE, MID_FRAME = 1, 2004, 2026
ALTERNATE_SCREEN = re.compile(rb"\x1b\[\?(?:1049|1047|47)[hl]")

_SCROLLBACK_BYTES = 16 * limits.MIB
_CAPTURE_BYTES = 64 * limits.KIB
_OSC_BYTES = 64 * limits.KIB


class ScreenText(NamedTuple):
    """The screen at one moment."""

    title: str
    lines: list[str]
    row: int  # the cursor's
    cursor_line: str  # with CURSOR_MARK at the cursor

    def bottom(self, count: int) -> str:
        return "\n".join([line for line in self.lines if line][-count:])


class Emulator:
    """A terminal's screen and scrollback in memory."""

    def __init__(
        self,
        columns: int,
        rows: int,
        on_reply: Callable[[bytes], None] | None = None,
        on_osc: Callable[[str], None] | None = None,
        scrollback: int = limits.SCROLLBACK_LINES,
    ) -> None:
        """`on_reply` gets the answers to the program's queries, and `on_osc` the commands that are not standard."""
        self._terminal = Terminal(columns, rows, scrollback, fg=(204, 204, 204), bg=(0, 0, 0))
        self._set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", _SCROLLBACK_BYTES * scrollback // limits.SCROLLBACK_LINES))
        self._set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))
        self._terminal.on_reply(on_reply)
        if on_osc:
            self._terminal.on_unknown_sequence(
                lambda found: found.kind == "osc" and on_osc(found.content.decode(errors="replace")), _OSC_BYTES
            )

    def feed(self, data: bytes) -> None:
        self._terminal.feed(data)

    def resize(self, columns: int, rows: int) -> None:
        self._terminal.resize(columns, rows)

    def mode(self, number: int) -> bool:
        return bool(self._terminal.mode(number))

    @property
    def size(self) -> tuple[int, int]:
        columns, rows = self._terminal.size
        return columns, rows

    @property
    def cursor(self) -> tuple[int, int]:
        column, row = self._terminal.cursor
        return column, row

    @property
    def between_sequences(self) -> bool:
        return bool(self._terminal.get("vt_ground", "bool"))

    @property
    def on_alternate_screen(self) -> bool:
        return bool(self._terminal.get("active_screen", "int"))

    def picture(self) -> ScreenText:
        (column, row), (columns, _) = self.cursor, self.size
        # By cells, because a character may be two wide. What is faint after the cursor is a suggestion, not input.
        before = self._cells(0, column - 1, row) if column else ""
        after = "" if self._terminal.style(column, row)["faint"] else self._cells(column, columns - 1, row)
        padding = " " * (column - sum(2 if east_asian_width(char) in "WF" else 1 for char in before))
        lines = [line.rstrip() for line in self._terminal.text().split("\n")]
        return ScreenText(self._title(), lines, row, before + padding + CURSOR_MARK + after.rstrip())

    def styled(self, *, scrollback: bool = False) -> Screen:
        """Return the screen with its colours. `text` is left empty, as it follows from the lines."""
        from roost.worker.terminal.painting import paint

        columns, rows = self.size
        lines = paint(self._terminal._t[0], limits.SCREEN_LINES - rows if scrollback else 0)
        cursor_visible = bool(self._terminal.get("cursor_visible", "bool"))
        return Screen("", self._title(), columns, rows, self.cursor, lines, cursor_visible)

    def everything(self) -> str:
        """Return the scrollback and the screen as text, with wrapped lines joined."""
        return str(self._terminal.contents())

    def redraw(self) -> bytes:
        """Return the bytes that make a blank terminal of this size match this one, without switching its screen."""
        columns, rows = self.size
        options = init_sized("GhosttyFormatterTerminalOptions")
        options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT
        options.extra.modes = options.extra.scrolling_region = options.extra.keyboard = True
        screen = options.extra.screen
        screen.cursor = screen.style = screen.kitty_keyboard = screen.charsets = True
        options.selection = selection = self._selection((0, 0), (columns - 1, rows - 1))  # noqa: F841 (kept alive)
        formatter = ffi.new("GhosttyFormatter*")
        check(lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._terminal._t[0], options[0]), "formatter")
        try:
            drawing: str = read_buf(lambda *buffer: lib.ghostty_formatter_format_buf(formatter[0], *buffer))
        finally:
            lib.ghostty_formatter_free(formatter[0])
        return ALTERNATE_SCREEN.sub(b"", drawing.encode())

    def _title(self) -> str:
        title = ffi.new("GhosttyString*")
        lib.ghostty_terminal_get(self._terminal._t[0], lib.GHOSTTY_TERMINAL_DATA_TITLE, title)
        return bytes(ffi.buffer(title.ptr, title.len)).decode(errors="replace").strip() if title.len else ""

    def _cells(self, first: int, last: int, row: int) -> str:
        return str(self._terminal._format_sel(self._selection((first, row), (last, row))))

    def _selection(self, start: tuple[int, int], end: tuple[int, int]) -> Any:
        selection = init_sized("GhosttySelection")
        selection.start, selection.end = self._terminal.ref(*start)[0], self._terminal.ref(*end)[0]
        return selection

    def _set(self, option: str, value: Any) -> None:
        lib.ghostty_terminal_set(self._terminal._t[0], getattr(lib, f"GHOSTTY_TERMINAL_OPT_{option}"), value)


class Capture:
    """The end of a program's raw output, kept to be its reply."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._data)

    def add(self, data: bytes) -> None:
        self._data += data
        self._dropped += max(0, len(self._data) - _CAPTURE_BYTES)
        del self._data[:-_CAPTURE_BYTES]

    def clear(self) -> None:
        self._data.clear()
        self._dropped = 0

    def replay(self, columns: int, rows: int) -> tuple[Emulator, int]:
        """Return a new emulator that has been fed the output, and how many bytes are missing from its beginning."""
        lines = bytes(self._data).split(b"\n")
        # Half of a line could hold half of a key, which would not be recognised and masked.
        if self._dropped and len(lines) > 2:
            del lines[0]
        kept = b"\n".join(lines[-limits.SCROLLBACK_LINES :])
        # With room for wrapped lines, and for an emulator that frees many rows at a time.
        scratch = Emulator(columns, rows, scrollback=2 * limits.SCROLLBACK_LINES + len(kept) // columns)
        scratch.feed(kept)
        return scratch, self._dropped + len(self._data) - len(kept)
