"""Tracks which versions of files a chat has read or written, from its events."""

from collections import deque

from roost.core import events as e
from roost.core.driver import Logged
from roost.core.jobs import Basis, Seen
from roost.core.tools import effect_of

_MAX_COMMANDS = 50


class SeenFiles:
    """The file versions that the model has seen, and when its recent commands ran."""

    def __init__(self) -> None:
        self._known: dict[str, Seen] = {}
        self._just_read: dict[str, Seen] = {}  # by the last reply, whose other calls were made without them
        self._commands: deque[tuple[float, float]] = deque(maxlen=_MAX_COMMANDS)
        self._started_at = 0.0

    def apply(self, logged: Logged) -> None:
        match logged.payload:
            case e.ModelReplied():
                self._known |= self._just_read
                self._just_read = {}
            case e.ToolStarted():
                self._started_at = logged.time
            case e.ToolFinished(name=name, seen=Seen() as seen) if effect_of(name) == "read":
                known = self._just_read.get(seen.path) or self._known.get(seen.path)
                if not (known and known.whole and known.version == seen.version):
                    self._just_read[seen.path] = seen
            case e.ToolFinished(seen=Seen() as seen):
                self._known[seen.path] = seen
                self._just_read.pop(seen.path, None)
            case e.ToolFinished(name=name) if self._started_at and effect_of(name) == "run":
                self._commands.append((self._started_at, logged.time))
        if isinstance(logged.payload, e.ToolFinished):
            self._started_at = 0.0

    def basis(self, approved: str | None = None) -> Basis:
        """Includes every file, since only an isolated agent's worker can tell where a path leads."""
        return Basis(tuple(self._known.values()), tuple(self._commands), approved)
