"""Reads the emulator's cells as runs of one style.

A worker that outlives an upgrade may import this file from the new release. So keep its path and the parameters of
`paint`, and import only names that the previous release had in the same place.
"""

import contextlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pyghostty._ffi import check, ffi, lib
from pyghostty.core import init_sized

from roost.core import limits
from roost.core.views import Colour, Run

_CODE_POINTS = 16  # in one cell; the longest emoji has 10


class _CellFormat(NamedTuple):
    """The attributes that neighbouring cells must share to form one run."""

    style: int  # an id, which means something only within a row
    width: int
    erased_to: Colour | None
    combined: bool  # it holds several code points


def paint(terminal: Any, history: int) -> list[list[Run]]:
    """Return the screen's rows, after up to `history` rows of scrollback."""
    with _owned("render_state", "State") as state, _owned("render_state_row_iterator", "StateRowIterator") as rows:
        overscan = ffi.new("GhosttyRenderStateOverscan*", {"above": history})
        check(lib.ghostty_render_state_set(state[0], lib.GHOSTTY_RENDER_STATE_OPTION_OVERSCAN, overscan), "overscan")
        check(lib.ghostty_render_state_update(state[0], terminal), "render")
        check(lib.ghostty_render_state_get(state[0], lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, rows), "rows")
        with _owned("render_state_row_cells", "StateRowCells") as cells:
            reader, lines = _Reader(rows[0], cells), []
            while lib.ghostty_render_state_row_iterator_next(rows[0]):
                lines.append(reader.line())
    spare = limits.SCREEN_RUNS - len(lines)
    for number in reversed(range(len(lines))):
        if len(line := lines[number]) - 1 > spare:
            lines[number] = [_plain(line)]
        spare -= max(0, len(lines[number]) - 1)
    return lines


def _plain(line: list[Run]) -> Run:
    text, cells = "".join(run.text for run in line), sum(run.cells or len(run.text) for run in line)
    return Run(text, cells=None if cells == len(text) else cells)


class _Reader:
    """Reads the row that an iterator is at. A call into the library is dear, so most are made once for a run."""

    def __init__(self, rows: Any, cells: Any) -> None:
        self._rows = rows
        self._cells = cells
        self._raw = ffi.new("GhosttyCellsView*")
        self._style = init_sized("GhosttyStyle")
        self._count = ffi.new("uint32_t*")

    def line(self) -> list[Run]:
        lib.ghostty_render_state_row_get(self._rows, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS_RAW, self._raw)
        lib.ghostty_render_state_row_get(self._rows, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS, self._cells)
        used = -(-len(ffi.buffer(self._raw.ptr, 8 * self._raw.len)[:].rstrip(b"\0")) // 8)
        runs, column = [], 0
        cells = filter(None, map(_decode, ffi.unpack(self._raw.ptr, used)))
        for kind, group in groupby(cells, key=itemgetter(0)):
            characters = [character for _, character in group]
            width = len(characters) * kind.width
            if kind.combined:
                characters = [self._grapheme(at) for at in range(column, column + width, kind.width)]
            runs.append(self._run("".join(characters), column, width, kind))
            column += width
        return runs

    def _run(self, text: str, column: int, width: int, kind: _CellFormat) -> Run:
        cells = None if width == len(text) else width
        if not kind.style:
            return Run(text, bg=kind.erased_to, cells=cells)
        style = self._style
        self._get(column, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_STYLE, style)
        if style.invisible:
            text, cells = " " * width, None
        return Run(
            text,
            fg=_colour(style.fg_color),
            bg=_colour(style.bg_color) if kind.erased_to is None else kind.erased_to,
            bold=style.bold,
            dim=style.faint,
            italic=style.italic,
            underline=bool(style.underline),
            strike=style.strikethrough,
            inverse=style.inverse,
            cells=cells,
        )

    def _grapheme(self, column: int) -> str:
        self._get(column, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_GRAPHEMES_LEN, self._count)
        points = ffi.new("uint32_t[]", max(1, self._count[0]))
        self._get(column, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_GRAPHEMES_BUF, points)
        return "".join(map(_character, ffi.unpack(points, min(len(points), _CODE_POINTS))))

    def _get(self, column: int, what: int, out: Any) -> None:
        check(lib.ghostty_render_state_row_cells_select(self._cells[0], column), "cell")
        check(lib.ghostty_render_state_row_cells_get(self._cells[0], what, out), "cell")


@lru_cache(maxsize=4096)
def _decode(cell: int) -> tuple[_CellFormat, str] | None:
    """Return a cell's attributes and character, or None for the second half of a wide character."""

    def get(what: str, ctype: str) -> Any:
        out = ffi.new(f"{ctype}*")
        check(lib.ghostty_cell_get(cell, getattr(lib, f"GHOSTTY_CELL_DATA_{what}"), out), what)
        return out[0]

    wide, content = get("WIDE", "int"), get("CONTENT_TAG", "int")
    if wide == lib.GHOSTTY_CELL_WIDE_SPACER_TAIL:
        return None
    erased_to: Colour | None = None
    if content == lib.GHOSTTY_CELL_CONTENT_BG_COLOR_PALETTE:
        erased_to = get("COLOR_PALETTE", "uint8_t")
    elif content == lib.GHOSTTY_CELL_CONTENT_BG_COLOR_RGB:
        erased_to = _hex(get("COLOR_RGB", "GhosttyColorRgb"))
    width = 2 if wide == lib.GHOSTTY_CELL_WIDE_WIDE else 1
    kind = _CellFormat(
        get("STYLE_ID", "uint16_t"), width, erased_to, content == lib.GHOSTTY_CELL_CONTENT_CODEPOINT_GRAPHEME
    )
    return kind, _character(get("CODEPOINT", "uint32_t"))


def _character(point: int) -> str:
    return chr(point) if 0x20 <= point < 0xD800 or 0xE000 <= point <= 0x10FFFF else " "


def _colour(colour: Any) -> Colour | None:
    if colour.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE:
        return int(colour.value.palette)
    return _hex(colour.value.rgb) if colour.tag == lib.GHOSTTY_STYLE_COLOR_RGB else None


def _hex(rgb: Any) -> str:
    return f"#{rgb.r:02x}{rgb.g:02x}{rgb.b:02x}"


@contextlib.contextmanager
def _owned(name: str, ctype: str) -> Iterator[Any]:
    handle = ffi.new(f"GhosttyRender{ctype}*")
    check(getattr(lib, f"ghostty_{name}_new")(ffi.NULL, handle), name)
    try:
        yield handle
    finally:
        getattr(lib, f"ghostty_{name}_free")(handle[0])
