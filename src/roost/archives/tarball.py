"""Writes a snapshot's tar file, and unpacks an untrusted one. Everything here blocks."""

import errno
import gzip
import io
import os
import re
import stat
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import IO

from roost.archives import format
from roost.archives.listing import ArchiveEntry, ArchiveListing
from roost.archives.masking import Masker
from roost.core import limits, text
from roost.system.disk import sync
from roost.system.safe_open import open_inside

_MCP_FILE = re.compile(r"mcp[^/]*\.jsonc?$", re.I)


class PackingAbandoned(Exception):
    """Raised in the packing thread once `Packer.abandoned` is set."""


class Packer:
    """Writes the tar file, masking secrets in each file as it goes."""

    def __init__(self, masker: Masker, scratch: str, mcp_configs: Collection[str]) -> None:
        self.abandoned = threading.Event()
        self._masker = masker
        self._scratch = scratch
        self._mcp_configs = mcp_configs  # by their names in the archive
        self._size = self._members = 0

    def pack(self, draft: str, manifest: bytes, listing: ArchiveListing) -> None:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            with gzip.GzipFile("", "wb", 6, file) as zipped, tarfile.open(fileobj=zipped, mode="w|") as tar:
                self._add(tar, format.MANIFEST, io.BytesIO(manifest))
                for name in (format.EVENTS, format.BUNDLE):
                    if os.path.exists(path := f"{self._scratch}/{name}"):
                        with open(path, "rb") as content:
                            self._add(tar, name, content)
                for entry in listing.entries:
                    self._add_entry(tar, entry, listing)
                self._add(tar, format.END, io.BytesIO())
            file.flush()
            os.fsync(file)

    def _add_entry(self, tar: tarfile.TarFile, entry: ArchiveEntry, listing: ArchiveListing) -> None:
        if not stat.S_ISREG(entry.mode):
            member = self._member(entry.name, 0, 0o755)
            member.type, member.linkname = tarfile.SYMTYPE if entry.target else tarfile.DIRTYPE, entry.target
            tar.addfile(member)
            return
        try:
            source = open_inside(entry.root, f"{entry.root}/{entry.path}")
        except OSError:
            listing.remarks["left out, as they cannot be read"].append(entry.name)
            return
        # Mask into a temporary file first: the tar header needs the size, which masking changes.
        with source, tempfile.SpooledTemporaryFile(4 * limits.MIB, dir=self._scratch) as masked:
            content: IO[bytes] = source
            if entry.name in self._mcp_configs or _MCP_FILE.search(entry.name):
                content = self._without_credentials(source)
            if self._masker.copy(self._chunks(content.read), masked) or content is not source:
                listing.remarks["secrets are masked in"].append(entry.name)
            self._add(tar, entry.name, masked, 0o755 if entry.mode & stat.S_IXUSR else 0o644)

    def _without_credentials(self, source: IO[bytes]) -> IO[bytes]:
        try:
            config = text.read(source)
        except ValueError:
            return source
        finally:
            source.seek(0)
        cleaned = self._masker.text(self._masker.mcp_config(config))
        return source if cleaned == config else io.BytesIO(cleaned.encode())

    def _chunks(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        size = self._size
        while not self.abandoned.is_set() and (chunk := read(limits.MIB)):
            format.check_limits(size := size + len(chunk), 0)
            yield chunk

    def _add(self, tar: tarfile.TarFile, name: str, content: IO[bytes], mode: int = 0o644) -> None:
        member = self._member(name, content.seek(0, os.SEEK_END), mode)
        content.seek(0)
        tar.addfile(member, content)

    def _member(self, name: str, size: int, mode: int) -> tarfile.TarInfo:
        if self.abandoned.is_set():
            raise PackingAbandoned
        self._size, self._members = self._size + size, self._members + 1
        format.check_limits(self._size, self._members)
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, mode, int(time.time())
        return member


def publish(draft: str, file: str) -> int:
    """Gives the draft its final name, never replacing another file, and returns its size."""
    try:
        os.link(draft, file)
    except OSError:  # not every file system has hard links
        if os.path.lexists(file):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(draft, file)
    sync(os.path.dirname(file))
    return os.path.getsize(file)
