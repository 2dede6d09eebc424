"""Turns folders into a stream of bounded batches, and back, for both ends of the link. All functions here block."""

import os
import stat
import zlib
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from roost.core import limits
from roost.core.limits import KIB, MIB
from roost.link.files import FileBatch, FileEntry, Piece
from roost.system.disk import sync

_BATCH_BYTES = MIB
_READ_BYTES = 256 * KIB
_ENTRY_BYTES = 256  # what an entry counts for in a batch
_MAX_FILES_SYNCED_SINGLY = 100  # past this many, syncing everything at the end is quicker

Sources = Mapping[str, str]  # paths, by the names that they are to have
CACHES = ("__pycache__",)


class WalkedFile(NamedTuple):
    """A file, folder or symlink that `walk` found."""

    depth: int
    name: str
    path: str
    status: os.stat_result


class FolderSize(NamedTuple):
    """A limit on the total bytes and the number of entries in a folder."""

    bytes: int
    files: int


class TooMuch(Exception):
    """A folder is over its `FolderSize` limit."""


def contents(folder: str) -> dict[str, str]:
    return {name: f"{folder}/{name}" for name in os.listdir(folder)}


def walk(sources: Sources, skipped: Collection[str] = (), *, unlock: bool = False) -> Iterator[WalkedFile]:
    """Yield the entries under `sources`, depth first.

    Follows no symlink and skips special files. With `unlock`, unreadable entries are made readable.
    """
    stack = [iter(sorted(sources.items()))]
    while stack:
        if not (item := next(stack[-1], None)):
            stack.pop()
            continue
        name, path = item
        try:
            status = os.lstat(path)
            mode = status.st_mode
            if name in skipped or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
                continue
            needed = 0o500 if stat.S_ISDIR(mode) else 0o400
            if unlock and ~mode & needed and not stat.S_ISLNK(mode):
                os.chmod(path, mode | needed)
            inside = contents(path) if stat.S_ISDIR(mode) else {}
        except FileNotFoundError:
            continue
        yield WalkedFile(len(stack) - 1, name, path, status)
        stack.append(iter(sorted(inside.items())))


def stamp(path: str, max_size: FolderSize | None = None) -> int:
    """Return a checksum of names, sizes and times, which a copy shares with its original until either changes.

    Raises FolderTooLarge.
    """
    digest = size = 0
    for files, (depth, name, _, status) in enumerate(walk({"": path}, CACHES), 1):
        size_and_time = (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else (0, 0)
        digest = zlib.crc32(f"{depth} {name!a} {size_and_time}".encode(), digest)
        size += size_and_time[0]
        if max_size and (size > max_size.bytes or files > max_size.files):
            raise TooMuch
    return digest


def batches(found: Iterable[WalkedFile]) -> Generator[FileBatch, None, None]:
    held: list[Piece] = []
    size = 0
    for piece in _pieces(found):
        held.append(piece)
        size += len(piece) if isinstance(piece, bytes) else _ENTRY_BYTES + len(piece.target)
        if size >= _BATCH_BYTES:
            yield FileBatch(held, last=False)
            held, size = [], 0
    yield FileBatch(held, last=True)


def most_batches(max_size: FolderSize) -> int:
    return (max_size.bytes + max_size.files * _ENTRY_BYTES) // _BATCH_BYTES + 1


def _pieces(found: Iterable[WalkedFile]) -> Iterator[Piece]:
    for depth, name, path, status in found:
        entry = FileEntry(depth, os.fsencode(name), status.st_mode, status.st_mtime_ns)
        try:
            if stat.S_ISREG(status.st_mode):
                with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
                    yield entry
                    left = status.st_size  # it may go on growing
                    while left and (data := file.read(min(left, _READ_BYTES))):
                        left -= len(data)
                        yield data
                continue
            if stat.S_ISLNK(status.st_mode):
                entry.target = os.fsencode(os.readlink(path))
            yield entry
        except FileNotFoundError:
            continue


class Writer:
    """Builds a new folder from untrusted batches, writing only in folders that it has created itself.

    Its methods raise OSError, FolderTooLarge, and ValueError for a malformed stream.
    """

    def __init__(self, folder: str, max_size: FolderSize | None = None) -> None:
        os.mkdir(folder, 0o700)
        self._folders = [os.fsencode(folder)]
        self._max_size = max_size
        self._bytes = self._files = 0
        self._file: BinaryIO | None = None
        self._mtime_ns = 0

    def write(self, batch: FileBatch) -> None:
        """Write one batch. After the last batch, everything has been synced to disk."""
        for piece in batch.pieces:
            self._files += isinstance(piece, FileEntry)
            self._bytes += len(piece if isinstance(piece, bytes) else piece.target)
            if self._max_size and (self._bytes > self._max_size.bytes or self._files > self._max_size.files):
                raise TooMuch
            if isinstance(piece, FileEntry):
                self._begin(piece)
            elif self._file:
                self._file.write(piece)
            else:
                raise ValueError("data came without a file")
        if batch.last:
            self._close_to_depth(0)
            if self._files > _MAX_FILES_SYNCED_SINGLY:
                os.sync()

    def close(self) -> None:
        if file := self._file:
            self._file = None
            file.close()

    def _begin(self, entry: FileEntry) -> None:
        if entry.name in (b"", b".", b"..") or b"/" in entry.name or not 0 <= entry.depth < len(self._folders):
            raise ValueError(f"{entry.name[:200]!r} is in no folder that came before it")
        if entry.depth > limits.FOLDER_DEPTH:
            raise ValueError(f"folders are nested more than {limits.FOLDER_DEPTH} deep")
        if not (0 <= entry.mode < 2**16 and abs(entry.mtime_ns) < 2**63):
            raise ValueError(f"{entry.name[:200]!r} has no mode or time that a file could have")
        self._close_to_depth(entry.depth + 1)
        path, mode = os.path.join(self._folders[-1], entry.name), entry.mode & 0o777
        if stat.S_ISDIR(entry.mode):
            os.mkdir(path, mode | 0o700)
            self._folders.append(path)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.target, path)
        else:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode | 0o400)
            self._file, self._mtime_ns = open(descriptor, "wb"), entry.mtime_ns  # noqa: SIM115

    def _close_to_depth(self, levels: int) -> None:
        """Finish the open file, and leave folders until only `levels` of them are open."""
        if file := self._file:
            file.flush()
            os.utime(file.fileno(), ns=(self._mtime_ns, self._mtime_ns))
            if self._files <= _MAX_FILES_SYNCED_SINGLY:
                os.fsync(file)
            self.close()
        while len(self._folders) > levels:
            folder = self._folders.pop()
            if self._files <= _MAX_FILES_SYNCED_SINGLY:
                sync(folder)
