"""The supervisor's end of the link to one hosted program."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Any, Literal

import msgspec

from roost.core import events as e
from roost.core import kinds
from roost.core.driver import Turn
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.state import NEEDS_A_PERSON, Display, Hold, Report, Reports
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.link.hosting import (
    ORDER,
    Decide,
    Deliver,
    Delta,
    FromHost,
    Note,
    Noted,
    Open,
    ProgramStatus,
    Query,
    QueryResponse,
    Shown,
)
from roost.providers.prices import Prices
from roost.runtimes.handle import Handle
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.hosted import notes
from roost.supervisor.hosted.store_calls import StoreCalls
from roost.supervisor.turns.turn import WRITE_RETRY_S

_RESPONSE_TIMEOUT_S = 20.0
_MAX_BACKLOG = 1000
_MAX_REPORTS = 64

log = logging.getLogger(__name__)


class HostedProgram:
    """The program in one incarnation of a worker. Sends it frames, commits its notes and keeps its latest status."""

    def __init__(
        self,
        agent_id: str,
        handle: Handle,
        home: Home,
        store: Store,
        redactor: Redactor,
        prices: Prices,
        store_calls: StoreCalls,
        on_change: Callable[[], None],
    ) -> None:
        self.agent_id = agent_id
        self.handle = handle
        self.status: ProgramStatus | None = None
        self.reports: list[Report] = []  # with times on the supervisor's clock
        self.decided: str | None = None  # the last request that was closed from here
        self.opened_for: str | None = None  # the last message that has waited on this run of the program
        self.opened_at = 0.0
        self.gone = False
        self.viewers: dict[str, Callable[[bytes | None], None]] = {}  # called with None to ask for a redraw
        self.on_text: Callable[[Delta], None] | None = None
        self.turn: Turn | None = None  # while a driver runs one
        self.held_calls = 0  # that wait in the gateway for their message to run again
        self._home = home
        self._store = store
        self._redactor = redactor
        self._prices = prices
        self._store_calls = store_calls
        self._on_change = on_change
        self._changed = asyncio.Event()
        self._unconfirmed: dict[type, Open | Deliver | Decide] = {}  # sent again after a lost link
        self._queries: dict[str, QueryResponse | None] = {}
        self._logged_state: tuple[str, str | None, str | None] | None = None
        self._logged_display: Display | None = None
        self._inbox: list[Note | ProgramStatus | QueryResponse] = []
        self._pump: asyncio.Task[None] | None = None
        self._held_back = False
        self._resolved: ResolvedSpec | None = None  # as of the program's start

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._redactor.secrets

    @property
    def verdict(self) -> Report | None:
        return Reports(self.reports).resolve(time.monotonic())

    @property
    def has_main(self) -> bool:
        return bool(self.status and kinds.traits_of(self.status.kind).has_main)

    @property
    def may_sleep(self) -> bool:
        return bool(self.status and self.status.may_sleep)

    def hold_on(self, head: MessageRow) -> Hold | None:
        """Returns what the message waits for in this program, such as a dialog or the program's start."""
        status = self.status
        if head.check_is_due or not (status and status.running):
            return None
        verdict = self.verdict
        # A decision takes a moment to reach the program, and the log knows best about a running message's request.
        is_handled = status.request and (status.request == self.decided or not head.between_turns)
        # What blocks a Python agent's `run` does not block its messages.
        only_blocks_main = self.has_main and head.between_turns and not status.not_ready_reason
        if verdict and verdict.state == "blocked" and not (is_handled or only_blocks_main):
            detail = verdict.detail or "it is waiting for someone"
            if status.request:
                detail = f"request {status.request}: {detail}"
            elif kinds.traits_of(status.kind).has_screen:
                detail = f"`roost attach {head.agent}`: {detail}"
            return Hold(verdict.reason or "unknown", detail)
        if not (status.not_ready_reason and head.between_turns):
            return None
        return Hold("unknown" if status.stuck else None, status.not_ready_reason)

    async def wind_up(self) -> None:
        """Lets a Python agent run its teardown before its worker is stopped."""
        if self.has_main and not self.handle.ending:
            with contextlib.suppress(RoostError):  # then it is ended without its teardown
                await self.ask("finish", {})

    def send(self, frame: Open | Deliver | Decide) -> None:
        self._unconfirmed[type(frame)] = frame
        self.handle.send(frame)

    async def open(self, frame: Open) -> None:
        """Asks the worker to start the program, and waits until it confirms."""
        self.opened_at, self._resolved = time.monotonic(), None
        self.send(frame)
        await self.until(lambda: self.status and self.status.opened == frame.id, _RESPONSE_TIMEOUT_S)
        if not (self.status or self.gone):
            await self.handle.drop(frame.id)  # only as a probe: the handle stops a worker that does not answer it
            if self.handle.ending:
                advice = "`roost down` ends all workers, and `roost retry` then runs this in a new one"
                raise RoostError("unavailable", f"the agent's worker did not answer when asked to start it; {advice}")

    async def learn_project(self) -> None:
        if not self._resolved and (agent := await self._store.read(lambda db: db.agent(self.agent_id))):
            self._resolved = agent.resolved
        if self._resolved:
            await self._redactor.learn_project(self._resolved)

    async def wait_for_status(self, timeout: float) -> None:
        await self.until(lambda: self.status, timeout)

    async def ask(self, what: Literal["screen", "keys", "report", "finish"], fields: dict[str, Any]) -> dict[str, Any]:
        """Sends a query to the worker, and returns the response once whatever it changed has been committed."""
        query = Query(new_id("q"), what, fields)
        self._queries[query.id] = None
        self.handle.send(query)
        try:
            await self.until(lambda: self._queries[query.id], _RESPONSE_TIMEOUT_S)
        finally:
            response = self._queries.pop(query.id)
        if not response:
            raise RoostError("unavailable", "the agent's worker did not answer; try again")
        if response.error:
            raise RoostError(*response.error)
        return response.fields

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Waits until `condition` holds, the worker is gone, or time is up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (self.gone or condition()):
                    await self._changed.wait()

    def next_change(self) -> asyncio.Event:
        return self._changed

    async def receive(self, frame: FromHost) -> None:
        match frame:
            case Shown(viewer, data) if viewer in self.viewers:
                self.viewers[viewer](data)
            case Delta() if self.on_text:
                self.on_text(frame)
            case Note() | ProgramStatus() | QueryResponse():
                self._inbox.append(frame)
                if not self._pump or self._pump.done():
                    self._pump = asyncio.create_task(self._drain_inbox())
                if len(self._inbox) > _MAX_BACKLOG:
                    await asyncio.wait([self._pump], timeout=WRITE_RETRY_S)

    def reconnected(self) -> None:
        for frame in self._unconfirmed.values():
            self.handle.send(frame)
        for show in self.viewers.values():
            show(None)

    async def drained(self) -> None:
        """Waits until the frames that have arrived are committed, unless a locked secret holds them back."""
        if self._pump and not self._held_back:
            await asyncio.wait([self._pump], timeout=_RESPONSE_TIMEOUT_S)

    def close(self) -> None:
        self.gone = True
        if self._pump:
            self._pump.cancel()
        self.notify()

    def notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def _drain_inbox(self) -> None:
        """Handles frames in order, so that a request is in the log before the state that it explains is seen."""
        ready = 0  # how many frames had arrived before the project's secrets were last read
        while self._inbox:
            events = takewhile(lambda frame: isinstance(frame, Note) and frame.event != ORDER, self._inbox)
            batch = [frame for frame in islice(events, ready or None) if isinstance(frame, Note)]
            try:
                if not ready:
                    arrived = len(self._inbox)
                    await self.learn_project()
                    ready = arrived
                match self._inbox[0]:
                    case Note() if batch:
                        await self._commit(batch)
                    case Note() as note:
                        await self._run_store_call(note)
                    case ProgramStatus() as status:
                        await self._update_status(status)
                    case QueryResponse() as response if response.id in self._queries:
                        self._queries[response.id] = response
            except RoostError as error:
                log.warning("events of %s are waiting: %s", self.agent_id, error)
                await asyncio.sleep(WRITE_RETRY_S)
                continue
            del self._inbox[: len(batch) or 1]
            ready -= len(batch) or 1
            self.notify()

    async def _run_store_call(self, note: Note) -> None:
        await self._until_unlocked()
        handle = self.handle
        handle.send(await self._store_calls.execute(self.agent_id, handle.incarnation, handle.runtime, note))
        handle.send(Noted(note.number))

    async def _until_unlocked(self) -> None:
        while self._redactor.locked:
            if not await self._store.read(self._has_a_locked_secret):
                break
            self._held_back = True  # its notes could not be masked, and the worker keeps them meanwhile
            await self.until(lambda: not self._redactor.locked, WRITE_RETRY_S)
        self._held_back = False

    async def _commit(self, batch: list[Note]) -> None:
        await self._until_unlocked()
        incarnation, runtime = self.handle.incarnation, self.handle.runtime
        events = await notes.priced(notes.read(batch, self._redactor.mask), self.agent_id, self._store, self._prices)
        for note in batch:  # first, since a follow-up turn may begin as soon as this is committed
            if note.event == e.MessageEnded.type:
                self.handle.jobs.pop(note.message or "", None)
        decoded = list(zip(batch, events, strict=True))
        await self._store.write(
            lambda db: notes.commit(db, self.agent_id, incarnation, decoded, self._home.path, runtime)
        )
        self.handle.send(Noted(batch[-1].number))

    def _has_a_locked_secret(self, db: Queries) -> bool:
        agent = db.agent(self.agent_id)
        return bool(agent and self._redactor.locked.keys() & agent.resolved.spec.secrets)

    async def _update_status(self, status: ProgramStatus) -> None:
        """Keeps a new status, and logs the state and the display if they have changed."""
        now = time.monotonic()
        masked = self._redactor.mask
        self.reports = [
            msgspec.structs.replace(r, at=r.at + now - status.now, detail=r.detail and masked(r.detail)[:500])
            for r in status.reports[:_MAX_REPORTS]
        ]
        self.status = status
        if isinstance(open_frame := self._unconfirmed.get(Open), Open) and open_frame.id == status.opened:
            del self._unconfirmed[Open]
        self._on_change()
        reports = Reports(self.reports)
        state = e.StateChanged("unknown", None, None, None)
        if verdict := reports.resolve(now):
            state = e.StateChanged(verdict.state, verdict.reason, verdict.source, verdict.detail, status.request)
        # One dialog may follow another, and each must be logged unless a request stands for it.
        is_bare_dialog = state.reason in NEEDS_A_PERSON and not state.request
        summary = state.state, state.reason, state.detail if is_bare_dialog else None
        if self._logged_state != summary:
            await self._log(state)
            self._logged_state = summary
        if self._logged_display != (display := reports.display(now)):
            await self._log(e.DisplayChanged(display))
            self._logged_display = display

    async def _log(self, event: e.EventData) -> None:
        def write(db: Transaction) -> None:
            if agent := db.agent(self.agent_id):
                masked = self._redactor.mask(msgspec.json.encode(event).decode())
                db.emit(agent, msgspec.json.decode(masked, type=type(event)))

        await self._store.write(write)
