"""Parses server-sent events from bytes that may be split anywhere."""


class EventParser:
    """Extracts the data of each complete event. Names are ignored: every stream that Roost reads repeats them there."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        start = 1 if self._after_cr and chunk.startswith(b"\n") else 0
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for line in chunk[start:].splitlines(keepends=True):
            if not line.endswith((b"\n", b"\r")):
                self._line += line
                break
            if self._line:
                line = bytes(self._line) + line
                self._line.clear()
            line = line.rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data = []
        return events
