"""Schedules: rows in the store, and one timer for the whole fleet.

A run is queued in the commit that moves its schedule on, so each due time gives one message, whatever crashes.
"""

import asyncio
import contextlib
import logging
import time
from typing import NamedTuple

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.timing import parse_timing
from roost.core.views import Schedule
from roost.credentials.keys import Keyring
from roost.credentials.masking import mask_warnings
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow, ScheduleRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import lookup, posting, schedule_runs
from roost.system.time_zone import zone_name

# Timers run on a clock that neither a suspend nor a change of the date moves, so a long wait is taken in parts.
_LONGEST_WAIT_S = 30.0
_AFTER_AN_ERROR_S = 5.0

log = logging.getLogger(__name__)


class When(NamedTuple):
    cron: str | None
    every: str | float | None
    at: str | None
    tz: str | None


class Schedules:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._changed = asyncio.Event()
        self._timer: asyncio.Task[None] | None = None
        self._any = True

    def start(self) -> None:
        self._timer = asyncio.create_task(self._keep_time())

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            await asyncio.wait([self._timer])

    def on_event(self, event: EventRow) -> None:
        if event.type.startswith("schedule.") or event.type == e.AgentRestored.type:
            self._any = True
            self._changed.set()
        elif event.type == e.MessageEnded.type and self._any:
            self._changed.set()

    async def listing(self, name: str | None) -> list[Schedule]:
        return await self._store.read(lambda db: list(map(view, db.schedules(name and lookup.agent(db, name).id))))

    async def add(self, name: str, chat: str, text: str, when: When) -> Schedule:
        await self._keyring.learn_project((await self._store.read(lambda db: lookup.agent(db, name))).setup)
        text = self._keyring.mask(text)
        return await self._store.write(lambda db: add(db, lookup.agent(db, name), chat, text, when))

    async def remove(self, schedule_id: str) -> Schedule:
        return await self._store.write(lambda db: remove(db, schedule_id))

    async def set_paused(self, schedule_id: str, paused: bool) -> Schedule:
        def move(db: Transaction) -> Schedule:
            schedule = _find(db, schedule_id)
            if paused and not schedule.paused:
                db.emit(schedule, e.ScheduleMoved(schedule.id, None, schedule_runs.BY_A_PERSON))
            elif schedule.paused and not paused:
                schedule_runs.resume(db, schedule)
            return view(_find(db, schedule_id))

        return await self._store.write(move)

    async def run_now(self, schedule_id: str) -> str:
        """Gives the id of its message: that of the last run, if that is still open."""

        def run(db: Transaction) -> str:
            schedule = _find(db, schedule_id)
            return (schedule.run_is_open and schedule.last_message) or schedule_runs.queue_run(db, schedule)

        return await self._store.write(run)

    async def _keep_time(self) -> None:
        while True:
            self._changed.clear()
            try:
                wait = await self._fire_one()
            except RoostError as error:
                log.warning("schedules cannot run: %s", error)
                wait = _AFTER_AN_ERROR_S
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._changed.wait()

    async def _fire_one(self) -> float | None:
        """Gives the time to wait before looking again."""
        first, exist = await self._store.read(lambda db: (db.next_schedule(), db.has_schedules()))
        self._any = exist or self._changed.is_set()
        if not (first and first.next_run):
            return None
        if (wait := first.next_run - time.time()) <= 0:
            await self._store.write(_fire)
        return min(wait, _LONGEST_WAIT_S)


def add(db: Transaction, agent: AgentRow, chat: str, text: str, when: When) -> Schedule:
    limits.check_message(text)
    posting.check_chat(agent, chat)
    if len(db.schedules(agent.id)) >= limits.SCHEDULES:
        raise RoostError("too_large", f"{agent.name} is at its limit of {limits.SCHEDULES} schedules; remove some")
    now, setup = time.time(), agent.setup
    timing = parse_timing(when.cron, when.every, when.at, when.tz or zone_name(setup.environ | setup.spec.env), now)
    added = e.ScheduleAdded(new_id("c"), text, timing, timing.next_after(now) or now)
    db.emit(Subject(agent.id, agent.name, None, chat), added)
    return view(_find(db, added.schedule))


def remove(db: Transaction, schedule_id: str, *, of: str | None = None) -> Schedule:
    schedule = _find(db, schedule_id, of)
    db.emit(schedule, e.ScheduleRemoved(schedule.id))
    return view(schedule)


def view(schedule: ScheduleRow) -> Schedule:
    timing, next_run, reason = schedule.timing, schedule.next_run, schedule.paused
    if schedule.last_blocked == "authentication":
        reason = reason or "its last run is blocked on authentication; it goes on when that one does"
    elif schedule.run_is_open and next_run and not timing.once:
        next_run = timing.next_after(time.time())
    return Schedule(
        id=schedule.id,
        agent=schedule.agent,
        chat=schedule.chat,
        text=schedule.text,
        cron=timing.cron,
        every=timing.every,
        at=timing.at if timing.once else None,
        tz=timing.tz,
        next_run=None if reason else next_run,
        paused=reason is not None,
        reason=reason,
        last_message=schedule.last_message,
        warnings=mask_warnings("its text", schedule.text),
        last_status=schedule.last_status,
    )


def _fire(db: Transaction) -> None:
    now = time.time()
    if (schedule := db.next_schedule()) and schedule.next_run and schedule.next_run <= now:
        try:
            schedule_runs.queue_run(db, schedule)
        except RoostError as error:
            db.emit(schedule, e.ScheduleMoved(schedule.id, None, error.message))
        else:
            schedule_runs.advance(db, schedule, now)


def _find(db: Queries, schedule_id: str, agent_id: str | None = None) -> ScheduleRow:
    if (schedule := db.schedule(schedule_id)) and agent_id in (None, schedule.agent_id):
        return schedule
    raise RoostError("not_found", f"there is no schedule {schedule_id[:80]!r}; `roost cron ls` lists them")
