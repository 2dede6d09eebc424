"""All runtimes as one. An agent has at most one worker among them."""

import asyncio
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from roost.core.spec import SHARED_RUNTIMES
from roost.home.layout import Home
from roost.link.stream import Link
from roost.link.worker_config import CONTAINER_TRACE, POD_TRACE, PROCESS_TRACE, SHARED, TENANT_TRACE, WorkerConfig
from roost.runtimes.process import ProcessRuntime
from roost.runtimes.runtime import Progress, Runtime

if TYPE_CHECKING:
    from roost.runtimes.kubernetes.runtime import KubernetesRuntime
    from roost.runtimes.shared import SharedRuntime


class Runtimes:
    """`find` comes first. From then on it knows of every worker, since its caller holds the home's lock."""

    def __init__(self, home: Home, on_doubt: Callable[[str, str], object] = lambda agent_id, why: None) -> None:
        self.on_release: Callable[[str], object] = lambda agent_id: None  # it is worth stopping again
        self._home = home
        self._on_doubt = on_doubt
        self._process = ProcessRuntime(home)
        self._holders: dict[str, Runtime] = {}

    @cached_property
    def _docker(self) -> Runtime:
        from roost.runtimes.docker import DockerRuntime

        return DockerRuntime(self._home)

    @cached_property
    def kubernetes(self) -> "KubernetesRuntime":
        from roost.runtimes.kubernetes.runtime import KubernetesRuntime

        return KubernetesRuntime(self._home, lambda agent_id: self.on_release(agent_id), self._on_doubt)

    @cached_property
    def _shared(self) -> "SharedRuntime":
        from roost.runtimes.shared import SharedRuntime

        return SharedRuntime(self._home, self._process, lambda agent_id: self.on_release(agent_id))

    @property
    def lingering(self) -> Mapping[str, str]:
        """The agents that were stopped but could not be killed, each with what still runs of it."""
        return self._shared.lingering if "_shared" in vars(self) else {}

    def doubt_about(self, agent_id: str) -> str | None:
        """Why it is not known what its worker is doing."""
        return self.kubernetes.doubt_about(agent_id) if "kubernetes" in vars(self) else None

    async def has_volumes(self) -> bool:
        """Whether it is worth loading the runtime that keeps them."""
        return await asyncio.to_thread(os.path.isdir, self._home.volumes)

    async def close(self) -> None:
        if "kubernetes" in vars(self):
            await self.kubernetes.close()

    async def find(self) -> list[str]:
        names = await asyncio.to_thread(os.listdir, self._home.run)
        traces = {os.path.splitext(name)[1] for name in names}
        runtimes: list[Runtime] = [self._process]
        runtimes += [self._docker] if CONTAINER_TRACE in traces else []
        runtimes += [self.kubernetes] if POD_TRACE in traces else []
        runtimes += [self._shared] if TENANT_TRACE in traces or SHARED + PROCESS_TRACE in names else []
        for runtime in runtimes:
            self._holders |= dict.fromkeys(await runtime.find(), runtime)
        self._holders.pop(SHARED, None)
        return list(self._holders)

    async def start(self, agent_id: str, plan: WorkerConfig, progress: Progress) -> None:
        await self.stop(agent_id)
        runtime: Runtime = self._process
        if plan.runtime == "docker":
            runtime = self._docker
        elif plan.runtime == "kubernetes":
            runtime = self.kubernetes
        elif plan.runtime in SHARED_RUNTIMES:
            runtime = self._shared
        self._holders[agent_id] = runtime
        await runtime.start(agent_id, plan, progress)

    def abandon(self, agent_id: str) -> None:
        if holder := self._holders.get(agent_id):
            holder.abandon(agent_id)

    async def connect(self, agent_id: str) -> Link | None:
        return await holder.connect(agent_id) if (holder := self._holders.get(agent_id)) else None

    async def stop(self, agent_id: str) -> str | None:
        if not (holder := self._holders.get(agent_id)):
            return None
        cause = await holder.stop(agent_id)
        self._holders.pop(agent_id, None)
        return cause

    async def pid_of(self, agent_id: str) -> int | None:
        return await holder.pid_of(agent_id) if (holder := self._holders.get(agent_id)) else None
