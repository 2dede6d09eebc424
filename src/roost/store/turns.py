"""The rows about an agent's numbered turns, their checkpoints, and what has been undone."""

import sqlite3

from roost.core import events as e
from roost.core.state import FAILED_STATUSES
from roost.core.turns import NumberedTurn, Spans
from roost.store.queries import WORK_IS_UNDONE, Queries

_COLUMNS = "turn, id, chat, seq, started_seq, ended_seq, before_seq, after_seq, work_commit"
_Checkpoint = e.CheckpointSaved | e.CheckpointFailed


class TurnRows:
    """Reads turns and their checkpoints, and applies a rewind to the rows."""

    def __init__(self, within: Queries) -> None:
        self._queries = within
        self._db: sqlite3.Connection = within._db

    def of_agent(self, agent_id: str) -> list[NumberedTurn]:
        sql = f"SELECT {_COLUMNS} FROM messages WHERE agent_id = ? AND turn NOTNULL ORDER BY turn"
        return [NumberedTurn(*row) for row in self._db.execute(sql, (agent_id,))]

    def of_message(self, message_id: str) -> NumberedTurn | None:
        row = self._db.execute(f"SELECT {_COLUMNS} FROM messages WHERE id = ? AND turn", (message_id,)).fetchone()
        return NumberedTurn(*row) if row else None

    def checkpoint_at(self, seq: int | None) -> _Checkpoint | None:
        row = self._db.execute("SELECT type FROM events WHERE seq = ?", (seq,)).fetchone() if seq else None
        if not (seq and row):
            return None
        if row[0] == e.CheckpointSaved.type:
            return self._queries.data_at(seq, e.CheckpointSaved)
        return self._queries.data_at(seq, e.CheckpointFailed)

    def last_checkpoint(self, agent_id: str) -> _Checkpoint | None:
        """Returns the last checkpoint of the agent's latest turn that has any."""
        sql = "SELECT coalesce(after_seq, before_seq) FROM messages WHERE agent_id = ? AND turn NOTNULL AND before_seq"
        row = self._db.execute(f"{sql} ORDER BY turn DESC LIMIT 1", (agent_id,)).fetchone()
        return self.checkpoint_at(row[0]) if row else None

    def last_commit_with_checkpoint(self, agent_id: str) -> str | None:
        """Returns the commit that saved the last turn that has a checkpoint, and is not undone."""
        which = f"agent_id = ? AND turn NOTNULL AND after_seq AND NOT {WORK_IS_UNDONE}"
        row = self._db.execute(
            f"SELECT work_commit FROM messages WHERE {which} ORDER BY turn DESC LIMIT 1", (agent_id,)
        ).fetchone()
        return row[0] if row else None

    def roots(self, agent_id: str) -> list[str]:
        """Returns the directories that the agent has checkpoints of."""
        sql = "SELECT DISTINCT json_extract(data, '$.root') FROM messages JOIN events ON events.seq = before_seq"
        return [root for (root,) in self._db.execute(f"{sql} WHERE messages.agent_id = ?", (agent_id,)) if root]

    def rewinds(self, agent_id: str) -> list[e.Rewound]:
        return [event for event in self._queries.data_since(agent_id, 0, [e.Rewound]) if isinstance(event, e.Rewound)]

    def undone_conversation(self, agent_id: str) -> Spans:
        sql = "SELECT chat, first, last FROM undone WHERE agent_id = ? AND half = 'conversation'"
        return tuple(e.ChatSpan(*row) for row in self._db.execute(sql, (agent_id,)))

    def apply(self, agent_id: str, rewound: e.Rewound) -> None:
        """Replaces the agent's spans, and gives it the outcome of its last message that is not undone."""
        run, undone = self._db.execute, f"SELECT seq FROM messages WHERE agent_id = ? AND {WORK_IS_UNDONE}"
        before = set(run(undone, (agent_id,)))
        run("DELETE FROM undone WHERE agent_id = ?", (agent_id,))
        for half, spans in (("files", rewound.files), ("conversation", rewound.conversation)):
            for span in spans:
                run("INSERT INTO undone VALUES (?, ?, ?, ?, ?)", (agent_id, half, span.chat, span.first, span.last))
        if before != set(run(undone, (agent_id,))):
            self._restore_outcome(agent_id)

    def _restore_outcome(self, agent_id: str) -> None:
        run, failed = self._db.execute, "(failure OR undone_failure)"
        swapped = f"failure = NOT {WORK_IS_UNDONE}, undone_failure = {WORK_IS_UNDONE}"
        run(f"UPDATE messages SET {swapped} WHERE agent_id = ? AND {failed}", (agent_id,))
        remaining = f"FROM messages WHERE agent_id = ? AND ended_seq AND NOT {WORK_IS_UNDONE}"
        ran = "(turn OR check_status NOTNULL AND NOT is_command)"
        last = run(f"SELECT status, id {remaining} AND {ran} ORDER BY ended_seq DESC LIMIT 1", (agent_id,)).fetchone()
        if last and last[0] in FAILED_STATUSES:  # the message that had put it out of view is undone
            run("UPDATE messages SET failure = 1, retry_id = NULL WHERE id = ?", last[1:])
        outcome = run(f"SELECT status, id {remaining} AND failure ORDER BY seq LIMIT 1", (agent_id,)).fetchone() or last
        checked = self._queries.last_checked(agent_id)
        sql = "UPDATE agents SET outcome = ?, last_ended = ?, weakened = ? WHERE id = ?"
        run(sql, (*(outcome or (None, None)), checked.weakened_json if checked else None, agent_id))
