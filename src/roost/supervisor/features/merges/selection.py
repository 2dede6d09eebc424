"""Chooses the agents that a command on several tasks is about, and their order."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from roost.core.errors import RoostError
from roost.store.queries import Queries
from roost.store.races import erased_winner
from roost.store.rows import AgentRow
from roost.store.work import WorkRows
from roost.supervisor.features.merges import gates
from roost.supervisor.log import lookup, races
from roost.supervisor.work.parents import ancestors_of
from roost.supervisor.work.ranking import ranked


class Chosen(NamedTuple):
    """An agent, and whether the person has named it and not only its group."""

    agent: AgentRow
    named: bool
    is_racing: bool = False  # it only stands for its race, which is not over, so nothing is to be done with it


def choose(db: Queries, names: Sequence[str], group: str | None, *, anyway: bool) -> list[Chosen]:
    """Return the named agents and the group's tasks that have a branch, each after those whose work it builds on.

    Of a race in the group it returns one attempt.
    """
    if not (names or group):
        raise RoostError("invalid_input", "name an agent, or give a group")
    if anyway and not names:
        raise RoostError("invalid_input", "--anyway is only for tasks that are named; name each one that it is for")
    found: dict[str, Chosen] = {}
    for name in names:
        gates.check_has_a_branch(agent := lookup.agent(db, name))
        found[agent.id] = Chosen(agent, True)
    taken = _attempts_named(db, [one.agent for one in found.values()])
    if group:
        if not (members := [one for one in db.agents(group) if one.resolved.tree and db.first_message(one.id)]):
            raise RoostError("not_found", f"no task of the group {group[:80]!r} has a branch; see `roost ls --all`")
        for agent in members:
            if not races.race_of(agent):
                found.setdefault(agent.id, Chosen(agent, False))
            elif (race := agent.resolved.attempts) not in taken and not erased_winner(db, race):
                taken[race], is_racing = _choice_among(db, races.attempts_with(db, agent))
                if not taken[race].removed_at:
                    found[taken[race].id] = Chosen(taken[race], False, is_racing)
    ordered: dict[str, Chosen] = {}
    for agent_id in found:
        for agent in _line_of(db, found[agent_id].agent):
            # The attempt that is taken goes ahead of what was built on its rivals too, and so replaces them.
            ids = (taken.get(agent.resolved.attempts, agent).id, agent.id) if races.race_of(agent) else (agent.id,)
            ordered |= {one: found[one] for one in ids if one in found}
    return list(ordered.values())


def awaited_saves(db: Queries, group: str | None) -> list[str]:
    """Return the group's attempts whose work has to be saved before they can be ranked."""
    saving = (db.agent(due.agent_id) for due in WorkRows(db).due() if group and due.kind == "save")
    return [agent.id for agent in saving if agent and races.race_of(agent) and agent.resolved.spec.group == group]


def why_taken(agent: AgentRow, *, named: bool) -> list[str]:
    """Say that an attempt was taken for its whole race, if it was."""
    race = None if named else races.race_of(agent)
    return [f"of the race {race}, only {agent.name} is taken; `roost review` ranks its attempts"] if race else []


def check_chosen(db: Queries, chosen: Chosen, merged: Collection[str] = ()) -> None:
    """Raise MergeStopped unless its turn has come. `merged` are those that a dry run would have merged by now.

    A task that nobody has named must not decide a race, by bringing the work of an attempt with it.
    """
    if chosen.is_racing:
        raise race_not_over(chosen.agent)
    check_ready(db, chosen.agent, named=chosen.named)
    for parent in () if chosen.named else _line_of(db, chosen.agent)[:-1]:
        is_settled = parent.id in merged or parent.removed_at or (parent.pull and parent.pull.is_live)
        has_work = not parent.work or parent.work.state != "none"
        if (race := races.race_of(parent)) and has_work and not (is_settled or races.has_won(db, parent.id)):
            raise gates.MergeStopped(parent.name, "undecided", output=f"{parent.name} has not won the race {race}")


def race_not_over(agent: AgentRow) -> gates.MergeStopped:
    return gates.MergeStopped(agent.name, "working", output=f"the race {races.race_of(agent)} is not over")


def check_ready(db: Queries, agent: AgentRow, *, named: bool) -> None:
    """Raise MergeStopped for an agent that is at work. Work that was cancelled halfway is taken only by name."""
    if gates.is_at_work(db, agent):
        raise gates.MergeStopped(agent.name, "working")
    if not named and (agent.outcome != "ok" or db.heads(agent.id)):
        gates.check_no_failure(db, agent)
        raise gates.MergeStopped(agent.name, "unfinished", output="it was cancelled or stopped before it had finished")


def _line_of(db: Queries, agent: AgentRow) -> list[AgentRow]:
    return [*(parent.agent for parent, _ in ancestors_of(db, agent.id) if parent.agent), agent]


def _attempts_named(db: Queries, named: Sequence[AgentRow]) -> dict[tuple[str, ...], AgentRow]:
    """Return, by race, the attempt that is named, or that a named agent builds on. Refuse two of one race."""
    taken: dict[tuple[str, ...], AgentRow] = {}
    for agent in named:
        line = (one for one in _line_of(db, agent) if races.race_of(one) and not one.removed_at)
        for race, one in {one.resolved.attempts: one for one in line}.items():
            if (other := taken.setdefault(race, one)).id != one.id:
                problem = f"that would take both {other.name} and {one.name}, which are rivals in the race"
                raise RoostError("invalid_input", f"{problem} {races.race_of(one)}; choose one")
    return taken


def _choice_among(db: Queries, attempts: Sequence[AgentRow]) -> tuple[AgentRow, bool]:
    """Return the attempt that has won or has a pull request, or else the best. Or, with True, one that is at work."""
    live = [one for one in attempts if not one.removed_at]
    proposed = [one for one in live if one.pull and one.pull.is_live]
    winner = races.winner_of(db, attempts[0])
    if settled := (winner and db.agent(winner.id)) or next(iter(ranked(db, proposed)), None):
        return settled, False
    for one in live:
        if gates.is_at_work(db, one) or any(due.kind == "save" for due in WorkRows(db).due(one.id)):
            return one, True
    return ranked(db, live)[0], False
