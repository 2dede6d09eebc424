"""The reads that only races need."""

from collections.abc import Sequence

import msgspec

from roost.store.queries import Queries
from roost.store.rows import MessageRow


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
