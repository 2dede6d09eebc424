"""All runtimes as one. An agent has at most one worker among them."""

import asyncio
import os
from functools import cached_property

from roost.core.plans import Plan
from roost.home.layout import Home
from roost.link.channel import Channel
from roost.runtimes.process import ProcessRuntime
from roost.runtimes.runtime import Progress, Runtime

CONTAINER_TRACE = ".container"  # `run/ID.container` exists from before a container is made until it is gone


class Runtimes:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._process = ProcessRuntime(home)

    @cached_property
    def _docker(self) -> Runtime:
        from roost.runtimes.docker import DockerRuntime

        return DockerRuntime(self._home)

    async def find(self) -> list[str]:
        names = await asyncio.to_thread(os.listdir, self._home.run)
        has_containers = any(name.endswith(CONTAINER_TRACE) for name in names)
        return [*await self._process.find(), *(await self._docker.find() if has_containers else ())]

    async def start(self, agent_id: str, plan: Plan, progress: Progress) -> None:
        await (self._docker if plan.runtime == "docker" else self._process).start(agent_id, plan, progress)

    def abandon(self, agent_id: str) -> None:
        if "_docker" in vars(self):
            self._docker.abandon(agent_id)

    async def connect(self, agent_id: str) -> Channel | None:
        return await (await self._holding(agent_id)).connect(agent_id)

    async def stop(self, agent_id: str) -> str | None:
        return await (await self._holding(agent_id)).stop(agent_id)

    async def pid_of(self, agent_id: str) -> int | None:
        return await (await self._holding(agent_id)).pid_of(agent_id)

    async def _holding(self, agent_id: str) -> Runtime:
        contained = await asyncio.to_thread(os.path.exists, f"{self._home.run}/{agent_id}{CONTAINER_TRACE}")
        return self._docker if contained else self._process
