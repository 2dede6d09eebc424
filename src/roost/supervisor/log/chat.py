"""Gives a driver one chat's part of the log."""

from collections.abc import Callable, Collection
from contextlib import closing
from typing import Protocol, TypeVar

from roost.core import limits
from roost.core.driver import Logged
from roost.core.events import ChatCompacted, EventData, MemoryConsolidated
from roost.core.spec import Spec
from roost.core.timing import Timing
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import schedule_runs

T = TypeVar("T")

_PAGE_BYTES = 4 * limits.MIB


class StoreReader(Protocol):
    """A function that runs a query, like `Store.read`."""

    async def __call__(self, query: Callable[[Queries], T]) -> T: ...


class StoredChat:
    """Implements `core.driver.Chat` over the store."""

    def __init__(self, store: Store, message: MessageRow, read: StoreReader) -> None:
        self.agent_id = message.agent_id
        self.name = message.chat
        self._store = store
        self._read = read

    async def recent(self, kinds: Collection[type[EventData]]) -> list[Logged]:
        def read(db: Queries) -> list[Logged]:
            compacted = db.last_marker(self.agent_id, self.name, ChatCompacted)
            consolidated = db.last_marker(self.agent_id, self.name, MemoryConsolidated)
            events = db.history(self.agent_id, self.name, kinds, compacted.since if compacted else 0)
            logged = [event.logged for event in events]
            return [Logged(0, 0, consolidated), *logged] if consolidated else logged

        return await self._read(read)

    async def page(self, kinds: Collection[type[EventData]], after: int, through: int) -> list[Logged]:
        def read(db: Queries) -> list[Logged]:
            page, size = [], 0
            with closing(db.history(self.agent_id, self.name, kinds, after + 1)) as events:
                for event in events:
                    if size > _PAGE_BYTES or (event.seq or 0) > through:
                        break
                    page.append(event.logged)
                    size += len(event.data)
            return page

        return await self._read(read)

    async def consolidated(self) -> MemoryConsolidated | None:
        return await self._read(lambda db: db.last_marker(self.agent_id, self.name, MemoryConsolidated))

    async def schedule(self, schedule_id: str, spec: Spec) -> tuple[str, Timing]:
        found = await self._read(lambda db: schedule_runs.find_from(db, self.agent_id, spec, self.name, schedule_id))
        return found.text, found.timing

    async def record(self, event: EventData) -> None:
        def record(db: Transaction) -> None:
            if agent := db.agent(self.agent_id):
                db.emit(Subject(agent.id, agent.name, None, self.name), event)

        await self._store.write(record)
