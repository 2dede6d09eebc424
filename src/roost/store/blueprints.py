"""The index of stored blueprints. Files are written before their row, and deleted only once it is gone."""

import sqlite3
from collections.abc import Collection, Iterable

import msgspec

from roost.core.errors import RoostError
from roost.core.pinned import Pinned


class BlueprintRow(msgspec.Struct, frozen=True, array_like=True):
    """One stored version of a blueprint."""

    digest: str
    id: str
    description: str | None
    parts: str  # the digests of its components, direct or not
    packages: str  # the key of its requirements
    added: bool = False
    removed: bool = False
    kept: bool = False  # its files are to stay, though it was removed
    private: bool = False  # it came in a snapshot, and is only for that agent
    own: bool = False  # it came from a folder of the user's, or with Roost
    consent: str | None = None  # the `parts` with which a person has trusted it

    @property
    def digests(self) -> list[str]:
        return [self.digest, *self.parts.split()]


class BlueprintIndex:
    """Reads and writes the `blueprints` table."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def rows(self) -> dict[str, BlueprintRow]:
        """Returns all rows by digest, oldest first."""
        found = self._db.execute(f"SELECT {', '.join(BlueprintRow.__struct_fields__)} FROM blueprints ORDER BY rowid")
        return {row[0]: msgspec.convert(row, BlueprintRow, strict=False) for row in found}

    def listed(self) -> dict[str, BlueprintRow]:
        """Returns, by id, the blueprints that were added and their components."""
        rows = self.rows()
        return {rows[digest].id: rows[digest] for row in rows.values() if row.added for digest in row.digests}

    def agents(self) -> dict[str, list[str]]:
        """Returns the names of agents, by the digest of their blueprint."""
        names: dict[str, list[str]] = {}
        sql = "SELECT blueprints, name FROM agents WHERE blueprints IS NOT NULL AND +removed_at IS NULL ORDER BY +rowid"
        for digests, name in self._db.execute(sql):
            names.setdefault(digests.partition(" ")[0], []).append(name)
        return names

    def trusted(self) -> set[str]:
        """Returns the digests of trusted blueprints.

        One with a stranger's component needs consent, since a component shapes the prompt and tools of its user.
        """
        rows = self.rows()
        own = {digest for digest, row in rows.items() if row.own}
        return {digest for digest, row in rows.items() if row.consent == row.parts or own.issuperset(row.digests)}

    def has_one_agent(self, pinned: Pinned) -> bool:
        sql = "SELECT count(*) FROM (SELECT 1 FROM agents WHERE blueprints = ? LIMIT 2)"
        return bool(self._db.execute(sql, (" ".join(pinned.digests),)).fetchone()[0] == 1)

    def put(self, rows: Iterable[BlueprintRow]) -> None:
        for row in rows:
            values = msgspec.structs.astuple(row)
            self._db.execute(f"INSERT OR REPLACE INTO blueprints VALUES ({', '.join('?' * len(values))})", values)

    def pin(self, agent_id: str, pinned: Pinned | None) -> None:
        """Records an agent's blueprint. It is in the agent's own commit, so a removal sees it or is seen by it."""
        digests = " ".join(pinned.digests) if pinned else None
        sql = "UPDATE agents SET blueprints = ?1 WHERE id = ?2 AND blueprints IS NOT ?1"
        if self._db.execute(sql, (digests, agent_id)).rowcount and pinned:
            rows = self.rows()
            if pinned.digests - rows.keys() or self._is_gone(rows[pinned.digests[0]]):
                raise RoostError("not_found", f"{pinned.id} has just been removed; add it again")
            self.mark_added(agent_id)

    def mark_added(self, agent_id: str) -> None:
        """Marks an agent's blueprint as added, unless an id in it has come to mean other files."""
        (digests,) = self._db.execute("SELECT blueprints FROM agents WHERE id = ?", (agent_id,)).fetchone()
        if not digests:
            return
        rows = self.rows()
        root_digest, *parts = digests.split()
        root = rows[root_digest]
        if root.added or root.private:
            return
        listed = self.listed()
        if all(listed.get(rows[digest].id, rows[digest]).digest == digest for digest in digests.split()):
            self.put([msgspec.structs.replace(root, parts=" ".join(parts), added=True, removed=False, kept=False)])

    def forget_unused(self, held: Collection[str]) -> list[BlueprintRow]:
        """Deletes the rows that nothing uses, and returns the rest.

        An agent in the trash counts as a use, as does a running turn whose agent has changed to another blueprint.
        """
        rows, needed = self.rows(), set(held)
        for (digests,) in self._db.execute("SELECT DISTINCT blueprints FROM agents WHERE blueprints IS NOT NULL"):
            needed.update(digests.split())
        running = "messages INDEXED BY open_messages, json_each(setup, '$.blueprint.folders') WHERE ended_at IS NULL"
        needed.update(folder.rpartition("/")[2] for (folder,) in self._db.execute(f"SELECT value FROM {running}"))
        needed.update(digest for row in rows.values() if row.added or row.kept for digest in row.digests)
        self._db.executemany("DELETE FROM blueprints WHERE digest = ?", [(digest,) for digest in rows.keys() - needed])
        return [row for row in rows.values() if row.digest in needed]

    def _is_gone(self, row: BlueprintRow) -> bool:
        """Whether a removed blueprint is barred to a new agent. A child may share it with a restored parent."""
        return row.removed and row not in self.listed().values() and len(self.agents()[row.digest]) == 1
