"""The `task` and `thread` runtimes, whose agents all share one worker process."""

import asyncio
import contextlib
import itertools
from pathlib import Path

from roost.core import limits, runtimes
from roost.core.errors import BlockedError
from roost.core.runtimes import SHARED, RuntimeType
from roost.home.layout import Home
from roost.link.multiplexer import Admit, Control, Enter, Evict, Evicted, Multiplexer
from roost.link.stream import Link, StreamLink
from roost.link.worker_config import WorkerConfig
from roost.runtimes.handle import greet
from roost.runtimes.process import ProcessRuntime
from roost.runtimes.runtime import Progress, Runtime, RuntimeSignals

_EVICTION_S = limits.PYTHON_STOP_S + 20.0  # a worker that takes longer is hung, for all its tenants


class SharedRuntime(Runtime):
    """Runs agents as tenants of one worker process, which lives for as long as it has any."""

    def __init__(self, home: Home, traits: RuntimeType, signals: RuntimeSignals) -> None:
        super().__init__(home, traits, signals)
        self._lingering: dict[str, str] = {}  # tenants that were stopped, and what still runs of them
        self._process = ProcessRuntime(home, runtimes.traits_of(runtimes.DEFAULT), signals)
        self._tenants: set[str] = set()
        self._multiplexer: Multiplexer | None = None
        self._pump: asyncio.Task[None] | None = None
        self._pid: int | None = None
        self._link_numbers = itertools.count()
        self._evictions: dict[str, asyncio.Future[bool]] = {}  # whether the worker answered
        self._lock = asyncio.Lock()

    async def find(self) -> list[str]:
        found = await super().find()
        self._tenants.update(found)
        await self._end_unless_needed()
        return found

    async def start(self, agent_id: str, worker_config: WorkerConfig, progress: Progress) -> None:
        await self.stop(agent_id)
        async with self._lock:
            if not await self._connect_shared():
                await self._end()
                await self._process.start(
                    SHARED, WorkerConfig(runtime=SHARED, idle_seconds=0, outputs=self._home.run), progress
                )
            self._tenants.add(agent_id)
            if multiplexer := await self._connect_shared():
                multiplexer.send(Admit(agent_id, worker_config.outputs, worker_config.idle_seconds))

    async def connect(self, agent_id: str) -> Link | None:
        async with self._lock:
            if not (multiplexer := await self._connect_shared()):
                return None
            multiplexer.send(Enter(agent_id, number := next(self._link_numbers)))
            return multiplexer.lane(number)

    async def stop(self, agent_id: str) -> str | None:
        if agent_id not in self._tenants:
            return None
        await self._evict(agent_id)
        if agent_id not in self._lingering:
            self._tenants.discard(agent_id)
        await self._end_unless_needed()
        if lingering := self._lingering.get(agent_id):
            fix = f"wait for it, or end the worker that it shares, with all its agents: `kill {self._pid}`"
            raise BlockedError(f"its code has not stopped ({lingering}); {fix}")
        self._tenants.discard(agent_id)
        await asyncio.to_thread(self._remove_files, agent_id)
        return None

    async def pid_of(self, agent_id: str) -> int | None:
        return self._pid

    def lingering(self, agent_id: str) -> str | None:
        return self._lingering.get(agent_id)

    async def _connect_shared(self) -> Multiplexer | None:
        """Returns the connection to the shared worker, opening it if need be. The caller holds the lock."""
        if not self._multiplexer and (greeted := await greet(self._process, SHARED)):
            link, _ = greeted
            assert isinstance(link, StreamLink)
            self._pid = await self._process.pid_of(SHARED)
            self._multiplexer = Multiplexer(link)
            self._pump = asyncio.create_task(self._listen(self._multiplexer))
        return self._multiplexer

    async def _listen(self, multiplexer: Multiplexer) -> None:
        await multiplexer.pump(self._on_control_frame)
        self._multiplexer = None
        for eviction in self._evictions.values():
            if not eviction.done():
                eviction.set_result(False)
        for agent_id in list(self._lingering):
            self._signals.stoppable.emit(agent_id)

    def _on_control_frame(self, frame: Control) -> None:
        if not isinstance(frame, Evicted):
            return
        if frame.lingering:
            self._lingering[frame.agent_id] = frame.lingering
        elif self._lingering.pop(frame.agent_id, None):
            self._signals.stoppable.emit(frame.agent_id)
        if (eviction := self._evictions.get(frame.agent_id)) and not eviction.done():
            eviction.set_result(True)

    async def _evict(self, agent_id: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EVICTION_S):
                while multiplexer := await self._connect_or_end():
                    if (eviction := self._evictions.get(agent_id)) is None or eviction.done():
                        eviction = self._evictions[agent_id] = asyncio.get_running_loop().create_future()
                        multiplexer.send(Evict(agent_id))
                    if await asyncio.shield(eviction):
                        self._evictions.pop(agent_id, None)
                        return
                return
        async with self._lock:
            await self._end()

    async def _connect_or_end(self) -> Multiplexer | None:
        """Takes the lock and connects. If nothing answers, it ends what is left of the worker."""
        async with self._lock:
            if not (multiplexer := await self._connect_shared()):
                await self._end()
            return multiplexer

    async def _end_unless_needed(self) -> None:
        async with self._lock:
            if len(self._tenants) <= len(self._lingering):
                await self._end()

    async def _end(self) -> None:
        await self._process.stop(SHARED)
        if self._multiplexer and self._pump:
            self._multiplexer.channel.close()
            await self._pump
        self._evictions.clear()
        released, self._lingering = self._lingering, {}
        for agent_id in released:
            self._signals.stoppable.emit(agent_id)

    def _remove_files(self, agent_id: str) -> None:
        for leftover in (self._home.hook_socket(agent_id), self._record_path(agent_id)):
            Path(leftover).unlink(missing_ok=True)
