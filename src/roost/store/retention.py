"""Finds old agents, and erases them a few rows at a time, so that no other commit waits long."""

from roost.store.queries import Queries

_ROWS_AT_ONCE = 500
_QUIET = "coalesce((SELECT time FROM events WHERE agent_id = agents.id ORDER BY seq DESC LIMIT 1), active_at) <= ?1"
_UNNEEDED_WINNER = """
    NOT EXISTS (SELECT 1 FROM json_each(attempts) CROSS JOIN agents ON agents.id = value)
    AND NOT EXISTS (SELECT 1 FROM earlier_work WHERE parent_id = erased_winners.id)"""


class Aging:
    """The reads and deletions that retention needs."""

    def __init__(self, within: Queries) -> None:
        self._db = within._db

    def quiet_since(self, time: float) -> list[tuple[str, str, bool]]:
        """Returns the id and name of each agent with no later event, and whether it is in the trash; children first."""
        sql = f"SELECT id, name, removed_at NOTNULL FROM agents WHERE active_at <= ?1 AND NOT erasing AND {_QUIET}"
        return self._db.execute(f"{sql} ORDER BY rowid DESC", (time,)).fetchall()

    def is_quiet_since(self, time: float, agent_id: str) -> bool:
        return self._any(f"agents WHERE id = ?2 AND NOT erasing AND {_QUIET}", time, agent_id)

    def is_due_to_start(self, agent_id: str) -> bool:
        return self._any("agents WHERE id = ? AND start_is_due", agent_id)

    def has_posts_waiting(self, agent_id: str) -> bool:
        return self._any("outbox WHERE state = 'waiting' AND agent_id = ?", agent_id)

    def has_open_dependants(self, agent_id: str) -> bool:
        chain = "messages own CROSS JOIN dependencies ON after_id = own.id CROSS JOIN messages m ON m.id = message_id"
        return self._any(f"{chain} WHERE own.agent_id = ? AND m.ended_at IS NULL", agent_id)

    def children(self, agent_id: str) -> dict[str, str]:
        """Returns the names of an agent's children by id, including those in the trash."""
        return dict(self._db.execute("SELECT id, name FROM agents WHERE parent_id = ? AND NOT erasing", (agent_id,)))

    def specs_containing(self, text: str) -> list[str]:
        """Returns the resolved specs, as JSON, of the agents and running turns whose spec contains `text`."""
        running = "messages INDEXED BY open_messages WHERE ended_at IS NULL AND"
        sql = f"SELECT setup FROM agents WHERE instr(setup, ?1) UNION SELECT setup FROM {running} instr(setup, ?1)"
        return [resolved for (resolved,) in self._db.execute(sql, (text,))]

    def begin_erasing(self, agent_id: str) -> None:
        """Marks an agent as being erased. From now on it is not in the trash, and its messages are not found."""
        self._db.execute("UPDATE agents SET erasing = 1 WHERE id = ?", (agent_id,))

    def being_erased(self) -> list[str]:
        return [agent_id for (agent_id,) in self._db.execute("SELECT id FROM agents WHERE erasing")]

    def erase_more(self, agent_id: str) -> bool:
        """Deletes some more of an agent's rows. Returns False once none is left."""
        some = f"SELECT rowid FROM {{}} WHERE agent_id = ?1 LIMIT {_ROWS_AT_ONCE}".format
        ids = f"(SELECT id FROM messages WHERE rowid IN ({some('messages')}))"
        self._db.execute(f"DELETE FROM dependencies WHERE message_id IN {ids} OR after_id IN {ids}", (agent_id,))
        for table in ("messages", "requests", "events", "schedules", "outbox"):
            deleted = self._db.execute(f"DELETE FROM {table} WHERE rowid IN ({some(table)})", (agent_id,))
            if deleted.rowcount == _ROWS_AT_ONCE:
                return True
        for table in ("schedule_threads", "earlier_work", "due", "footprints", "merge_queue", "undone"):
            self._db.execute(f"DELETE FROM {table} WHERE agent_id = ?", (agent_id,))
        self._db.execute("DELETE FROM agents WHERE id = ?", (agent_id,))
        self._db.execute(f"DELETE FROM erased_winners WHERE {_UNNEEDED_WINNER}")
        return False

    def _any(self, rows: str, *values: object) -> bool:
        return self._db.execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None
