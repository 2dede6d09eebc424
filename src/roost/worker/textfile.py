"""Reads and replaces a text file without changing its encoding, byte-order mark or permissions."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

from roost.core import limits
from roost.core.text import sniff
from roost.system.disk import sync


class ToolError(Exception):
    """A tool did nothing. The message tells the model why, and what to try."""


class TextFile(NamedTuple):
    """A file's text, with what is needed to encode it as it was."""

    text: str  # with its line ends as they are
    mark: bytes = b""
    encoding: str = "utf-8"
    # Shift-JIS and Big5 spell some characters in two ways. A line that is not changed keeps the bytes that it had.
    spellings: Mapping[str, bytes] = {}

    def encoded(self) -> bytes:
        if not self.spellings:
            return self.mark + self.text.encode(self.encoding)
        return b"\n".join(self.spellings.get(line) or line.encode(self.encoding) for line in self.text.split("\n"))


def open_regular(path: str) -> BinaryIO:
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path} is a directory; use list_dir.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is not a regular file.")
    return open(path, "rb")


def version_of(path: str) -> str:
    """Return a value that changes with the file's content. It is empty if there is nothing to read."""
    try:
        with open_regular(path) as file:
            if (status := os.fstat(file.fileno())).st_size > limits.EDITED_FILE_BYTES:
                return f"{status.st_size}:{status.st_mtime_ns}"
            return _version(file.read(limits.EDITED_FILE_BYTES + 1))
    except (OSError, ToolError, ValueError):
        return ""


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def load(path: str) -> TextFile | None:
    """Read a text file. Return None if it is not text, or is too large to hold."""
    with open_regular(path) as file:
        data = file.read(limits.EDITED_FILE_BYTES + 1)
    if len(data) > limits.EDITED_FILE_BYTES or (found := sniff(data)) is None:
        return None
    mark, encoding = found
    try:
        content = TextFile(data[len(mark) :].decode(encoding), mark, encoding)
        if mark or encoding == "utf-8" or content.encoded() == data:
            return content
        return content._replace(spellings={line.decode(encoding): line for line in data.split(b"\n")})
    except UnicodeError:
        return None


def save(path: str, content: TextFile, replacing: str | None = None) -> tuple[int, str]:
    """Replace a file atomically, and return its new size and version.

    Raises ToolError if its version is no longer `replacing`. Unlike `disk.write_whole`, this makes that check between
    the sync and the rename, and keeps the file's owner and mode.
    """
    try:
        data = content.encoded()
    except UnicodeEncodeError as error:
        raise ToolError(
            f"Nothing was written to {path}: it is encoded as {content.encoding}, which has no "
            f"{error.object[error.start]!r}. Avoid that character, or convert the file to UTF-8 with exec."
        ) from None
    old = os.stat(path) if os.path.exists(path) else None
    if old and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ToolError(f"{path} is read-only.")
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    temporary = f"{directory}/.roost-{os.urandom(6).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            if old:
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file)
        if replacing is not None and version_of(path) != replacing:  # the sync may have taken a while
            os.unlink(temporary)
            raise ToolError(f"Nothing was written to {path}: something else is changing it. Read it again.")
        os.replace(temporary, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise ToolError(f"Could not write {path}: {error.strerror}. It is unchanged.") from None
    with contextlib.suppress(OSError):  # the file has changed, which is what the model must hear
        sync(directory)
    return len(data), _version(data) if len(data) <= limits.EDITED_FILE_BYTES else version_of(path)
