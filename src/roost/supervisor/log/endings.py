"""Ends turns and messages, together with everything that must be committed with the ending."""

import time
from typing import Literal

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.models import Usage
from roost.core.quiet import says_nothing
from roost.core.text import clipped, one_line
from roost.core.views import Request
from roost.store.queries import Queries
from roost.store.rows import MessageRow, QueuePosition
from roost.store.transaction import Transaction
from roost.store.work import WorkRows
from roost.supervisor.log import dependencies, lookup, schedule_runs, waits

_Cause = Literal["dependency"] | None
_ToCancel = list[tuple[str, str, _Cause]]  # the id, reason and cause of each message to cancel

WEAKENED = "the check is weakened"

_MAX_RESUMPTIONS = 10  # of one message, since its own commands may be what kills its worker
_CUT_CALL_FACTOR = 2  # a program's call that was cut off counts as this many times its costliest call so far


def end_turn(db: Transaction, message_id: str, ended: e.MessageEnded, *, is_from_outside: bool = False) -> None:
    """Ends a turn, and its message too unless a wait, a resumption, a restart, children or a check is to come.

    `is_from_outside` means that the supervisor ended the turn, and not the agent's program.
    """
    message = lookup.message(db, message_id)
    spec = message.resolved.spec
    was_cut_off = is_from_outside and ended.cause is None
    if isinstance(given_up := next(db.data_backwards(message, [e.MessageGivenUp]), None), e.MessageGivenUp):
        ended = given_up.ending(ended.reply)
    if ended.outage and not message.kind_traits.runs_in_worker:  # it goes on from its last step, in the same turn
        db.emit(message, waits.blocked_by(message, ended.outage, ended.error))
        return
    expire_requests(db, message.agent_id, message.id)
    _log_unreported_usage(db, message, was_cut_off=was_cut_off)
    if ended.reply is None:
        earlier = (turn.reply for turn in db.data_backwards(message, [e.TurnEnded]) if isinstance(turn, e.TurnEnded))
        ended = replace(ended, reply=next(earlier, None))
    if ended.cause == "gave_up":
        end(db, message, ended)
        return
    if ended.outage or (is_from_outside and ended.status == "interrupted" and _can_resume(db, message)):
        _resume(db, message, ended)
        return
    children = list(dict.fromkeys(task.agent for task in db.open_tasks(message.id)))
    if ended.status != "ok" and (children or message.has_news):
        db.emit(message, e.MessageWarned((f"one of its turns ended {ended.status}: {ended.error}",)))
    broke_off = ended.status in ("failed", "interrupted") and not ended.cause
    if broke_off and spec.restart_policy != "never" and message.restarts < spec.max_restarts:
        delay = spec.delay_before(message.restarts + 1)
        db.emit(message, e.RestartDue(message.restarts + 1, one_line(ended.error or ended.status, 500)))
        _leave_open(db, message, ended, None)
        detail = f"a restart after: {ended.error}"[:300]
        db.emit(message, e.MessageBlocked("external_wait", detail, time.time() + delay))
    elif message.has_news:
        _leave_open(db, message, ended, None)
    elif children:
        noun = "child" if len(children) == 1 else "children"
        _leave_open(db, message, ended, one_line(f"its {noun} {', '.join(children)}", 200))
    elif ended.status == "ok" and (spec.check or _has_conflicts(db, message)) and not message.is_command:
        db.emit(message, e.CheckDue(ended.reply))
    elif broke_off and message.restarts:
        end(db, message, replace(ended, error=f"gave up after {message.restarts} restarts: {ended.error}"))
    else:
        end(db, message, ended)


def end_check(db: Transaction, message_id: str, checked: e.CommandFinished) -> None:
    """Logs a check's result. The message ends, unless the check failed and the agent has retries left."""
    db.emit(lookup.message(db, message_id), checked)
    message = lookup.message(db, message_id)
    reply = _reply_to_check(db, message)
    if warnings := weakening_warnings(checked):
        db.emit(message, e.MessageWarned(warnings))
    failure = f"the check `{one_line(checked.command, 100)}` failed"
    if checked.ok:
        end(db, message, e.MessageEnded("ok", reply))
    elif message.failed_checks <= message.resolved.spec.check_retries:
        _leave_open(db, message, e.MessageEnded("failed", reply, f"{failure}, and goes back to the agent"), None)
    else:
        end(db, message, e.MessageEnded("failed", reply, f"{failure}:\n{checked.output}", cause="check"))


def weakening_warnings(checked: e.CommandFinished) -> tuple[str, ...]:
    files = one_line(", ".join(checked.weakened), 1000)
    return (f"{WEAKENED}: it passes only with the agent's changes to {files}",) if files else ()


def end_intake(db: Transaction, message_id: str, taken: e.WorkTakenIn | None) -> bool:
    """Logs the work taken in after a reply, which a conflict had kept out. False means that the check is to run."""
    message = lookup.message(db, message_id)
    spec, reply = message.resolved.spec, _reply_to_check(db, message)
    if taken:
        db.emit(message, replace(taken, note=""))
    if not (taken and taken.note):
        if not spec.check:
            end(db, message, e.MessageEnded("ok", reply))
        return not spec.check
    tries = sum(1 for _ in db.data_backwards(message, [e.ConflictsLeft]))
    if taken.commits or tries < spec.check_retries:
        db.emit(message, e.ConflictsLeft(taken.note))
        _leave_open(db, message, e.MessageEnded("failed", reply, "it has conflicts to resolve"), None)
    else:
        end(db, message, e.MessageEnded("failed", reply, taken.note.strip("[]"), cause="check"))
    return True


def give_up_waiting(db: Transaction, message_id: str) -> None:
    if (message := lookup.message(db, message_id)).cause:
        holds_a_call = message.kind_traits.runs_in_worker and message.awaits_reply
        end(db, message, replace(waits.given_up(message, last_text(db, message)), cut_off=holds_a_call))


def last_text(db: Queries, message: MessageRow) -> str | None:
    """Returns the model's last text, which stands in for the reply of a message that did not reach one."""
    replies = db.data_backwards(message, [e.ModelReplied])
    return next((reply.text for reply in replies if isinstance(reply, e.ModelReplied) and reply.text), None)


def cancel(db: Transaction, message_id: str, why: str, *, by: str | None = None, cause: _Cause = None) -> None:
    """Cancels a message, unless it has ended. `by` is the message that cancels it, which needs no report of that."""
    _cancel_all(db, _cancel(db, message_id, why, cause, by))


def end(db: Transaction, message: MessageRow, ended: e.MessageEnded) -> None:
    """Ends a message, and cancels the messages that cannot go on without it."""
    _cancel_all(db, _end(db, message, ended, set()))


def _reply_to_check(db: Queries, message: MessageRow) -> str | None:
    return next(event.reply for event in db.data_backwards(message, [e.CheckDue]) if isinstance(event, e.CheckDue))


def _has_conflicts(db: Queries, message: MessageRow) -> bool:
    return bool(message.resolved.tree) and any(work.pending for work in WorkRows(db).earlier(message.agent_id))


def _can_resume(db: Queries, message: MessageRow) -> bool:
    agent = db.agent(message.agent_id)
    turns = db.data_backwards(message, [e.TurnEnded])
    earlier = sum(isinstance(turn, e.TurnEnded) and turn.status == "interrupted" for turn in turns)
    return bool(agent and agent.session) and earlier < _MAX_RESUMPTIONS


def _resume(db: Transaction, message: MessageRow, ended: e.MessageEnded) -> None:
    """Makes a follow-up due that tells the agent to go on. It goes ahead of the queue, which waits with it."""
    db.emit(message, e.ResumeDue(one_line(ended.error or ended.status, 500)))
    _leave_open(db, message, ended, None)
    if ended.outage:
        db.emit(message, waits.blocked_by(lookup.message(db, message.id), ended.outage, ended.error))
    else:
        db.emit(message, e.MessageWarned((f"it was interrupted and told to go on: {ended.error}",)))


def _leave_open(db: Transaction, message: MessageRow, ended: e.MessageEnded, waiting_on: str | None) -> None:
    db.emit(message, e.TurnEnded(ended.status, ended.reply, ended.error, waiting_on))


def _cancel_all(db: Transaction, to_cancel: _ToCancel) -> None:
    """Cancels messages and all that depend on them. It does not recurse, since a chain may be thousands long."""
    while to_cancel:
        to_cancel += _cancel(db, *to_cancel.pop(), None)


def _cancel(db: Transaction, message_id: str, why: str, cause: _Cause, by: str | None) -> _ToCancel:
    if (message := lookup.message(db, message_id)).ended_at:
        return []
    if message.host_id and not message.parent_id:  # cancelling a person's steering cancels the turn that it joined
        message = lookup.message(db, message.host_id)
    _log_unreported_usage(db, message, was_cut_off=True)
    return _end(db, message, e.MessageEnded("cancelled", None, why, not message.between_turns, cause), {by})


def _end(db: Transaction, message: MessageRow, ended: e.MessageEnded, reported_to: set[str | None]) -> _ToCancel:
    """Ends one message, and returns those that cannot go on without it: dependants, and its children's tasks.

    `reported_to` holds the parent messages that need no report.
    """
    expire_requests(db, message.agent_id, message.id)
    if message.has_checkpoint or (message.resolved_json and message.resolved.tree):  # it has run
        db.emit(message, e.SaveDue())
    if message.schedule_id and ended.status == "ok" and says_nothing(ended.reply):
        ended = replace(ended, silent=db.data_at(message.seq, e.MessageQueued).quiet)
    db.emit(message, ended)
    if message.parent_id and message.parent_id not in reported_to:
        reported_to.add(message.parent_id)
        _report(db, message, ended)
    if message.schedule_id:
        schedule_runs.after_run(db, message.schedule_id, ended)
    to_cancel: _ToCancel = [
        (other.id, why, "dependency") for other in db.dependants(message.id) if (why := dependencies.settle(db, other))
    ]
    if message.status == "running" and not message.host_id:
        for steering in db.at_position(message.agent_id, message.chat, QueuePosition.JOINED):
            if steering.host_id == message.id:
                to_cancel += _end(db, steering, replace(ended, cut_off=False, silent=False), reported_to)
        why = f"the message of {message.agent} that asked for it ended {ended.status}"
        to_cancel += [(task.id, why, None) for task in db.open_tasks(message.id)]
    return to_cancel


def expire_requests(db: Transaction, agent_id: str, message_id: str | None = None, *, for_hosts: bool = False) -> None:
    """Expires the open requests of one message, or else the agent's. Those for hosts outlast its turns and programs."""
    for request in db.open_requests_of(agent_id):
        if message_id in (None, request.message) and (for_hosts or not request.is_for_a_host):
            close_request(db, request, e.RequestClosed(request.id, "expired"))


def close_request(db: Transaction, request: Request, closed: e.RequestClosed) -> None:
    db.emit(lookup.message(db, request.message) if request.message else lookup.agent(db, request.agent), closed)


def _log_unreported_usage(db: Transaction, message: MessageRow, *, was_cut_off: bool) -> None:
    """Logs the usage that a hosted program has not reported.

    A program reports a call only once it is over. With no report at all, its turn may have spent anything.
    """
    if not (message.kind_traits.runs_in_worker and message.awaits_reply):
        return
    costs: list[float] = []
    notional = False
    for event in db.data_backwards(message, (e.MessageHanded, e.ModelReplied, e.UsageReported, e.TurnEnded)):
        if isinstance(event, e.TurnEnded):
            return  # this turn was never handed over
        if isinstance(event, e.MessageHanded):
            if not costs:
                db.emit(message, e.UsageReported(None, None))
            elif was_cut_off and message.kind_traits.has_screen and (costliest := max(costs)):
                guess = _CUT_CALL_FACTOR * costliest
                db.emit(message, e.UsageReported(None, Usage(0, 0), guess, estimated=True, notional=notional))
            return
        notional |= isinstance(event, e.HostedSpending) and event.notional
        if isinstance(event, e.UsageReported) or (isinstance(event, e.ModelReplied) and event.usage != Usage(0, 0)):
            costs.append(0.0 if event.call_id else event.cost_usd or 0.0)  # the gateway counts its own cut calls


def _report(db: Transaction, task: MessageRow, ended: e.MessageEnded) -> None:
    """Reports the result of a child's task to the parent message, if that is still open."""
    if (parent := db.message(task.parent_id or "")) and not parent.ended_at:
        reply = ended.reply and clipped(ended.reply, limits.CHILD_RESULT_CHARS)
        used, known = task.seconds_used, task.known_usd + task.children_usd
        db.emit(parent, e.ChildReported(task.agent, task.id, ended.status, reply, ended.error, used, known))
