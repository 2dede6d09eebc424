"""Schedules: rows in the store, and one timer for the whole fleet.

A run is queued in the commit that moves its schedule on, so each due time gives one message, whatever crashes.
"""

import asyncio
import contextlib
import logging
import time

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.views import Schedule
from roost.credentials.redactor import Redactor
from roost.store.rows import EventRow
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
        if event.type.startswith("schedule.") or event.type == e.AgentRestored.type:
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
        return await self._store.write(lambda db: schedule_runs.remove(db, schedule_id))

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
            return (schedule.run_is_open and schedule.last_message) or schedule_runs.queue_run(db, schedule)

        return await self._store.write(run)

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
            await self._store.write(_fire)
        return min(wait, _MAX_WAIT_S)


def _fire(db: Transaction) -> None:
    now = time.time()
    if (schedule := db.next_schedule()) and schedule.next_run and schedule.next_run <= now:
        try:
            schedule_runs.queue_run(db, schedule)
        except RoostError as error:
            db.emit(schedule, e.ScheduleMoved(schedule.id, None, error.message))
        else:
            schedule_runs.advance(db, schedule, now)
