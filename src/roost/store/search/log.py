"""The reads of the log that feed the index, and that turn what it finds into hits."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from roost.core import events as e
from roost.core.trees import Tree
from roost.core.turns import covers
from roost.store.queries import Queries
from roost.store.search.index import LastIndexed
from roost.store.turns import TurnRows

_KEPT = "+agent_id NOT IN (SELECT id FROM agents WHERE erasing)"
# Most events have nothing to find, and are left out here, where that costs least. A terminal logs only the end of a
# command, and only a worker's calls have such ids. A message's end repeats its last step's reply, or that of the
# message whose turn it joined.
_SEARCHED = f"""
    CASE type
        WHEN '{e.ModelReplied.type}' THEN true
        WHEN '{e.ToolStarted.type}' THEN instr(data, '"command"') OR instr(data, '"execute"')
        WHEN '{e.ToolFinished.type}' THEN data GLOB '{{"call":"c_*'
        WHEN '{e.MessageEnded.type}' THEN (SELECT NOT steps AND host_id IS NULL FROM messages WHERE id = message_id)
        ELSE type IN (
            '{e.MessageQueued.type}', '{e.MessageTold.type}', '{e.CommandStarted.type}', '{e.CheckpointSaved.type}',
            '{e.AudioTranscribed.type}'
        )
    END"""
_FOUND = """
    SELECT max(e.seq, coalesce(m.started_seq, host.started_seq, 0)),
        e.time, e.agent_id, a.name, a.removed_at NOTNULL, e.message_id, e.chat, coalesce(m.turn, host.turn),
        m.turn ISNULL AND m.host_id ISNULL AND m.ended_at NOTNULL, e.type, e.data
    FROM events e JOIN agents a ON a.id = e.agent_id AND NOT erasing
        LEFT JOIN messages m ON m.id = e.message_id LEFT JOIN messages host ON host.id = m.host_id
    WHERE e.seq = ?"""
_DECODERS = {name: msgspec.json.Decoder(kind) for name, kind in e.EVENT_TYPES.items()}


class FoundEvent(NamedTuple):
    """An event, with what is true of its agent and its message now."""

    place: int  # in the conversation, as a seq: a message enters that only as its turn starts
    time: float
    agent_id: str
    agent: str
    in_trash: bool
    message_id: str | None
    chat: str | None
    turn: int | None
    never_ran: bool  # its message has ended without a turn
    data: e.EventData


class SearchedLog:
    """The log without the agents that are being erased."""

    def __init__(self, within: Queries) -> None:
        self._queries = within
        self._db = within._db
        self.last_seq = within.last_seq

    def has(self, mark: LastIndexed) -> bool:
        """Whether an index with this mark was made from this log."""
        (time,) = self._db.execute("SELECT time FROM events WHERE seq = ?", (mark.seq,)).fetchone() or (0,)
        is_back = self._db.execute("SELECT 1 FROM agents WHERE id = ? AND NOT erasing", (mark.erased,)).fetchone()
        return time == mark.time and not is_back

    def ahead(self, mark: LastIndexed, events: int) -> LastIndexed:
        """Returns the mark that is so many events further on, or at the end of the log."""
        sql = f"SELECT max(seq), time FROM (SELECT seq, time FROM events WHERE seq > ? AND {_KEPT} ORDER BY 1 LIMIT ?)"
        seq, time = self._db.execute(sql, (mark.seq, events)).fetchone()
        return LastIndexed(seq, time, mark.erased) if seq else mark

    def without(self, mark: LastIndexed, agent_id: str) -> LastIndexed:
        """Returns a mark that covers as much, at an event that will outlast the erasure of this agent."""
        sql = f"SELECT seq, time FROM events WHERE seq <= ? AND {_KEPT} ORDER BY seq DESC LIMIT 1"
        seq, time = self._db.execute(sql, (mark.seq,)).fetchone() or (0, 0)
        return LastIndexed(seq, time, agent_id)

    def between(self, after: LastIndexed, until: LastIndexed) -> Iterator[tuple[int, str, e.EventData]]:
        """Yields the seq, the agent's id and the data of the events that may have something to find."""
        sql = f"SELECT seq, agent_id, type, data FROM events WHERE seq > ?1 AND seq <= ?2 AND {_SEARCHED} AND {_KEPT}"
        for seq, agent_id, kind, data in self._db.execute(f"{sql} ORDER BY seq", (after.seq, until.seq)):
            yield seq, agent_id, _DECODERS[kind].decode(data)

    def found(self, seq: int) -> FoundEvent | None:
        if not (row := self._db.execute(_FOUND, (seq,)).fetchone()):
            return None
        return FoundEvent._make((*row[:-2], _DECODERS[row[-2]].decode(row[-1])))

    def is_undone(self, event: FoundEvent) -> bool:
        """Whether a rewind has undone the changes of its turn, or has taken what it says out of the conversation."""
        if event.message_id and self._queries.is_undone(event.message_id):
            return True
        spans = TurnRows(self._queries).undone_conversation(event.agent_id)
        return not isinstance(event.data, e.CheckpointSaved) and covers(spans, event.chat, event.place)

    def tree_of(self, agent_id: str) -> Tree | None:
        row = self._db.execute("SELECT json_extract(setup, '$.tree') FROM agents WHERE id = ?", (agent_id,)).fetchone()
        return msgspec.json.decode(row[0], type=Tree) if row and row[0] else None
