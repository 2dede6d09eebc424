"""Lets a conversation go on while one of its messages waits for a person's decision.

If nothing else has run in the chat by the time of the decision, the turn simply resumes. Otherwise the model has been
told that the call is waiting, so the call runs at the start of a follow-up turn.
"""

from roost.core import events as e
from roost.core.spec import Spec
from roost.store.outbox import Outbox
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction


def open_request(db: Transaction, message: MessageRow, opened: e.RequestOpened) -> None:
    """Logs a request of the built-in agent, and sets its message aside unless its chat is to keep its order."""
    db.emit(message, opened)
    spec = message.resolved.spec
    if spec.keep_order is False or (spec.keep_order is None and is_in_a_chat_app(db, spec, message.chat)):
        db.emit(message, e.MessageSetAside(opened.request))


def is_in_a_chat_app(db: Queries, spec: Spec, chat: str) -> bool:
    return chat in spec.owner_chats or bool(Outbox(db).senders_in(chat))


def can_go_on_in_place(db: Queries, message: MessageRow) -> bool:
    """Whether the message was set aside, and is still the last to have run in its chat."""
    if not _request_of(db, message):
        return False
    last_turn = next(db.events_backwards(message.agent_id, message.chat, (e.MessageStarted, e.FollowUpStarted)))
    return last_turn.message_id == message.id


def decided_call(db: Queries, message: MessageRow) -> e.DecidedCall | None:
    """Returns the call that the message was set aside for, if it has not gone on since."""
    if not (request := _request_of(db, message)):
        return None
    closed = opened = None
    for event in db.data_backwards(message, (e.RequestClosed, e.RequestOpened, e.ModelReplied)):
        if isinstance(event, e.RequestClosed) and event.request == request:
            closed = event
        elif isinstance(event, e.RequestOpened) and event.request == request:
            opened = event
        elif isinstance(event, e.ModelReplied) and opened and closed:
            return e.DecidedCall(next(call for call in event.calls if call.id == opened.call), opened, closed)
    return None


def _request_of(db: Queries, message: MessageRow) -> str | None:
    last = next(db.data_backwards(message, (e.MessageSetAside, e.MessageResumed, e.FollowUpStarted)), None)
    return last.request if isinstance(last, e.MessageSetAside) else None
