"""The `docker` runtime."""

from roost.core.plans import Plan
from roost.home.layout import Home
from roost.link.channel import Channel
from roost.runtimes.runtime import Progress


class DockerRuntime:
    def __init__(self, home: Home) -> None:
        self._home = home

    async def find(self) -> list[str]:
        raise NotImplementedError

    async def start(self, agent_id: str, plan: Plan, progress: Progress) -> None:
        raise NotImplementedError

    async def connect(self, agent_id: str) -> Channel | None:
        raise NotImplementedError

    async def stop(self, agent_id: str) -> str | None:
        raise NotImplementedError

    async def pid_of(self, agent_id: str) -> int | None:
        raise NotImplementedError
