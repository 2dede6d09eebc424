"""Sends the posts in the outbox. Each queue (the `lane` of its rows) has a task only while a post waits in it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Protocol

from roost.channels.protocol import DeliveryError
from roost.core import limits
from roost.core.errors import RoostError
from roost.store.outbox import Address, Outbox, PostRow
from roost.store.store import Store
from roost.supervisor.features.outbound import formatting
from roost.system.background import Background

_FIRST_RETRY_S = 1.0
_MAX_RETRY_S = 300.0
_ERROR_PAUSE_S = 5.0
_CLOSE_TIMEOUT_S = 2.0
_TRIES_BEFORE_SIMPLER = 10  # a file or formatting that never gets through must not hold up its chat for a day

log = logging.getLogger(__name__)


class PostTransport(Protocol):
    """What the sender needs in order to deliver posts."""

    async def serves(self, address: Address) -> bool: ...

    def delay_for(self, address: Address) -> float: ...

    def is_reachable(self, address: Address) -> bool:
        """Whether the service of a chat is known to answer, so that a post which fails is itself the cause."""

    async def deliver(self, address: Address, body: str, replacing: str | None) -> str | None:
        """Deliver a post, or edit the one named by `replacing`. Returns its reference; raises DeliveryError."""


class _Queue:
    def __init__(self) -> None:
        self.woken = asyncio.Event()
        self.sending = asyncio.Lock()
        self.delay = 0.0
        self.retry_at = 0.0
        self.failures = (0, 0)  # a post's id, and how often it has failed with no outage or rate limit to blame


class OutboxSender:
    """Delivers the posts of each chat or target in order, and retries with backoff."""

    def __init__(self, store: Store, transport: PostTransport) -> None:
        self._store = store
        self._transport = transport
        self._queues: dict[str, _Queue] = {}
        self._background = Background()
        self._scan_pending = False
        self._closed = False

    def wake(self) -> None:
        """Look for new posts."""
        if not self._scan_pending and not self._closed:
            self._scan_pending = True
            self._background.start(self._scan())

    def retry_now(self) -> None:
        """End every backoff, since a person may have fixed something."""
        for queue in self._queues.values():
            queue.delay = queue.retry_at = 0.0
        self.wake()

    def is_busy(self, name: str) -> bool:
        return name in self._queues

    async def wait_until_recorded(self, name: str) -> None:
        """Wait until the result of the post that is being sent just now has been recorded."""
        if queue := self._queues.get(name):
            async with queue.sending:
                pass

    async def close(self) -> None:
        self._closed = True
        with contextlib.suppress(TimeoutError):  # a post that is cut off is sent again
            await asyncio.wait_for(asyncio.gather(*map(self.wait_until_recorded, self._queues)), _CLOSE_TIMEOUT_S)
        await self._background.cancel()

    async def _scan(self) -> None:
        self._scan_pending = False
        for name in await self._store.read(lambda db: Outbox(db).lanes()):
            if name not in self._queues and not self._closed:
                self._queues[name] = _Queue()
                self._background.start(self._drain(name, self._queues[name]))
            if queue := self._queues.get(name):
                queue.woken.set()

    async def _drain(self, name: str, queue: _Queue) -> None:
        try:
            while not self._closed:
                queue.woken.clear()
                try:
                    row = await self._store.read(lambda db: Outbox(db).first_in(name))
                    if not row and not queue.woken.is_set():
                        return
                    wait = await self._advance(row, queue) if row else 0.0
                except RoostError as error:
                    log.warning("the outbox cannot move: %s", error)
                    wait = _ERROR_PAUSE_S
                if wait > 0:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(queue.woken.wait(), wait)
        finally:
            del self._queues[name]

    async def _advance(self, row: PostRow, queue: _Queue) -> float:
        """Send or drop a post, or return how long to wait. It is then read again: its request may be decided."""
        replaced = await self._store.read(lambda db: Outbox(db).post(row.edits or 0)) if row.edits else None
        replacing = replaced.reference if replaced else None
        if not await self._transport.serves(row.address):
            await self._record(lambda outbox: outbox.give_up(row.outlet, row.cause, "dropped", "it left the config"))
        elif row.edits and not replacing:
            await self._record(lambda outbox: outbox.give_up(row.outlet, row.cause, "dropped", "nothing to take back"))
        else:
            waits = (
                row.not_before - time.time(),
                queue.retry_at - time.monotonic(),
                self._transport.delay_for(row.address),
            )
            if max(waits) > 0:
                return max(waits)
            async with queue.sending:
                await self._attempt(row, queue, replacing)
        return 0.0

    async def _attempt(self, row: PostRow, queue: _Queue, replacing: str | None) -> None:
        try:
            reference = await self._transport.deliver(row.address, row.body, replacing)
        except DeliveryError as error:
            if str(error) != row.error:
                log.warning("a post to %s failed: %s", row.outlet, error)
            if not error.final:
                queue.delay = min(max(2 * queue.delay, _FIRST_RETRY_S), _MAX_RETRY_S)
                queue.retry_at = time.monotonic() + queue.delay
            failure = error
            count = queue.failures[1] if queue.failures[0] == row.id else 0
            count += self._transport.is_reachable(row.address) and not error.retry_after
            queue.failures, is_stuck = (row.id, count), count >= _TRIES_BEFORE_SIMPLER
            await self._record(lambda outbox: _record_failure(outbox, row, failure, is_stuck=is_stuck))
        else:
            queue.delay = 0.0
            await self._record(lambda outbox: outbox.note_sent(row.id, reference))

    async def _record(self, change: Callable[[Outbox], None]) -> None:
        """Commit a change, retrying until it works, or a full disk would have one post sent over and over."""
        while True:
            try:
                return await self._store.write(lambda db: change(Outbox(db)))
            except RoostError:
                await asyncio.sleep(_ERROR_PAUSE_S)


def _record_failure(outbox: Outbox, row: PostRow, error: DeliveryError, *, is_stuck: bool) -> None:
    outbox.note_error(row.id, str(error), error.retry_after)
    is_refused = error.final or is_stuck
    is_for_a_chat = row.lane != row.outlet
    if is_refused and is_for_a_chat and (simpler := formatting.simplified(formatting.decoded(row.body), str(error))):
        outbox.rewrite(row.id, *formatting.encoded([simpler]))
    elif error.final:
        outbox.give_up(row.outlet, row.cause, "failed", str(error))
    elif time.time() > row.created_at + limits.OUTBOX_S:  # only now, since the machine may have slept all that day
        outbox.give_up(row.outlet, row.cause, "failed", f"for a day: {error}")
