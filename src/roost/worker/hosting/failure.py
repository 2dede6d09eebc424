"""What becomes of a message whose program has failed it."""

import time
from collections.abc import Mapping
from typing import NamedTuple, Self

from roost.core import failures
from roost.core.events import MessageEnded
from roost.core.text import clipped
from roost.worker.hosting.outbox import Outbox
from roost.worker.hosting.resets import reset_time, zone_of

_ERROR_CHARS = 2000


class Failure(NamedTuple):
    """A turn's failure, in its program's words. With no `kind`, the task itself failed."""

    said: str
    kind: failures.Kind | None = None
    free: bool = False  # the call that failed cannot have been billed
    until: float | None = None  # the end of a limit, where the program gives it as a number

    @classmethod
    def of_call(cls, said: str, code: object = None, until: float | None = None) -> Self:
        """Classify the failure of a model call, and of nothing else. `code` is the program's name for it."""
        words = clipped(f"{said}\n{code or ''}", 10 * _ERROR_CHARS)
        return cls(said, failures.classify(words), failures.is_free(words), until)

    def ending(self, reply: str | None, env: Mapping[str, str], error: str | None = None) -> MessageEnded:
        """Return the message's ending. `env` is the program's environment, and `error` replaces its own words."""
        said = clipped(self.said, _ERROR_CHARS)
        if self.kind == "output_limit":
            return MessageEnded("limit", reply, f"its reply was cut off ({said}); send 'go on'")
        if not (cause := failures.cause_of(self.kind)):
            return MessageEnded("failed", reply, error or said)
        now = time.time()
        until = self.until if self.until and self.until > now else reset_time(said, now, zone_of(env))
        return MessageEnded("failed", reply, error or said, outage=failures.Outage(cause, until))


def undelivered(outbox: Outbox, why: str, *, resume_failed: bool = False) -> MessageEnded:
    """End a message that never reached the program. `resume_failed`: it had begun in a conversation now lost."""
    outbox.note_nothing_spent()
    return MessageEnded("interrupted" if resume_failed else "failed", error=why)
