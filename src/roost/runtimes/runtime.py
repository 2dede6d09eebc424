"""What every runtime does. An agent has at most one worker, which goes by the agent's id."""

from collections.abc import Callable
from typing import Protocol

from roost.core.errors import BlockedError
from roost.link.stream import Link
from roost.link.worker_config import WorkerConfig

Progress = Callable[[str], None]  # told what a slow start is doing, or nothing once that is over


class StartAbandoned(BlockedError):
    """A wait was given up, which says nothing about the worker."""


class VolumeLost(BlockedError):
    """An agent's volume was deleted by someone else."""


class Runtime(Protocol):
    async def find(self) -> list[str]:
        """The agents whose worker has been started and not yet confirmed gone."""

    async def start(self, agent_id: str, plan: WorkerConfig, progress: Progress) -> None:
        """Start a worker, once anything that is left of an earlier one is gone. Raises Obstacle or RoostError."""

    def abandon(self, agent_id: str) -> None:
        """Make a start or a `connect` that may yet take long, such as one that builds an image, raise Obstacle now."""

    async def connect(self, agent_id: str) -> Link | None:
        """None if nothing answers. While a network keeps that from being known, it waits, or raises Abandoned."""

    async def stop(self, agent_id: str) -> str | None:
        """Return once the worker and everything that it started are gone. Raises RoostError if that is not certain.

        If it had ended by itself, and the runtime knows why, this gives the cause.
        """

    async def pid_of(self, agent_id: str) -> int | None:
        """On this machine, if it is there. What a worker says of itself is not believed."""
