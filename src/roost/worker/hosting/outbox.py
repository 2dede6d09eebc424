"""What a hosted program has to tell the supervisor, kept for as long as there is none to tell."""

import time
from collections import deque
from collections.abc import Callable

import msgspec

from roost.core import events as e
from roost.core import limits
from roost.link.channel import Channel
from roost.link.frames import Dropped
from roost.link.hosting import Delta, FromHost, Note, Open, Standing


class Outbox:
    def __init__(self, channel: Channel | None) -> None:
        self.message: str | None = None  # the one being worked on, which notes are attributed to
        self.standing: Standing | None = None
        self.on_standing: Callable[[], None] = lambda: None
        self._channel = channel
        self._notes: deque[Note] = deque()
        self._count = 0
        self._opened = self._fingerprint = ""

    @property
    def holds_notes(self) -> bool:
        return bool(self._notes)

    @property
    def congested(self) -> bool:
        return self._channel is None or self._channel.backlog > limits.VIEWER_BACKLOG_BYTES

    def note(self, fact: e.Fact) -> None:
        """It reaches the log once, in order, whatever happens to the supervisor."""
        if len(self._notes) >= limits.HELD_NOTES and isinstance(fact, e.ToolStarted | e.ToolFinished):
            return
        self._count += 1
        self._notes.append(Note(self._count, self.message, fact.type, msgspec.json.encode(fact)))
        self.send(self._notes[-1])

    def stand(self, standing: Standing) -> None:
        """Cheap when nothing has changed."""
        if standing != self.standing:
            self.standing = standing
            self._send_standing()
            self.on_standing()

    def stream(self, offset: int, text: str) -> None:
        """A piece of the reply being written. Offsets start again after each ModelReplied."""
        if self.message and not self.congested:
            self.send(Delta(self.message, offset, text))

    def send(self, frame: FromHost | Dropped) -> None:
        if self._channel:
            self._channel.send(frame)

    def confirm(self, opening: Open, *, started: bool) -> None:
        self._opened = opening.id
        self._fingerprint = opening.fingerprint if started else self._fingerprint
        self._send_standing()

    def acknowledge(self, number: int) -> None:
        while self._notes and self._notes[0].number <= number:
            self._notes.popleft()

    def connect(self, channel: Channel | None) -> None:
        self._channel = channel
        for note in self._notes:
            self.send(note)
        self._send_standing()

    def _send_standing(self) -> None:
        if self.standing:
            self.send(
                msgspec.structs.replace(
                    self.standing, opened=self._opened, fingerprint=self._fingerprint, now=time.monotonic()
                )
            )
