"""The rows about repositories and backlogs that belong to no agent: trusted files, preflights, runs and ports."""

from typing import NamedTuple

from roost.store.queries import Queries

_PREFLIGHTS_KEPT = 1000
_PORT = "json_extract(setup, '$.tree.port')"  # as it is indexed


class BaseCheck(NamedTuple):
    """What a check gave on the commit that agents start from."""

    passed: bool
    output: str


class BacklogRun(NamedTuple):
    """The tasks that a backlog file has added while none of its earlier ones was open, and those added since.

    The attempts that `race` has started under one budget are a run too.
    """

    id: str
    group: str
    budget_usd: float | None
    file: str  # its real path; empty for a race


class RepoRows:
    """Reads and writes the tables `trusted_files`, `preflights` and `runs`."""

    def __init__(self, within: Queries) -> None:
        self._db = within._db

    def trusted(self, path: str) -> str | None:
        """Returns the text with which the file was last trusted."""
        row = self._db.execute("SELECT text FROM trusted_files WHERE path = ?", (path,)).fetchone()
        return row[0] if row else None

    def trust(self, path: str, text: str) -> None:
        self._db.execute("REPLACE INTO trusted_files VALUES (?, ?)", (path, text))

    def preflight(self, key: str) -> BaseCheck | None:
        row = self._db.execute("SELECT passed, output FROM preflights WHERE key = ?", (key,)).fetchone()
        return BaseCheck(bool(row[0]), row[1]) if row else None

    def add_preflight(self, key: str, result: BaseCheck) -> None:
        added = self._db.execute("REPLACE INTO preflights VALUES (?, ?, ?)", (key, *result)).lastrowid
        self._db.execute("DELETE FROM preflights WHERE rowid <= ? - ?", (added, _PREFLIGHTS_KEPT))

    def run(self, run_id: str) -> BacklogRun:
        return BacklogRun(*self._db.execute("SELECT * FROM runs WHERE id = ?", (run_id,)).fetchone())

    def last_run(self, group: str) -> BacklogRun | None:
        """Returns the last run that a file has begun in the group."""
        sql = "SELECT * FROM runs WHERE grp = ? AND file != '' ORDER BY rowid DESC LIMIT 1"
        row = self._db.execute(sql, (group,)).fetchone()
        return BacklogRun(*row) if row else None

    def save_run(self, run: BacklogRun) -> None:
        self._db.execute("INSERT INTO runs VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET budget_usd = ?3", run)

    def has_port(self, port: int) -> bool:
        sql = f"SELECT 1 FROM agents INDEXED BY ports WHERE {_PORT} NOTNULL AND {_PORT} = ?"
        return self._db.execute(sql, (port,)).fetchone() is not None
