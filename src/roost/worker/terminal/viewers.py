"""Sends a terminal's screen to the people and clients that are following it."""

import msgspec

from roost.core.terminal import RESET_MODES
from roost.link.hosting import Shown, View
from roost.worker.hosting.outbox import Outbox
from roost.worker.terminal.emulator import ALTERNATE_SCREEN, Emulator

DEFAULT_SIZE = 120, 40


class Viewers:
    """The people who are attached to a terminal. All see one screen, as large as fits the smallest of them."""

    def __init__(self, emulator: Emulator, outbox: Outbox) -> None:
        self._emulator = emulator
        self._outbox = outbox
        self._sizes: dict[str, tuple[int, int]] = {}
        self._attached: set[str] = set()  # the rest have only asked for a size
        self._behind: set[str] = set()
        self._alternate = False

    def __bool__(self) -> bool:
        return bool(self._attached)

    @property
    def size(self) -> tuple[int, int]:
        sizes = self._sizes.values() or [DEFAULT_SIZE]
        return min(columns for columns, _ in sizes), min(rows for _, rows in sizes)

    @property
    def any_behind(self) -> bool:
        return bool(self._behind)

    def attach(self, view: View) -> None:
        self._sizes[view.viewer] = view.columns, view.rows
        if not view.styled:
            self._attached.add(view.viewer)
            self._behind.add(view.viewer)

    def leave(self, viewer: str) -> None:
        """Remove a viewer, or all of them if the name is empty."""
        for gone in [viewer] if viewer else list(self._sizes):
            self._sizes.pop(gone, None)
            self._attached.discard(gone)
            self._behind.discard(gone)

    def redraw_all(self) -> None:
        self._behind = set(self._attached)

    def show(self, data: bytes) -> None:
        """Pass on output that the emulator has just been fed."""
        if not self._attached:
            return
        # A viewer stays on its own alternate screen throughout, so that its user gets their screen back.
        switched = self._alternate != self._emulator.on_alternate_screen
        if switched or ALTERNATE_SCREEN.search(data) or b"\x1bc" in data or self._outbox.congested:
            self.redraw_all()
        for viewer in self._attached - self._behind:
            self._outbox.send(Shown(viewer, data))
        self.catch_up()

    def catch_up(self, *, even_mid_sequence: bool = False) -> None:
        """Send the whole screen to the viewers that are behind, once the link and the emulator allow it."""
        if self._behind and not self._outbox.congested and (even_mid_sequence or self._emulator.between_sequences):
            self._alternate = self._emulator.on_alternate_screen
            drawing = RESET_MODES + b"\x1b[H\x1b[2J" + self._emulator.redraw()
            while self._behind:
                self._outbox.send(Shown(self._behind.pop(), drawing))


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
