"""The base class of runtimes. An agent has at most one worker, which goes by the agent's id."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from roost.core import runtimes
from roost.core.errors import BlockedError
from roost.core.signal import Signal
from roost.home.layout import Home
from roost.home.ownership import agents_in
from roost.link.stream import Link
from roost.link.worker_config import WorkerConfig

Progress = Callable[[str], None]  # called with what a slow start is waiting for, and with "" once that is over


class StartAbandoned(BlockedError):
    """A wait for a worker was abandoned, which says nothing about the worker itself."""


class VolumeLost(BlockedError):
    """An agent's volume was deleted by someone else."""


class RuntimeSignals:
    """What runtimes report between calls, each time with an agent's id."""

    def __init__(self) -> None:
        self.stoppable: Signal[str] = Signal()  # a worker that would not stop is worth stopping again
        self.in_doubt: Signal[str, str] = Signal()  # the state of a worker has become unknown, and why


class Runtime(ABC):
    """Starts, reaches and stops workers in one way. Each subclass has a row in `core/runtimes.py`.

    A subclass writes a file at `_record_path` before it starts a worker, and removes it once the worker is gone, so
    that no crash loses track of one. To run a worker on this machine under another program, subclass ProcessRuntime.
    """

    def __init__(self, home: Home, traits: runtimes.RuntimeType, signals: RuntimeSignals) -> None:
        self._home = home
        self._traits = traits
        self._signals = signals

    @abstractmethod
    async def start(self, agent_id: str, worker_config: WorkerConfig, progress: Progress) -> None:
        """Start a worker, once anything that is left of an earlier one is gone. Raises BlockedError or RoostError."""

    @abstractmethod
    async def connect(self, agent_id: str) -> Link | None:
        """Open a link to the worker, or return None if nothing answers.

        While the network keeps that from being known, it waits, or raises StartAbandoned.
        """

    @abstractmethod
    async def stop(self, agent_id: str) -> str | None:
        """Return once the worker and everything that it started are gone. Raises RoostError if that is not certain.

        If it had ended by itself, and the runtime knows why, this gives the cause.
        """

    async def find(self) -> list[str]:
        """The agents whose worker has been started and not yet confirmed gone."""
        return await asyncio.to_thread(agents_in, self._home.run, self._traits.record_suffix)

    def abandon(self, agent_id: str) -> None:
        """Make a start or a `connect` that may take long, such as one that builds an image, raise BlockedError now."""
        return

    async def pid_of(self, agent_id: str) -> int | None:
        """The worker's process id, if it is on this machine. What a worker says of itself is not believed."""
        return None

    def container_of(self, agent_id: str, incarnation: str) -> str | None:
        """The name by which a person finds the worker's container or pod."""
        return None

    def lingering(self, agent_id: str) -> str | None:
        """What still runs of a worker that was stopped but could not be killed."""
        return None

    def doubt_about(self, agent_id: str) -> str | None:
        """Why the state of the worker is unknown, such as a cluster that does not answer."""
        return None

    async def volumes(self) -> list[str]:
        """The agents for which it keeps a volume."""
        return []

    async def release_volume(self, agent_id: str) -> None:
        """Delete the agent's volume, if it keeps one."""
        return

    async def close(self) -> None:
        """Close connections and end tasks. Workers keep running."""
        return

    def _record_path(self, agent_id: str) -> Path:
        return Path(self._home.run, agent_id + self._traits.record_suffix)
