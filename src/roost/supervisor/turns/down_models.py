"""Remembers which models are down, for the agents that go on with a fallback instead of waiting.

It has no timer. Once a model's next try is due, the first agent to take a step is its probe. A new supervisor starts
with no model down.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from roost.core.failures import ModelDown, Outage
from roost.core.models import Endpoint
from roost.supervisor.log import waits


@dataclass
class _Failures:
    outage: Outage
    error: str
    in_a_row: int = 0
    next_try: float = 0.0
    has_a_probe: bool = False


class DownModels:
    """Implements `core.driver.ModelHealth`. The callbacks reach the chats that wait, and take a service's id."""

    def __init__(self, has_a_probe: Callable[[str], bool], on_recovery: Callable[[str], None]) -> None:
        self._has_a_probe = has_a_probe
        self._on_recovery = on_recovery
        self._down: dict[str, _Failures] = {}  # by service

    def down(self, endpoint: Endpoint) -> ModelDown | None:
        if not (self._down and (known := self._down.get(service := endpoint.service))):
            return None
        return ModelDown(known.outage, known.error, known.next_try, known.has_a_probe or self._has_a_probe(service))

    def note_failure(self, endpoint: Endpoint, outage: Outage, error: str) -> None:
        known, now = self._down.setdefault(endpoint.service, _Failures(outage, error)), time.time()
        known.outage, known.error = outage, error
        known.in_a_row += now >= known.next_try  # calls that fail together count once
        known.next_try = max(outage.until or 0.0, now + waits.delay_after(known.in_a_row, hosted=False))

    @contextlib.contextmanager
    def probing(self, endpoint: Endpoint) -> Iterator[None]:
        if known := self._down.get(endpoint.service):
            known.has_a_probe = True
        try:
            yield
        finally:
            if known:
                known.has_a_probe = False

    def note_recovery(self, endpoint: Endpoint) -> None:
        self._on_recovery(endpoint.service)

    def forget(self, service: str) -> None:
        self._down.pop(service, None)

    def try_now(self, services: Iterable[str]) -> None:
        for known in filter(None, map(self._down.get, services)):
            known.outage, known.next_try = Outage(known.outage.cause), 0.0
