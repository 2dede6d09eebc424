"""Chooses the agents that a command on several tasks is about, and their order."""

from collections.abc import Sequence
from typing import NamedTuple

from roost.core.errors import RoostError
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.supervisor.features.merges import gates
from roost.supervisor.log import lookup
from roost.supervisor.work.parents import ancestors_of


class Chosen(NamedTuple):
    """An agent, and whether the person has named it and not only its group."""

    agent: AgentRow
    named: bool


def choose(db: Queries, names: Sequence[str], group: str | None, *, anyway: bool) -> list[Chosen]:
    """Return the named agents and the group's tasks that have a branch, each after those whose work it builds on."""
    if not (names or group):
        raise RoostError("invalid_input", "name an agent, or give a group")
    if anyway and not names:
        raise RoostError("invalid_input", "--anyway is only for tasks that are named; name each one that it is for")
    found: dict[str, Chosen] = {}
    for name in names:
        gates.check_has_a_branch(agent := lookup.agent(db, name))
        found[agent.id] = Chosen(agent, True)
    if group:
        if not (members := [one for one in db.agents(group) if one.resolved.tree and db.first_message(one.id)]):
            raise RoostError("not_found", f"no task of the group {group[:80]!r} has a branch; see `roost ls --all`")
        found |= {agent.id: Chosen(agent, False) for agent in members if agent.id not in found}
    ordered: dict[str, Chosen] = {}
    for agent_id in found:
        line = (*(parent.taken.agent_id for parent, _ in ancestors_of(db, agent_id)), agent_id)
        ordered |= {one: found[one] for one in line if one in found}
    return list(ordered.values())


def check_ready(db: Queries, agent: AgentRow, *, named: bool) -> None:
    """Raise MergeStopped for an agent that is at work. Work that was cancelled halfway is taken only by name."""
    if gates.is_at_work(db, agent):
        raise gates.MergeStopped(agent.name, "working")
    if not named and (agent.outcome != "ok" or db.heads(agent.id)):
        gates.check_no_failure(db, agent)
        raise gates.MergeStopped(agent.name, "unfinished", output="it was cancelled or stopped before it had finished")
