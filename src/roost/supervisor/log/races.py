"""Finds the attempts of a race, the one that has won it, and what stands in for a loser."""

from collections.abc import Sequence

from roost.core import events as e
from roost.core import limits
from roost.core.races import attempt_name
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.transaction import Transaction
from roost.store.work import WorkRows


def race_of(agent: AgentRow) -> str | None:
    """Returns the name of the agent's race. An agent that only has an attempt's spec, such as its child, has none."""
    resolved = agent.resolved
    return resolved.race if agent.id in resolved.attempts else None


def attempts_with(db: Queries, agent: AgentRow) -> list[AgentRow]:
    """Returns the attempts of the agent's race in order, with itself and those in the trash."""
    return [one for one in map(db.agent, agent.resolved.attempts) if one] if race_of(agent) else []


def named(db: Queries, race: str) -> list[AgentRow]:
    """Returns the attempts, not removed, of the race with this name."""
    for number in range(1, limits.RACE_ATTEMPTS + 1):
        if (agent := db.agent_named(attempt_name(race, number))) and (race_of(agent) or "").lower() == race.lower():
            return [one for one in attempts_with(db, agent) if not one.removed_at]
    return []


def was_merged(db: Queries, agent: AgentRow) -> bool:
    """Whether Roost has merged the agent, or has seen its pull request merged."""
    pull = agent.pull
    return bool(pull and pull.state == "merged") or any(db.events_backwards(agent.id, None, [e.WorkMerged]))


def winner_among(db: Queries, attempts: Sequence[AgentRow]) -> AgentRow | None:
    """Returns the attempt that was merged, if need be one that a person has merged with git."""
    in_the_target = (one for one in attempts if one.work and one.work.state == "merged")
    return next((one for one in attempts if was_merged(db, one)), None) or next(in_the_target, None)


def has_won(db: Queries, agent_id: str) -> bool:
    agent = db.agent(agent_id)
    return bool(agent and race_of(agent) and not beaten_by(db, agent) and winner_among(db, [agent]))


def beaten_by(db: Queries, agent: AgentRow) -> AgentRow | None:
    """Returns the winner of the agent's race, if the agent has lost it."""
    winner = winner_among(db, attempts_with(db, agent))
    return winner if winner and winner.id != agent.id and not was_merged(db, agent) else None


def in_place_of(db: Queries, message: MessageRow) -> MessageRow:
    """Returns the message to come after: this one, or the winner's last if its agent is a loser in the trash."""
    winner = _successor(db, message.agent_id)
    return (winner and db.message(winner.last_ended or "")) or message


def repoint_work(db: Transaction, agent: AgentRow) -> bool:
    """Counts the work that the agent has of a loser as an older version of the winner's. Returns whether it had any.

    The agent is then stale, so it cannot be merged until taking in the winner's work has undone the loser's.
    """
    before = WorkRows(db).earlier(agent.id)
    works = {work.agent_id: work for work in before}
    for work in before:
        if work.pending or not (winner := _successor(db, work.agent_id)) or winner.id == agent.id:
            continue
        # Any other commit under the winner's name may be that of a second loser, which has to be undone first.
        if not (held := works.get(winner.id)) or (winner.work and held.commit == winner.work.commit):
            del works[work.agent_id]
            works[winner.id] = e.EarlierWork(winner.id, winner.name, work.commit)
    if has_changed := list(works.values()) != before:
        db.emit(agent, e.EarlierWorkSet(tuple(works.values())))
    return has_changed


def _successor(db: Queries, agent_id: str) -> AgentRow | None:
    agent = db.agent(agent_id)
    return beaten_by(db, agent) if agent and agent.removed_at else None
