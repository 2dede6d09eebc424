"""A person's decisions on approvals and questions."""

from typing import Literal

import msgspec

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.spec import change
from roost.core.text import headline
from roost.core.views import Request
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.fleet.status import ACTION_PREFIX, Statuses
from roost.supervisor.log import endings, host_requests, lookup, posting

Decision = Literal["approved", "denied", "answered"]


class Requests:
    """Lists what waits for a person, and records their decisions."""

    def __init__(self, store: Store, redactor: Redactor, statuses: Statuses) -> None:
        self._store = store
        self._redactor = redactor
        self._statuses = statuses

    async def open(self) -> list[Request]:
        asked = await self._store.read(Queries.open_requests)
        return sorted([*asked, *await self._statuses.actions()], key=lambda request: request.created_at)

    async def find(self, target: str) -> Request:
        return await self._store.read(lambda db: _find(db, target))

    async def decide(
        self, target: str, decision: Decision, text: str | None = None, *, always: bool = False
    ) -> Request:
        """Approve, deny or answer a request. Making the same decision again changes nothing, and is no error."""
        request_id = (await self.find(target)).id
        if text or decision == "answered":
            limits.check_message(text or "")
            if asker := await self._store.read(lambda db: db.agent_named(_find(db, request_id).agent)):
                await self._redactor.learn_project(asker.resolved)
        closed = e.RequestClosed(request_id, decision, self._redactor.mask(text) if text else None, always)

        def decide(db: Transaction) -> Request:
            request = _find(db, request_id)
            _check_decision(request, closed)
            if request.status == "open":
                posting.warn_of_masked_answer(db, request.message, closed.answer)
                endings.close_request(db, request, closed)
            if request.is_for_a_host and not request.message:
                if request.status == "open" and decision == "approved":
                    host_requests.open_host(db, request)
            elif always:
                _always_allow(db, request)
            return _find(db, request_id)

        return await self._store.write(decide)


def _find(db: Queries, target: str) -> Request:
    """Find a request by its id or, if it is open, by its agent's name or the beginning of its id."""
    if request := db.request(target):
        return request
    if target.startswith(ACTION_PREFIX):
        raise RoostError("invalid_input", f"{target[:80]} takes no decision; do what `roost requests` says of it")
    if agent := db.agent_named(target):
        found = db.open_requests_of(agent.id)
        missing = f"{agent.name} has no open request"
    else:
        found = [one for one in db.open_requests() if one.id.startswith((target, f"r_{target}"))]
        missing = f"there is no request {target[:80]!r}"
    if not found:
        raise RoostError("not_found", f"{missing}; `roost requests` lists the open ones")
    if len(found) > 1:
        choices = " or ".join(f"{one.id} ({headline(one.text, 60)})" for one in found[:5])
        raise RoostError("invalid_input", f"{target!r} could be {choices}; give the id")
    return found[0]


def _check_decision(request: Request, closed: e.RequestClosed) -> None:
    if request.kind == "question" and closed.outcome == "approved":
        raise RoostError("invalid_input", f"{request.id} is a question; use `roost answer` or `roost deny`")
    if request.kind == "approval" and closed.outcome == "answered":
        raise RoostError("invalid_input", f"{request.id} asks for approval; use `roost approve` or `roost deny`")
    if request.status == "expired":
        raise RoostError("conflict", f"{request.id} has expired, because its message or its program ended")
    if request.status == "closed":
        raise RoostError("conflict", f"{request.id} was already dealt with in the agent's terminal")
    if request.status != "open" and (request.status, request.answer) != (closed.outcome, closed.answer):
        raise RoostError("conflict", f"{request.id} was already {request.status}; send the agent a message instead")


def _always_allow(db: Transaction, request: Request) -> None:
    if not request.pattern:
        raise RoostError(
            "invalid_input", f"Roost cannot tell exactly what {request.id} is for; approve it without --always"
        )
    agent = lookup.agent(db, request.agent)
    resolved = agent.resolved
    if request.pattern not in resolved.spec.allow:
        spec = change(resolved.spec, {"allow": [*resolved.spec.allow, request.pattern]})
        db.emit(agent, e.AgentChanged(msgspec.structs.replace(resolved, spec=spec)))
