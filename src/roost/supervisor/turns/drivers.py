"""The interface through which the scheduler and the runner use every kind of agent."""

from collections.abc import Mapping
from typing import Protocol

from roost.core.driver import Turn, TurnOutcome
from roost.core.spec import Spec
from roost.core.state import Hold
from roost.store.rows import MessageRow


class Driver(Protocol):
    """Runs the turns of one or more kinds of agent. A `head` is the first open message of a chat."""

    def blocked_on(self, head: MessageRow) -> Hold | None:
        """Returns what the message waits for, as far as the driver knows, to show to people."""

    def must_wait(self, head: MessageRow) -> bool:
        """Whether it is pointless to give the message a slot now. Whatever ends the wait has to wake its chat."""

    async def prepare(self, head: MessageRow) -> bool:
        """Gets ready for the message, once it has a slot. False leaves it queued until its chat is woken."""

    def reads_prose(self, agent_id: str, spec: Spec) -> bool:
        """Whether a message's text may hold words that its sender did not write: Roost's, or another agent's."""

    async def run(self, turn: Turn) -> TurnOutcome | None:
        """Goes on from the turn's last event. Starting, resuming and recovering are all this one call.

        None means that the outcome is in the log already.
        """

    def halt(self, agent_id: str) -> None:
        """Ends whatever goes on between the turns of an agent that has been stopped or removed."""


Drivers = Mapping[str, Driver]  # by kind
