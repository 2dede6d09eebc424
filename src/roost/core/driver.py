"""The contract between the supervisor and a driver, which runs the turns of one kind of agent."""

from collections.abc import Collection
from typing import Protocol

from roost.core.events import Fact, MessageBlocked, MessageEnded, RequestOpened, Setup
from roost.core.jobs import Job, Result

# How a stretch of work comes to rest. All but the first leave the message open, with no task behind it.
Rest = MessageEnded | MessageBlocked | RequestOpened


class WorkerGone(Exception):
    """The worker, and every process that it started, is known to have ended."""


class Worker(Protocol):
    @property
    def incarnation(self) -> str: ...

    async def run(self, job: Job) -> Result:
        """Outlasts a lost link. Raises WorkerGone."""

    def acknowledge(self, job_id: str) -> None:
        """The result is on disk, so the worker may forget it."""


class Turn(Protocol):
    """One running message."""

    message_id: str
    agent_id: str
    setup: Setup  # as it was when the message started, but for a model that was set while it waited for a key
    activity: str | None  # the driver keeps this current, for listings

    async def history(self, kinds: Collection[type[Fact]]) -> list[Fact]:
        """The chat's events of these kinds, oldest first."""

    async def record(self, *facts: Fact) -> None:
        """Returns once they are on disk, all or none."""

    def stream(self, offset: int, text: str) -> None:
        """Show whoever is watching a piece of the reply being written. It is not stored."""

    def seconds_left(self) -> float: ...

    async def worker(self) -> Worker:
        """The agent's worker, started if need be."""


class Driver(Protocol):
    async def run(self, turn: Turn) -> Rest | None:
        """Go on from the turn's last event. Starting, resuming and recovering are all this one call.

        None means that how it came to rest is in the log already.
        """
