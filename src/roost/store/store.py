"""The database as the event loop uses it: one thread commits writes in groups, and another reads."""

import asyncio
import contextlib
import queue
import sqlite3
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from roost.core.errors import RoostError
from roost.store import database
from roost.store.faults import FaultPoints
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.transaction import Transaction
from roost.system.clock import Stopwatch
from roost.system.threads import Mailbox, Threads, settle

T = TypeVar("T")

_MAX_GROUP = 256


class _Write(msgspec.Struct):
    """A queued change, and what came of it."""

    change: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    events: Sequence[EventRow] = ()


class Store:
    """The asynchronous interface to the database. Every read and write of the supervisor goes through it."""

    def __init__(self, path: str, on_commit: Callable[[EventRow], None]) -> None:
        """Opens the database.

        `on_commit` is called on the loop for every event, in order, before its writer resumes.
        """
        self.derive: Callable[[Transaction], None] | None = None  # runs after each change, in the same commit
        self.stopwatches: dict[str, Stopwatch] = {}  # of the running turns, by message
        self._path = path
        self._on_commit = on_commit
        self._loop = asyncio.get_running_loop()
        self._faults = FaultPoints()
        self._damage: RoostError | None = None
        self._writing = database.open_for_writing(path)
        self._reading = database.open_for_reading(path)
        for connection in (self._writing, self._reading):
            connection.create_function("stopwatch", 1, self._seconds_of)
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._mailbox = Mailbox()
        self._reader = Threads(1)
        self._writer = threading.Thread(target=self._write_forever, name="store-writer", daemon=True)
        self._writer.start()

    async def read(self, query: Callable[[Queries], T]) -> T:
        """Runs `query` against one snapshot."""
        return await self._reader.run(self._read, query)

    async def write(self, change: Callable[[Transaction], T]) -> T:
        """Runs `change` atomically and returns once it is on disk. Cancelling the caller does not withdraw it."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_Write(change, future))
        return await future

    async def close(self) -> None:
        self._writes.put(None)
        await self._reader.run(self._close)

    def _close(self) -> None:
        """Closes the connections. It runs on the reader's thread, since a listener may still be starting reads."""
        self._writer.join()
        self._reading.close()
        self._writing.close()

    def _seconds_of(self, message_id: str) -> float | None:
        return stopwatch.seconds if (stopwatch := self.stopwatches.get(message_id)) else None

    def _read(self, query: Callable[[Queries], T]) -> T:
        try:
            self._reading.execute("BEGIN")
            return query(Queries(self._reading))
        except sqlite3.Error as error:
            raise self._translate(error) from None
        finally:
            self._reading.rollback()

    def _write_forever(self) -> None:
        while self._write_a_group():
            pass

    def _write_a_group(self) -> bool:
        """Commits the writes that are waiting, as one transaction. Returns False once the store is closing."""
        waiting = [self._writes.get()]
        while len(waiting) < _MAX_GROUP and not self._writes.empty():
            waiting.append(self._writes.get())
        if group := [write for write in waiting if write]:
            self._commit(group)
        for write in group:
            self._mailbox.post(self._publish, write)
        return len(group) == len(waiting)

    def _commit(self, group: list[_Write]) -> None:
        try:
            if self._damage:
                raise self._damage  # writing on could make a repair impossible
            self._writing.execute("BEGIN IMMEDIATE")
            for write in group:
                self._apply(write, alone=len(group) == 1)
            events = [event for write in group if not write.error for event in write.events]
            self._faults.reach("before", events)
            self._writing.commit()
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                self._writing.rollback()
            for write in group:
                write.error = self._translate(error)
            return
        self._faults.reach("after", events)

    def _apply(self, write: _Write, *, alone: bool) -> None:
        if alone:
            self._change(write)
            return
        self._writing.execute("SAVEPOINT one")
        try:
            self._change(write)
        except Exception as error:
            if isinstance(error, sqlite3.Error) and not isinstance(error, sqlite3.IntegrityError):
                raise  # SQLite may have rolled back the whole group
            self._writing.execute("ROLLBACK TO one")
            write.error = self._translate(error)
        self._writing.execute("RELEASE one")

    def _change(self, write: _Write) -> None:
        transaction = Transaction(self._writing)
        write.result = write.change(transaction)
        if derive := self.derive:
            derive(transaction)
        write.events = transaction.emitted

    def _publish(self, write: _Write) -> None:
        settle(write.future, write.result, write.error)
        if not write.error:
            for event in write.events:
                self._on_commit(event)

    def _translate(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error):
            return error
        translated = database.translate(error, self._path)
        if translated.code == "damaged_database":
            self._damage = translated
        return translated
