"""Finds the attempts of a race, the one that has won it, and what stands in for a loser."""

from roost.core import events as e
from roost.core import limits
from roost.core.races import attempt_name
from roost.store.queries import Queries
from roost.store.races import Winner, erased_winner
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


def winner_of(db: Queries, agent: AgentRow) -> Winner | None:
    """Returns the attempt of the agent's race that was merged, if need be one that a person has merged with git."""
    if not (attempts := attempts_with(db, agent)):
        return None
    merged = (Winner.of(one) for one in attempts if was_merged(db, one))
    # Its state is `merged` also if the same changes have reached the target by another way, which is no win.
    with_git = (Winner.of(one) for one in attempts if one.work and one.work.state == "merged" and one.work.in_history)
    return erased_winner(db, agent.resolved.attempts) or next(merged, None) or next(with_git, None)


def has_won(db: Queries, agent_id: str) -> bool:
    agent = db.agent(agent_id)
    return bool(agent and (winner := winner_of(db, agent)) and (winner.id == agent.id or was_merged(db, agent)))


def beaten_by(db: Queries, agent: AgentRow) -> Winner | None:
    """Returns the winner of the agent's race, if the agent has lost it."""
    winner = winner_of(db, agent)
    return winner if winner and winner.id != agent.id and not was_merged(db, agent) else None


def in_place_of(db: Queries, message: MessageRow) -> MessageRow | None:
    """Returns the message to come after: this one or, for a loser in the trash, the winner's last unless erased."""
    winner = _successor(db, message.agent_id)
    return db.message(winner.last_ended or "") if winner else message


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
        if not (held := works.get(winner.id)) or held.commit == winner.commit:
            del works[work.agent_id]
            works[winner.id] = e.EarlierWork(winner.id, winner.name, work.commit)
    if has_changed := list(works.values()) != before:
        db.emit(agent, e.EarlierWorkSet(tuple(works.values())))
    return has_changed


def _successor(db: Queries, agent_id: str) -> Winner | None:
    agent = db.agent(agent_id)
    return beaten_by(db, agent) if agent and agent.removed_at else None
