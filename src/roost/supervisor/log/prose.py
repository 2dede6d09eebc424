"""What becomes of Roost's words, and other agents', when a program is not known to read prose.

A shell would run them. So such a program is typed only what its sender wrote, and a message that would need a
follow-up in words ends instead. `Programs.reads_prose` says which programs these are.
"""

from roost.core import events as e
from roost.core.text import one_line
from roost.store.queries import Queries
from roost.store.rows import MessageRow

WHY = "its program is not known to read prose (a profile would say so)"


def withheld_warnings(queued: e.MessageQueued) -> tuple[str, ...]:
    """Returns warnings about what is left out of the first turn of a program that does not read prose."""
    left_out = ["the replies of what it came after"] if queued.after else []
    left_out += [f"the attachment {attachment.path}" for attachment in queued.attachments]
    return tuple(f"it was not told of {what}, since {WHY}" for what in left_out)


def instead_of_follow_up(db: Queries, message: MessageRow) -> e.FollowUpStarted | e.MessageEnded:
    """Ends a message whose program cannot read a follow-up. A restart goes ahead, with the sender's own text."""
    turn = next(event for event in db.data_backwards(message, [e.TurnEnded]) if isinstance(event, e.TurnEnded))
    kinds = (e.ChildReported, e.CommandFinished, e.RestartDue, e.ResumeDue)
    match next(db.data_backwards(message, kinds)):
        case e.RestartDue():
            return e.FollowUpStarted(db.data_at(message.seq, e.MessageQueued).text, "", message.steps)
        case e.CommandFinished(command=command, output=output):
            failed = f"the check `{one_line(command, 100)}` failed"
            error = f"{failed}, and was not handed back, since {WHY}:\n{output}"
            return e.MessageEnded("failed", turn.reply, error, cause="check")
        case e.ChildReported(child):
            return e.MessageEnded("failed", turn.reply, f"it was not told the result of {child}, since {WHY}")
    return e.MessageEnded(turn.status, turn.reply, f"{turn.error}; it was not told to go on, since {WHY}")
