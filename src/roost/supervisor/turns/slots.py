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

_Party = tuple[str | None, bool]  # the group, and whether the queue is that of its tasks


class Slots:
    """A fair semaphore for running turns, whose limits follow the config."""

    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self._held: Counter[_Party] = Counter()
        self._waiting: dict[_Party, deque[asyncio.Future[None]]] = {}  # least recently served first
        source.reloaded.connect(self._hand_out)

    def shortage(self, group: str | None) -> str | None:
        """Returns what a turn of this group would have to wait for, or None if a slot is free."""
        config = self._source.config
        if (most := config.group(group).max_running) and self._held[group, True] + self._held[group, False] >= most:
            return f"a free slot (max_running of the group {group} is {most})"
        if self._held.total() >= config.max_running:
            return f"a free slot (max_running is {config.max_running})"
        return None

    @contextlib.asynccontextmanager
    async def hold(self, message: MessageRow) -> AsyncIterator[None]:
        party, granted = (message.group, message.is_task), asyncio.get_running_loop().create_future()
        line = self._waiting.setdefault(party, deque())
        if message.status == "running":  # finish what has begun
            line.appendleft(granted)
        else:
            line.append(granted)
        try:
            self._hand_out()
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._held -= Counter([party])
                self._hand_out()

    def _hand_out(self) -> None:
        while eligible := [party for party in self._waiting if not self.shortage(party[0])]:
            party = min(eligible, key=self._held.__getitem__)
            line = self._waiting.pop(party)
            if not (granted := line.popleft()).cancelled():
                granted.set_result(None)
                self._held[party] += 1
            if line:
                self._waiting[party] = line
