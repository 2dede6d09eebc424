"""What a worker knows of its program's calls through the gateway."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from roost.core import events as e
from roost.core.failures import Cause, Outage
from roost.core.models import Usage
from roost.link.tunnel_frames import CallStatus

_Event = TypeVar("_Event", bound=e.EventData)


class GatewayCalls:
    """Knows which models the gateway has counted, whether a call is held, and how the last one went."""

    def __init__(self) -> None:
        self.models: set[str] = set()  # of the program's current run
        self.trouble: Cause | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._held: set[object] = set()

    @property
    def any_is_held(self) -> bool:
        return bool(self._held)

    def update(self, connection: object, status: CallStatus) -> None:
        self.models.add(status.model)
        self.trouble = status.trouble
        self.set_held(connection, status.is_held)

    def set_held(self, connection: object, is_held: bool) -> None:
        (self._held.add if is_held else self._held.discard)(connection)
        self.on_change()

    def without_counted_usage(self, event: _Event, *, pays_for_more: bool) -> _Event:
        """Zeroes the usage in a program's own report, unless it names a model that the gateway has not carried.

        With `pays_for_more` than models, a report of dollars alone stands too.
        """
        if not (self.models and isinstance(event, e.UsageReported | e.ModelReplied)):
            return event
        named = event.model if isinstance(event, e.UsageReported) else None
        if named and not named.endswith(tuple(self.models)):  # it may begin with a provider
            return event
        if pays_for_more and not named and event.usage in (None, Usage(0, 0)):
            return event
        return replace(event, usage=Usage(0, 0), cost_usd=0.0)

    def explained(self, ended: e.MessageEnded) -> e.MessageEnded:
        """Blames the service for a failure that follows a call which it failed, whatever the program's own words."""
        is_unexplained = ended.status == "failed" and not (ended.outage or ended.cause)
        return replace(ended, outage=Outage(self.trouble)) if self.trouble and is_unexplained else ended
