"""The caps on running turns, of the fleet and of each group, and the order in which turns get a slot.

Each group has two queues: its conversations and its tasks. A free slot goes to the queue that holds fewest, and among
equals to the one that has waited longest, so a backlog cannot keep a person's message from the next slot.
"""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

from roost.store.rows import MessageRow
from roost.supervisor.specs.config_source import ConfigSource

_QueueKey = tuple[str | None, bool]  # the group, and whether the queue is that of its tasks


class Slots:
    """A fair semaphore for running turns, whose limits follow the config."""

    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self._held: Counter[_QueueKey] = Counter()
        self._waiting: dict[_QueueKey, deque[asyncio.Future[None]]] = {}  # least recently served first
        source.reloaded.connect(self._grant_free_slots)

    def shortage(self, group: str | None) -> str | None:
        """Returns what a turn of this group would have to wait for, or None if a slot is free."""
        config = self._source.config
        if (limit := config.group(group).max_running) and self._held[group, True] + self._held[group, False] >= limit:
            return f"a free slot (max_running of the group {group} is {limit})"
        if self._held.total() >= config.max_running:
            return f"a free slot (max_running is {config.max_running})"
        return None

    @contextlib.asynccontextmanager
    async def hold(self, message: MessageRow) -> AsyncIterator[None]:
        key, granted = (message.group, message.is_task), asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(key, deque())
        if message.status == "running":  # finish what has begun
            queue.appendleft(granted)
        else:
            queue.append(granted)
        try:
            self._grant_free_slots()
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._held -= Counter([key])
                self._grant_free_slots()

    def _grant_free_slots(self) -> None:
        while eligible := [key for key in self._waiting if not self.shortage(key[0])]:
            key = min(eligible, key=self._held.__getitem__)
            queue = self._waiting.pop(key)
            if not (granted := queue.popleft()).cancelled():
                granted.set_result(None)
                self._held[key] += 1
            if queue:
                self._waiting[key] = queue
