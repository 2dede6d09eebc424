"""Holds a command's output in bounded memory: both ends for the model, and the whole in a file."""

import contextlib
import os
import shutil
from io import FileIO

from roost.core.limits import MIB, RESULT_EDGE_BYTES, STORED_OUTPUT_BYTES
from roost.system.disk import sync


class Output:
    """The output of one job.

    Its file has no name until the job is over: it may hold a key, and nothing would redact what a killed job left.
    """

    def __init__(self, path: str) -> None:
        self.path = path  # it may change until `finish`, within its directory
        self._held = bytearray()  # everything while it is short, then its two ends
        self._size = 0
        self._file: FileIO | None = None
        self._failure: str | None = None
        self.stored = False

    def add(self, data: bytes) -> None:
        already = self._size
        self._size += len(data)
        self._held += data
        if self._size <= 2 * RESULT_EDGE_BYTES:
            return
        if already < STORED_OUTPUT_BYTES and not self._failure:
            self._store(data[: STORED_OUTPUT_BYTES - already] if self._file else bytes(self._held))
        del self._held[RESULT_EDGE_BYTES:-RESULT_EDGE_BYTES]

    def finish(self) -> str:
        """Return the text for the model. Any file that the text names is on disk by then."""
        if self._size == len(self._held):
            return self._held.decode(errors="replace")
        self._save()
        if self._failure:
            rest = f"they could not be saved: {self._failure}"
        elif self._size > STORED_OUTPUT_BYTES:
            rest = f"the first {STORED_OUTPUT_BYTES // MIB} MiB of the output are in {self.path}"
        else:
            rest = f"the whole output is in {self.path}"
        head = self._held[:RESULT_EDGE_BYTES].decode(errors="replace")
        tail = self._held[RESULT_EDGE_BYTES:].decode(errors="replace")
        return f"{head}\n[{self._size - len(self._held):,} bytes left out; {rest}]\n{tail}"

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _store(self, data: bytes) -> None:
        try:
            self._file = self._file or _nameless_file(os.path.dirname(self.path))
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._failure = error.strerror

    def _save(self) -> None:
        if self._failure or not self._file:
            return
        try:
            self._file.seek(0)
            with open(self.path, "wb") as named:
                shutil.copyfileobj(self._file, named)
                named.flush()
                os.fsync(named)
            sync(os.path.dirname(self.path))
        except OSError as error:
            self._failure = error.strerror
            with contextlib.suppress(OSError):
                os.unlink(self.path)  # the database needs the room more
        self.stored = not self._failure


def _nameless_file(directory: str) -> FileIO:
    from tempfile import TemporaryFile

    return TemporaryFile(buffering=0, dir=directory)
