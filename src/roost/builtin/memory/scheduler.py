"""Runs consolidations in the background: one for each chat at a time, and less often while they fail."""

import asyncio
import contextlib
from dataclasses import dataclass
from weakref import WeakValueDictionary

from roost.builtin.llm.models import Models
from roost.builtin.memory.consolidation import Consolidation, ConsolidationError, ConsolidationRequest
from roost.core.driver import Chat
from roost.credentials.redactor import Redactor
from roost.system.background import Background

_MAX_SKIPPED = 15
_SKIP_REFUSED_AFTER = 3  # failures
_WAIT_TIMEOUT_S = 180.0  # for a turn that cannot go on without a consolidation

_Key = tuple[str, str]  # an agent's id and a chat


@dataclass
class _Backoff:
    error: str
    failures: int  # in a row
    to_skip: int  # so that a model that cannot do it is not paid for at every turn


class ConsolidationScheduler:
    """Starts and tracks each chat's consolidation, and backs off after failures."""

    def __init__(self, models: Models, redactor: Redactor) -> None:
        self._models = models
        self._redactor = redactor
        self._background = Background()
        self._running: dict[_Key, asyncio.Task[None]] = {}
        self._backoffs: dict[_Key, _Backoff] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by MEMORY.md

    def begin(self, request: ConsolidationRequest, *, force: bool = False) -> None:
        key = _key(request.chat)
        if key in self._running:
            return
        backoff = self._backoffs.get(key)
        if backoff and backoff.to_skip and not force:
            backoff.to_skip -= 1
            return
        task = self._running[key] = self._background.start(self._consolidate(request))
        task.add_done_callback(lambda _: self._running.pop(key))

    async def run_and_wait(self, request: ConsolidationRequest, *, force: bool) -> None:
        """Consolidates, and returns when that is done, has failed, or is taking too long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_TIMEOUT_S):
                await self._wait_for_running(request.chat)
                self.begin(request, force=force)
                await self._wait_for_running(request.chat)

    async def save_excerpt(self, request: ConsolidationRequest, excerpt: str) -> None:
        """Saves an excerpt of lines that leave the context before they are consolidated."""
        source = f"chat {request.chat.name}, up to event {request.through}"
        with contextlib.suppress(ConsolidationError):  # the log has it all
            await self._consolidation(request).save_excerpt(source, f"Excerpt, not yet consolidated: {excerpt}")

    def warnings(self, chat: Chat) -> list[str]:
        """Returns a warning if the chat's consolidation has failed more than once in a row."""
        backoff = self._backoffs.get(_key(chat))
        return [f"its memory could not be updated: {backoff.error}"] if backoff and backoff.failures > 1 else []

    async def settle(self, agent_id: str) -> None:
        """Returns once none of the agent's consolidations is running. One that takes too long is cancelled."""
        if tasks := [task for (owner, _), task in self._running.items() if owner == agent_id]:
            await asyncio.wait(tasks, timeout=_WAIT_TIMEOUT_S)
            self.halt(agent_id)
            await asyncio.wait(tasks)

    def halt(self, agent_id: str) -> None:
        for (owner, _), task in self._running.items():
            if owner == agent_id:
                task.cancel()

    async def close(self) -> None:
        await self._background.cancel()

    async def _wait_for_running(self, chat: Chat) -> None:
        if task := self._running.get(_key(chat)):
            await asyncio.wait([task])

    async def _consolidate(self, request: ConsolidationRequest) -> None:
        key = _key(request.chat)
        failures = self._backoffs[key].failures if key in self._backoffs else 0
        try:
            await self._consolidation(request).run(skip_refused=failures >= _SKIP_REFUSED_AFTER)
            self._backoffs.pop(key, None)
        except ConsolidationError as error:
            to_skip = min(2 ** min(failures, 10) - 1, _MAX_SKIPPED)
            self._backoffs[key] = _Backoff(str(error), failures + 1, to_skip)

    def _consolidation(self, request: ConsolidationRequest) -> Consolidation:
        lock = self._locks.setdefault(request.files.memory, asyncio.Lock())
        return Consolidation(request, self._models, self._redactor, lock)


def _key(chat: Chat) -> _Key:
    return chat.agent_id, chat.name
