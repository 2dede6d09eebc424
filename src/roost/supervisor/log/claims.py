"""Claims a chat's next message for a turn, and logs the text with which the turn starts.

A turn that an earlier supervisor left claimed was cut off by a crash. It may have caused the crash, so each crash with
no progress since the last one raises its suspicion. From the second it is retried alone, so that other turns are not
blamed along with it.

A program that is not known to read prose, such as a shell, would run Roost's words as commands. It gets only what the
sender wrote, and a message that would need a follow-up in words ends instead. `Driver.reads_prose` decides.
"""

from collections.abc import Callable

from roost.core import events as e
from roost.core import quiet
from roost.core.driver import Logged
from roost.core.spec import Spec
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import MessageRow, QueuePosition
from roost.store.transaction import Transaction
from roost.supervisor.log import dependencies, endings, follow_ups, lookup, prose, set_aside
from roost.system.time_zone import stamp

QUARANTINE_AT = 2  # the suspicion from which a turn is retried alone
_MAX_CRASHES_ALONE = 3
_FAIL_AT = QUARANTINE_AT + _MAX_CRASHES_ALONE
_WAITS = (e.ToolStarted, e.CommandStarted)
_STEPS = (e.ToolFinished, e.CommandFinished, e.ModelReplied)


def suspicion_of(db: Queries, message: MessageRow, *, ours: bool, only_suspect: bool) -> int:
    """Returns how strongly the message is suspected of having crashed the supervisor.

    `ours` means that this supervisor claimed it, and an error kept it from releasing the claim.
    """
    # A turn that runs in its worker cannot have crashed the supervisor.
    if ours or not message.claimed or message.kind_traits.runs_in_worker:
        return message.suspicion
    last = next(db.events_backwards(message.agent_id, message.chat, (*_WAITS, *_STEPS)), None)
    if last and last.message_id == message.id and isinstance(last.payload, _WAITS):
        return 0  # it was only waiting for its worker, and a long command may see many restarts
    return max(message.suspicion + 1, QUARANTINE_AT if only_suspect else 1)


def claim(
    db: Transaction,
    message_id: str,
    suspicion: int,
    home: Home,
    *,
    ours: bool,
    reads_prose: Callable[[str, Spec], bool],
) -> MessageRow | None:
    """Starts, follows up or resumes the message's turn. Returns the message, or None if it is not to run after all."""
    message = db.message(message_id)
    if not message or message.ended_at or message.agent_stopped or message.place >= QueuePosition.AWAITING:
        return None
    if suspicion >= _FAIL_AT:
        error = f"the supervisor crashed {_MAX_CRASHES_ALONE} times in a row while it retried this turn alone"
        endings.end(db, message, e.MessageEnded("failed", error=error))
        return None
    spec = lookup.agent(db, message.agent).resolved.spec if message.kind_traits.runs_in_worker else None
    is_for_prose = not spec or reads_prose(message.agent_id, spec)
    only_its_text = spec and spec.kind_traits.has_screen and not is_for_prose
    if message.status == "queued" and only_its_text:
        queued = db.data_at(message.seq, e.MessageQueued)
        if queued.by_roost:
            endings.end(db, message, e.MessageEnded("failed", error=f"not delivered: {prose.WHY}"))
            return None
        db.emit(message, e.MessageStarted(queued.text, command=queued.command))
        if warnings := prose.withheld_warnings(queued):
            db.emit(message, e.MessageWarned(warnings))
    elif message.status == "queued":
        db.emit(message, _start(db, message, home.outputs(message.agent_id), is_for_prose))
    elif message.place == QueuePosition.NEXT and only_its_text:
        if isinstance(instead := prose.instead_of_follow_up(db, message), e.MessageEnded):
            endings.end(db, message, instead)
            return None
        db.emit(message, instead)
    elif message.place == QueuePosition.NEXT and not set_aside.can_go_on_in_place(db, message):
        db.emit(message, _follow_up(db, message, home.outputs(message.agent_id)))
    else:
        db.emit(message, e.MessageResumed(after_crash=message.claimed and not ours, suspicion=suspicion))
    return db.message(message_id)


def release_all(db: Transaction) -> None:
    """Releases every claim at shutdown, so that the next supervisor does not count a crash."""
    for message in db.heads():
        if message.claimed:
            db.emit(message, e.MessagePaused())


def take_steering(db: Transaction, host: MessageRow) -> list[Logged]:
    """Joins the waiting steering messages to the running turn of `host`."""
    joined = []
    for message in waiting_to_steer(db, host):
        queued = db.data_at(message.seq, e.MessageQueued)
        sent = stamp(host.resolved, host.chat, "sent while you were working")
        joined.append(db.emit(message, e.MessageJoined(host.id, queued.text, sent, queued.attachments)))
    return joined


def waiting_to_steer(db: Queries, host: MessageRow) -> list[MessageRow]:
    next_up = db.at_position(host.agent_id, host.chat, QueuePosition.NEXT)
    waiting = [message for message in next_up if message.status == "queued"]
    # A quiet run may end with no reply and be left out of the conversation, along with all that has joined it.
    return [] if waiting and db.data_at(host.seq, e.MessageQueued).quiet else waiting


def _start(db: Queries, message: MessageRow, outputs: str, is_for_prose: bool) -> e.MessageStarted:
    queued = db.data_at(message.seq, e.MessageQueued)
    origin = None
    if queued.retry_of and not queued.spawned:  # or else it has replaced a task that never began
        origin = "sent again, since the last try did not end ok"
    elif queued.schedule:
        origin = f"sent by schedule {queued.schedule}"
    elif queued.parent:
        origin = "from your parent agent"
    text, sent = queued.text, ""
    if queued.after and is_for_prose:
        text += dependencies.replies_before(db, message, outputs)
    agent = lookup.agent(db, message.agent)
    note = "\n".join(filter(None, (agent.note_for(message.chat), quiet.INSTRUCTION if queued.quiet else None)))
    if not message.kind_traits.runs_in_worker:
        sent = stamp(agent.resolved, message.chat, origin) + (f"\n{note}" if note else "")
    elif note and is_for_prose:
        text += f"\n\n{note}"
    by_a_person = not (origin or queued.after or queued.by_roost)
    return e.MessageStarted(text, sent, queued.attachments, queued.command, queued.quiet, by_a_person)


def _follow_up(db: Queries, message: MessageRow, outputs: str) -> e.FollowUpStarted:
    sent = stamp(lookup.agent(db, message.agent).resolved, message.chat, "from Roost, not the user")
    return follow_ups.follow_up(db, message, sent, outputs)
