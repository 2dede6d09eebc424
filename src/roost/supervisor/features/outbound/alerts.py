"""Decides which events are worth a notification, and what it says."""

from itertools import islice
from typing import NamedTuple

from roost.config.outlets import Cause
from roost.core import events as e
from roost.core.state import NEEDS_A_PERSON
from roost.core.text import one_line
from roost.core.timing import shown
from roost.store.ledger import today
from roost.store.rows import EventRow, MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.log import waits
from roost.supervisor.log.schedule_runs import BY_A_PERSON


class Alert(NamedTuple):
    """What a notification says, before it is formatted for an outlet."""

    key: str  # the same for every event that has the same cause
    cause: Cause
    title: str
    text: str
    advice: str = ""
    status: str | None = None
    request: e.RequestOpened | None = None


def alert_for(db: Transaction, event: EventRow, data: e.EventData, message: MessageRow | None) -> Alert | None:
    """Return the alert that an event calls for, if any."""
    agent, event_key = event.agent, f"event:{event.seq}"
    match data:
        case e.RequestOpened(request, kind, text, automatic=False):
            accept = f"roost answer {request} TEXT" if kind == "question" else f"roost approve {request}"
            return Alert(
                request, "needs_person", f"{agent} {_request_phrase(db, event, data)}:", text, accept, request=data
            )
        case e.MessageBlocked(service=str()) if message:
            return _outage_alert(db, message, data)
        case e.MessageBlocked("authentication", detail, None) if (
            message and not message.kind_traits.runs_in_worker and message.resolved_json
        ):
            key = _outage_key(waits.service_of(message.resolved), "key", event.time)
            return Alert(key, "needs_person", f"{agent} is blocked on authentication", detail)
        case e.MessageBlocked(reason, detail) if message and reason in NEEDS_A_PERSON:
            # The message is retried every minute, and is blocked again each time.
            key = f"blocked:{message.id}:{message.steps}:{reason}"
            return Alert(key, "needs_person", f"{agent} is blocked on {reason}", detail)
        case e.StateChanged() if _is_newly_stuck(db, event, data):
            return Alert(
                event_key, "needs_person", f"{agent} needs you ({data.reason})", data.detail or "", f"roost why {agent}"
            )
        case e.ProgramRestarting(attempt, None):
            text = f"Its program ended again after {attempt - 1} restarts."
            return Alert(event_key, "failed", f"{agent} was given up", text, f"roost start {agent}")
        case e.AgentRaised("import" | "__init__" | "setup" | "run") if _is_not_restarted(db, event.agent_id):
            return Alert(event_key, "failed", f"{agent} crashed", data.summary, f"roost show {agent}")
        case e.ProgramExited(detail, mishap=True) if _is_not_restarted(db, event.agent_id):
            return Alert(event_key, "failed", f"{agent} crashed", detail, f"roost show {agent}")
        case e.ScheduleMoved(schedule, _, str(why)) if why != BY_A_PERSON and not _ends_a_run(db):
            return Alert(event_key, "failed", f"a schedule of {agent} is paused", why, f"roost cron resume {schedule}")
        # A child's result goes to its parent, and whoever cancels a message knows it.
        case e.MessageEnded(status, silent=False) if message and status != "cancelled":
            for_a_person = not (message.parent_id or message.host_id or message.is_command)
            return _ending_alert(db, message, data) if for_a_person else None
    return None


def schedule_pause_note(db: Transaction, message: MessageRow) -> str:
    """Return a line to add to a run's error if its end has paused its schedule."""
    schedule = db.schedule(message.schedule_id) if message.schedule_id else None
    if not (schedule and schedule.paused and schedule.paused != BY_A_PERSON):
        return ""
    return f"\nIts schedule is paused; `roost cron resume {schedule.id}` lets it go on."


def _outage_alert(db: Transaction, message: MessageRow, blocked: e.MessageBlocked) -> Alert | None:
    """Alert of an outage: once for all work that waits for one service, and at most hourly if it recurs."""
    assert blocked.service
    if not (since := db.waiting_since(blocked.service)):
        return None
    key = _outage_key(blocked.service, blocked.reason, since)
    if blocked.reason in NEEDS_A_PERSON:
        return Alert(key, "needs_person", f"{message.agent} is blocked on {blocked.reason}", blocked.detail)
    if not message.resolved.spec.max_wait:
        return None
    next_try = shown(blocked.until or since, None)
    text = f"It waits on {blocked.detail}, and goes on by itself; next try {next_try}. Other work may wait with it."
    return Alert(key, "waiting", f"{message.agent} is waiting", text, f"roost show {message.agent}")


def _outage_key(service: str, reason: str, since: float) -> str:
    return f"outage:{service}:{reason}:{since // 3600:.0f}"


def _request_phrase(db: Transaction, event: EventRow, request: e.RequestOpened) -> str:
    if request.kind == "question":
        return "asks"
    if not request.tool and (agent := db.agent(event.agent_id)) and agent.kind_traits.has_screen:
        return "needs approval, and only its screen says for what. This may not be all"
    return "needs approval to run" if request.tool == "exec" else "needs approval"


def _ending_alert(db: Transaction, message: MessageRow, ended: e.MessageEnded) -> Alert:
    agent, key, advice = message.agent, message.id, f"roost result {message.id}"
    if ended.status == "ok":
        cause: Cause = "scheduled" if message.schedule_id else "finished"
        if failure := next(iter(db.failures(message.agent_id)), None):
            title = f"{agent} finished a later message, but its outcome is still {failure.status}"
            return Alert(key, cause, title, ended.reply or "", f"roost result {failure.id}", failure.status)
        title = f"{agent} finished"
        if message.weakened:
            title += f", but passes its check only with its changes to {one_line(', '.join(message.weakened), 200)}"
        return Alert(key, cause, title, ended.reply or "", advice, "ok")
    text = (ended.error or "") + schedule_pause_note(db, message)
    if ended.status != "limit":
        return Alert(key, "failed", f"{agent} ended {ended.status}", text, advice, ended.status)
    if ended.cause:  # every message behind this one meets the same cap, which the error names up to its first ";"
        cap_owner = today() if ended.cause == "daily_budget" else message.agent_id
        key = f"cap:{cap_owner}:{text.partition(';')[0]}"
    return Alert(key, "cap", f"{agent} reached a cap", text, advice, "limit")


def _is_not_restarted(db: Transaction, agent_id: str) -> bool:
    """Whether a crash needs its own alert: the agent has no message to fail, and no restarts to run out of.

    Only a Python agent works without a message.
    """
    spec = agent.resolved.spec if (agent := db.agent(agent_id)) else None
    return bool(spec and spec.kind_traits.has_main and spec.restart_policy == "never" and not db.heads(agent_id))


def _ends_a_run(db: Transaction) -> bool:
    return any(event.type == e.MessageEnded.type for event in db.emitted)


def _is_newly_stuck(db: Transaction, event: EventRow, state: e.StateChanged) -> bool:
    """Whether a program has just begun to need a person.

    A request has its own alert, and each new supervisor logs a program's state again, so neither counts.
    """
    if state.reason not in NEEDS_A_PERSON or state.request:
        return False
    if any(not request.is_for_a_host for request in db.open_requests_of(event.agent_id)):
        return False
    summary = state.reason, state.detail
    earlier = [row.payload for row in islice(db.events_backwards(event.agent_id, None, [e.StateChanged]), 1, 2)]
    return not any(isinstance(data, e.StateChanged) and (data.reason, data.detail) == summary for data in earlier)
