"""The reads that only races need, and the winners that have been erased."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow


class Winner(NamedTuple):
    """The attempt that has won a race."""

    id: str
    name: str
    commit: str | None  # of its work
    last_ended: str | None = None  # None once it is erased

    @classmethod
    def of(cls, agent: AgentRow) -> "Winner":
        return cls(agent.id, agent.name, agent.work.commit if agent.work else None, agent.last_ended)


def races_of(db: Queries, agent_ids: Sequence[str]) -> dict[str, str]:
    """Returns, for each of these agents that is an attempt, a value that it shares with its rivals alone."""
    attempts = "json_extract(setup, '$.attempts')"
    sql = f"SELECT id, {attempts} FROM agents WHERE id IN (SELECT value FROM json_each(?)) AND instr({attempts}, id)"
    return dict(db._db.execute(sql, (msgspec.json.encode(agent_ids).decode(),)))


def messages_after(db: Queries, agent_id: str) -> list[MessageRow]:
    """Returns the messages that come after one of this agent's, whether they have ended or not."""
    chain = (
        "messages own CROSS JOIN dependencies ON after_id = own.id CROSS JOIN messages other ON other.id = message_id"
    )
    return db._messages_among(f"SELECT other.seq FROM {chain} WHERE own.agent_id = ?", agent_id)


def erased_winner(db: Queries, agent_ids: Sequence[str]) -> Winner | None:
    """Returns the one among these agents that had won its race when it was erased."""
    sql = "SELECT id, name, work_commit FROM erased_winners WHERE id IN (SELECT value FROM json_each(?)) ORDER BY rowid"
    row = db._db.execute(sql, (msgspec.json.encode(agent_ids).decode(),)).fetchone()
    return Winner(*row) if row else None


def keep_winner(db: Queries, agent: AgentRow) -> None:
    """Records a winner that is about to be erased. The record stays while a rival or a dependant of it does."""
    row = *Winner.of(agent)[:3], msgspec.json.encode(agent.resolved.attempts).decode()
    db._db.execute("INSERT INTO erased_winners VALUES (?, ?, ?, ?)", row)
