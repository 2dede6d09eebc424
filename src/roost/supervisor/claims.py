"""Taking a chat's next message up, and deciding what a crash says about it.

A turn that an earlier supervisor left claimed was cut off by a crash. It may have caused it, so each such crash with
no progress since the last raises its suspicion. From the second it is retried alone, so that others are not blamed
along with it.
"""

from itertools import takewhile

from roost.core import events as e
from roost.core import limits
from roost.core.driver import Logged
from roost.core.text import clipped, one_line
from roost.home.clock import stamp
from roost.store.queries import Queries
from roost.store.rows import MessageRow, Place
from roost.store.transaction import Transaction
from roost.supervisor import endings, lookup

_ALL_RESULTS_CHARS = 64 * limits.KIB
_LEAST_PER_RESULT = 1000
ALONE = 2
_CRASHES_ALONE = 3
_GUILTY = ALONE + _CRASHES_ALONE


def suspicion_of(db: Queries, message: MessageRow, *, ours: bool, only_suspect: bool) -> int:
    """`ours` says that this supervisor has claimed it, and was kept by an error from putting it down."""
    if ours or not message.claimed or message.hosted:  # a hosted turn runs in its worker, so it crashed nothing here
        return message.suspicion
    last = next(
        db.events_backwards(message.agent_id, message.chat, (e.ToolStarted, e.ToolFinished, e.ModelReplied)), None
    )
    if last and last.message_id == message.id and last.type == e.ToolStarted.type:
        return 0  # it was only waiting for its worker, and a long command may see many restarts
    return max(message.suspicion + 1, ALONE if only_suspect else 1)


def claim(db: Transaction, message_id: str, suspicion: int, *, ours: bool) -> MessageRow | None:
    """The message, now running, or None if it is not to run after all."""
    message = db.message(message_id)
    if not message or message.ended_at or message.agent_stopped or message.place >= Place.AWAITING:
        return None
    if suspicion >= _GUILTY:
        error = f"the supervisor crashed {_CRASHES_ALONE} times in a row while it retried this turn alone"
        endings.end_turn(db, message.id, e.MessageEnded("failed", error=error))
        return None
    if message.status == "queued":
        db.emit(message, _start(db, message))
    elif message.place == Place.NEXT:
        db.emit(message, _follow_up(db, message))
    else:
        db.emit(message, e.MessageResumed(after_crash=message.claimed and not ours, suspicion=suspicion))
    return db.message(message_id)


def release_all(db: Transaction) -> None:
    for message in db.heads():
        if message.claimed:
            db.emit(message, e.MessagePaused())


def take_steering(db: Transaction, host: MessageRow) -> list[Logged]:
    joined = []
    for message in waiting_to_steer(db, host):
        queued = db.fact_at(message.seq, e.MessageQueued)
        sent = stamp(host.setup, host.chat, "sent while you were working")
        joined.append(db.emit(message, e.MessageJoined(host.id, queued.text, sent, queued.attachments)))
    return joined


def waiting_to_steer(db: Queries, host: MessageRow) -> list[MessageRow]:
    return [message for message in db.at_place(host.agent_id, host.chat, Place.NEXT) if message.status == "queued"]


def _start(db: Queries, message: MessageRow) -> e.MessageStarted:
    queued = db.fact_at(message.seq, e.MessageQueued)
    origin = f"sent by schedule {queued.schedule}" if queued.schedule else queued.parent and "from your parent agent"
    sent = "" if message.hosted else stamp(lookup.agent(db, message.agent).setup, message.chat, origin)
    return e.MessageStarted(queued.text, sent, queued.attachments, queued.command)


def _follow_up(db: Queries, message: MessageRow) -> e.FollowUpStarted:
    """One turn hears all the results that have come since the last."""
    facts = db.facts_backwards(message, (e.ChildReported, e.FollowUpStarted))
    reports = list(takewhile(lambda fact: isinstance(fact, e.ChildReported), facts))[::-1]
    share = max(_LEAST_PER_RESULT, _ALL_RESULTS_CHARS // len(reports))
    parts = [_result(report, share) for report in reports if isinstance(report, e.ChildReported)]
    if left := dict.fromkeys(task.agent for task in db.open_tasks(message.id)):
        parts.append(f"[Still at work: {one_line(', '.join(left), 500)}. You will hear from them in the same way.]")
    sent = stamp(lookup.agent(db, message.agent).setup, message.chat, "from Roost, not the user")
    return e.FollowUpStarted("\n\n".join(parts), sent, message.steps)


def _result(report: e.ChildReported, most: int) -> str:
    heading = f"[Your child {report.child} ended {report.status}{f': {report.error}' if report.error else ''}]"
    return f"{heading}\n{clipped(report.reply or '', most, 'list_children gives the whole')}".rstrip()
