"""What goes with commits from one repository to another: the commits of submodules, and LFS objects.

A parcel is a folder with a bundle for each submodule, laid out otherwise as an LFS store. It travels as one zip file.
"""

import asyncio
import hashlib
import os
import re
import tempfile
import zipfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from roost.core.errors import RoostError
from roost.workspaces import bundles, crypt, filters, lfs, places
from roost.workspaces.git import Git, some

_MEMBER = re.compile(r"([0-9a-f]{2}/){2}[0-9a-f]{64}|[0-9a-f]{64}\.bundle")


@asynccontextmanager
async def empty(within: str | None = None) -> AsyncIterator[str]:
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-parcel-", dir=within)
    try:
        yield folder
    finally:
        await asyncio.to_thread(places.delete_directory, folder)


def bundle_of(parcel: str, path: str) -> str:
    return f"{parcel}/{hashlib.sha256(os.fsencode(path)).hexdigest()}.bundle"


async def add_files(git: Git, parcel: str, commit: str, since: str | None) -> None:
    """The LFS objects that it takes to check out a commit, for one who has those of `since`."""
    if objects := await _to_check_out(git, commit, since):
        await lfs.copy(objects, await lfs.store(git), parcel)


async def take_files(git: Git, parcel: str, commit: str) -> list[str]:
    """Gives the files that will stay pointers."""
    objects = await _to_check_out(git, commit, None)
    return await lfs.copy(objects, parcel, await lfs.store(git)) if objects else []


async def add_history(git: Git, parcel: str, tips: Sequence[str], known: Sequence[str]) -> None:
    """The LFS objects of all new commits."""
    if await asyncio.to_thread(os.path.isdir, store := places.git_file(git, "lfs/objects")):
        await lfs.copy(await lfs.objects_of(git, await filters.in_history(git, tips, known)), store, parcel)


async def take_history(git: Git, bundle: str, parcel: str, tips: Sequence[str], known: Sequence[str]) -> None:
    """An agent's commits enter only if what is to be encrypted is, and with all of their LFS objects."""
    await bundles.read_untrusted(git, bundle, tips, partial(_vet, parcel, tips, known))


async def hand_over(source: Git, destination: Git, commit: str, since: str | None) -> None:
    """Between two repositories of the user's."""
    since = since and await source.commit_of(since)
    async with empty() as parcel:
        await bundles.write(source, bundle := bundle_of(parcel, ""), [commit], filter(None, [since]))
        await bundles.read(destination, bundle)
    await take_files(destination, await lfs.store(source), commit)


def pack(parcel: str, file: str) -> bool:
    """If it is empty, there is no file. Blocks."""
    if not (members := [path for path in Path(parcel).rglob("*") if path.is_file()]):
        return False
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for path in members:
            archive.write(path, path.relative_to(parcel))
    return True


def unpack(file: str, parcel: str) -> None:
    """It writes no more than the file's size, and only under a parcel's own names. Blocks."""
    if not os.path.exists(file):
        return
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > os.path.getsize(file) or not all(
                _MEMBER.fullmatch(member.filename) and member.compress_type == zipfile.ZIP_STORED for member in members
            ):
                raise ValueError("it holds something else")
            archive.extractall(parcel)
    except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError) as error:
        raise RoostError(
            "conflict", f"the agent's submodules and LFS files came damaged ({error}); try again"
        ) from None


async def _to_check_out(git: Git, commit: str, since: str | None) -> Mapping[str, str]:
    if filters.LFS not in await filters.used(git, commit):
        return {}
    return await lfs.objects_of(git, await filters.in_tree(git, commit, since))


async def _vet(parcel: str, tips: Sequence[str], known: Sequence[str], git: Git) -> None:
    files = await filters.in_history(git, tips, known)
    await crypt.check_encrypted(git, files)
    if not (objects := await lfs.objects_of(git, files)):
        return
    if missing := await lfs.copy(objects, parcel, await lfs.store(git)):
        old = {name for commit in set(known) for name in await _to_check_out(git, commit, None)}
        # A pointer that was only moved needs no content. For any other, the host's git-lfs would ask a server.
        if missing := [path for name, path in objects.items() if path in missing and name not in old]:
            fix = "have the agent commit the files themselves, in place of those pointers"
            raise RoostError("conflict", f"the LFS content of {some(missing)} is missing or damaged; {fix}")
