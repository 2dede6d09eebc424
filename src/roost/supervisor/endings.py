"""The end of a message, with all that must be committed together with it."""

import time

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.text import clipped, one_line
from roost.core.views import Request
from roost.store.rows import MessageRow, Place
from roost.store.transaction import Transaction
from roost.supervisor import lookup, runs

_REPORTED_CHARS = 2 * limits.RESULT_EDGE_BYTES


def end_turn(db: Transaction, message_id: str, ended: e.MessageEnded) -> None:
    """The message ends with its turn, unless there are children to hear from."""
    message = lookup.message(db, message_id)
    children = list(dict.fromkeys(task.agent for task in db.open_tasks(message.id)))
    if not (children or message.has_news):
        end(db, message, ended)
        return
    expire_requests(db, message.agent_id, message.id)
    waiting_on = one_line(f"its {'child' if len(children) == 1 else 'children'} {', '.join(children)}", 200)
    db.emit(message, e.TurnEnded(ended.status, ended.reply, ended.error, None if message.has_news else waiting_on))


def cancel(db: Transaction, message_id: str, why: str, *, report: bool = True) -> None:
    """A steering message takes the turn that it joined with it. One that has ended keeps its status."""
    message = lookup.message(db, message_id)
    if message.host_id and not message.ended_at:
        cancel(db, message.host_id, why, report=report)
    elif not message.ended_at:
        end(db, message, e.MessageEnded("cancelled", error=why, cut_off=message.place == Place.IN_TURN), report=report)


def end(db: Transaction, message: MessageRow, ended: e.MessageEnded, *, report: bool = True) -> None:
    """What it has asked of children is cancelled, since nobody is left to hear of it."""
    expire_requests(db, message.agent_id, message.id)
    db.emit(message, ended)
    if report and message.parent_id:
        _report(db, message, ended)
    if message.schedule_id:
        runs.after_run(db, message.schedule_id, ended)
    if message.status != "running":
        return
    for steering in db.at_place(message.agent_id, message.chat, Place.JOINED):
        if steering.host_id == message.id:
            end(db, steering, replace(ended, cut_off=False), report=report and steering.parent_id != message.parent_id)
    for task in db.open_tasks(message.id):
        cancel(db, task.id, f"the message of {message.agent} that asked for it ended {ended.status}")


def expire_requests(db: Transaction, agent_id: str, message_id: str | None = None) -> None:
    """Those of one message, or all of the agent's."""
    for request in db.open_requests_of(agent_id):
        if message_id in (None, request.message):
            close_request(db, request, e.RequestClosed(request.id, "expired"))


def close_request(db: Transaction, request: Request, closed: e.RequestClosed) -> None:
    db.emit(lookup.message(db, request.message) if request.message else lookup.agent(db, request.agent), closed)


def _report(db: Transaction, task: MessageRow, ended: e.MessageEnded) -> None:
    if (parent := db.message(task.parent_id or "")) and not parent.ended_at:
        reply = ended.reply and clipped(ended.reply, _REPORTED_CHARS)
        used = task.seconds_used_by(time.time())
        db.emit(parent, e.ChildReported(task.agent, task.id, ended.status, reply, ended.error, used))
