"""The main screen of `roost top`."""

import dataclasses
import os
from collections import Counter
from typing import Any, Literal

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Input, Static

from roost.cli.top import wording
from roost.cli.top.keys import BINDINGS, offered
from roost.cli.top.listing import AgentList
from roost.cli.top.preview import AgentPreview
from roost.cli.top.roster import Filter, FleetState, Section
from roost.cli.top.themes import MUTED
from roost.client.fleet import AsyncFleet
from roost.core.text import one_line
from roost.core.views import AgentInfo, FleetUpdate

_BESIDE = 130  # columns, from which the preview is beside the list and not below it
_NOTICE_S = 6


class MainScreen(Screen[None]):
    """The list of agents and the preview, with the filters, the notice line and the key hints."""

    BINDINGS = BINDINGS
    AUTO_FOCUS = None

    def __init__(self, fleet: AsyncFleet, group: str | None) -> None:
        super().__init__()
        self.roster: FleetState | None = None  # None while there is no connection
        self.wanted = Filter(group)
        self.listing = AgentList(self._show_chosen)
        self.preview = AgentPreview(fleet)
        self._disconnected_text = Text("Connecting…", MUTED)
        self._bar = Static(id="bar")
        self._panes = Container(self.listing, self.preview, id="panes")
        self._blank, self._notice, self._keys = Static(id="blank"), Static(id="notice"), Static(id="keys")
        self._search = Input(placeholder="Filter by name, state, branch or activity", compact=True)
        self._search.cursor_blink = self._search.display = self._notice.display = False
        self._notice_ends: Timer | None = None
        self._expected: str | None = None

    @property
    def chosen(self) -> AgentInfo | None:
        return self.listing.chosen if self.roster else None

    @property
    def is_searching(self) -> bool:
        return self.focused is self._search

    def compose(self) -> ComposeResult:
        yield from (self._bar, self._panes, self._blank, self._notice, self._search, self._keys)

    def on_mount(self) -> None:
        self._draw()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _BESIDE, "beside")
        self._draw()

    def on_screen_resume(self) -> None:
        self.preview.card.present()

    def apply_update(self, update: FleetUpdate) -> None:
        self.roster = self.roster or FleetState()
        self.roster.apply(update)
        self._draw()

    def show_disconnected(self, why: Text) -> None:
        """Replace the list with `why`, since the states in it may no longer be true."""
        self.roster, self._disconnected_text = None, why
        self._draw()

    def set_filter(self, **changes: Any) -> None:
        """Change fields of the filter."""
        self.wanted = dataclasses.replace(self.wanted, **changes)
        self._draw()

    def choose_when_listed(self, name: str) -> None:
        """Move the cursor to this agent as soon as it is listed."""
        self._expected, self._search.value = name, ""
        self.set_filter(section=None, text="")

    def show_notice(self, text: str, kind: Literal["info", "problem"] = "info") -> None:
        """Show a notice. An `info` goes after a few seconds, and a `problem` stays until the next key."""
        self.hide_notice()
        self._notice.update(Text(("✗ " if kind == "problem" else "") + one_line(text, 1000)))
        self._notice.set_classes(kind).display = True
        self._notice_ends = self.set_timer(_NOTICE_S, self.hide_notice) if kind == "info" else None

    def hide_notice(self) -> None:
        self._notice.display = False
        if self._notice_ends:
            self._notice_ends.stop()

    def groups(self) -> Counter[str]:
        return Counter(agent.group for agent in (self.roster or FleetState()).agents.values() if agent.group)

    def enlarge(self, enlarged: bool) -> None:
        self.set_class(enlarged, "enlarged")
        self.set_focus(self.preview.pager if enlarged else self.listing)
        self._show_keys()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.is_searching or action == "back"

    def action_back(self) -> None:
        if self.is_searching or (self.focused is not self.preview.pager and self.wanted.text):
            self._search.value, self._search.display = "", False
            self.set_filter(text="")
        elif self.focused is not self.preview.pager:
            self.set_filter(section=None)
        self.enlarge(False)

    def action_switch_pane(self) -> None:
        if self.focused is self.preview.pager:
            self.enlarge(False)
        else:
            self.set_focus(self.preview.pager)

    def action_search(self) -> None:
        self.enlarge(False)
        self._search.display = True
        self.set_focus(self._search)
        self._show_keys()

    def action_next_section(self) -> None:
        order = [None, *Section, None]
        self.set_filter(section=order[order.index(self.wanted.section) + 1])

    def action_next_in_need(self) -> None:
        roster = self.roster or FleetState()
        first = min(map(roster.section_of, self.listing.agents), default=Section.RESTING)
        if first > Section.UNREAD:
            self.show_notice("Nothing here needs you.")
        else:  # a failure stays when it has been read, and must not keep the key from what is unread
            last = first if first == Section.NEEDS_YOU else Section.UNREAD
            self.listing.choose_next(lambda agent: roster.section_of(agent) <= last)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.value != self.wanted.text:
            self.set_filter(text=event.value)
            self.listing.choose(0)

    def on_input_submitted(self) -> None:
        self._search.display = False
        self.enlarge(False)

    def _draw(self) -> None:
        roster = self.roster
        rows = roster.rows(self.wanted) if roster else []
        if roster:
            self.listing.show(roster, rows, spaced=self.has_class("beside"))
            if self._expected and self.listing.choose_next(lambda agent: agent.name == self._expected):
                self._expected = None
        self._panes.display, self._blank.display = bool(rows), not rows
        if not rows:
            self._blank.update(self._why_empty(roster) if roster else self._disconnected_text)
        elif self.focused is None:
            self.set_focus(self.preview.pager if self.has_class("enlarged") else self.listing)
        # Above the preview, the list takes no more room than it needs, and leaves a request enough.
        self.listing.styles.height = (
            "100%" if self.has_class("beside") else min(len(rows) + 1, self.size.height * 2 // 5)
        )
        scope, room = self._scope(), self.size.width - 2
        tally = wording.tally(roster, self.wanted.group, room - scope.cell_len - 2) if roster else Text()
        scope.truncate(max(room - tally.cell_len - 1, 1), overflow="ellipsis", pad=True)
        self._bar.update(Text.assemble(scope, " ", tally), layout=False)
        self._show_chosen()

    def _show_chosen(self) -> None:
        agent = self.chosen
        self.preview.show(agent, self.roster.requests_of(agent) if agent and self.roster else ())
        self._show_keys()

    def _show_keys(self) -> None:
        if self.is_searching:
            keys = [("enter", "keep"), ("esc", "clear")]
        else:
            keys = offered(self.chosen, connected=bool(self.roster), enlarged=self.has_class("enlarged"))
        while len(keys) > 2 and wording.keys(*keys).cell_len > self.size.width - 2:
            del keys[-3]
        self._keys.update(wording.keys(*keys), layout=False)

    def _scope(self) -> Text:
        wanted = self.wanted
        filters = (wanted.section is not None and wanted.section.heading.lower(), wanted.text and f"/{wanted.text}")
        place = os.environ.get("ROOST_URL", "").rpartition("//")[2]
        return Text.assemble(
            ("roost", "bold blue"),
            f"  {one_line(wanted.group or 'all groups', 60)}",
            *((f"  {one_line(part, 60)}", "magenta") for part in filters if part),
            (place and f"  {one_line(place, 60)}", MUTED),
        )

    def _why_empty(self, roster: FleetState) -> Text:
        if roster.in_group(self.wanted.group):
            return wording.blank("No agent matches", "", ("esc", "clear the filter"))
        if roster.agents:
            where = f"No agents in the group {one_line(self.wanted.group or '', 60)}"
            return wording.blank(
                where, f"Other groups have {len(roster.agents):,}.", ("A", "show all"), ("n", "new agent")
            )
        advice = 'Start one here, or with `roost spawn "TASK"`.\n`roost demo` shows a fleet at work, and needs no key.'
        return wording.blank("No agents yet", advice, ("n", "new agent"))
