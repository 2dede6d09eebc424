"""Delivers committed events and streamed text to listeners, inside the supervisor and outside."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Set
from contextlib import contextmanager

import msgspec

from roost.core import limits
from roost.core.events import MessageEnded
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store

Listener = Callable[[EventRow], None]

STALLED = "message.stalled"  # streamed when a message is held up by something that leaves no event
WORKER_UNKNOWN = "worker.doubted"  # streamed when an agent's state becomes `unknown`, which leaves no event

_PAGE_BYTES = limits.MIB
_ROW_BYTES = 500  # roughly what an event costs besides its data


class Feed:
    """Calls listeners with each event as it is committed or streamed."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self._by_agent: dict[str, tuple[Listener, ...]] = {}
        self.last_seq = 0

    def publish(self, event: EventRow) -> None:
        self.last_seq = event.seq or self.last_seq
        for listener in (*self._listeners, *self._by_agent.get(event.agent_id, ())):
            listener(event)

    def stream(self, about: MessageRow | AgentRow, kind: str, **data: object) -> None:
        """Publishes an event that is not stored."""
        encoded = msgspec.json.encode(data).decode()
        if isinstance(about, AgentRow):
            self.publish(EventRow(None, time.time(), about.id, None, None, kind, encoded, about.name))
        else:
            self.publish(EventRow(None, time.time(), about.agent_id, about.id, about.chat, kind, encoded, about.agent))

    def listen(self, listener: Listener) -> None:
        self._listeners = [*self._listeners, listener]

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self.listen(listener)
        try:
            yield
        finally:
            self._listeners = [other for other in self._listeners if other is not listener]

    @contextmanager
    def listening_to(self, agent_ids: Set[str], listener: Listener) -> Iterator[None]:
        """Listens to the events of some agents only. Such listeners cost the events of other agents nothing."""
        for agent_id in agent_ids:
            self._by_agent[agent_id] = (*self._by_agent.get(agent_id, ()), listener)
        try:
            yield
        finally:
            for agent_id in agent_ids:
                if others := tuple(other for other in self._by_agent.pop(agent_id) if other is not listener):
                    self._by_agent[agent_id] = others


class Follower:
    """Reads the log from a cursor and then follows the feed, with no gaps and no repeats.

    A reader that falls behind is served from the database, so it costs bounded memory and holds nobody up.
    """

    def __init__(
        self, store: Store, feed: Feed, after: int, agent_id: str | None, message: MessageRow | None, deltas: bool
    ) -> None:
        self._store = store
        self._feed = feed
        self._cursor = after
        self._agent_id = agent_id
        self._message = message
        self._deltas = deltas
        self._buffer: list[tuple[int, EventRow]] = []  # each with the highest cursor at which it is still unread
        self._buffered_bytes = 0
        self._behind = True
        self._arrived = asyncio.Event()

    async def pages(self, *, follow: bool) -> AsyncGenerator[list[EventRow], None]:
        """Yields the events in pages. When it follows one message, it stops at that message's end."""
        follow = follow and not (self._message and self._message.ended_at)
        agent_id = self._message.agent_id if self._message else self._agent_id
        listening = (
            self._feed.listening_to({agent_id}, self._on_event) if agent_id else self._feed.listening(self._on_event)
        )
        with listening:
            while True:
                page = await self._stored() if self._behind else self._buffered()
                if page:
                    self._cursor = max(self._cursor, *(event.seq or 0 for event in page))
                    yield page
                    if self._message and any(event.type == MessageEnded.type for event in page):
                        return
                if not self._behind and not follow:
                    return
                if not self._behind and not self._buffer:
                    self._arrived.clear()
                    await self._arrived.wait()

    def _on_event(self, event: EventRow) -> None:
        if self._agent_id not in (None, event.agent_id) or (self._message and self._message.id != event.message_id):
            return
        if self._behind or (event.seq is None and not self._deltas):
            return
        self._buffer.append((event.seq - 1 if event.seq else self._feed.last_seq, event))
        self._buffered_bytes += len(event.data) + _ROW_BYTES
        self._behind = self._buffered_bytes > _PAGE_BYTES
        self._arrived.set()

    def _buffered(self) -> list[EventRow]:
        buffer, self._buffer, self._buffered_bytes = self._buffer, [], 0
        return [event for position, event in buffer if position >= self._cursor]

    async def _stored(self) -> list[EventRow]:
        self._buffered()  # discard the buffer, since the database has its stored events
        self._behind = False  # before the read, so that whatever it misses is buffered
        page, full = await self._store.read(self._read_page)
        self._behind |= full
        return page

    def _read_page(self, db: Queries) -> tuple[list[EventRow], bool]:
        page, size = [], 0
        for event in db.events_after(self._cursor, self._agent_id, self._message):
            page.append(event)
            if (size := size + len(event.data) + _ROW_BYTES) > _PAGE_BYTES:
                return page, True
        return page, False
