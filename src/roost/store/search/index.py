"""The index's file. It has an FTS5 table, called a part, for each stretch of the log.

A search reads the newest part first and stops when it has enough, and an erasure rewrites only the agent's parts.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from roost.store.search.words import TOKENIZER, Terms, spaced, token_for

IN_MEMORY = ":memory:"

_VERSION = 2  # raise it with any change to the tables, to the words or to what is indexed
_PART_EVENTS = 2**15
_COLUMNS = "agent, text, private, paths"
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;  -- a free page could keep the text of a write that was cut off
    BEGIN;
    CREATE TABLE mark (seq INTEGER NOT NULL, time REAL NOT NULL, erased TEXT NOT NULL);
    INSERT INTO mark VALUES (0, 0, '');
    CREATE TABLE parts (number INTEGER PRIMARY KEY, has_traces INTEGER NOT NULL);
    PRAGMA user_version = {_VERSION};
    COMMIT"""


class LastIndexed(NamedTuple):
    """The last event that an index covers. It also tells whether the index belongs to a log."""

    seq: int
    time: float
    erased: str  # the last agent that was taken out, which a log from a backup would have again


class Document(NamedTuple):
    """What one event is found by."""

    seq: int
    agent_id: str
    text: str
    private: str  # a caller of MCP does not find the event by this
    paths: Iterable[str]


class IndexQuery(NamedTuple):
    """What to look for: terms, or else any of some paths."""

    terms: Terms
    paths: tuple[str, ...]
    agent_id: str | None
    for_a_caller: bool


class Index:
    """One connection to an index. Its methods raise sqlite3.Error and OSError."""

    def __init__(self, path: str) -> None:
        if path != IN_MEMORY and not os.path.exists(path):
            discard(path)
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))  # SQLite gives its journal the same mode
        self._db = db = sqlite3.connect(path, isolation_level=None, timeout=1)
        try:
            db.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            if not (version := db.execute("PRAGMA user_version").fetchone()[0]):
                db.executescript(_SCHEMA)
            elif version != _VERSION:
                raise sqlite3.DatabaseError("it was written by another version of Roost")
        except sqlite3.Error:
            db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def mark(self) -> LastIndexed:
        if not (row := self._db.execute("SELECT seq, time, erased FROM mark").fetchone()):
            raise sqlite3.DatabaseError("it does not say what it covers")
        return LastIndexed(*row)

    def add(self, documents: Iterable[Document], mark: LastIndexed) -> None:
        with self._moving_to(mark):
            for number, some in groupby(documents, lambda document: document.seq // _PART_EVENTS):
                self._db.execute("INSERT OR IGNORE INTO parts VALUES (?, 0)", (number,))
                self._create(part := f"part_{number}")
                self._db.executemany(f"INSERT INTO {part} (rowid, {_COLUMNS}) VALUES (?, ?, ?, ?, ?)", map(_row, some))

    def erase(self, agent_id: str, mark: LastIndexed) -> None:
        """Deletes an agent's documents. FTS5 keeps the words of deleted rows, so they stay until `scrub`."""
        agent = f"agent: {token_for(agent_id)}"
        with self._moving_to(mark):
            for number, part in self._parts().items():
                if self._db.execute(f"DELETE FROM {part} WHERE {part} MATCH ?", (agent,)).rowcount:
                    self._db.execute("UPDATE parts SET has_traces = 1 WHERE number = ?", (number,))

    def scrub(self) -> None:
        """Writes anew each part from which anything has been erased."""
        for number, part in self._parts("has_traces").items():
            with self._moving_to(self.mark()):
                self._create("draft")
                self._db.execute(f"INSERT INTO draft (rowid, {_COLUMNS}) SELECT rowid, {_COLUMNS} FROM {part}")
                self._db.execute(f"DROP TABLE {part}")
                self._db.execute(f"ALTER TABLE draft RENAME TO {part}")
                self._db.execute("UPDATE parts SET has_traces = 0 WHERE number = ?", (number,))

    def find(self, query: IndexQuery) -> Iterator[int]:
        """Yields the seq of each event that matches, the highest first."""
        columns = ("text",) if query.for_a_caller else ("text", "private")
        matches = [f"agent: {token_for(query.agent_id)}"] if query.agent_id else []
        if query.paths:
            matches.append(f"paths: ({' OR '.join(map(token_for, query.paths))})")
        if query.terms.match:
            matches.append(f"{{{' '.join(columns)}}}: ({query.terms.match})")
        source = "(:match)" if matches else ""
        where = " OR ".join(f"instr({column}, :literal)" for column in columns) if query.terms.literal else "true"
        values = {"match": " AND ".join(matches), "literal": query.terms.literal}
        for part in self._parts().values():
            for (seq,) in self._db.execute(f"SELECT rowid FROM {part}{source} WHERE {where} ORDER BY 1 DESC", values):
                yield seq

    def _parts(self, where: str = "true") -> dict[int, str]:
        numbers = self._db.execute(f"SELECT number FROM parts WHERE {where} ORDER BY 1 DESC")
        return {number: f"part_{number}" for (number,) in numbers}

    def _create(self, part: str) -> None:
        options = f'columnsize = 0, tokenize = "{TOKENIZER}"'
        self._db.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS {part} USING fts5({_COLUMNS}, {options})")

    @contextlib.contextmanager
    def _moving_to(self, mark: LastIndexed) -> Iterator[None]:
        """A transaction that ends with the index at `mark`."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("UPDATE mark SET seq = ?, time = ?, erased = ?", mark)


def discard(path: str) -> None:
    for file in (path, f"{path}-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(file)


def is_unusable(error: Exception) -> bool:
    """Whether an error is about what the file holds, and not about the disk or a lock."""
    passing = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_NOMEM")
    return isinstance(error, sqlite3.Error) and not getattr(error, "sqlite_errorname", "").startswith(passing)


def _row(document: Document) -> tuple[int, str, str, str, str]:
    seq, agent_id, text, private, paths = document
    return seq, token_for(agent_id), spaced(text), private and spaced(private), " ".join(map(token_for, paths))
