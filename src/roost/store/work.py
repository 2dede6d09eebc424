"""The rows about work in git: what is due, which agent has whose work, and where the merge targets stood."""

import sqlite3
from typing import Literal, NamedTuple

import msgspec

from roost.core import events as e
from roost.core.footprints import Footprint
from roost.store.queries import Queries, filter_by
from roost.store.rows import EventRow

_REPO, _TARGET = "json_extract(setup, '$.tree.repo')", "json_extract(setup, '$.tree.target')"  # as they are indexed
ABOUT_WORK = (
    *(e.SaveDue, e.WorkNotSaved, e.WorkJudged, e.CommandFinished, e.WorkTakenIn, e.EarlierWorkSet),
    *(e.MergeDue, e.WorkMerged, e.MergeQueued, e.MergeDequeued, e.PullChanged, e.RewindDue),
)
DUE_KINDS = {e.SaveDue.type: "save", e.MergeDue.type: "merge", e.RewindDue.type: "rewind"}


class Due(NamedTuple):
    """A save, a merge or a rewind that a commit has made due."""

    seq: int  # of the event that caused it
    agent_id: str
    kind: Literal["save", "merge", "rewind"]
    message_id: str | None


class MergeTarget(NamedTuple):
    """A branch that agents are to be merged into, and its tip when their work was last compared with it."""

    repo: str
    branch: str
    tip: str | None


class QueueEntry(NamedTuple):
    """An agent's place in a queue of merges."""

    seq: int  # of its merge.queued
    queue: str
    agent_id: str
    ended_seq: int | None


class WorkRows:
    """Reads and writes the tables `due`, `earlier_work`, `targets`, `footprints` and `merge_queue`."""

    def __init__(self, within: Queries) -> None:
        self._db: sqlite3.Connection = within._db

    def due(self, agent_id: str | None = None) -> list[Due]:
        """Returns the due work of one agent, or of all, oldest first."""
        where, values = ("WHERE agent_id = ?", (agent_id,)) if agent_id else ("", ())
        return [Due(*row) for row in self._db.execute(f"SELECT * FROM due {where} ORDER BY seq", values)]

    def finish(self, due: Due) -> None:
        self._db.execute("DELETE FROM due WHERE seq = ?", (due.seq,))

    def earlier(self, agent_id: str) -> list[e.EarlierWork]:
        """Returns the work of other agents that this agent has in its worktree."""
        name = "coalesce((SELECT name FROM agents WHERE id = parent_id), parent)"
        sql = f"SELECT parent_id, {name}, work_commit, pending FROM earlier_work WHERE agent_id = ? ORDER BY rowid"
        return [e.EarlierWork(*row) for row in self._db.execute(sql, (agent_id,))]

    def builders_on(self, parent_id: str) -> dict[str, str]:
        """Returns the names, by id, of the agents that are not removed and have taken in this agent's work."""
        sql = "SELECT id, name FROM earlier_work JOIN agents ON id = agent_id"
        return dict(self._db.execute(f"{sql} WHERE earlier_work.parent_id = ? AND removed_at IS NULL", (parent_id,)))

    def targets(self) -> list[MergeTarget]:
        return [MergeTarget(*row) for row in self._db.execute("SELECT * FROM targets")]

    def judged_against(self, target: MergeTarget) -> list[tuple[str, bool]]:
        """Returns the id of each agent with this target, and whether the target's history had its work."""
        listed = f"work IS NOT NULL AND removed_at IS NULL AND {_REPO} = ? AND {_TARGET} = ?"
        sql = f"SELECT id, json_extract(work, '$.in_history') FROM agents INDEXED BY work_by_target WHERE {listed}"
        return self._db.execute(sql, target[:2]).fetchall()

    def move_target(self, target: MergeTarget) -> None:
        """Records a target's new tip, or forgets the target if no agent is to be merged into it."""
        self._db.execute("DELETE FROM targets WHERE repo = ? AND branch = ?", target[:2])
        if self.judged_against(target):
            self._db.execute("INSERT INTO targets VALUES (?, ?, ?)", target)

    def footprint(self, agent_id: str) -> Footprint | None:
        row = self._db.execute("SELECT data FROM footprints WHERE agent_id = ?", (agent_id,)).fetchone()
        return msgspec.json.decode(row[0], type=Footprint) if row else None

    def with_footprints(self, agent_ids: list[str]) -> set[str]:
        sql = "SELECT agent_id FROM footprints WHERE agent_id IN (SELECT value FROM json_each(?))"
        return {agent_id for (agent_id,) in self._db.execute(sql, (msgspec.json.encode(agent_ids).decode(),))}

    def set_footprint(self, agent_id: str, footprint: Footprint) -> None:
        self._db.execute("REPLACE INTO footprints VALUES (?, ?)", (agent_id, msgspec.json.encode(footprint).decode()))

    def queue(self, queue: str) -> list[QueueEntry]:
        return self._entries("queue = ?", queue)

    def open_entries(self, agent_id: str | None = None) -> list[QueueEntry]:
        return self._entries(f"{filter_by('agent_id', agent_id)} AND ended_seq IS NULL", agent_id)

    def with_live_pulls(self) -> list[str]:
        """Returns the ids of the agents, not removed, whose pull request is open or is being opened."""
        live = "json_extract(pull, '$.state') IN ('opening', 'open') AND removed_at IS NULL"
        return [
            agent_id for (agent_id,) in self._db.execute(f"SELECT id FROM agents INDEXED BY open_pulls WHERE {live}")
        ]

    def _entries(self, where: str, value: str | None) -> list[QueueEntry]:
        rows = self._db.execute(f"SELECT * FROM merge_queue WHERE {where} ORDER BY seq", (value,))
        return [QueueEntry(*row) for row in rows]

    def apply(self, event: EventRow, data: e.EventData) -> None:
        """Updates these rows for an event. Only `Transaction.emit` calls it."""
        run, agent_id = self._db.execute, event.agent_id
        match data:
            case e.SaveDue() | e.MergeDue() | e.RewindDue():
                run(
                    "INSERT INTO due VALUES (?, ?, ?, ?)", (event.seq, agent_id, DUE_KINDS[data.type], event.message_id)
                )
            case e.WorkNotSaved():
                run("UPDATE agents SET work = NULL WHERE id = ?", (agent_id,))
            case e.WorkJudged():
                run("UPDATE agents SET work = ? WHERE id = ?", (event.data, agent_id))
                target = f"SELECT {_REPO}, {_TARGET}, NULL FROM agents WHERE id = ? AND {_TARGET} NOTNULL"
                run(f"INSERT OR IGNORE INTO targets {target}", (agent_id,))
            case e.CommandFinished("check", weakened=weakened):
                files = msgspec.json.encode(weakened).decode() if weakened else None
                run("UPDATE agents SET weakened = ? WHERE id = ?", (files, agent_id))
                run("UPDATE messages SET weakened = ? WHERE id = ?", (files, event.message_id))
            case e.WorkTakenIn(earlier=earlier) | e.EarlierWorkSet(earlier):
                if isinstance(data, e.EarlierWorkSet):
                    run("DELETE FROM earlier_work WHERE agent_id = ?", (agent_id,))
                sql = "INSERT INTO earlier_work VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (agent_id, parent_id)"
                for work in earlier:
                    row = agent_id, *msgspec.structs.astuple(work)
                    run(f"{sql} DO UPDATE SET work_commit = ?4, pending = ?5", row)
            case e.WorkMerged():
                run("UPDATE agents SET weakened = NULL WHERE id = ?", (agent_id,))
            case e.MergeQueued(queue):
                run("INSERT INTO merge_queue VALUES (?, ?, ?, NULL)", (event.seq, queue, agent_id))
            case e.MergeDequeued(queued):
                run("UPDATE merge_queue SET ended_seq = ? WHERE seq = ?", (event.seq, queued))
            case e.PullChanged(pull):
                run("UPDATE agents SET pull = ? WHERE id = ?", (pull and msgspec.json.encode(pull).decode(), agent_id))
