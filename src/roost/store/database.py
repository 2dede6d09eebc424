"""Opens the database file. A damaged one is reported and left exactly as it was found."""

import contextlib
import os
import sqlite3
from urllib.parse import quote

from roost.core import limits
from roost.core.errors import RoostError
from roost.home.layout import file_error
from roost.store.migrations import MIGRATIONS

_APPLICATION_ID = int.from_bytes(b"Rost")
# A full check reads every page. Past this size it is left to `roost doctor`, and damage is reported when it is met.
_CHECKED_AT_START_BYTES = 16 * limits.MIB


class DatabaseLocked(RoostError):
    """Another program holds the database's lock. Like a full disk, this is temporary."""


def open_for_writing(path: str) -> sqlite3.Connection:
    try:
        if not os.path.lexists(path):
            _create(path)
        check(path, thorough=os.path.getsize(path) <= _CHECKED_AT_START_BYTES)
        db = _connect(path, "rw")
        _migrate(db)
    except sqlite3.Error as error:
        raise translate(error, path) from None
    except OSError as error:
        raise file_error(error, f"open {path}", "check its owner and permissions") from None
    return db


def open_for_reading(path: str) -> sqlite3.Connection:
    return _connect(path, "ro")


def check(path: str, *, thorough: bool) -> None:
    """Raises RoostError if the file is damaged or too new. It only reads, so not even a checkpoint touches it."""
    with open(path, "rb") as file:
        header = file.read(100)
    if not header.startswith(b"SQLite format 3\0") or int.from_bytes(header[68:72]) != _APPLICATION_ID:
        raise damaged(path, "it is not a Roost database" if header else "it is empty")
    try:
        with contextlib.closing(open_for_reading(path)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] > len(MIGRATIONS):
                raise RoostError("unavailable", f"{path} was written by a newer Roost; upgrade Roost to open it")
            if thorough and db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise damaged(path, "it fails SQLite's integrity check")
    except sqlite3.Error as error:
        raise translate(error, path) from None


def damaged(path: str, why: str) -> RoostError:
    return RoostError(
        "damaged_database",
        f"{path} is damaged ({why}) and has been left as it is; restore it from a backup, "
        "or move roost.db* out of the home to start afresh",
    )


def translate(error: sqlite3.Error, path: str) -> RoostError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(path, str(error))
    # A quota or a file size limit shows up as a failed write.
    if name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
        return RoostError("disk_full", f"cannot write {path}: the disk is full; free some space and try again")
    if name.startswith("SQLITE_BUSY"):
        return DatabaseLocked(
            "unavailable", f"cannot use {path}: another program has locked it; close that and try again"
        )
    return RoostError("unavailable", f"cannot use {path}: {error}; run `roost doctor`")


def _connect(path: str, mode: str) -> sqlite3.Connection:
    db = sqlite3.connect(f"file:{quote(path)}?mode={mode}", uri=True, isolation_level=None, check_same_thread=False)
    for pragma in ("synchronous = FULL", "fullfsync = ON", "temp_store = MEMORY"):
        db.execute(f"PRAGMA {pragma}")
    db.create_function("stopwatch", 1, lambda _: None)  # with no store, no turn is running
    return db


def _create(path: str) -> None:
    """Creates the database under another name first, so that an empty or half-made roost.db always means damage."""
    if os.path.exists(f"{path}-wal") and os.path.getsize(f"{path}-wal"):
        raise damaged(path, "it is missing, but its log of recent changes is there")
    temporary = f"{path}.new"
    for leftover in (temporary, f"{temporary}-journal", f"{temporary}-wal", f"{temporary}-shm"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(leftover)
    os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o600))  # SQLite gives its other files the same mode
    with contextlib.closing(_connect(temporary, "rwc")) as db:
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute("PRAGMA journal_mode = WAL")
    os.rename(temporary, path)  # SQLite syncs the directory when it next creates its log there


def _migrate(db: sqlite3.Connection) -> None:
    applied = db.execute("PRAGMA user_version").fetchone()[0]
    for number, script in enumerate(MIGRATIONS[applied:], applied + 1):
        db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT;")
