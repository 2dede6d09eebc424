"""Those who follow the screen in colour. Each time that one asks, it is sent the next screen that differs."""

import msgspec

from roost.link.hosting import Shown
from roost.worker.hosting.outbox import Outbox
from roost.worker.terminal.emulator import Emulator


class Watchers:
    """The clients that follow the screen in colour.

    Each time that one asks, it is sent the next screen that differs.
    """

    def __init__(self, emulator: Emulator, outbox: Outbox) -> None:
        self._emulator = emulator
        self._outbox = outbox
        self._waiting: set[str] = set()
        self._last_sent: dict[str, bytes] = {}

    def ask(self, viewer: str) -> None:
        self._waiting.add(viewer)

    def leave(self, viewer: str) -> None:
        """Remove a watcher, or all of them if the name is empty."""
        for gone in [viewer] if viewer else [*self._waiting, *self._last_sent]:
            self._waiting.discard(gone)
            self._last_sent.pop(gone, None)

    def show(self) -> None:
        if not self._waiting:
            return
        screen = msgspec.json.encode(self._emulator.styled())
        for viewer in [viewer for viewer in self._waiting if self._last_sent.get(viewer) != screen]:
            self._waiting.remove(viewer)
            self._last_sent[viewer] = screen
            self._outbox.send(Shown(viewer, screen))
