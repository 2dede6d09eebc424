"""How a message waits for a model's service: what it says meanwhile, when it tries again, and when it gives up."""

import os
import time

from roost.core import events as e
from roost.core.failures import WAITS, Cause, Outage
from roost.core.models import service_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.state import NEEDS_A_PERSON
from roost.core.text import one_line
from roost.store.rows import MessageRow

FIRST_DELAY_S = 5.0
_MAX_DELAY_S = 120.0
_MAX_PROGRAM_DELAY_S = 900.0  # each try adds a message to the program's conversation
_BROKEN_REPLY_TRIES = 7  # each may be billed, and the fault may be this request's
_AFTER_WAKING_S = 600.0  # a machine that has just woken or booted may have no network yet
_FIXES: dict[Cause, str] = {
    "credit": "mend the account",
    "login": "log in again, or mend the key",
    "unreachable": "start the server, or mend the base URL and set the agent's model again",
}


def service_of(resolved: ResolvedSpec) -> str:
    """Returns an id that is equal for agents that call the same models, at the same servers, on the same accounts.

    A model and its fallbacks count as one service, which is down while all of them are.
    """
    if resolved.endpoint:
        return "+".join(endpoint.service for endpoint in (resolved.endpoint, *resolved.fallbacks))
    where = sorted(pair for pair in resolved.environ.items() if pair[0].endswith(("_URL", "_DIR", "HOME")))
    spec = resolved.spec
    program = (spec.program, spec.params) if spec.kind_traits.program == "class" else _program(resolved)
    return service_id(program, spec.model, where, spec.env, resolved.grants, spec.isolated)


def models_in(service: str) -> list[str]:
    """Returns the id that each of a service's models has by itself."""
    return service.split("+")


def delay_after(tries: int, *, hosted: bool) -> float:
    return min(FIRST_DELAY_S * 2.0 ** min(tries - 1, 20), _MAX_PROGRAM_DELAY_S if hosted else _MAX_DELAY_S)


def blocked_by(message: MessageRow, outage: Outage, error: str | None) -> e.MessageBlocked:
    """Builds the event that blocks a message on an outage, with the time of its next try."""
    resolved, wait, tries = message.resolved, WAITS[outage.cause], message.tries + 1
    place = f"at {resolved.endpoint.base_url}" if resolved.endpoint else f"for {_program(resolved)}"
    detail = f"{wait.words} {place} ({one_line(error or 'no reason was given', 500)})"
    if resolved.fallbacks and error:  # it already says what holds up each of the models
        detail = error
    if fix := _FIXES.get(outage.cause):
        detail += f"; {fix}, and `roost retry` the agent to try at once"
    is_told_to_go_on = message.kind_traits.runs_in_worker and message.between_turns  # else the gateway holds its call
    until = max(outage.until or 0, time.time() + delay_after(tries, hosted=is_told_to_go_on))
    return e.MessageBlocked(wait.reason, detail, until, outage.cause, service_of(resolved), tries, outage.until)


def deadline_of(message: MessageRow, awake_since: float) -> float | None:
    """Returns when a blocked message gives up, or None if it waits for a person and so never does."""
    if not (message.cause and message.waiting_since) or message.blocked in NEEDS_A_PERSON:
        return None
    if _keeps_breaking(message):
        return 0.0
    max_wait = message.resolved.spec.max_wait
    return max(message.waiting_since + max_wait, awake_since + min(max_wait, _AFTER_WAKING_S))


def given_up(message: MessageRow, partial: str | None) -> e.MessageEnded:
    """Builds the ending of a message that has waited too long for its service."""
    assert message.cause
    if _keeps_breaking(message):
        why = f"{message.broken_tries} waits"
    else:
        why = f"max_wait ({message.resolved.spec.max_wait:g} s)"
    error = f"gave up after {why} on {message.blocked_on}; `roost retry {message.agent}` runs it again"
    return e.MessageEnded("failed", partial, error, outage=Outage(message.cause))


def _keeps_breaking(message: MessageRow) -> bool:
    return message.cause == "broken_reply" and message.broken_tries >= _BROKEN_REPLY_TRIES


def _program(resolved: ResolvedSpec) -> str:
    program = resolved.spec.program or ""
    return os.path.basename(program if resolved.spec.kind_traits.program == "class" else program.split()[0])
