"""Searches all agents' messages, replies, commands and changed files.

The index follows the log in batches, on a thread and connections of its own. A search first indexes the rest.
"""

import asyncio
import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from roost.core.errors import RoostError
from roost.core.views import Found
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.log import lookup
from roost.supervisor.log.feed import Feed
from roost.system.background import Background
from roost.system.threads import Threads

if TYPE_CHECKING:
    from roost.supervisor.features.search.searcher import Searcher

T = TypeVar("T")

_LAG_EVENTS = 2000  # fewer than these wait for the next search
_FIRST_PAUSE_S = 2.0  # so that it does not compete with start-up
_SCRUB_PAUSE_S = 5.0  # after an erasure that nobody has finished with a scrub


class Search:
    """Answers searches, and decides when the index is brought up to date."""

    def __init__(self, home: Home, store: Store, feed: Feed, redactor: Redactor) -> None:
        self._home = home
        self._store = store
        self._feed = feed
        self._redactor = redactor
        self._thread = Threads(1)
        self._background = Background()
        self._indexing: asyncio.Task[None] | None = None
        self._scrubbing: asyncio.Task[None] | None = None
        self._due_at = _LAG_EVENTS  # the seq at which there is enough to index
        self._closed = False

    async def start(self) -> None:
        self._feed.listen(self._on_event)
        if self._feed.last_seq >= self._due_at:
            self._catch_up(_FIRST_PAUSE_S)
        if await asyncio.to_thread(os.path.exists, self._home.search_index):
            self._scrub_after(_FIRST_PAUSE_S)  # a crash may have come between an erasure and its scrub

    async def close(self) -> None:
        self._closed = True
        await self._background.cancel()
        await self._thread.run(lambda: None)  # after the job that is running

    async def find(self, text: str, file: str | None, agent: str | None, limit: int, *, for_a_caller: bool) -> Found:
        """Find a text, or the turns that changed a file. A caller of MCP finds only what a transcript shows it."""
        if file and text.strip():
            raise RoostError("invalid_input", "a search is for a text or for a file; leave one of them out")

        def id_of(db: Queries, name: str) -> str:
            found = db.agent_named(name) or (None if for_a_caller else db.in_trash(name))
            return (found or lookup.agent(db, name, prefix=True)).id

        agent_id = await self._store.read(lambda db: id_of(db, agent)) if agent else None
        found = await self._run(lambda searcher: searcher.find(text, file, agent_id, limit, for_a_caller))
        if found.indexing:
            self._catch_up()
        return found

    async def recall(self, text: str, agent_id: str, chats: Collection[str], besides: str | None) -> Found:
        """Find what was said in some of an agent's chats, for that agent. `besides` is the message that asks."""
        found = await self._run(lambda searcher: searcher.recall(text, agent_id, chats, besides))
        if found.indexing:
            self._catch_up()
        return found

    async def erase(self, agent_id: str) -> None:
        await self._run(lambda searcher: searcher.erase(agent_id))
        self._scrub_after(_SCRUB_PAUSE_S)

    async def scrub(self) -> None:
        await self._run(lambda searcher: searcher.scrub())

    def _scrub_after(self, pause: float) -> None:
        async def scrub() -> None:
            await asyncio.sleep(pause)
            await self.scrub()

        if self._scrubbing:
            self._scrubbing.cancel()
        if not self._closed:
            self._scrubbing = self._background.start(scrub())

    def _on_event(self, event: EventRow) -> None:
        if event.seq and event.seq >= self._due_at:
            self._catch_up()

    def _catch_up(self, pause: float = 0.0) -> None:
        async def catch_up() -> None:
            await asyncio.sleep(pause)
            while await self._run(lambda searcher: searcher.advance(_LAG_EVENTS // 2)):
                pass

        self._due_at = self._feed.last_seq + _LAG_EVENTS
        if not self._closed and (not self._indexing or self._indexing.done()):
            self._indexing = self._background.start(catch_up())

    async def _run(self, job: Callable[["Searcher"], T]) -> T:
        def run() -> T:
            from roost.supervisor.features.search.searcher import Searcher

            return job(Searcher(self._home, self._redactor.mask))

        return await self._thread.run(run)
