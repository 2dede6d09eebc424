"""Runs the work that a commit has made due, such as a save or a merge."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping

from roost.core.errors import RoostError
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import DUE_KINDS, Due, WorkRows
from roost.system.background import Background

# A handler must be safe to repeat. The change that it returns is committed together with the removal of the due row.
Handler = Callable[[Due], Awaitable[Callable[[Transaction], object]]]

_RETRY_S = 1.0

log = logging.getLogger(__name__)


class DueWork:
    """Runs each agent's due work in order, and again after a crash."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._handlers: Mapping[str, Handler] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by agent
        self._woken: set[str] = set()
        self._background = Background()

    async def start(self, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers
        for due in await self._store.read(lambda db: WorkRows(db).due()):
            self._wake(due.agent_id)

    async def close(self) -> None:
        self._handlers = {}
        await self._background.cancel()

    def on_event(self, event: EventRow) -> None:
        if event.type in DUE_KINDS:
            self._wake(event.agent_id)

    def is_pending(self, agent_id: str) -> bool:
        return agent_id in self._tasks

    async def finished(self, agent_ids: Iterable[str], timeout: float | None = None) -> None:
        """Waits until nothing is due for these agents. A timeout or a cancellation does not stop the work."""
        if tasks := [self._tasks[agent_id] for agent_id in agent_ids if agent_id in self._tasks]:
            await asyncio.wait(tasks, timeout=timeout)

    def _wake(self, agent_id: str) -> None:
        self._woken.add(agent_id)
        if self._handlers and agent_id not in self._tasks:
            self._tasks[agent_id] = self._background.start(self._run_all(agent_id))

    async def _run_all(self, agent_id: str) -> None:
        try:
            while agent_id in self._woken:
                self._woken.remove(agent_id)
                try:
                    for due in await self._store.read(lambda db: WorkRows(db).due(agent_id)):
                        await self._run_one(due)
                except RoostError as error:  # the store cannot be written
                    if error.code == "damaged_database":
                        raise
                    self._woken.add(agent_id)
                    await asyncio.sleep(_RETRY_S)
        finally:
            del self._tasks[agent_id]

    async def _run_one(self, due: Due) -> None:
        def finish(db: Transaction) -> None:
            WorkRows(db).finish(due)
            if record:
                record(db)

        record = None
        try:
            record = await self._handlers[due.kind](due)
        except RoostError:
            raise
        except Exception:  # drop the work, or the agent would never move again
            log.exception("the %s that was due for %s crashed", due.kind, due.agent_id)
        await self._store.write(finish)
