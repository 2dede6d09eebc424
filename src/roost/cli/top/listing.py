"""The list of agents. Only the rows on the screen are ever drawn."""

from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from roost.cli.render.output import short_dollars
from roost.cli.top import wording
from roost.cli.top.lines import Canvas, strip_of
from roost.cli.top.roster import FleetState, Row, Section
from roost.cli.top.themes import MUTED
from roost.core.text import one_line
from roost.core.views import AgentInfo

Cell = tuple[tuple[str, str], ...]  # texts, each with its style

_AGES_S = 30
_STATE, _QUEUE, _AGE, _COST = 13, 5, 3, 8
_MIN_NOW, _MIN_NOW_BESIDE_BRANCHES = 8, 24
_RIGHT_ALIGNED = ("QUEUE", "AGE", "COST")


class AgentList(ScrollView, Canvas, can_focus=True):
    """The scrolling list of agents. Its cursor is on an agent, not a row, so it follows when the order changes."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"listing--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys, f"move({rows}, {pages})", priority=True)
        for keys, rows, pages in (
            *(("up,k", -1, 0), ("down,j", 1, 0), ("pageup", 0, -1), ("pagedown", 0, 1)),
            *(("home", -(10**9), 0), ("end", 10**9, 0)),
        )
    ]

    def __init__(self, on_choice: Callable[[], None]) -> None:
        super().__init__()
        self._on_choice = on_choice
        self._roster = FleetState()
        self._rows: list[Row | Section | None] = []
        self._places: list[int] = []  # the indexes of the rows that are agents
        self._cursor = 0  # an index into that list
        self._longest_name = self._longest_branch = 0
        self._has_queues = False

    @property
    def agents(self) -> list[AgentInfo]:
        return [row.agent for row in self._rows if isinstance(row, Row)]

    @property
    def chosen(self) -> AgentInfo | None:
        row = self._rows[self._places[self._cursor]] if self._places else None
        return row.agent if isinstance(row, Row) else None

    def on_mount(self) -> None:
        self.set_interval(_AGES_S, self.refresh)

    def on_resize(self) -> None:
        self._reveal()

    def show(self, roster: FleetState, rows: list[Row | Section], *, spaced: bool) -> None:
        before, was_in_sight = self.chosen, self._is_cursor_in_sight()
        self._roster, self._rows = roster, []
        for row in rows:
            self._rows += [None, row] if spaced and isinstance(row, Section) else [row]
        listed = {place: row for place, row in enumerate(self._rows) if isinstance(row, Row)}
        self._places, ids = list(listed), [row.agent.id for row in listed.values()]
        if before and before.id in ids:
            self._cursor = ids.index(before.id)
        self._cursor = max(min(self._cursor, len(ids) - 1), 0)
        self._longest_name = max((len(row.tree_prefix) + len(row.agent.name) for row in listed.values()), default=0)
        self._longest_branch = max((len(row.agent.branch or "") for row in listed.values()), default=0)
        self._has_queues = any(row.agent.queued for row in listed.values())
        self.virtual_size = Size(0, len(self._rows) + 1)
        if was_in_sight:
            self.call_after_refresh(self._reveal)
        self.refresh()

    def choose(self, index: int) -> None:
        self._cursor = max(min(index, len(self._places) - 1), 0)
        self._reveal()
        self.refresh()
        self._on_choice()

    def choose_next(self, wanted: Callable[[AgentInfo], bool]) -> bool:
        """Move to the next agent that is `wanted`, wrapping around, and return whether there is one."""
        agents = self.agents
        onwards = (*range(self._cursor + 1, len(agents)), *range(len(agents)))
        if (index := next((index for index in onwards if wanted(agents[index])), None)) is not None:
            self.choose(index)
        return index is not None

    def action_move(self, rows: int, pages: int) -> None:
        self.choose(self._cursor + rows + pages * max(self.size.height - 2, 1))

    def on_click(self, event: events.Click) -> None:
        if event.y and (place := self.scroll_offset.y + event.y - 1) in self._places:
            self.choose(self._places.index(place))

    def render_line(self, y: int) -> Strip:
        width, place = self.scrollable_content_region.width, self.scroll_offset.y + y - 1
        columns = self._columns(width)
        if y == 0:
            line = _in_columns("", tuple(((name, MUTED),) for name in columns), tuple(columns.items()))
        elif place >= len(self._rows) or (row := self._rows[place]) is None:
            line = Strip([])
        elif isinstance(row, Section):
            rule = ("─" * (width - len(row.heading) - 3), Style(color=self._highlight.bgcolor))
            line = strip_of(Text.assemble((f" {row.heading} ", f"bold {MUTED}"), rule))
        else:
            cells, is_chosen = self._cells(row, columns), place == self._places[self._cursor]
            line = _in_columns("▌" if is_chosen else "", tuple(cells[name] for name in columns), tuple(columns.items()))
            if is_chosen:
                line = line.adjust_cell_length(width).apply_style(self._highlight)
        return self.filled(line)

    @property
    def _highlight(self) -> Style:
        return self.get_component_rich_style("listing--cursor", partial=True)

    def _columns(self, width: int) -> dict[str, int]:
        """Return the columns that fit in `width`, with the width of each."""
        name = max(min(self._longest_name + 2, max(width // 4, 14)), 6)
        last = {"QUEUE": _QUEUE} if self._has_queues else {}
        last |= {"AGE": _AGE, "COST": _COST}
        room = width - 3 - name - _STATE - sum(last.values()) - 2 * len(last) - 3
        branch = min(self._longest_branch, room - _MIN_NOW_BESIDE_BRANCHES - 2, 32)
        if self._longest_branch and branch >= min(self._longest_branch, 16):
            last, room = {"BRANCH": max(branch, 6)} | last, room - max(branch, 6) - 2
        return {"AGENT": name, "STATE": _STATE} | ({"NOW": room - 1} if room > _MIN_NOW else {}) | last

    def _cells(self, row: Row, columns: dict[str, int]) -> dict[str, Cell]:
        agent, requests = row.agent, self._roster.requests_of(row.agent)
        name, branch = one_line(agent.name, 80), one_line(agent.branch or "", 100)
        now = one_line(wording.doing(agent, requests), 300) or ("" if "BRANCH" in columns else branch)
        state = wording.badge(agent, requests)
        failed = f"✗ {agent.outcome} " if agent.failure and state.word != agent.outcome else ""
        work = wording.work(agent)
        is_usual = agent.work in ("unmerged", "merged") and not agent.weakened
        return {
            "AGENT": (
                (row.tree_prefix, MUTED),
                (name, "bold" if agent.unread or requests else ""),
                (" •" if agent.unread else "", "blue"),
            ),
            "STATE": ((state.label, state.colour),),
            "NOW": (
                (failed, "red"),
                (work and f"{work}  ", "" if is_usual else "yellow"),
                (now, "" if requests else MUTED),
            ),
            "BRANCH": ((branch, MUTED),),
            "QUEUE": ((str(agent.queued or ""), ""),),
            "AGE": ((wording.age(agent), MUTED),),
            "COST": (
                (short_dollars(agent.cost_usd, agent.estimated_usd), ""),
                ("*" if agent.notional_usd else "", MUTED),
            ),
        }

    def _is_cursor_in_sight(self) -> bool:
        return not self._places or 0 <= self._places[self._cursor] - self.scroll_offset.y < self.size.height - 1

    def _reveal(self) -> None:
        if self._places:  # with the row above it, which may be its heading, and room for the names of the columns
            self.scroll_to_region(Region(0, self._places[self._cursor] - 1, 1, 3), animate=False, immediate=True)


@lru_cache(512)
def _in_columns(mark: str, cells: tuple[Cell, ...], columns: tuple[tuple[str, int], ...]) -> Strip:
    texts = [Text.assemble(*cell) for cell in cells]
    for text, (name, width) in zip(texts, columns, strict=True):
        text.truncate(width, overflow="ellipsis")
        text.align("right" if name in _RIGHT_ALIGNED else "left", width)
    return strip_of(Text.assemble((mark.ljust(2), "blue"), Text("  ").join(texts)))
