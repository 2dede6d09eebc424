"""Dependencies between messages: a message sent with `after` starts once the others have ended ok."""

from collections.abc import Sequence

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.log import lookup, replies


def bind(db: Queries, targets: Sequence[str]) -> tuple[str, ...]:
    """Resolves the targets of `after` to message ids. An agent stands for the last message that it was sent."""
    if len(targets) > limits.DEPENDENCIES:
        raise RoostError("too_large", f"a message may come after at most {limits.DEPENDENCIES} others")
    return tuple(dict.fromkeys(current(db, target) for target in targets))


def check_no_circle(db: Queries, agent_id: str, after: Sequence[str]) -> None:
    """Refuses to wait for an ancestor's open message, since it may yet wait for a task queued behind this one."""
    ancestors = db.ancestors(agent_id) if after else []
    for other in (lookup.message(db, message_id) for message_id in after):
        if other.agent_id in ancestors and not other.ended_at:
            raise RoostError("conflict", f"after: {other.agent} could be waiting for its own child; wait, then send")


def settle(db: Transaction, message: MessageRow) -> str | None:
    """Blocks or releases a queued message as its dependencies stand. If one failed, returns a reason to cancel it."""
    earlier = db.dependencies(message.id)
    for other in earlier:
        bad = other if other.ended_seq and other.status != "ok" else failure_ahead_of(db, other)
        if bad and bad.ended_seq:
            error = one_line(db.data_at(bad.ended_seq, e.MessageEnded).error or "", 200)
            return f"it was to come after {bad.agent} ({bad.id}), which ended {bad.status}: {error}"
    if waiting := [f"{other.agent} ({other.id})" for other in earlier if not other.ended_at]:
        db.emit(message, e.MessageBlocked("external_wait", one_line(", ".join(waiting), 500)))
    elif message.blocked:
        db.emit(message, e.MessageReleased())
    return None


def failure_ahead_of(db: Queries, message: MessageRow) -> MessageRow | None:
    """Returns an earlier failure in the chat of an ok message. The success includes that work, and must not hide it."""
    ahead = db.failures(message.agent_id) if message.status == "ok" else ()
    return next((other for other in ahead if other.chat == message.chat and other.seq < message.seq), None)


def replies_before(db: Queries, message: MessageRow, outputs: str) -> str:
    """Returns the replies of a message's dependencies, to append to its own text."""
    return "".join(
        f"\n\n[This comes after the work of {other.agent}, which replied:]\n"
        + replies.for_a_model(db, other.id, limits.CHILD_RESULT_CHARS, outputs)
        for other in db.dependencies(message.id)
    )


def current(db: Queries, target: str) -> str:
    """Returns the id of the message that a target means: that message, or an agent's latest."""
    if lookup.is_message_id(db, target):
        return lookup.message(db, target).id
    agent = lookup.agent(db, target)
    last = db.last_open(agent.id)
    if message_id := last.id if last else agent.last_ended:
        return message_id
    raise RoostError("invalid_input", f"after: {agent.name} has had no message to come after; send it one first")
