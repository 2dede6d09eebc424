"""What a kind of hosted program has to do."""

from typing import Protocol

from roost.core.events import MessageEnded
from roost.link.hosting import Decide, Leave, Query, Typed, View


class Session(Protocol):
    """One run of a program. It is made with `(opening, outbox, children, directory)`, and must not raise then.

    From the start it keeps `outbox.stand` current, and notes its program's start, its exit, its conversation's id, its
    tool calls and its requests. A program that cannot be started counts as one that has exited.
    """

    async def converse(self, text: str) -> MessageEnded:
        """Deliver one message and see its turn through. If the program has exited, say so, with its last output.

        When cancelled, interrupt the program before letting the cancellation pass, and take no more than 10 s over it.
        """

    def decide(self, decision: Decide) -> None: ...

    async def answer(self, query: Query) -> dict[str, object]:
        """Raises RoostError."""

    def view(self, frame: View | Typed | Leave) -> None: ...

    def close(self) -> None:
        """Its program has exited, and another run is about to take its place."""


def describe_exit(program: str, code: int) -> str:
    return f"{program} was killed by signal {-code}" if code < 0 else f"{program} exited with code {code}"


def describe_failure_to_start(program: str, directory: str, error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError) and error.filename != directory:
        return f"cannot start {program}: it was not found on the agent's PATH; install it, or give its full path"
    return f"cannot start {program} in {directory}: {getattr(error, 'strerror', error)}"
