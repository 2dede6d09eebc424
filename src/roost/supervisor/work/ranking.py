"""Ranks the attempts of a race by their saved work."""

from collections.abc import Sequence

from roost.core.races import AttemptResult
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.totals import totals_of
from roost.supervisor.log import races
from roost.supervisor.work.verdicts import check_of


def ranked(db: Queries, attempts: Sequence[AgentRow]) -> list[AgentRow]:
    """Returns the attempts, the best first. Equals keep their order, and those in the trash go last."""

    def order(agent: AgentRow) -> tuple[float, ...]:
        work = agent.work
        result = AttemptResult(
            has_won=agent.id == winner_id,
            ended_ok=agent.outcome == "ok" and not db.heads(agent.id),
            check=check_of(db, agent, work.commit if work else None),
            files=work.files if work else 0,
            lines=work.added + work.removed if work else 0,
            cost_usd=totals_of(db, agent.id).cost_usd,
        )
        return agent.removed_at is not None and agent.id != winner_id, *result.order()

    winner_id = winner.id if attempts and (winner := races.winner_of(db, attempts[0])) else None
    return sorted(attempts, key=order)
