"""Runs consolidations in the background: one for each chat at a time, and less often while they fail."""

import asyncio
import contextlib
from dataclasses import dataclass
from weakref import WeakValueDictionary

from roost.builtin.memory.consolidation import Consolidation, ConsolidationRequest, Unfinished
from roost.builtin.models import Models
from roost.core.driver import Chat
from roost.credentials.redactor import Redactor
from roost.system.background import Background

_MOST_SKIPPED = 15
_STUBBORN_AFTER = 3  # failures
_PATIENCE_S = 180.0  # of a turn that cannot go on without it

_Key = tuple[str, str]  # an agent's id and a chat


@dataclass
class _Trouble:
    error: str
    failures: int  # in a row
    to_skip: int  # so that a model that cannot do it is not paid for at every turn


class ConsolidationScheduler:
    def __init__(self, models: Models, redactor: Redactor) -> None:
        self._models = models
        self._redactor = redactor
        self._background = Background()
        self._running: dict[_Key, asyncio.Task[None]] = {}
        self._troubles: dict[_Key, _Trouble] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by data directory

    def begin(self, order: ConsolidationRequest, *, insist: bool = False) -> None:
        if (key := _key(order.chat)) in self._running:
            return
        if (trouble := self._troubles.get(key)) and trouble.to_skip and not insist:
            trouble.to_skip -= 1
            return
        task = self._running[key] = self._background.start(self._consolidate(order))
        task.add_done_callback(lambda _: self._running.pop(key))

    async def see_through(self, order: ConsolidationRequest, *, insist: bool) -> None:
        """Returns when it is done, has failed, or is taking too long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                await self._outwait(order.chat)
                self.begin(order, insist=insist)
                await self._outwait(order.chat)

    async def set_aside(self, order: ConsolidationRequest, excerpt: str) -> None:
        """For lines that leave the context before they are consolidated."""
        source = f"chat {order.chat.name}, up to event {order.through}"
        with contextlib.suppress(Unfinished):  # the log has it all
            await self._consolidation(order).set_aside(source, f"Excerpt, not yet consolidated: {excerpt}")

    def trouble(self, chat: Chat) -> list[str]:
        """A warning, once failures have become a habit."""
        trouble = self._troubles.get(_key(chat))
        return [f"its memory could not be updated: {trouble.error}"] if trouble and trouble.failures > 1 else []

    def halt(self, agent_id: str) -> None:
        for (owner, _), task in self._running.items():
            if owner == agent_id:
                task.cancel()

    async def close(self) -> None:
        await self._background.cancel()

    async def _outwait(self, chat: Chat) -> None:
        if task := self._running.get(_key(chat)):
            await asyncio.wait([task])

    async def _consolidate(self, order: ConsolidationRequest) -> None:
        key = _key(order.chat)
        failures = self._troubles[key].failures if key in self._troubles else 0
        try:
            await self._consolidation(order).run(stubborn=failures >= _STUBBORN_AFTER)
            self._troubles.pop(key, None)
        except Unfinished as error:
            self._troubles[key] = _Trouble(str(error), failures + 1, min(2 ** min(failures, 10) - 1, _MOST_SKIPPED))

    def _consolidation(self, order: ConsolidationRequest) -> Consolidation:
        lock = self._locks.setdefault(order.files.data_dir, asyncio.Lock())
        return Consolidation(order, self._models, self._redactor, lock)


def _key(chat: Chat) -> _Key:
    return chat.agent_id, chat.name
