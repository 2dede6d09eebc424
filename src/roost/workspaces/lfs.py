"""Copies Git LFS objects between local stores, without contacting a server."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence

from roost.core.errors import RoostError
from roost.system.background import to_the_end
from roost.workspaces import filters
from roost.workspaces.git import Git, shown

_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\n")
_OFFLINE = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.url": "file:///dev/null",  # overrides the server that a committed .lfsconfig names
    "lfs.storage": "lfs",
    "lfs.skipdownloaderrors": "true",
}


async def check_installed(git: Git) -> None:
    configured = await git.line("config", "--get-regexp", r"^filter\.lfs\.(clean|process)$", ok=(0, 1))
    if not configured or (await git.run("lfs", "version", ok=(0, 1))).status:
        fix = "install git-lfs and run `git lfs install`"
        raise RoostError("invalid_input", f"{shown(git.directory)} uses Git LFS, which is not set up; {fix}")


async def is_partial(git: Git) -> bool:
    """Whether the user has chosen to leave some files as pointers."""
    settings = r"^(lfs\.fetch(in|ex)clude|filter\.lfs\.(smudge|process))$"
    return bool(re.search(r"^lfs\.|--skip", await git.line("config", "--get-regexp", settings, ok=(0, 1)), re.M))


async def configure(git: Git) -> None:
    """Sets up LFS in a private clone, which has no server."""
    for key, value in _OFFLINE.items():
        await git.run("config", "--local", key, value)


async def store(git: Git) -> str:
    """Returns the directory of a repository's LFS objects."""
    repo = await git.line("rev-parse", "--path-format=absolute", "--git-common-dir")
    return os.path.join(repo, await git.line("config", "lfs.storage", ok=(0, 1)) or "lfs", "objects")


async def objects_of(git: Git, files: Sequence[filters.FilteredFile]) -> dict[str, str]:
    """Returns the ids of the LFS objects that the files point at, each with the path of its pointer."""
    files = [file for file in files if file.filter == filters.LFS]
    headers = await filters.blob_headers(git, files, include_large=False)
    return {found[1].decode(): file.path for file in files if (found := _POINTER.match(headers.get(file.blob, b"")))}


async def copy(objects: Mapping[str, str], source: str, destination: str) -> list[str]:
    """Copies objects and returns the paths whose content is in neither store. Corrupt objects are not copied."""

    def copy_all() -> list[str]:
        return sorted({path for oid, path in objects.items() if not _copy(oid, source, destination)})

    return await to_the_end(asyncio.to_thread(copy_all))


def _copy(oid: str, source: str, destination: str) -> bool:
    old, new = (f"{folder}/{oid[:2]}/{oid[2:4]}/{oid}" for folder in (source, destination))
    if os.path.isfile(new):
        return True
    if not os.path.isfile(old):
        return False
    os.makedirs(os.path.dirname(new), exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(new))
    try:
        with open(descriptor, "rb") as file:
            shutil.copy(old, temporary)
            if hashlib.file_digest(file, "sha256").hexdigest() != oid:
                return False
            os.fsync(descriptor)
        os.rename(temporary, new)
        return True
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
