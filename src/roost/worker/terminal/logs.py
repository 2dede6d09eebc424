"""Follows the log that a coding CLI keeps of its conversation, which gives replies, usage and the native tier."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path

import msgspec

from roost.core import limits
from roost.core.events import SessionIdentified
from roost.core.state import State
from roost.system.disk import write_whole
from roost.worker.terminal.dialects import LoggedCall, load_dialect
from roost.worker.terminal.turn_signals import TurnSignals

LIFETIMES_S: dict[State, float] = {"working": 15, "done": 120, "idle": 120}
_ENDS_KEPT, _END_BYTES = 200, 200
_READ_BYTES = 16 * limits.MIB
_MALFORMED_ROW = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def turns_until(dialect: str, rows: Iterable[bytes], moment: float) -> Iterator[bytes]:
    """Yield the rows of a log up to the first turn that began after that time."""
    reader = load_dialect(dialect)()
    for line in rows:
        with contextlib.suppress(*_MALFORMED_ROW):
            reader.read_row(row := msgspec.json.decode(line), signals := TurnSignals())
            if signals.log_began and datetime.fromisoformat(row["timestamp"]).timestamp() > moment:
                return
        yield line


def put_in_place(session: SessionIdentified, env: Mapping[str, str], directory: str) -> None:
    """Give a CLI the copy of a log that it is to resume, unless it has it. Raises OSError."""
    place = load_dialect(session.dialect)().place_for_log(env, directory, session.id or "")
    if session.is_a_copy and session.log and place and not os.path.exists(place):
        os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
        write_whole(place, Path(session.log).read_bytes(), synced=True, mode=0o600)


class Log:
    """Follows one log file as it grows, and has the CLI's dialect interpret each new row."""

    def __init__(self, dialect: str, path: str, *, skip_old: bool) -> None:
        self.path = path
        self.state: State | None = None
        self.written_at = 0.0
        self._dialect = load_dialect(dialect)()
        self._offset = os.path.getsize(path) if skip_old and os.path.isfile(path) else 0
        self._ends = deque([(self._offset, b"")], maxlen=_ENDS_KEPT)  # where recent rows ended, and with which bytes
        self._calls: list[LoggedCall] = []
        if back := min(self._offset, self._dialect.look_back_bytes):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                file.seek(self._offset - back)
                self._take(file.read(back), TurnSignals())
            self.state, self._calls = None, []

    def take_calls(self) -> list[LoggedCall]:
        calls, self._calls = self._calls, []
        return calls

    def read(self, signals: TurnSignals) -> bool:
        """Record the new rows in `signals`, and return whether there were any."""
        try:
            found = os.stat(self.path)
            if (found.st_size, found.st_mtime) == (self._offset, self.written_at):
                return False
            with open(self.path, "rb") as file:
                self._go_back_if_cut(file.fileno(), found.st_size)
                file.seek(self._offset)
                data = file.read(_READ_BYTES)
        except OSError:
            return False
        whole = data.rfind(b"\n") + 1
        if not whole and len(data) == _READ_BYTES:  # a row this long is skipped, or it would block the rest
            whole = len(data)
        for row in data[:whole].splitlines(keepends=True):
            self._offset += len(row)
            self._ends.append((self._offset, row[-_END_BYTES:]))
        self.written_at = found.st_mtime
        self._take(data[:whole], signals)
        return bool(whole)

    def _go_back_if_cut(self, descriptor: int, size: int) -> None:
        """Return to the last row that is still there. Copilot takes a cancelled turn out of its log."""
        while self._ends:
            self._offset, end = self._ends[-1]
            if os.pread(descriptor, len(end), self._offset - len(end)) == end:
                return
            self._ends.pop()
        self._offset = size
        self._ends.append((size, b""))

    def _take(self, data: bytes, signals: TurnSignals) -> None:
        for line in data.splitlines():
            # These formats are undocumented, so a row of an unexpected shape is passed over.
            with contextlib.suppress(*_MALFORMED_ROW):
                row = msgspec.json.decode(line)
                self.state = self._dialect.read_row(row, signals) or self.state
                self._calls += self._dialect.calls_in(row)
