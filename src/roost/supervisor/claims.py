"""Taking a chat's next message up, and deciding what a crash says about it.

A turn that an earlier supervisor left claimed was cut off by a crash. It may have caused it, so each such crash with
no progress since the last raises its suspicion. From the second it is retried alone, so that others are not blamed
along with it.
"""

from roost.core import events as e
from roost.core.views import Request
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction
from roost.supervisor import lookup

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
    if not message or message.ended_at or message.agent_stopped:
        return None
    if suspicion >= _GUILTY:
        error = f"the supervisor crashed {_CRASHES_ALONE} times in a row while it retried this turn alone"
        db.emit(message, e.MessageEnded("failed", error=error))
        return None
    if message.status == "queued":
        db.emit(message, e.MessageStarted(db.fact_at(message.seq, e.MessageQueued).text))
    else:
        db.emit(message, e.MessageResumed(after_crash=message.claimed and not ours, suspicion=suspicion))
    return db.message(message_id)


def release_all(db: Transaction) -> None:
    for message in db.heads():
        if message.claimed:
            db.emit(message, e.MessagePaused())


def cancel(db: Transaction, message: MessageRow, why: str) -> None:
    expire_requests(db, message.agent_id, message.id)
    db.emit(message, e.MessageEnded("cancelled", error=why))


def expire_requests(db: Transaction, agent_id: str, message_id: str | None = None) -> None:
    """Those of one message, or all of the agent's."""
    for request in db.open_requests_of(agent_id):
        if message_id in (None, request.message):
            close_request(db, request, e.RequestClosed(request.id, "expired"))


def close_request(db: Transaction, request: Request, closed: e.RequestClosed) -> None:
    db.emit(lookup.message(db, request.message) if request.message else lookup.agent(db, request.agent), closed)
