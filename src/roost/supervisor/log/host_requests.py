"""The requests that ask a person to open a host to an isolated agent. They belong to no message, and block nothing."""

from hashlib import sha256

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.hosts import ANY_PUBLIC, HostList
from roost.core.spec import change
from roost.core.views import HOST_REQUEST, Request
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.transaction import Transaction
from roost.supervisor.log import endings, lookup


def may_ask(db: Queries, agent_id: str, entry: str) -> bool:
    """Whether `ask` would open a request. An agent asks for each host only once, whatever the answer."""
    agent = db.agent(agent_id)
    waiting = sum(request.is_for_a_host for request in db.open_requests_of(agent_id))
    is_asking_too_much = waiting >= limits.HOST_REQUESTS
    return bool(agent and not agent.removed_at and not is_asking_too_much and not find(db, agent_id, entry))


def find(db: Queries, agent_id: str, entry: str) -> Request | None:
    return db.request(_id_of(agent_id, entry))


def ask(db: Transaction, agent_id: str, entry: str, why: str) -> None:
    if may_ask(db, agent_id, entry) and (agent := db.agent(agent_id)):
        ancestors = ", ".join(each.name for each in _those_lacking(db, agent_id, entry) if each.id != agent_id)
        text = f"Open {entry}? {why.replace(f'{entry} is', 'It is')}." + (
            f" It would be open to {ancestors} too." if ancestors else ""
        )
        request = _id_of(agent_id, entry)
        db.emit(agent, e.RequestOpened(request, "approval", text, request, HOST_REQUEST, entry))
        for message in db.running(agent_id):
            db.emit(message, e.MessageWarned((f"it was refused {entry}; `roost approve {request}` opens that",)))


def expire_needless(db: Transaction, agent_id: str) -> None:
    """Expires the requests that a change of the agent's spec has answered."""
    for request in db.open_requests_of(agent_id):
        if request.is_for_a_host and request.pattern:
            lacking = _those_lacking(db, agent_id, request.pattern)
            if all(agent.id != agent_id for agent in lacking):
                endings.close_request(db, request, e.RequestClosed(request.id, "expired"))


def open_host(db: Transaction, request: Request) -> None:
    """Adds the host to the agent's list, and to its ancestors', since no child has more rights than its parent."""
    assert request.pattern
    for agent in _those_lacking(db, lookup.agent(db, request.agent).id, request.pattern):
        hosts = [*(agent.resolved.spec.allow_hosts or [ANY_PUBLIC]), request.pattern]
        db.emit(
            agent, e.AgentChanged(replace(agent.resolved, spec=change(agent.resolved.spec, {"allow_hosts": hosts})))
        )


def _those_lacking(db: Queries, agent_id: str, entry: str) -> list[AgentRow]:
    family = (agent for each in (agent_id, *db.ancestors(agent_id)) if (agent := db.agent(each)))
    behind_the_proxy = (agent for agent in family if agent.resolved.spec.uses_proxy)
    wanted = HostList([entry])
    return [agent for agent in behind_the_proxy if not HostList(agent.resolved.spec.allow_hosts).includes(wanted)]


def _id_of(agent_id: str, entry: str) -> str:
    return f"r_{sha256(f'{agent_id} {entry}'.encode()).hexdigest()[:14]}"
