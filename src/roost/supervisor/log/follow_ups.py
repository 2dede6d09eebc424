"""Writes the text of a follow-up: another turn of a message that the agent has already answered."""

from itertools import takewhile

from roost.core import events as e
from roost.core import limits, quiet
from roost.core.text import clipped, one_line
from roost.home.agent.attachments import with_attachments
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.supervisor.log import replies, set_aside

_ALL_RESULTS_CHARS = 64 * limits.KIB
_TASK_CHARS = 16 * limits.KIB


def follow_up(db: Queries, message: MessageRow, stamp: str, outputs: str) -> e.FollowUpStarted:
    """Builds one follow-up from all that has come since the last: children's results, a failed check, and so on."""
    kinds = (e.ChildReported, e.CommandFinished, e.ConflictsLeft, e.RestartDue, e.ResumeDue, e.FollowUpStarted)
    pending = list(takewhile(lambda event: not isinstance(event, e.FollowUpStarted), db.data_backwards(message, kinds)))
    share = _ALL_RESULTS_CHARS // max(1, len(pending))
    parts = []
    for event in reversed(pending):
        match event:
            case e.ChildReported(child, task, status, reply, error):
                heading = (
                    f"[Your child {child} ended {status}: {error}]" if error else f"[Your child {child} ended {status}]"
                )
                shown = replies.for_a_model(db, task, min(share, limits.CHILD_RESULT_CHARS), outputs) or reply or ""
                parts.append(f"{heading}\n{shown}".rstrip())
            case e.CommandFinished("check", command, False, output):
                parts.append(check_failure(command, output))
            case e.ConflictsLeft(note):
                parts.append(note)
            case e.RestartDue(_, error):
                task = clipped(db.data_at(message.seq, e.MessageQueued).text, _TASK_CHARS)
                parts.append(f"[Your turn broke off: {error}. See what is done already, and go on with this:]\n{task}")
            case e.ResumeDue(error):
                advice = "See what is done already, do not repeat it, and go on with this:"
                parts.append(f"[You were interrupted: {error}. {advice}]\n{_interrupted_text(db, message)}")
    if left := dict.fromkeys(task.agent for task in db.open_tasks(message.id)):
        parts.append(f"[Still at work: {one_line(', '.join(left), 500)}. You will hear from them in the same way.]")
    only_resumes = all(isinstance(event, e.ResumeDue | e.CommandFinished) for event in pending)
    resumes = only_resumes and any(isinstance(event, e.ResumeDue) for event in pending[:1])
    queued = db.data_at(message.seq, e.MessageQueued)
    if queued.quiet:
        parts.append(quiet.INSTRUCTION)
    if decided := set_aside.decided_call(db, message):
        task = one_line(queued.text, 500)
        advice = "Its result follows. Go on with that message, and reply to it."
        parts.append(f"[The user has {decided.closed.outcome} the call that was waiting for {task!r}. {advice}]")
    return e.FollowUpStarted("\n\n".join(parts), stamp, message.steps, resumes, decided, queued.quiet)


def _interrupted_text(db: Queries, message: MessageRow) -> str:
    """Returns the text of the interrupted turn, to send again.

    The program may never have got it, so it is whole the first time, and whenever the conversation is new.
    """
    agent, repeats, heard = db.agent(message.agent_id), 0, ""
    for event in db.data_backwards(message, (e.MessageStarted, e.FollowUpStarted, e.AudioTranscribed)):
        if isinstance(event, e.AudioTranscribed):
            heard = f"\n\n{event.note}{heard}"
        elif isinstance(event, e.FollowUpStarted) and event.resumes:
            repeats += 1
        elif isinstance(event, e.MessageStarted | e.FollowUpStarted):
            text = with_attachments(event.text, event.attachments if isinstance(event, e.MessageStarted) else ())
            text += heard
            return clipped(text, _TASK_CHARS, "the whole is above") if repeats and agent and agent.session else text
    raise AssertionError("a running message has started")


def check_failure(command: str, output: str) -> str:
    return f"[The check `{command}` failed. Fix the cause, and do not weaken the check. Its output:]\n{output}"
