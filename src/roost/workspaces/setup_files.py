"""The note of what `setup` made or changed in a checkout, which is no work of the agent's until it changes it.

It is kept in the checkout's git directory.
"""

import asyncio
import hashlib
import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from roost.workspaces import gitlinks
from roost.workspaces.git import Git
from roost.workspaces.places import git_file

_NOTE = "roost-setup"


class Made(msgspec.Struct, array_like=True):
    committed: str  # its entry in HEAD at the time, if it had one
    content: str
    stamp: str  # while this is the same, the content need not be read


class SetupRecord(msgspec.Struct):
    """Names are bytes, since they need not be UTF-8."""

    made: dict[bytes, Made] = {}
    before: set[bytes] | None = None  # while a setup is under way: the files that held work when it began


async def untouched(git: Git, note: SetupRecord, head: str) -> dict[str, Made]:
    """The files that are as setup left them, and have not been committed since."""
    then = {os.fsdecode(name): made for name, made in note.made.items()}
    now = await look_at(git, then, head, then)
    return {name: new for name, new in now.items() if replace(new, stamp=then[name].stamp) == then[name]}


async def look_at(git: Git, names: Collection[str], head: str, earlier: Mapping[str, Made]) -> dict[str, Made]:
    if not names:
        return {}
    listed = (entry.partition("\t") for entry in await git.fields("ls-tree", "-r", "-z", head))
    entries = {name: about for about, _, name in listed}
    found = await asyncio.to_thread(
        lambda: {name: _look_at(f"{git.directory}/{name}", entries.get(name, ""), earlier.get(name)) for name in names}
    )
    for name, made in found.items():
        if made.content == "folder" and (inner := await gitlinks.opened(git, name)):
            made.content = await inner.commit_of("HEAD") or ""
    return found


def read(git: Git) -> SetupRecord:
    """Blocks."""
    try:
        return msgspec.msgpack.decode(Path(git_file(git, _NOTE)).read_bytes(), type=SetupRecord)
    except (OSError, msgspec.DecodeError):
        return SetupRecord()


def write(git: Git, note: SetupRecord) -> None:
    """Blocks."""
    with open(draft := git_file(git, f"{_NOTE}.draft"), "wb") as file:
        file.write(msgspec.msgpack.encode(note))
        file.flush()
        os.fsync(file.fileno())
    os.rename(draft, git_file(git, _NOTE))


def _look_at(path: str, committed: str, earlier: Made | None) -> Made:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return Made(committed, "absent", "")
    stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    if stat.S_ISLNK(status.st_mode):
        return Made(committed, f"link {os.fsencode(os.readlink(path)).hex()}", "")
    if not stat.S_ISREG(status.st_mode):
        return Made(committed, "folder", "")
    if earlier and earlier.stamp == stamp:
        return Made(committed, earlier.content, stamp)
    with open(path, "rb") as file:
        return Made(committed, f"{status.st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}", stamp)
