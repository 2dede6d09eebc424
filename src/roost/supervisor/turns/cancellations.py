"""Stops the work of messages whose cancellation has been committed."""

import asyncio

from roost.core.events import MessageEnded
from roost.home.layout import Home
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.turns.scheduler import Scheduler
from roost.supervisor.workers.jobs import discard_uncollected
from roost.supervisor.workers.pool import Workers
from roost.system.background import Background

_STOP_TIMEOUT_S = 5.0


class Cancellations:
    """Interrupts a cancelled message's turn, kills its jobs and discards their output."""

    def __init__(self, home: Home, store: Store, scheduler: Scheduler, workers: Workers) -> None:
        self._home = home
        self._store = store
        self._scheduler = scheduler
        self._workers = workers
        self._background = Background()
        self._in_progress: dict[asyncio.Task[None], int] = {}  # each with the seq of the event that caused it

    def on_event(self, event: EventRow) -> None:
        if event.type == MessageEnded.type and isinstance(ended := event.payload, MessageEnded) and ended.cut_off:
            task = self._background.start(self._stop_work(event))
            self._in_progress[task] = event.seq or 0
            task.add_done_callback(self._in_progress.pop)

    async def finished(self, after: int) -> None:
        """Waits until the work of every message cancelled after the event `after` has stopped."""
        if tasks := [task for task, seq in self._in_progress.items() if seq > after]:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        await self._background.finish()

    async def _stop_work(self, event: EventRow) -> None:
        assert event.message_id and event.chat
        work = self._scheduler.interrupt((event.agent_id, event.chat), event.message_id)
        await self._workers.drop_jobs(event.agent_id, event.message_id)
        if work:  # give the turn time to record the cost of the model call that it was making
            await asyncio.wait([work], timeout=_STOP_TIMEOUT_S)
        await discard_uncollected(self._home, self._store, event.message_id)
