"""The rows about work in git: what is due, who has whose work, and where the targets stood."""

import sqlite3
from typing import Literal, NamedTuple

import msgspec

from roost.core import events as e
from roost.store.queries import Queries
from roost.store.rows import EventRow

_REPO, _TARGET = "json_extract(setup, '$.tree.repo')", "json_extract(setup, '$.tree.target')"  # as they are indexed
ABOUT_WORK = (e.SaveDue, e.MergeDue, e.WorkNotSaved, e.WorkJudged, e.CommandFinished, e.WorkTakenIn, e.WorkMerged)


class Due(NamedTuple):
    seq: int  # of the event that caused it
    agent_id: str
    kind: Literal["save", "merge"]
    message_id: str | None


class MergeTarget(NamedTuple):
    repo: str
    branch: str
    tip: str | None


class WorkRows:
    def __init__(self, within: Queries) -> None:
        self._db: sqlite3.Connection = within._db

    def due(self, agent_id: str | None = None) -> list[Due]:
        """Of one agent, or of all."""
        where, values = ("WHERE agent_id = ?", (agent_id,)) if agent_id else ("", ())
        return [Due(*row) for row in self._db.execute(f"SELECT * FROM due {where} ORDER BY seq", values)]

    def finish(self, due: Due) -> None:
        self._db.execute("DELETE FROM due WHERE seq = ?", (due.seq,))

    def earlier(self, agent_id: str) -> list[e.EarlierWork]:
        name = "coalesce((SELECT name FROM agents WHERE id = parent_id), parent)"
        sql = f"SELECT parent_id, {name}, work_commit, pending FROM earlier_work WHERE agent_id = ? ORDER BY rowid"
        return [e.EarlierWork(*row) for row in self._db.execute(sql, (agent_id,))]

    def builders_on(self, parent_id: str) -> dict[str, str]:
        """The names, by id, of the agents that are not removed and have work of this one's."""
        sql = "SELECT id, name FROM earlier_work JOIN agents ON id = agent_id"
        return dict(self._db.execute(f"{sql} WHERE earlier_work.parent_id = ? AND removed_at IS NULL", (parent_id,)))

    def targets(self) -> list[MergeTarget]:
        return [MergeTarget(*row) for row in self._db.execute("SELECT * FROM targets")]

    def judged_against(self, target: MergeTarget) -> list[tuple[str, bool]]:
        """Each agent's id, and whether the target had its work in its history."""
        listed = f"work IS NOT NULL AND removed_at IS NULL AND {_REPO} = ? AND {_TARGET} = ?"
        sql = f"SELECT id, json_extract(work, '$.in_history') FROM agents INDEXED BY work_by_target WHERE {listed}"
        return self._db.execute(sql, target[:2]).fetchall()

    def move_target(self, target: MergeTarget) -> None:
        """One that no agent is to be merged into is forgotten."""
        self._db.execute("DELETE FROM targets WHERE repo = ? AND branch = ?", target[:2])
        if self.judged_against(target):
            self._db.execute("INSERT INTO targets VALUES (?, ?, ?)", target)

    def apply(self, event: EventRow, data: e.EventData) -> None:
        """For `Transaction.emit` alone."""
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
                    run(
                        f"{sql} DO UPDATE SET work_commit = ?4, pending = ?5",
                        (agent_id, *msgspec.structs.astuple(work)),
                    )
            case e.WorkMerged():
                run("UPDATE agents SET weakened = NULL WHERE id = ?", (agent_id,))
