"""Dependencies between messages: a message sent with `after` starts once the others have ended ok.

Several attempts of one race count as one dependency. All have to end and one of them ok, and the best is then chosen.
"""

from collections import defaultdict
from collections.abc import Sequence

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.store.queries import Queries
from roost.store.races import races_of
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.log import lookup, races, replies


def bind(db: Queries, targets: Sequence[str]) -> tuple[str, ...]:
    """Resolves the targets of `after` to message ids. An agent stands for its last message, a race for its attempts."""
    if len(targets) > limits.DEPENDENCIES:
        raise RoostError("too_large", f"a message may come after at most {limits.DEPENDENCIES} others")
    return tuple(dict.fromkeys(current(db, one) for target in targets for one in _meant_by(db, target)))


def alternatives(db: Queries, earlier: Sequence[MessageRow]) -> list[list[MessageRow]]:
    """Groups dependencies into those of which one is enough: the attempts of a race together, and the others alone."""
    race_of = races_of(db, [other.agent_id for other in earlier]) if len(earlier) > 1 else {}
    groups = defaultdict(list)
    for other in earlier:
        groups[race_of.get(other.agent_id, other.id)].append(other)
    found = []
    for group in groups.values():
        found += [group] if len({other.agent_id for other in group}) > 1 else [[other] for other in group]
    return found


def has_ended_badly(db: Queries, message: MessageRow) -> bool:
    """Whether it has not ended ok. That no longer counts against an attempt that a person has merged anyway."""
    return bool(message.ended_seq) and message.status != "ok" and not races.has_won(db, message.agent_id)


def failure_in(db: Queries, message: MessageRow) -> MessageRow | None:
    """Returns the failure that keeps others from coming after a message: its own, or one ahead of it."""
    return message if has_ended_badly(db, message) else failure_ahead_of(db, message)


def check_no_circle(db: Queries, agent_id: str, after: Sequence[str]) -> None:
    """Refuses to wait for an ancestor's open message, since it may yet wait for a task queued behind this one."""
    ancestors = db.ancestors(agent_id) if after else []
    for other in (lookup.message(db, message_id) for message_id in after):
        if other.agent_id in ancestors and not other.ended_at:
            raise RoostError("conflict", f"after: {other.agent} could be waiting for its own child; wait, then send")


def settle(db: Transaction, message: MessageRow) -> str | None:
    """Blocks or releases a queued message as its dependencies stand. If one failed, returns a reason to cancel it."""
    earlier = db.dependencies(message.id)
    for group in alternatives(db, earlier):
        failures = [failure_in(db, other) for other in group]
        if all(failures) and (bad := failures[0]) and bad.ended_seq:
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
    """Returns the replies of a message's dependencies, to append to its text. A race's comes once one is chosen."""
    return "".join(
        f"\n\n{introduction(other)}\n{replies.for_a_model(db, other.id, limits.CHILD_RESULT_CHARS, outputs)}"
        for other, *rivals in alternatives(db, db.dependencies(message.id))
        if not rivals
    )


def introduction(earlier: MessageRow) -> str:
    return f"[This comes after the work of {earlier.agent}, which replied:]"


def current(db: Queries, target: str) -> str:
    """Returns the id of the message that a target means: that message, or an agent's latest."""
    if lookup.is_message_id(db, target):
        return lookup.message(db, target).id
    agent = lookup.agent(db, target)
    last = db.last_open(agent.id)
    if message_id := last.id if last else agent.last_ended:
        return message_id
    raise RoostError("invalid_input", f"after: {agent.name} has had no message to come after; send it one first")


def _meant_by(db: Queries, target: str) -> list[str]:
    """Returns the target or, if it names a race, its winner or else all of its attempts."""
    if db.agent_named(target) or not (attempts := races.named(db, target)):
        return [target]
    if winner := races.winner_of(db, attempts[0]):
        return [winner.last_ended] if winner.last_ended else []  # the target has the work of one that is erased
    return [attempt.name for attempt in attempts]
