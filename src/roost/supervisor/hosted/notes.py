"""Commits a worker's notes, which are numbered events, each exactly once.

A worker is not trusted: it can report only on its own agent.
"""

import time
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from roost.core import approval, limits
from roost.core import events as e
from roost.core.spec import Spec
from roost.core.text import one_line
from roost.core.tools import Exec, ReadFile, Tool, WriteFile
from roost.core.views import HOST_REQUEST
from roost.link.hosting import Note
from roost.providers.prices import Prices
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.log import endings

_KINDS: tuple[type[e.EventData], ...] = (
    *(e.ProgramStarted, e.ProgramExited, e.SessionIdentified, e.ToolStarted, e.ToolFinished),
    *(e.RequestOpened, e.RequestClosed, e.ModelReplied, e.UsageReported, e.MessageEnded, e.AgentRaised),
    e.MessageWarned,
)
_ALLOWED = {kind.type: kind for kind in _KINDS}


def read(notes: Sequence[Note], mask: Callable[[str], str]) -> list[e.EventData | None]:
    """Masks and decodes notes. One that is malformed, or of a type that a worker may not send, becomes None."""

    def decoded(note: Note) -> e.EventData | None:
        try:
            return msgspec.json.decode(mask(note.data.decode()), type=_ALLOWED[note.event])
        except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
            return None

    return [decoded(note) for note in notes]


async def priced(
    events: list[e.EventData | None], agent_id: str, store: Store, prices: Prices
) -> list[e.EventData | None]:
    """Fills in costs. A program's own figure stands; where it gives only tokens, or nothing, the price list decides."""

    async def with_cost(event: e.EventData | None) -> e.EventData | None:
        if not isinstance(event, e.ModelReplied | e.UsageReported):
            return event
        if event.usage and not all(0 <= count < 2**40 for count in msgspec.structs.astuple(event.usage)):
            event = replace(event, usage=None)
        cost = event.cost_usd if event.cost_usd is not None and 0 <= event.cost_usd < 10**6 else None
        if cost is None and (agent := await store.read(lambda db: db.agent(agent_id))):
            model = event.model if isinstance(event, e.UsageReported) else None
            price = await prices.of_program(agent.resolved.spec.program or "", model)
            cost = price.cost_of(event.usage) if price else None
        return replace(event, cost_usd=cost, reserved_usd=0.0, call_id=None)

    return [await with_cost(event) for event in events]


def commit(
    db: Transaction,
    agent_id: str,
    incarnation: str,
    notes: Sequence[tuple[Note, e.EventData | None]],
    home: str,
    runtime: str,
) -> None:
    """Logs the notes that this incarnation of the worker has not had logged yet."""
    agent, last = db.agent(agent_id), db.last_note(agent_id, incarnation)
    if not agent or agent.removed_at:
        return
    for note, event in notes:
        if note.number > last:
            last = note.number
            if event:
                _apply(db, agent, note.message, event, home, runtime)
    db.mark_noted(agent_id, incarnation, last)


def _apply(
    db: Transaction, agent: AgentRow, message_id: str | None, event: e.EventData, home: str, runtime: str
) -> None:
    message = db.message(message_id) if message_id else None
    if message and not (message.agent_id == agent.id and message.awaits_reply):
        message = None  # cancelled meanwhile, most likely
    match event:
        case e.RequestOpened() if not (db.request(event.request) or agent.stopped or event.tool == HOST_REQUEST):
            endings.expire_requests(db, agent.id)  # a program asks one thing at a time
            tool = _tool_of(event)
            automatic = event.kind == "approval" and _is_auto_approved(tool, agent.resolved.spec, home, runtime)
            pattern = approval.exact_pattern(tool) if tool else None
            db.emit(message or agent, replace(event, pattern=pattern, automatic=automatic))
            if automatic:
                db.emit(message or agent, e.RequestClosed(event.request, "approved"))
        case e.RequestClosed():
            outcome: Literal["expired", "closed"] = "expired" if event.outcome == "expired" else "closed"
            for request in db.open_requests_of(agent.id):
                if request.id == event.request and not request.is_for_a_host:
                    endings.close_request(db, request, e.RequestClosed(request.id, outcome))
        case e.MessageEnded() if message:
            endings.end_turn(db, message.id, _sanitized(event))
        case e.MessageWarned(warnings) if message:
            db.emit(message, e.MessageWarned(tuple(one_line(warning, 500) for warning in warnings[:10])))
        case e.ModelReplied() if message:
            db.emit(message, event)
        case e.ModelReplied() if event.usage or event.cost_usd:  # too late for its message, but spent all the same
            db.emit(agent, e.UsageReported(None, event.usage, event.cost_usd, notional=event.notional))
        case e.UsageReported(model, cost_usd=None) if agent.kind_traits.reports_cost == "when_it_likes":
            db.emit(message or agent, event)
            what = f"the model {model[:80]!r} has no price" if model else "it named no model"
            warning = f"the cost of self.spent() is unknown, since {what}; give cost_usd, or [prices] in config.toml"
            if message:
                db.emit(message, e.MessageWarned((warning,)))
            else:
                db.emit(agent, e.AgentWarned((warning,)))
        case e.ToolStarted() | e.ToolFinished() | e.UsageReported() | e.AgentRaised():
            db.emit(message or agent, event)
        case e.ProgramStarted() | e.ProgramExited() | e.SessionIdentified():
            db.emit(agent, event)


def _sanitized(ended: e.MessageEnded) -> e.MessageEnded:
    """Corrects a reported ending: an outage is a failure, and its end must be a plausible time."""
    if not (outage := ended.outage):
        return ended
    is_a_time = outage.until is not None and 0 < outage.until < time.time() + limits.DURATION_S
    return replace(ended, status="failed", outage=outage if is_a_time else replace(outage, until=None))


def _tool_of(request: e.RequestOpened) -> Tool | None:
    """Returns the equivalent built-in tool call, so that one set of approval rules serves every kind."""
    match request.tool, request.subject:
        case Exec.name, str(command):
            return Exec(command)
        case ReadFile.name, str(path) if path.startswith("/"):
            return ReadFile(path)
        case WriteFile.name, str(path) if path.startswith("/"):
            return WriteFile(path, "")
    return None


def _is_auto_approved(tool: Tool | None, spec: Spec, home: str, runtime: str) -> bool:
    if spec.isolated and runtime == spec.runtime:  # a program that started before the change is not isolated yet
        return True
    if not (tool and spec.dir):
        return spec.approval == "auto"
    places = approval.Places(spec.dir, home)
    return approval.judge(tool, mode=spec.approval, allow=spec.allow, places=places) == "allow"
