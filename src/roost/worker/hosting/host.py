"""Runs a hosted program's turns, one at a time and each once, with or without a supervisor."""

import asyncio
import math
import os
import time
import traceback
from collections import deque
from pkgutil import resolve_name

from roost.core import kinds, limits
from roost.core.errors import RoostError
from roost.core.events import MessageEnded
from roost.core.state import Reports
from roost.link.frames import Dropped
from roost.link.hosting import (
    Decide,
    Deliver,
    FromViewer,
    Leave,
    Noted,
    Open,
    Query,
    QueryResponse,
    StoreToolResult,
    ToHost,
)
from roost.link.stream import Link
from roost.system import extras
from roost.system.background import Background
from roost.system.clock import AwakeClock, Stopwatch
from roost.worker.children import Children
from roost.worker.hosting.gateway_setup import set_up_for_gateway
from roost.worker.hosting.logins import is_notional
from roost.worker.hosting.outbox import Outbox
from roost.worker.hosting.saved_login import install_login
from roost.worker.hosting.session import HostedSession, InProcessSession, Unstartable
from roost.worker.network.ports import Ports


class Host:
    """Handles the frames for a hosted program, and owns its session and its outbox."""

    def __init__(self, children: Children, channel: Link, ports: Ports) -> None:
        self._children = children
        self._calls = ports.calls
        self._calls.on_change = self._on_call
        self._is_counted = False  # the turn's cost is marked as known
        self._outbox = Outbox(channel, ports.calls)
        self._outbox.take_refusals = ports.take_refusals
        self._outbox.on_status = self._update_stopwatch
        self._session: HostedSession | None = None
        self._last_open: str | None = None
        self._started_by: Open | None = None
        self._dir = ""
        self._git: str | None = None  # the worktree's .git, which a folder that was merely made again lacks
        self._taken: deque[tuple[str, int]] = deque(maxlen=1000)
        self._turns: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._clock = AwakeClock(on_tick=self._update_stopwatch)  # a report may expire with no new status
        self._stopwatch: Stopwatch | None = None
        self._tasks = Background()

    @property
    def message(self) -> str | None:
        return self._outbox.message

    @property
    def must_keep_running(self) -> bool:
        """Whether the worker must not exit. Only a supervisor may put a program to sleep, since it records that."""
        status = self._outbox.status
        return self._outbox.holds_notes or bool(status and status.running)

    def connect(self, channel: Link | None) -> None:
        self._outbox.connect(channel)
        if self._session:
            self._session.view(Leave(""))  # viewers come through the link, so all have gone with it

    def receive(self, frame: ToHost) -> None:
        match frame:
            case Open():
                self._open(frame)
            case Noted(number):
                self._outbox.acknowledge(number)
            case StoreToolResult():
                self._outbox.resolve_call(frame)
            case Deliver() if self._session and (frame.message, frame.turn) not in self._taken:
                self._taken.append((frame.message, frame.turn))
                self._turns[frame.message] = self._tasks.start(self._run_turn(frame))
                self._turns[frame.message].add_done_callback(lambda _: self._turns.pop(frame.message))
            case Decide() if self._session:
                self._session.decide(frame)
            case Query() if self._session:
                self._tasks.start(self._answer(self._session, frame))
            case _ if self._session and isinstance(frame, FromViewer):
                self._session.view(frame)

    def drop(self, message: str) -> None:
        if turn := self._turns.get(message):
            turn.add_done_callback(lambda _: self._outbox.send(Dropped(message)))
            if not turn.cancelling():
                turn.cancel()
        else:
            self._outbox.send(Dropped(message))

    async def finish(self) -> str | None:
        """End code that runs in this process, which no signal can do. Return a description of what still runs."""
        return await self._session.finish() if isinstance(self._session, InProcessSession) else None

    async def close(self) -> None:
        """Release the session. Call this once its processes have been ended."""
        if isinstance(self._session, InProcessSession):
            await self._session.gone()
        await self._tasks.cancel()
        if self._session:
            self._session.close()

    def _open(self, open_frame: Open) -> None:
        status = self._outbox.status
        start = open_frame.id != self._last_open and not (status and status.running)
        self._last_open = open_frame.id
        if start:
            self._outbox.kind, self._dir = open_frame.kind, open_frame.dir
            self._started_by = open_frame
            git = f"{open_frame.worktree}/.git"
            self._git = git if open_frame.worktree and os.path.lexists(git) else None  # isolation may hide it
            if self._session:
                self._session.close()
            self._calls.models.clear()
            try:
                install_login(open_frame)
                self._outbox.notional = is_notional(open_frame)
                set_up = set_up_for_gateway(open_frame, has_a_subscription=self._outbox.notional)
                self._session = self._session_for(set_up)
            except (ImportError, OSError, RoostError) as error:  # a library does not load here, or there is no terminal
                self._session = Unstartable(
                    f"cannot host a program of the kind {open_frame.kind}: {error}", self._outbox
                )
        self._outbox.confirm(open_frame, started=start)

    def _session_for(self, open_frame: Open) -> HostedSession:
        if open_frame.team:
            extras.require("mcp", "a team")
        # Each kind is heavy to import, and a worker needs only one.
        session: HostedSession = resolve_name(kinds.KINDS[open_frame.kind].session or "")(
            open_frame, self._outbox, self._children
        )
        return session

    async def _run_turn(self, delivery: Deliver) -> None:
        async with self._one_at_a_time:
            assert self._session and self._started_by
            self._outbox.notional = is_notional(self._started_by)
            self._outbox.message = delivery.message
            limit = delivery.seconds_left + limits.DEADLINE_SLACK_S if math.isfinite(delivery.seconds_left) else None
            self._stopwatch = Stopwatch(self._clock)
            self._calls.trouble, self._is_counted = None, False
            try:
                async with self._stopwatch.limit(limit):
                    self._on_call()
                    ended = await self._session.run_turn(delivery)
                    # Only a Python agent's own code knows whether it is safe to run again.
                    self._outbox.note(self._checked(ended if self._started_by.python else self._calls.explained(ended)))
            except TimeoutError:
                self._outbox.note(MessageEnded("limit", error="reached max_time; raise it, or send 'go on'"))
            except Exception as error:
                traceback.print_exc()
                problem = f"a bug in Roost ({type(error).__name__}); see worker.log"
                self._outbox.note(MessageEnded("failed", error=problem))
            finally:
                self._outbox.message = self._stopwatch = None

    def _checked(self, ended: MessageEnded) -> MessageEnded:
        """Turn a success into a failure if the workspace has been deleted, which a program may not notice."""
        is_there = os.path.isdir(self._dir) and (not self._git or os.path.lexists(self._git))
        if is_there or ended.status not in ("ok", "unconfirmed"):
            return ended
        advice = "restore it or set another dir, then `roost stop` the agent so that its program starts there"
        gone = f"its workspace {self._dir} went away, so its work may be lost"
        return MessageEnded("failed", ended.reply, f"{gone}; {advice}", cause="preparation")

    def _on_call(self) -> None:
        """Once a program's calls go through the gateway, a turn's cost is known even if the program reports none."""
        if self._calls.models and self._outbox.message and not self._is_counted:
            self._is_counted = True
            self._outbox.note_nothing_spent()
        self._update_stopwatch()

    def _update_stopwatch(self) -> None:
        """Pause the turn's stopwatch while it waits for a person, for a CLI's own next try, or for a held call."""
        if self._stopwatch and (status := self._outbox.status):
            verdict = Reports(status.reports).resolve(time.monotonic())
            has_main = kinds.traits_of(self._outbox.kind).has_main
            blocked = not has_main and verdict is not None and verdict.state == "blocked"
            self._stopwatch.set_paused(blocked or status.request is not None or self._calls.any_is_held)

    async def _answer(self, session: HostedSession, query: Query) -> None:
        try:
            self._outbox.send(QueryResponse(query.id, await session.answer(query)))
        except RoostError as error:
            self._outbox.send(QueryResponse(query.id, error=(error.code, error.message)))
