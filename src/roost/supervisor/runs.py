"""What becomes of a schedule when it fires, and when its run ends."""

import time

from roost.core import events as e
from roost.store.rows import ScheduleRow
from roost.store.transaction import Subject, Transaction
from roost.supervisor import posting

FAILURES_TO_PAUSE = 5


def queue_run(db: Transaction, schedule: ScheduleRow) -> str:
    queued = e.MessageQueued(schedule.text, schedule=schedule.id)
    return posting.post(db, Subject.of(schedule), queued)


def advance(db: Transaction, schedule: ScheduleRow, now: float) -> None:
    """Past every due time up to now."""
    next_run = schedule.timing.next_after(now)
    db.emit(schedule, e.ScheduleMoved(schedule.id, next_run) if next_run else e.ScheduleRemoved(schedule.id))


def after_run(db: Transaction, schedule_id: str, ended: e.MessageEnded) -> None:
    if not (schedule := db.schedule(schedule_id)) or schedule.next_run is None:
        return
    if schedule.failures >= FAILURES_TO_PAUSE:
        why = f"its last {schedule.failures} runs did not end well ({ended.status}: {ended.error})"
        db.emit(schedule, e.ScheduleMoved(schedule.id, None, why))
    elif schedule.next_run <= (now := time.time()) and not schedule.timing.once:
        advance(db, schedule, now)  # this run stands for the due times that came while it was open
