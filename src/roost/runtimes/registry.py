"""Loads each runtime on first use, and knows which one has each agent's worker."""

import asyncio
import os
from pkgutil import resolve_name

from roost.core import runtimes
from roost.core.runtimes import RUNTIMES, SHARED, RuntimeType
from roost.home.layout import Home
from roost.link.stream import Link
from roost.link.worker_config import WorkerConfig
from roost.runtimes.runtime import Progress, Runtime, RuntimeSignals


class Runtimes:
    """Routes each call to the runtime that has the agent's worker.

    Call `find` first. From then on it knows every worker, since its caller holds the home's lock.
    """

    def __init__(self, home: Home) -> None:
        self.signals = RuntimeSignals()
        self._home = home
        self._loaded: dict[str, Runtime] = {}  # by factory
        self._holders: dict[str, Runtime] = {}  # by agent

    def holder_of(self, agent_id: str) -> Runtime | None:
        """Returns the runtime in which the agent has a worker that is not confirmed gone."""
        return self._holders.get(agent_id)

    async def find(self) -> list[str]:
        """Returns the agents that have a worker. Only the runtimes that have records are loaded."""
        records = await asyncio.to_thread(os.listdir, self._home.run)
        suffixes = {os.path.splitext(name)[1] for name in records}
        has_shared_worker = SHARED + runtimes.traits_of(runtimes.DEFAULT).record_suffix in records
        in_use: dict[str, RuntimeType] = {}  # runtimes with the same kind of record can take over each other's workers
        for traits in RUNTIMES.values():
            if traits.record_suffix in suffixes or (traits.shares and has_shared_worker):
                in_use.setdefault(traits.record_suffix, traits)
        for runtime in map(self._load, in_use.values()):
            self._holders |= dict.fromkeys(await runtime.find(), runtime)
        self._holders.pop(SHARED, None)
        return list(self._holders)

    async def start(self, agent_id: str, worker_config: WorkerConfig, progress: Progress) -> None:
        await self.stop(agent_id)
        runtime = self._holders[agent_id] = self._load(RUNTIMES[worker_config.runtime])
        await runtime.start(agent_id, worker_config, progress)

    def abandon(self, agent_id: str) -> None:
        if holder := self._holders.get(agent_id):
            holder.abandon(agent_id)

    async def connect(self, agent_id: str) -> Link | None:
        return await holder.connect(agent_id) if (holder := self._holders.get(agent_id)) else None

    async def pid_of(self, agent_id: str) -> int | None:
        return await holder.pid_of(agent_id) if (holder := self._holders.get(agent_id)) else None

    async def stop(self, agent_id: str) -> str | None:
        if not (holder := self._holders.get(agent_id)):
            return None
        cause = await holder.stop(agent_id)
        self._holders.pop(agent_id, None)
        return cause

    async def volumes(self) -> dict[str, Runtime]:
        """Returns the agents that have a volume, each with the runtime that keeps it."""
        if not await asyncio.to_thread(os.path.isdir, self._home.volumes):
            return {}
        with_volumes = [self._load(traits) for traits in RUNTIMES.values() if not traits.shares_disk]
        return {agent_id: runtime for runtime in with_volumes for agent_id in await runtime.volumes()}

    async def close(self) -> None:
        for runtime in self._loaded.values():
            await runtime.close()

    def _load(self, traits: RuntimeType) -> Runtime:
        if traits.factory not in self._loaded:
            self._loaded[traits.factory] = resolve_name(traits.factory)(self._home, traits, self.signals)
        return self._loaded[traits.factory]
