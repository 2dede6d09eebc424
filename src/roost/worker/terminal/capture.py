"""The end of a program's output, kept to be its reply."""

from roost.core import limits
from roost.worker.terminal.emulator import Emulator

_CAPTURE_BYTES = 64 * limits.KIB


class Capture:
    """The end of a program's raw output, kept to be its reply."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._data)

    def add(self, data: bytes) -> None:
        self._data += data
        self._dropped += max(0, len(self._data) - _CAPTURE_BYTES)
        del self._data[:-_CAPTURE_BYTES]

    def clear(self) -> None:
        self._data.clear()
        self._dropped = 0

    def replay(self, columns: int, rows: int) -> tuple[Emulator, int]:
        """Return a new emulator that has been fed the output, and how many bytes are missing from its beginning."""
        lines = bytes(self._data).split(b"\n")
        # Half of a line could hold half of a key, which would not be recognised and masked.
        if self._dropped and len(lines) > 2:
            del lines[0]
        kept = b"\n".join(lines[-limits.SCROLLBACK_LINES :])
        # With room for wrapped lines, and for an emulator that frees many rows at a time.
        scratch = Emulator(columns, rows, scrollback=2 * limits.SCROLLBACK_LINES + len(kept) // columns)
        scratch.feed(kept)
        return scratch, self._dropped + len(self._data) - len(kept)
