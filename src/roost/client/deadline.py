"""The time limit on every request that the current task or thread makes, on any connection."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

from roost.core import limits
from roost.core.errors import RoostError

# When time is up there are still receipts to fetch, and with a timeout of 0 everything happens after it.
ANSWER_GRACE_S = 5.0
START_GRACE_S = 10.0


class Deadline:
    """A time limit in seconds, or none."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._accepted: str | None = None
        self.missed = False  # a request has run out of time, so no other is made

    @cached_property
    def _at(self) -> float:
        """When time is up. It is counted from first use, so that reading a task from a slow pipe takes none of it."""
        return math.inf if self._seconds is None else time.monotonic() + max(0.0, self._seconds)

    def left(self) -> float | None:
        return None if self._seconds is None else max(0.0, self._at - time.monotonic())

    def has_passed(self, grace: float = 0.0) -> bool:
        return self._at + grace <= time.monotonic()

    def end(self, grace: float = ANSWER_GRACE_S) -> float:
        """Return the monotonic time at which to give up on something that begins now."""
        return max(self._at, time.monotonic()) + grace

    def shorten(self, timeout: float | None, grace: float = ANSWER_GRACE_S) -> float | None:
        """How long something that begins now may take: `timeout`, but at most `grace` more than is left."""
        if (left := self.left()) is None or left > limits.DURATION_S:  # a socket takes no timeout of any size
            return timeout
        return left + grace if timeout is None else min(timeout, left + grace)

    def note_accepted(self, message_id: str) -> None:
        if self._seconds is not None:  # all callers share the one unlimited deadline
            self._accepted = message_id

    def failure(self, cause: str, delivery: str | None = None) -> RoostError:
        """Return the error for a supervisor that gave no answer. `delivery` says what became of the message sent."""
        if not delivery and self._accepted:
            delivery = f"The message was accepted and is kept; `roost wait {self._accepted}`"
        words = f"{cause}. {delivery}" if delivery else cause
        if not self.has_passed():
            return RoostError("unavailable", words)
        self.missed = True
        return RoostError("timed_out", f"timed out: {words}")


_NONE = Deadline(None)
_current = ContextVar("deadline", default=_NONE)


def current() -> Deadline:
    return _current.get()


@contextmanager
def within(seconds: float | None) -> Iterator[Deadline]:
    """Put a limit in force, unless the one that is in force ends no later."""
    left = current().left()
    is_sooner = seconds is not None and (left is None or seconds < left)
    token = _current.set(Deadline(seconds) if is_sooner else current())
    try:
        yield current()
    finally:
        _current.reset(token)
