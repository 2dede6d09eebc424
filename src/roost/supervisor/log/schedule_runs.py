"""What becomes of a schedule when it fires, and when its run ends."""

import time

from roost.core import events as e
from roost.core.slash_commands import command_in
from roost.core.text import one_line
from roost.store.rows import ScheduleRow
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import posting

FAILURES_TO_PAUSE = 5
BY_A_PERSON = "paused by a person"
_AT_A_CAP = "its last run"


def queue_run(db: Transaction, schedule: ScheduleRow) -> str:
    agent = db.agent(schedule.agent_id)
    command = command_in(schedule.text, hosted=not (agent and agent.setup.endpoint))
    queued = e.MessageQueued(schedule.text, command=command if command == "/new" else None, schedule=schedule.id)
    return posting.post(db, Subject.of(schedule), queued)


def advance(db: Transaction, schedule: ScheduleRow, now: float) -> None:
    """Past every due time up to now."""
    next_run = schedule.timing.next_after(now)
    db.emit(schedule, e.ScheduleMoved(schedule.id, next_run) if next_run else e.ScheduleRemoved(schedule.id))


def resume(db: Transaction, schedule: ScheduleRow) -> None:
    """What fell due during a pause is not made up for, unless it was the schedule's only run."""
    db.emit(schedule, e.ScheduleMoved(schedule.id, schedule.timing.next_after(time.time()) or time.time()))


def after_new_budget(db: Transaction, agent_id: str) -> None:
    for schedule in db.schedules(agent_id):
        if (schedule.paused or "").startswith(_AT_A_CAP):
            resume(db, schedule)


def after_run(db: Transaction, schedule_id: str, ended: e.MessageEnded) -> None:
    if not (schedule := db.schedule(schedule_id)) or schedule.next_run is None:
        return
    if ended.cause == "budget":
        db.emit(
            schedule,
            e.ScheduleMoved(schedule.id, None, f"{_AT_A_CAP} {ended.error}; `roost cron resume` lets it go on"),
        )
    elif schedule.failures >= FAILURES_TO_PAUSE:
        why = f"{schedule.failures} runs in a row ended badly ({ended.status}: {one_line(ended.error or '', 200)})"
        db.emit(schedule, e.ScheduleMoved(schedule.id, None, why))
    elif schedule.next_run <= (now := time.time()) and not schedule.timing.once:
        advance(db, schedule, now)  # this run stands for the due times that came while it was open
