"""Streams changes to the listing of agents, open requests and costs."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Collection

from roost.core import runtimes
from roost.core.views import AgentInfo, Cost, FleetUpdate, Request
from roost.store.ledger import Ledger
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.log.feed import Feed

_DEBOUNCE_S = 0.02  # a step commits several events in a row
_REFRESH_S = 0.5  # what an agent at work is doing changes without an event
_STEADY = ("idle", "done", "exited", "approval", "question")  # states and reasons that only an event ends


class LiveListing:
    """One client's stream. A slow one gets only the latest of each agent, so it costs bounded memory."""

    def __init__(self, store: Store, feed: Feed, statuses: Statuses) -> None:
        self._store = store
        self._feed = feed
        self._statuses = statuses
        self._touched: set[str] = set()
        self._arrived = asyncio.Event()
        self._sent: dict[str, AgentInfo] = {}
        self._polled: dict[str, AgentRecords] = {}
        self._costs: list[Cost] | None = None
        self._costs_are_stale = True
        self._costs_due = 0.0

    async def updates(self) -> AsyncGenerator[list[FleetUpdate], None]:
        with self._feed.listening(self._on_event):
            found, requests, seq = await self._store.read(lambda db: _read(db, ()))
            _, batches = await self._statuses.listed()
            agents = [info async for batch in batches for info in await self._changed(batch)]
            yield [FleetUpdate(agents, [], requests, seq, await self._changed_costs())]
            while True:
                touched, sent_requests, found = await self._next_touched(), requests, []
                if touched:
                    found, requests, seq = await self._store.read(lambda db: _read(db, touched))  # noqa: B023
                removed = self._forget(touched - {records.agent.id for records in found})
                agents = await self._changed((self._polled | {records.agent.id: records for records in found}).values())
                costs = await self._changed_costs()
                if agents or removed or costs or requests != sent_requests:
                    yield [FleetUpdate(agents, removed, requests, seq, costs)]

    def _on_event(self, event: EventRow) -> None:
        if event.type != "text.delta":
            self._touched.add(event.agent_id)
            self._costs_are_stale = True
            self._arrived.set()

    async def _next_touched(self) -> set[str]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._arrived.wait(), _REFRESH_S if self._polled or self._costs_are_stale else None)
        await asyncio.sleep(_DEBOUNCE_S)
        self._arrived.clear()
        touched, self._touched = self._touched, set()
        return touched

    async def _changed_costs(self) -> list[Cost] | None:
        """Return the costs if they have changed. Adding up reads the whole ledger, so it is rate-limited."""
        if not self._costs_are_stale or time.monotonic() < self._costs_due:
            return None
        self._costs_are_stale, sent = False, self._costs
        self._costs = await self._store.read(lambda db: Ledger(db).costs("group", None, None))
        self._costs_due = time.monotonic() + _REFRESH_S
        return None if self._costs == sent else self._costs

    def _forget(self, agent_ids: set[str]) -> list[str]:
        for agent_id in agent_ids:
            self._polled.pop(agent_id, None)
        return [agent_id for agent_id in agent_ids if self._sent.pop(agent_id, None)]

    async def _changed(self, found: Collection[AgentRecords]) -> list[AgentInfo]:
        changed = []
        for count, records in enumerate(found, 1):
            if (info := self._statuses.info(records)) != self._sent.get(info.id):
                changed.append(info)
                self._sent[info.id] = info
            # A cluster that falls silent makes the state of its pods unknown, and leaves no event.
            if (info.reason or info.state) in _STEADY and runtimes.traits_of(info.worker_runtime).engine != "cluster":
                self._polled.pop(info.id, None)
            else:
                self._polled[info.id] = records
            if count % 200 == 0:
                await asyncio.sleep(0)
        return changed


def _read(db: Queries, agent_ids: Collection[str]) -> tuple[list[AgentRecords], list[Request], int]:
    found = [AgentRecords.read(db, agent) for agent in map(db.agent, agent_ids) if agent and not agent.removed_at]
    return found, db.open_requests(), db.last_seq()
