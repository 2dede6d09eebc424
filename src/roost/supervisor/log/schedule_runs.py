"""Transactions on schedules: adding and removing one, queueing its run, and what follows when that ends."""

import time
from typing import NamedTuple

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.slash_commands import command_in
from roost.core.spec import Spec
from roost.core.text import one_line
from roost.core.timing import parse_timing
from roost.core.views import Schedule
from roost.credentials.masking import mask_warnings
from roost.store.queries import Queries
from roost.store.rows import AgentRow, ScheduleRow
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import posting
from roost.system.time_zone import zone_name_for

FAILURES_TO_PAUSE = 5
BY_A_PERSON = "paused by a person"
_AT_A_CAP = "its last run"  # how the reason begins when a spending cap has paused a schedule


def queue_run(db: Transaction, schedule: ScheduleRow, text: str) -> str:
    agent = db.agent(schedule.agent_id)
    is_new = command_in(text, hosted=not agent or agent.kind_traits.runs_in_worker) == "/new"
    queued = e.MessageQueued(text, command="/new" if is_new else None, schedule=schedule.id, quiet=schedule.quiet)
    return posting.post(db, Subject.of(schedule), queued)


def advance(db: Transaction, schedule: ScheduleRow, now: float) -> None:
    """Moves a schedule past every due time up to `now`, or removes it if it has no more."""
    next_run = schedule.timing.next_after(now)
    db.emit(schedule, e.ScheduleMoved(schedule.id, next_run) if next_run else e.ScheduleRemoved(schedule.id))


def resume(db: Transaction, schedule: ScheduleRow) -> None:
    """Resumes a schedule. Runs that fell due during the pause are skipped, unless that was its only run."""
    db.emit(schedule, e.ScheduleMoved(schedule.id, schedule.timing.next_after(time.time()) or time.time()))


def after_new_budget(db: Transaction, agent_id: str) -> None:
    for schedule in db.schedules(agent_id):
        if (schedule.paused or "").startswith(_AT_A_CAP):
            resume(db, schedule)


def after_run(db: Transaction, schedule_id: str, ended: e.MessageEnded) -> None:
    """Updates a schedule whose run has ended. A spending cap or repeated failures pause it."""
    if not (schedule := db.schedule(schedule_id)) or schedule.next_run is None:
        return
    if ended.cause == "budget":
        why = f"{_AT_A_CAP} {ended.error}; `roost cron resume` lets it go on"
        db.emit(schedule, e.ScheduleMoved(schedule.id, None, why))
    elif ended.cause == "daily_budget" and schedule.is_heartbeat:  # one notice a day is enough
        advance(db, schedule, schedule.timing.start_of_day(time.time(), days_on=1) - 1)
    elif schedule.failures >= FAILURES_TO_PAUSE:
        why = f"{schedule.failures} runs in a row ended badly ({ended.status}: {one_line(ended.error or '', 200)})"
        db.emit(schedule, e.ScheduleMoved(schedule.id, None, why))
    elif schedule.next_run <= (now := time.time()) and not schedule.timing.once:
        advance(db, schedule, now)  # this run stands for the due times that came while it was open


class When(NamedTuple):
    """A schedule's timing as it was given, before it is parsed."""

    cron: str | None
    every: str | float | None
    at: str | None
    tz: str | None
    quiet: bool = False


def add(db: Transaction, agent: AgentRow, chat: str, text: str, when: When) -> Schedule:
    limits.check_message(text)
    posting.check_chat(agent, chat)
    if len(db.added_schedules(agent.id)) >= limits.SCHEDULES:
        raise RoostError("too_large", f"{agent.name} is at its limit of {limits.SCHEDULES} schedules; remove some")
    now, resolved = time.time(), agent.resolved
    tz = when.tz or zone_name_for(resolved)
    timing = parse_timing(when.cron, when.every, when.at, tz, now)
    added = e.ScheduleAdded(new_id("c"), text, timing, timing.next_after(now) or now, when.quiet)
    db.emit(Subject(agent.id, agent.name, None, chat), added)
    return view(find(db, added.schedule))


def remove(db: Transaction, schedule: ScheduleRow) -> Schedule:
    if schedule.is_heartbeat:
        fix = f"empty its HEARTBEAT.md, or run `roost set {schedule.agent} --heartbeat 0`"
        raise RoostError("invalid_input", f"{schedule.id} is the heartbeat of {schedule.agent}; {fix}")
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
        quiet=schedule.quiet,
    )


def find(db: Queries, schedule_id: str) -> ScheduleRow:
    if schedule := db.schedule(schedule_id):
        return schedule
    raise RoostError("not_found", f"there is no schedule {schedule_id[:80]!r}; `roost cron ls` lists them")


def seen_from(db: Queries, agent_id: str, spec: Spec, chat: str) -> list[ScheduleRow]:
    """Returns the schedules that the agent may list and remove in this chat. Other people's are not among them."""
    return [row for row in db.schedules(agent_id) if spec.memory_of(row.chat) == spec.memory_of(chat)]


def find_from(db: Queries, agent_id: str, spec: Spec, chat: str, schedule_id: str) -> ScheduleRow:
    if schedule := next((row for row in seen_from(db, agent_id, spec, chat) if row.id == schedule_id), None):
        return schedule
    raise RoostError("not_found", f"there is no schedule {schedule_id[:80]!r}; list them first")
