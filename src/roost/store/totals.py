"""The totals of a whole task: all of an agent's messages, and its descendants."""

from typing import NamedTuple

from roost.store.queries import SECONDS_USED, Queries


class TaskTotals(NamedTuple):
    """What a task has cost, and how long it has worked. A parent's time includes its children's."""

    cost_usd: float | None
    known_usd: float
    estimated_usd: float
    notional_usd: float
    seconds: float


def totals_of(db: Queries, agent_id: str) -> TaskTotals:
    sql = f"""
        WITH RECURSIVE family (id) AS (SELECT ?1 UNION SELECT a.id FROM agents a JOIN family ON parent_id = family.id)
        SELECT iif(count(cost_usd) = count(*), total(cost_usd), NULL),
            total(known_usd), total(estimated_usd), total(notional_usd),
            (SELECT total({SECONDS_USED.format(id="messages.id")}) FROM messages WHERE agent_id = ?1)
        FROM family JOIN agents USING (id)"""
    return TaskTotals(*db._db.execute(sql, (agent_id,)).fetchone())
