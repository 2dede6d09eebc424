"""Declines what a CLI offers at a limit: another model, a dearer plan, or to go on later by itself."""

import time

from roost.worker.hosting.outbox import Outbox
from roost.worker.terminal.console import Console

_DEAF_S = 0.5  # CLIs ignore keys while a dialog is new
_DISMISS_TAKES_S = 3.0  # a second Escape that came after the dialog had gone would mean something else
_DISMISS_TRIES = 3


class Offers:
    """Declines what a CLI offers at a limit: another model, a dearer plan, or to go on later by itself."""

    def __init__(self, console: Console, outbox: Outbox) -> None:
        self._console = console
        self._outbox = outbox
        self._message_at = 0.0  # when a message was last under way
        self._sighted_at = self._due_at = 0.0
        self._tries = 0

    def update(self) -> bool:
        """Dismiss an offer, and return whether none is left. One that follows a person's typing is left to them."""
        console, now = self._console, time.monotonic()
        if self._outbox.message:
            self._message_at = now
        sighting = console.evidence.sighting
        if not (sighting and sighting.rule.dismiss) or console.exit or console.typed_at > self._message_at:
            return True
        if self._sighted_at != console.evidence.sighted_at:
            self._sighted_at, self._due_at, self._tries = console.evidence.sighted_at, now + _DEAF_S, 0
        if now >= self._due_at:
            if self._tries == _DISMISS_TRIES:
                return True
            self._tries, self._due_at = self._tries + 1, now + _DISMISS_TAKES_S
            console.pty.write(console.encode(sighting.rule.dismiss))
        console.look_soon(self._due_at - now)
        return False
