"""Empties the outbox. A lane has a task only while a post waits in it."""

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
from roost.system.background import Background

_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 300.0
_AFTER_AN_ERROR_S = 5.0
_TO_FINISH_S = 2.0

log = logging.getLogger(__name__)


class Carrier(Protocol):
    async def serves(self, address: Address) -> bool: ...

    def wait_for(self, address: Address) -> float: ...

    async def carry(self, address: Address, body: str, replacing: str | None) -> str | None:
        """Gives the post's reference, if it has one. Raises Trouble."""


class _Lane:
    def __init__(self) -> None:
        self.stirred = asyncio.Event()
        self.sending = asyncio.Lock()
        self.delay = 0.0
        self.retry_at = 0.0


class OutboxSender:
    def __init__(self, store: Store, carrier: Carrier) -> None:
        self._store = store
        self._carrier = carrier
        self._lanes: dict[str, _Lane] = {}
        self._background = Background()
        self._must_look = False
        self._closed = False

    def wake(self) -> None:
        """There may be new posts."""
        if not self._must_look and not self._closed:
            self._must_look = True
            self._background.start(self._look())

    def hurry(self) -> None:
        """A person may have mended something."""
        for lane in self._lanes.values():
            lane.delay = lane.retry_at = 0.0
        self.wake()

    def is_busy(self, lane: str) -> bool:
        return lane in self._lanes

    async def settled(self, name: str) -> None:
        """Until the post that is leaving just now has been noted."""
        if lane := self._lanes.get(name):
            async with lane.sending:
                pass

    async def close(self) -> None:
        self._closed = True
        with contextlib.suppress(TimeoutError):  # a post that is cut off is sent again
            await asyncio.wait_for(asyncio.gather(*map(self.settled, self._lanes)), _TO_FINISH_S)
        await self._background.cancel()

    async def _look(self) -> None:
        self._must_look = False
        for name in await self._store.read(lambda db: Outbox(db).lanes()):
            if name not in self._lanes and not self._closed:
                self._lanes[name] = _Lane()
                self._background.start(self._drive(name, self._lanes[name]))
            if lane := self._lanes.get(name):
                lane.stirred.set()

    async def _drive(self, name: str, lane: _Lane) -> None:
        try:
            while not self._closed:
                lane.stirred.clear()
                try:
                    row = await self._store.read(lambda db: Outbox(db).first_in(name))
                    if not row and not lane.stirred.is_set():
                        return
                    wait = await self._advance(row, lane) if row else 0.0
                except RoostError as error:
                    log.warning("the outbox cannot move: %s", error)
                    wait = _AFTER_AN_ERROR_S
                if wait > 0:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(lane.stirred.wait(), wait)
        finally:
            del self._lanes[name]

    async def _advance(self, row: PostRow, lane: _Lane) -> float:
        """Gives the time to wait, after which the post is read again: its request may have been decided by then."""
        replaced = await self._store.read(lambda db: Outbox(db).post(row.edits or 0)) if row.edits else None
        replacing = replaced.reference if replaced else None
        if not await self._carrier.serves(row.address):
            await self._note(lambda outbox: outbox.give_up(row.outlet, row.cause, "dropped", "it left the config"))
        elif row.edits and not replacing:
            await self._note(lambda outbox: outbox.give_up(row.outlet, row.cause, "dropped", "nothing to take back"))
        else:
            waits = row.not_before - time.time(), lane.retry_at - time.monotonic(), self._carrier.wait_for(row.address)
            if max(waits) > 0:
                return max(waits)
            async with lane.sending:
                await self._attempt(row, lane, replacing)
        return 0.0

    async def _attempt(self, row: PostRow, lane: _Lane, replacing: str | None) -> None:
        try:
            reference = await self._carrier.carry(row.address, row.body, replacing)
        except DeliveryError as trouble:
            if str(trouble) != row.error:
                log.warning("a post to %s failed: %s", row.outlet, trouble)
            if not trouble.final:
                lane.delay = min(max(2 * lane.delay, _FIRST_RETRY_S), _LONGEST_RETRY_S)
                lane.retry_at = time.monotonic() + lane.delay
            failure = trouble
            await self._note(lambda outbox: _note_failure(outbox, row, failure))
        else:
            lane.delay = 0.0
            await self._note(lambda outbox: outbox.note_sent(row.id, reference))

    async def _note(self, change: Callable[[Outbox], None]) -> None:
        """Insists, or a full disk would have one post sent over and over."""
        while True:
            try:
                return await self._store.write(lambda db: change(Outbox(db)))
            except RoostError:
                await asyncio.sleep(_AFTER_AN_ERROR_S)


def _note_failure(outbox: Outbox, row: PostRow, trouble: DeliveryError) -> None:
    outbox.note_error(row.id, str(trouble), trouble.retry_after)
    if trouble.final:
        outbox.give_up(row.outlet, row.cause, "failed", str(trouble))
    elif time.time() > row.created_at + limits.OUTBOX_S:  # only now, since the machine may have slept all that day
        outbox.give_up(row.outlet, row.cause, "failed", f"for a day: {trouble}")
