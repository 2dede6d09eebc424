"""Schedules: rows in the store, and one timer for the whole fleet.

A run is queued in the commit that moves its schedule on, so each due time gives one message, whatever crashes.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.quiet import has_tasks
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import clipped
from roost.core.views import Schedule
from roost.credentials.redactor import Redactor
from roost.home.agent.workspace_files import HEARTBEAT, read_in_workspace
from roost.store.rows import EventRow, ScheduleRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.log import lookup, schedule_runs

# Timers run on a clock that neither a suspend nor a change of the date moves, so a long wait is taken in parts.
_MAX_WAIT_S = 30.0
_ERROR_PAUSE_S = 5.0

log = logging.getLogger(__name__)


class Schedules:
    """Adds, changes and lists schedules, and queues their runs when they are due."""

    def __init__(self, store: Store, redactor: Redactor) -> None:
        self._store = store
        self._redactor = redactor
        self._changed = asyncio.Event()
        self._timer: asyncio.Task[None] | None = None
        self._has_schedules = True

    def start(self) -> None:
        self._timer = asyncio.create_task(self._run_timer())

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            await asyncio.wait([self._timer])

    def on_event(self, event: EventRow) -> None:
        if event.type.startswith("schedule.") or event.type == e.AgentRestored.type or _gives_a_heartbeat(event):
            self._has_schedules = True
            self._changed.set()
        elif event.type == e.MessageEnded.type and self._has_schedules:
            self._changed.set()

    async def listing(self, name: str | None) -> list[Schedule]:
        return await self._store.read(
            lambda db: list(map(schedule_runs.view, db.schedules(name and lookup.agent(db, name).id)))
        )

    async def add(self, name: str, chat: str, text: str, when: schedule_runs.When) -> Schedule:
        await self._redactor.learn_project((await self._store.read(lambda db: lookup.agent(db, name))).resolved)
        text = self._redactor.mask(text)
        return await self._store.write(lambda db: schedule_runs.add(db, lookup.agent(db, name), chat, text, when))

    async def remove(self, schedule_id: str) -> Schedule:
        return await self._store.write(lambda db: schedule_runs.remove(db, schedule_runs.find(db, schedule_id)))

    async def set_paused(self, schedule_id: str, paused: bool) -> Schedule:
        def move(db: Transaction) -> Schedule:
            schedule = schedule_runs.find(db, schedule_id)
            if paused and not schedule.paused:
                db.emit(schedule, e.ScheduleMoved(schedule.id, None, schedule_runs.BY_A_PERSON))
            elif schedule.paused and not paused:
                schedule_runs.resume(db, schedule)
            return schedule_runs.view(schedule_runs.find(db, schedule_id))

        return await self._store.write(move)

    async def run_now(self, schedule_id: str) -> str:
        """Queue a run and return its message's id. If the last run is still open, return that one's instead."""

        def run(db: Transaction) -> str:
            schedule = schedule_runs.find(db, schedule_id)
            return (schedule.run_is_open and schedule.last_message) or schedule_runs.queue_run(db, schedule, text)

        if not (text := await self._text_of(await self._store.read(lambda db: schedule_runs.find(db, schedule_id)))):
            raise RoostError("conflict", f"there is nothing in {HEARTBEAT}; put that file in the agent's workspace")
        return await self._store.write(run)

    async def _text_of(self, schedule: ScheduleRow) -> str:
        """Return the message for a run. A heartbeat has none while its file is missing or empty."""
        if not schedule.is_heartbeat:
            return schedule.text
        resolved = (await self._store.read(lambda db: lookup.agent(db, schedule.agent))).resolved
        await self._redactor.learn_project(resolved)
        return await asyncio.to_thread(self._heartbeat_text, resolved)

    def _heartbeat_text(self, resolved: ResolvedSpec) -> str:
        path = f"{resolved.spec.dir}/{HEARTBEAT}"
        try:
            text = read_in_workspace(resolved, path)
        except ValueError as error:
            raise RoostError("invalid_input", f"cannot read {path}: {error}") from None
        shown = clipped(self._redactor.mask(text), limits.PROMPT_DOCUMENT_CHARS, "read the file for the rest")
        return f"Follow your {HEARTBEAT}, as far as it applies now:\n\n{shown}" if has_tasks(text) else ""

    async def _run_timer(self) -> None:
        while True:
            self._changed.clear()
            try:
                wait = await self._fire_one()
            except RoostError as error:
                log.warning("schedules cannot run: %s", error)
                wait = _ERROR_PAUSE_S
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._changed.wait()

    async def _fire_one(self) -> float | None:
        """Queue the next run if it is due. Returns the time to wait before looking again."""
        first, exist = await self._store.read(lambda db: (db.next_schedule(), db.has_schedules()))
        self._has_schedules = exist or self._changed.is_set()
        if not (first and first.next_run):
            return None
        if (wait := first.next_run - time.time()) <= 0:
            await self._fire(first)
        return min(wait, _MAX_WAIT_S)

    async def _fire(self, due: ScheduleRow) -> None:
        def if_still_due(change: Callable[[Transaction], object]) -> Callable[[Transaction], object]:
            return lambda db: db.schedule(due.id) == due and change(db)

        def fire(db: Transaction) -> None:
            now = time.time()
            if text and due.timing.is_within_hours(now):  # the machine may have slept until after them
                schedule_runs.queue_run(db, due, text)
            schedule_runs.advance(db, due, now)

        try:
            text = await self._text_of(due)
            await self._store.write(if_still_due(fire))
        except RoostError as error:
            if not error.is_bad_input:
                raise
            paused = e.ScheduleMoved(due.id, None, error.message)
            await self._store.write(if_still_due(lambda db: db.emit(due, paused)))


def _gives_a_heartbeat(event: EventRow) -> bool:
    data = event.payload if event.type in (e.AgentCreated.type, e.AgentChanged.type) else None
    return isinstance(data, e.AgentCreated | e.AgentChanged) and bool(data.setup.spec.heartbeat)
