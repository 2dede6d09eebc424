"""What a chat knows of the files that it has read or written, folded from its events."""

from collections import deque

from roost.core import events as e
from roost.core.driver import Logged
from roost.core.jobs import Basis, Seen
from roost.core.tools import effect_of

_COMMANDS = 50


class SeenFiles:
    def __init__(self) -> None:
        self._known: dict[str, Seen] = {}
        self._unheard: dict[str, Seen] = {}  # read by the last reply, whose other calls were written without them
        self._commands: deque[tuple[float, float]] = deque(maxlen=_COMMANDS)
        self._began = 0.0

    def apply(self, logged: Logged) -> None:
        match logged.payload:
            case e.ModelReplied():
                self._known |= self._unheard
                self._unheard = {}
            case e.ToolStarted():
                self._began = logged.time
            case e.ToolFinished(name=name, seen=Seen() as seen) if effect_of(name) == "read":
                known = self._unheard.get(seen.path) or self._known.get(seen.path)
                if not (known and known.whole and known.version == seen.version):
                    self._unheard[seen.path] = seen
            case e.ToolFinished(seen=Seen() as seen):
                self._known[seen.path] = seen
                self._unheard.pop(seen.path, None)
            case e.ToolFinished(name=name) if self._began and effect_of(name) == "run":
                self._commands.append((self._began, logged.time))
        if isinstance(logged.payload, e.ToolFinished):
            self._began = 0.0

    def basis(self, approved: str | None = None) -> Basis:
        """With every file, since only an isolated agent's worker can tell where a path leads."""
        return Basis(tuple(self._known.values()), tuple(self._commands), approved)
