"""What an agent is told when a message that it has answered needs another turn."""

from itertools import takewhile

from roost.core import events as e
from roost.core import limits
from roost.core.text import clipped, one_line
from roost.store.queries import Queries
from roost.store.rows import MessageRow

_ALL_RESULTS_CHARS = 64 * limits.KIB
_LEAST_PER_RESULT = 1000
_TASK_CHARS = 16 * limits.KIB


def news_for(db: Queries, message: MessageRow) -> str:
    """One turn hears all that has come since the last."""
    facts = db.facts_backwards(message, (e.ChildReported, e.CommandFinished, e.RestartDue, e.FollowUpStarted))
    news = list(takewhile(lambda fact: not isinstance(fact, e.FollowUpStarted), facts))[::-1]
    share = max(_LEAST_PER_RESULT, _ALL_RESULTS_CHARS // len(news))
    parts = []
    for fact in news:
        match fact:
            case e.ChildReported(child, _, status, reply, error):
                heading = f"[Your child {child} ended {status}{f': {error}' if error else ''}]"
                parts.append(f"{heading}\n{clipped(reply or '', share, 'list_children gives the whole')}".rstrip())
            case e.CommandFinished("check", command, False, output):
                parts.append(check_failure(command, output))
            case e.RestartDue(_, error):
                task = clipped(db.fact_at(message.seq, e.MessageQueued).text, _TASK_CHARS)
                parts.append(f"[Your turn broke off: {error}. See what is done already, and go on with this:]\n{task}")
    if left := dict.fromkeys(task.agent for task in db.open_tasks(message.id)):
        parts.append(f"[Still at work: {one_line(', '.join(left), 500)}. You will hear from them in the same way.]")
    return "\n\n".join(parts)


def check_failure(command: str, output: str) -> str:
    return f"[The check `{command}` failed. Fix the cause, and do not weaken the check. Its output:]\n{output}"
