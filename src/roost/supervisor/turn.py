"""A running message, as its driver sees it."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from roost.core.driver import Driver, Rest, Worker
from roost.core.errors import RoostError
from roost.core.events import Fact, MessageBlocked, MessageEnded, ModelReplied, ToolFinished, ToolStarted
from roost.core.jobs import output_file
from roost.home.layout import Home, file_error
from roost.store.database import Locked
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor import claims
from roost.supervisor.feed import STALLED, Feed
from roost.supervisor.workers import Workers

T = TypeVar("T")

OUTAGE_RETRY_S = 1.0

log = logging.getLogger(__name__)


class RunningTurn:
    def __init__(self, message: MessageRow, home: Home, store: Store, feed: Feed, workers: Workers) -> None:
        self.message_id = message.id
        self.agent_id = message.agent_id
        self.setup = message.setup
        self.activity: str | None = None
        self.stalled: str | None = None  # why it cannot record its next step
        self._message = message
        self._home = home
        self._store = store
        self._feed = feed
        self._workers = workers
        used = message.seconds_used + max(0.0, time.time() - (message.clock_since or math.inf))
        self._deadline = time.monotonic() + (self.setup.spec.max_time or math.inf) - used

    async def history(self, kinds: Collection[type[Fact]]) -> list[Fact]:
        return await self._read(lambda db: db.history(self.agent_id, self._message.chat, kinds))

    async def record(self, *facts: Fact) -> None:
        def record(db: Transaction) -> bool:
            if db.status_of(self.message_id) != "running":
                return False
            for fact in facts:
                if isinstance(fact, MessageEnded):
                    claims.expire_requests(db, self.agent_id, self.message_id)
                db.emit(self._message, fact)
            return True

        if not await self._despite_outage(lambda: self._store.write(record)):
            raise asyncio.CancelledError  # a cancellation committed first, and is on its way to this task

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
                await discard_uncollected(self._home, self._store, self._message)
        elif isinstance(rest, MessageBlocked) and rest.until and rest.until - time.time() > self.seconds_left():
            rest = await self._out_of_time(f"max_time would run out while waiting for {rest.detail}")
        if rest:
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


async def discard_uncollected(home: Home, store: Store, message: MessageRow) -> None:
    """Once a message's jobs are gone: delete the long outputs that it never collected, and so never masked."""

    def uncollected(db: Queries) -> set[str]:
        started, finished = set(), set()
        for fact in db.facts_backwards(message, (ModelReplied, ToolStarted, ToolFinished)):
            match fact:
                case ToolStarted(call):
                    started.add(call)
                case ToolFinished(call):
                    finished.add(call)
                case _:
                    break
        return started - finished

    if message.status == "running" and not message.hosted:
        for call in await store.read(uncollected):
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.unlink, output_file(home.outputs(message.agent_id), call))
