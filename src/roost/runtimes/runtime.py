"""What every runtime does. An agent has at most one worker, which goes by the agent's id."""

from typing import Protocol

from roost.link.channel import Channel


class Runtime(Protocol):
    async def find(self) -> list[str]:
        """The agents whose worker has been started and not yet confirmed gone."""

    async def start(self, agent_id: str, idle_seconds: float) -> None:
        """Start a worker, once anything that is left of an earlier one is gone. Raises RoostError."""

    async def connect(self, agent_id: str) -> Channel | None:
        """None if nothing answers."""

    async def stop(self, agent_id: str) -> None:
        """Return once the worker and everything that it started are gone. Raises RoostError if that is not certain."""
