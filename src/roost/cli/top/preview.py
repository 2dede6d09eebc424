"""The pane of `roost top` that shows the chosen agent."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static
from textual.worker import Worker

from roost.cli.top import wording
from roost.cli.top.card import Card
from roost.cli.top.conversation import ConversationView, note
from roost.cli.top.lines import painted
from roost.cli.top.pager import Pager, Passage
from roost.client.environment import is_down
from roost.client.fleet import AsyncFleet
from roost.client.overview import history
from roost.client.terminal import follow_screens
from roost.client.watching import watching
from roost.core import kinds, limits
from roost.core.errors import RoostError
from roost.core.views import AgentInfo, Request, Screen

_FIRST_EVENTS = 200
_DEBOUNCE_S = 0.04  # a cursor that only passes over an agent fetches nothing
_FRAME_S = 1 / 30
_ROWS_PER_STEP = 8  # of the screen, for each step of a plan that is shown


class _Section(Static):
    """A text above the transcript, which takes no room while it is empty."""

    def __init__(self, classes: str) -> None:
        super().__init__(classes=classes)
        self._shown, self.display = Text(), False

    def show(self, text: Text) -> None:
        if text != self._shown:
            self._shown, self.display = text, bool(text)
            self.update(text)  # which lays the screen out again


class AgentPreview(Vertical):
    """Shows an agent's transcript or screen as it grows, and its open request. It marks nothing read."""

    def __init__(self, fleet: AsyncFleet) -> None:
        super().__init__()
        self.card = Card()
        self.pager = Pager(self._want_more)
        self._fleet = fleet
        self._title = Static(classes="title")
        self._problems = _Section("problems")
        self._plan = _Section("plan")
        self._agent: AgentInfo | None = None
        self._conversation: ConversationView | None = None
        self._is_deep = False  # whether the full history or scrollback was asked for
        self._is_loading = False
        self._has_more = False
        self._is_due = False
        self._drawn_at = 0.0
        self._following: Worker[None] | None = None
        self.card.sheet.can_focus = False

    def compose(self) -> ComposeResult:
        yield from (self._title, self._problems, self._plan, self.pager, self.card)

    def show(self, agent: AgentInfo | None, requests: Sequence[Request]) -> None:
        before, self._agent = self._agent, agent
        self.card.show(requests[0] if requests else None, max(len(requests) - 1, 0))
        self._title.update(wording.title(agent, requests) if agent else "", layout=False)
        has_room = not wording.holding_up(requests)  # a request needs it all
        self._problems.show(wording.problems(agent) if agent and has_room else Text())
        steps = max(1, self.screen.size.height // _ROWS_PER_STEP)
        self._plan.show(wording.plan(agent.plan, steps) if agent and has_room else Text())
        if _source(before) != _source(agent):
            self.pager.clear()
            self._start(deep=False)

    def _want_more(self) -> bool:
        if self._has_more and not self._is_deep and (self._conversation or self.pager.is_scrolled_back):
            self._start(deep=True)
        return self._is_loading

    def _start(self, *, deep: bool) -> None:
        if self._following:
            self._following.cancel()
        self._conversation, self._is_deep, self._has_more, self._is_loading = None, deep, False, True
        if self._agent:
            self._following = self.run_worker(partial(self._follow, self._agent))

    async def _follow(self, agent: AgentInfo) -> None:
        await asyncio.sleep(_DEBOUNCE_S)
        try:
            with watching():
                if not kinds.traits_of(agent.kind).has_screen or not await self._follow_screen(agent):
                    await self._follow_conversation(agent)
        except RoostError as error:
            self._conversation, self._is_loading = None, False
            self.pager.show([note(error.message, "yellow")])

    async def _follow_conversation(self, agent: AgentInfo) -> None:
        max_events = limits.HISTORY_EVENTS if self._is_deep else _FIRST_EVENTS
        events, conversation = await history(self._fleet, agent.name, max_events), ConversationView()
        for event in events:
            conversation.add_event(event)
        self._conversation, self._has_more, self._is_loading = conversation, len(events) == max_events, False
        self._draw()
        after = (events[-1].seq or 0) if events else 0
        async with aclosing(self._fleet.events(agent.name, after=after, follow=True, deltas=True)) as stream:
            async for event in stream:
                conversation.add_event(event)
                if not self._is_due:
                    self._is_due = True
                    self.set_timer(max(self._drawn_at + _FRAME_S - time.monotonic(), 0.001), self._draw)

    def _draw(self) -> None:
        self._is_due, self._drawn_at = False, time.monotonic()
        if self._conversation:
            self.pager.show(self._conversation.passages() or [note("Nothing has been said yet. s sends a message.")])

    async def _follow_screen(self, agent: AgentInfo) -> bool:
        """Show a terminal agent's screen as it changes.

        Return False if there is none to show: the program is not running, or the token may only read.
        """
        shown = False
        with suppress(RoostError):
            if self._is_deep:  # the scrollback is not updated while it is being read
                self._paint(await self._fleet.screen(agent.name, scrollback=True, styled=True))
                await self.pager.until_at_end()
                self._is_deep = False
            async with aclosing(follow_screens(self._fleet, agent.name)) as screens:
                async for screen in screens:
                    self._paint(screen)
                    shown = True
        return shown or is_down()

    def _paint(self, screen: Screen) -> None:
        lines = list(screen.lines or ())
        while lines and not any(run.text.strip() for run in lines[-1]):
            lines.pop()
        self._has_more, self._is_loading = True, False
        self.pager.show([Passage(partial(lambda runs, _: [painted(runs)], line)) for line in lines])


def _source(agent: AgentInfo | None) -> object:
    """Return a value that changes whenever the agent's stream has to be opened again."""
    is_terminal = agent and kinds.traits_of(agent.kind).has_screen
    return agent and (agent.id, is_terminal and (agent.worker_pid, agent.container, agent.state == "exited"))
