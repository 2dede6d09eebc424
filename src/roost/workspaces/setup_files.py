"""The record of the files that `setup` made or changed, which are not the agent's work until it changes them.

The record is kept in the checkout's git directory.
"""

import asyncio
import hashlib
import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from roost.system.disk import write_whole
from roost.workspaces import gitlinks
from roost.workspaces.git import Git
from roost.workspaces.places import git_file

_RECORD_FILE = "roost-setup"


class FileState(msgspec.Struct, array_like=True):
    """The state of one file as `setup` left it."""

    committed: str  # its entry in HEAD at the time, if it had one
    content: str
    stamp: str  # while this is the same, the content need not be read


class SetupRecord(msgspec.Struct):
    """The files that `setup` made. Names are bytes, since they need not be UTF-8."""

    made: dict[bytes, FileState] = {}
    before: set[bytes] | None = None  # while a setup is under way: the files that held work when it began


async def untouched(git: Git, record: SetupRecord, head: str) -> dict[str, FileState]:
    """Returns the files that are as setup left them, and have not been committed since."""
    recorded = {os.fsdecode(name): state for name, state in record.made.items()}
    now = await current_states(git, recorded, head, recorded)
    return {name: new for name, new in now.items() if replace(new, stamp=recorded[name].stamp) == recorded[name]}


async def current_states(
    git: Git, names: Collection[str], head: str, earlier: Mapping[str, FileState]
) -> dict[str, FileState]:
    """Returns the current state of the files, reusing the hashes in `earlier` for those that are unchanged."""
    if not names:
        return {}
    listed = (entry.partition("\t") for entry in await git.fields("ls-tree", "-r", "-z", head))
    entries = {name: info for info, _, name in listed}
    found = await asyncio.to_thread(
        lambda: {name: _state_of(f"{git.directory}/{name}", entries.get(name, ""), earlier.get(name)) for name in names}
    )
    for name, state in found.items():
        if state.content == "folder" and (inner := await gitlinks.checked_out_at(git, name)):
            state.content = await inner.commit_of("HEAD") or ""
    return found


def read(git: Git) -> SetupRecord:
    """Returns the checkout's record, or an empty one. It blocks."""
    try:
        return msgspec.msgpack.decode(Path(git_file(git, _RECORD_FILE)).read_bytes(), type=SetupRecord)
    except (OSError, msgspec.DecodeError):
        return SetupRecord()


def write(git: Git, record: SetupRecord) -> None:
    """Replaces the checkout's record atomically. It blocks."""
    write_whole(git_file(git, _RECORD_FILE), msgspec.msgpack.encode(record), synced=True)


def _state_of(path: str, committed: str, earlier: FileState | None) -> FileState:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return FileState(committed, "absent", "")
    stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    if stat.S_ISLNK(status.st_mode):
        return FileState(committed, f"link {os.fsencode(os.readlink(path)).hex()}", "")
    if not stat.S_ISREG(status.st_mode):
        return FileState(committed, "folder", "")
    if earlier and earlier.stamp == stamp:
        return FileState(committed, earlier.content, stamp)
    with open(path, "rb") as file:
        return FileState(
            committed, f"{status.st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}", stamp
        )
