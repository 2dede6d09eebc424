"""Reads an archive that nobody vouches for into an empty directory. It blocks."""

import gzip
import os
import shutil
import stat
import tarfile
import zlib
from typing import IO, cast

import msgspec

from roost.archives import format
from roost.archives.format import Damaged, Manifest
from roost.core import limits
from roost.core.errors import RoostError
from roost.system.disk import sync

_HEADER_BYTES = 64 * limits.KIB
_MAX_MEMBER_BYTES = {format.MANIFEST: limits.SNAPSHOT_MANIFEST_BYTES, format.EVENTS: limits.SNAPSHOT_EVENT_BYTES}


class _Versioned(msgspec.Struct):
    version: int


class _LimitedReader:
    """A reader with a byte allowance, since tarfile would read an extended header of any size into memory."""

    def __init__(self, source: gzip.GzipFile) -> None:
        self._source = source
        self.allowance = _HEADER_BYTES

    def read(self, size: int) -> bytes:
        data = self._source.read(size)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise Damaged("it has an oversized header, or data after its end")
        return data


def unpack(file: str, into: str) -> Manifest:
    """Unpacks an untrusted archive into an empty directory, which the caller deletes on failure.

    Raises Damaged, RoostError or OSError.
    """
    if not os.path.isabs(file) or "\0" in file or not os.path.isfile(file):
        raise RoostError("not_found", f"there is no file {file[:500]!r}; name one that `roost snapshot` wrote")
    try:
        with gzip.open(file, "rb") as zipped:
            stream = _LimitedReader(zipped)
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as tar:
                manifest = _extract(tar, stream, into)
            while stream.read(limits.KIB):  # gzip checks its trailer only at the very end
                continue
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, ValueError, RecursionError) as error:
        raise Damaged(f"it is truncated, damaged or no snapshot ({error})") from None
    return manifest


def _extract(tar: tarfile.TarFile, stream: _LimitedReader, into: str) -> Manifest:
    manifest, size = None, 0
    seen: set[str] = set()
    folders = {""}
    while member := tar.next():
        if format.END in seen:
            raise Damaged("it goes on after its end")
        format.check_limits(size := size + member.size, len(seen) + 1)
        if not manifest and member.name != format.MANIFEST:
            raise Damaged("it does not begin with a manifest, so it is no snapshot")
        if problem := _problem(member, seen, folders):
            raise Damaged(f"{member.name[:200]!r} {problem}")
        limits.check_size(
            member.name, member.size, _MAX_MEMBER_BYTES.get(member.name, member.size), "it cannot be restored"
        )
        seen.add(format.folded(member.name))
        stream.allowance = member.size + _HEADER_BYTES
        _extract_member(tar, member, path := f"{into}/{member.name}")
        if member.isdir():
            folders.add(member.name)
        manifest = manifest or _read_manifest(path)
    if not (manifest and {format.END, format.EVENTS} <= seen and (format.BUNDLE in seen) == bool(manifest.head)):
        raise Damaged("it is truncated: a part is missing")
    if manifest.subdir and f"{format.WORKSPACE}/{manifest.subdir}" not in folders:
        raise Damaged("its working directory is not in its workspace")
    for folder in folders:
        sync(f"{into}/{folder}")
    return manifest


def _problem(member: tarfile.TarInfo, seen: set[str], folders: set[str]) -> str | None:
    """Returns the reason to refuse a member, if there is one."""
    top, _, rest = member.name.partition("/")
    if not format.is_plain(member.name):
        return "leads outside, or into .git"
    if member.type not in (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE) or member.issparse() or member.size < 0:
        return "is a hard link, a device or another special file"
    if member.mode & (stat.S_ISUID | stat.S_ISGID):
        return "is setuid or setgid"
    if format.folded(member.name) in seen:
        return "comes twice, or differs from another name only in case"
    if os.path.dirname(member.name) not in folders:
        return "passes through a link, or something else that is no folder"
    if member.issym() and not (top == format.WORKSPACE and rest and format.is_internal_link(rest, member.linkname)):
        return "is a link that may lead outside the workspace"
    if rest:
        known = top != format.DATA or rest.partition("/")[0] in format.DATA_NAMES
    elif member.isdir():
        known = top in (format.DATA, format.OUTPUTS, format.WORKSPACE, format.BLUEPRINTS, format.STATE)
    else:
        known = top in (format.MANIFEST, format.EVENTS, format.BUNDLE, format.END)
    return None if known and member.name.count("/") <= limits.FOLDER_DEPTH else "has no place in a snapshot"


def _extract_member(tar: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    if member.isdir():
        os.mkdir(path)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif source := tar.extractfile(member):
        mode = 0o777 if member.mode & stat.S_IXUSR else 0o666
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file)


def _read_manifest(path: str) -> Manifest:
    with open(path, "rb") as file:
        data = file.read()
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) > format.VERSION:
            known = f"this Roost reads up to {format.VERSION}"
            raise RoostError("invalid_input", f"the snapshot is too new: its format is {version}, {known}; upgrade")
        return msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError as error:
        raise Damaged(f"its manifest is not valid ({error})") from None
