"""A running message, as its driver sees it."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from roost.core.driver import Chat, Driver, Logged, Rest, Worker
from roost.core.errors import RoostError
from roost.core.events import Fact, MessageBlocked, MessageEnded, ModelReplied, ToolFinished, ToolStarted
from roost.core.jobs import output_file
from roost.core.tools import StoreTool
from roost.home.layout import Home, file_error
from roost.store.database import Locked
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor import claims, endings
from roost.supervisor.chat import StoredChat
from roost.supervisor.deeds import Deeds
from roost.supervisor.feed import STALLED, Feed
from roost.supervisor.workers import Workers

T = TypeVar("T")

OUTAGE_RETRY_S = 1.0

log = logging.getLogger(__name__)


class Surroundings(NamedTuple):
    """What all turns share."""

    home: Home
    store: Store
    feed: Feed
    workers: Workers
    deeds: Deeds


class RunningTurn:
    def __init__(self, message: MessageRow, surroundings: Surroundings) -> None:
        self._home, self._store, self._feed, self._workers, self._deeds = surroundings
        self._message = message
        self.message_id = message.id
        self.agent_id = message.agent_id
        self.chat: Chat = StoredChat(self._store, message, self._read)
        self.setup = message.setup
        self.activity: str | None = None
        self.stalled: str | None = None  # why it cannot record its next step
        self.may_be_steered = True  # set again by every new message, which saves most steps a look
        used = message.seconds_used_by(time.time())
        self._deadline = time.monotonic() + (self.setup.spec.max_time or math.inf) - used

    async def record(self, *facts: Fact) -> list[Logged]:
        return await self._write(lambda db: [db.emit(self._message, fact) for fact in facts])

    async def act(self, tool: StoreTool, result: Callable[[bool, str], ToolFinished]) -> list[Logged]:
        def act(db: Transaction) -> list[Logged]:
            before = len(db.emitted)
            db.emit(self._message, result(True, deed(db)))
            return [event.logged for event in db.emitted[before:] if event.message_id == self.message_id]

        try:
            deed = await self._deeds.prepare(self._message, tool)
            return await self._write(act)
        except RoostError as error:
            if not error.is_bad_input:
                raise
            return await self.record(result(False, error.message))

    async def take_steering(self) -> list[Logged]:
        may_be_steered, self.may_be_steered = self.may_be_steered, False
        if may_be_steered and await self._read(lambda db: bool(claims.waiting_to_steer(db, self._message))):
            return await self._write(lambda db: claims.take_steering(db, self._message))
        return []

    def stream(self, offset: int, text: str) -> None:
        self._feed.stream(self._message, "text.delta", offset=offset, text=text)

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    async def worker(self) -> Worker:
        return await self._despite_outage(lambda: self._workers.get(self.agent_id, self.setup.spec.idle_timeout))

    async def run(self, driver: Driver) -> None:
        """Work until the message ends or has to wait, and record which."""
        rest = await self._work(driver)
        if isinstance(rest, MessageEnded):
            await self._workers.drop_jobs(self.agent_id, self.message_id)
            if rest.status != "ok":
                await discard_uncollected(self._home, self._store, self.message_id)
        elif isinstance(rest, MessageBlocked) and rest.until and rest.until - time.time() > self.seconds_left():
            rest = await self._out_of_time(f"max_time would run out while waiting for {rest.detail}")
        if isinstance(ended := rest, MessageEnded):
            await self._write(lambda db: endings.end_turn(db, self.message_id, ended))
        elif rest:
            await self.record(rest)

    async def _work(self, driver: Driver) -> Rest | None:
        max_time = self.setup.spec.max_time
        timeout = asyncio.timeout(self.seconds_left() if max_time else None)
        try:
            async with timeout:
                await self._despite_outage(lambda: asyncio.to_thread(self._check_directory))
                return await driver.run(self)
        except RoostError as error:
            return MessageEnded("failed", error=error.message)
        except Exception as error:
            if timeout.expired():
                return await self._out_of_time(f"reached max_time ({max_time:g} s); raise it, or send 'go on'")
            log.exception("the turn for %s crashed", self.message_id)
            return MessageEnded("failed", error=f"a bug in Roost ({type(error).__name__}); see {self._home.log}")

    async def _out_of_time(self, error: str) -> MessageEnded:
        def last_text(db: Queries) -> str | None:
            replies = db.facts_backwards(self._message, [ModelReplied])
            return next((reply.text for reply in replies if isinstance(reply, ModelReplied) and reply.text), None)

        return MessageEnded("limit", await self._read(last_text), error)

    async def _write(self, change: Callable[[Transaction], T]) -> T:
        def while_running(db: Transaction) -> tuple[T] | None:
            return (change(db),) if db.status_of(self.message_id) == "running" else None

        if not (written := await self._despite_outage(lambda: self._store.write(while_running))):
            raise asyncio.CancelledError  # a cancellation committed first, and is on its way to this task
        return written[0]

    async def _read(self, query: Callable[[Queries], T]) -> T:
        return await self._despite_outage(lambda: self._store.read(query))

    def _check_directory(self) -> None:
        directory = self.setup.spec.dir or ""
        if directory == self._home.files(self.agent_id, self.setup.spec.data_dir).workspace:
            try:
                os.makedirs(directory, exist_ok=True)
            except OSError as error:
                raise file_error(error, f"create {directory}", "run `roost doctor`") from None
        if not os.path.isdir(directory):
            raise RoostError(
                "not_found", f"the directory {directory} is gone; bring it back, or set another with --dir"
            )

    async def _despite_outage(self, action: Callable[[], Awaitable[T]]) -> T:
        """A full disk or a locked database. Failing the message would lose its work, and could not be recorded."""
        try:
            while True:
                try:
                    return await action()
                except RoostError as error:
                    if error.code != "disk_full" and not isinstance(error, Locked):
                        raise
                    if not self.stalled:
                        self._feed.stream(self._message, STALLED, error=error.message)
                    self.stalled = error.message
                await asyncio.sleep(OUTAGE_RETRY_S)
        finally:
            self.stalled = None


async def discard_uncollected(home: Home, store: Store, message_id: str) -> None:
    """Once a message's jobs are gone: delete the long outputs that it never collected, and so never masked."""

    def uncollected(db: Queries) -> list[str]:
        if not (message := db.message(message_id)) or message.hosted:
            return []
        started, finished = set(), set()
        for fact in db.facts_backwards(message, (ModelReplied, ToolStarted, ToolFinished)):
            match fact:
                case ToolStarted(call):
                    started.add(call)
                case ToolFinished(call):
                    finished.add(call)
                case _:
                    break
        return [output_file(home.outputs(message.agent_id), call) for call in started - finished]

    for path in await store.read(uncollected):
        with contextlib.suppress(OSError):
            await asyncio.to_thread(os.unlink, path)
