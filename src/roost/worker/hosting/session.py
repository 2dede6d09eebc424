"""The interface that each kind of hosted program implements."""

import time
from abc import ABC, abstractmethod
from typing import Protocol

from roost.core.errors import RoostError
from roost.core.events import MessageEnded, ProgramExited
from roost.core.state import UNTIL_WITHDRAWN, Report
from roost.link.hosting import Decide, Deliver, FromViewer, ProgramStatus, Query
from roost.worker.hosting.failure import undelivered
from roost.worker.hosting.outbox import Outbox


class HostedSession(Protocol):
    """One run of a program. It is constructed with `(open_frame, outbox, children)`, which must not raise.

    From the start it keeps `outbox.set_status` current, and notes its program's start, its exit, its conversation's id,
    its tool calls and its requests. A program that cannot be started counts as one that has exited.
    """

    async def run_turn(self, delivery: Deliver) -> MessageEnded:
        """Deliver one message and wait for its turn to end. If the program has exited, say so, with its last output.

        When cancelled, interrupt the program before letting the cancellation pass, and take no more than 10 s over it.
        """

    def decide(self, decision: Decide) -> None: ...

    async def answer(self, query: Query) -> dict[str, object]:
        """Answer a query, such as for the screen. Raises RoostError."""

    def view(self, frame: FromViewer) -> None: ...

    def close(self) -> None:
        """Release resources. The program has exited, and another run is about to take its place."""


class InProcessSession(ABC):
    """A session whose program runs in the worker's own process."""

    @abstractmethod
    async def finish(self) -> str | None:
        """Stop the program and wait a limited time. Return a description of what still runs, if anything."""

    @abstractmethod
    async def gone(self) -> None:
        """Wait until nothing of the program runs any more."""


class Unstartable:
    """Stands in for a session that could not even be set up."""

    def __init__(self, why: str, outbox: Outbox) -> None:
        self._why = why
        self._outbox = outbox
        outbox.note(ProgramExited(why))
        set_exited_status(outbox, why, time.monotonic())

    async def run_turn(self, delivery: Deliver) -> MessageEnded:
        return undelivered(self._outbox, self._why)

    def decide(self, decision: Decide) -> None:
        """Do nothing, as there are no requests."""

    async def answer(self, query: Query) -> dict[str, object]:
        raise RoostError("unavailable", self._why)

    def view(self, frame: FromViewer) -> None:
        """Do nothing, as there is no terminal."""

    def close(self) -> None:
        """Do nothing, as there is nothing to release."""


def set_exited_status(outbox: Outbox, how: str, at: float) -> None:
    report = Report("integration:process", "exited", at, UNTIL_WITHDRAWN, detail=how)
    outbox.set_status(ProgramStatus(reports=[report], running=False, may_sleep=True))
