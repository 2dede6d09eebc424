"""The rows about work in git: what is due, which agent has whose work, and where the merge targets stood."""

import sqlite3
from typing import Literal, NamedTuple

import msgspec

from roost.core import events as e
from roost.store.queries import Queries
from roost.store.rows import EventRow

_REPO, _TARGET = "json_extract(setup, '$.tree.repo')", "json_extract(setup, '$.tree.target')"  # as they are indexed
ABOUT_WORK = (e.SaveDue, e.MergeDue, e.WorkNotSaved, e.WorkJudged, e.CommandFinished, e.WorkTakenIn, e.WorkMerged)


class Due(NamedTuple):
    """A save or a merge that a commit has made due."""

    seq: int  # of the event that caused it
    agent_id: str
    kind: Literal["save", "merge"]
    message_id: str | None


class MergeTarget(NamedTuple):
    """A branch that agents are to be merged into, and its tip when their work was last compared with it."""

    repo: str
    branch: str
    tip: str | None


class WorkRows:
    """Reads and writes the tables `due`, `earlier_work` and `targets`."""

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

    def apply(self, event: EventRow, data: e.EventData) -> None:
        """Updates these rows for an event. Only `Transaction.emit` calls it."""
        run, agent_id = self._db.execute, event.agent_id
        match data:
            case e.SaveDue() | e.MergeDue():
                kind = "save" if isinstance(data, e.SaveDue) else "merge"
                run("INSERT INTO due VALUES (?, ?, ?, ?)", (event.seq, agent_id, kind, event.message_id))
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
            case e.WorkTakenIn(earlier=earlier):
                sql = "INSERT INTO earlier_work VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (agent_id, parent_id)"
                for work in earlier:
                    row = agent_id, *msgspec.structs.astuple(work)
                    run(f"{sql} DO UPDATE SET work_commit = ?4, pending = ?5", row)
            case e.WorkMerged():
                run("UPDATE agents SET weakened = NULL WHERE id = ?", (agent_id,))
