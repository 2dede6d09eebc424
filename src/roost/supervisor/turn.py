"""A running message, as its driver sees it."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from roost.core.driver import Driver, Rest, Worker
from roost.core.errors import RoostError
from roost.core.events import Fact, MessageBlocked, MessageEnded
from roost.home.layout import Home, file_error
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
        self.outputs = home.outputs(message.agent_id)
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
        return await self._store.read(lambda db: db.history(self.agent_id, self._message.chat, kinds))

    async def record(self, *facts: Fact) -> None:
        def record(db: Transaction) -> bool:
            if db.status_of(self.message_id) != "running":
                return False
            for fact in facts:
                if isinstance(fact, MessageEnded):
                    claims.expire_requests(db, self.agent_id, self.message_id)
                db.emit(self._message, fact)
            return True

        if not await self._despite_full_disk(lambda: self._store.write(record)):
            raise asyncio.CancelledError  # a cancellation committed first, and is on its way to this task

    def stream(self, offset: int, text: str) -> None:
        self._feed.stream(self._message, "text.delta", offset=offset, text=text)

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    async def worker(self) -> Worker:
        return await self._despite_full_disk(lambda: self._workers.get(self.agent_id, self.setup.spec.idle_timeout))

    async def run(self, driver: Driver) -> None:
        """Work until the message ends or has to wait, and record which."""
        rest = await self._work(driver)
        if isinstance(rest, MessageEnded):
            await self._workers.drop_jobs(self.agent_id, self.message_id)
        elif isinstance(rest, MessageBlocked) and rest.until and rest.until - time.time() > self.seconds_left():
            rest = MessageEnded("limit", error=f"max_time would run out while waiting for {rest.detail}")
        if rest:
            await self.record(rest)

    async def _work(self, driver: Driver) -> Rest | None:
        max_time = self.setup.spec.max_time
        timeout = asyncio.timeout(self.seconds_left() if max_time else None)
        try:
            async with timeout:
                await self._despite_full_disk(lambda: asyncio.to_thread(self._check_directory))
                return await driver.run(self)
        except RoostError as error:
            return MessageEnded("failed", error=error.message)
        except Exception as error:
            if timeout.expired():
                return MessageEnded("limit", error=f"reached max_time ({max_time:g} s); raise it, or send 'go on'")
            log.exception("the turn for %s crashed", self.message_id)
            return MessageEnded("failed", error=f"a bug in Roost ({type(error).__name__}); see {self._home.log}")

    def _check_directory(self) -> None:
        directory = self.setup.spec.dir or ""
        if directory == self._home.own_workspace(self.agent_id):
            try:
                os.makedirs(directory, exist_ok=True)
            except OSError as error:
                raise file_error(error, f"create {directory}", "run `roost doctor`") from None
        if not os.path.isdir(directory):
            raise RoostError(
                "not_found", f"the directory {directory} is gone; bring it back, or set another with --dir"
            )

    async def _despite_full_disk(self, action: Callable[[], Awaitable[T]]) -> T:
        """Failing the message would lose its work, and could not be recorded anyway."""
        try:
            while True:
                try:
                    return await action()
                except RoostError as error:
                    if error.code != "disk_full":
                        raise
                    if not self.stalled:
                        self._feed.stream(self._message, STALLED, error=error.message)
                    self.stalled = error.message
                await asyncio.sleep(OUTAGE_RETRY_S)
        finally:
            self.stalled = None
