"""Sidecars carry what a bundle of commits lacks: the commits of submodules, and LFS objects.

A sidecar is a folder laid out as an LFS store, with a bundle for each submodule. It travels as one zip file.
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
from roost.workspaces import bundles, filters, git_crypt, lfs, places
from roost.workspaces.git import Git, summarize_paths

_MEMBER = re.compile(r"([0-9a-f]{2}/){2}[0-9a-f]{64}|[0-9a-f]{64}\.bundle")


@asynccontextmanager
async def temporary(within: str | None = None) -> AsyncIterator[str]:
    """Yields an empty sidecar folder, which is deleted afterwards."""
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-sidecar-", dir=within)
    try:
        yield folder
    finally:
        await asyncio.to_thread(places.delete_directory, folder)


def bundle_of(sidecar: str, path: str) -> str:
    return f"{sidecar}/{hashlib.sha256(os.fsencode(path)).hexdigest()}.bundle"


async def add_lfs_objects(git: Git, sidecar: str, commit: str, since: str | None) -> None:
    """Adds the LFS objects that are needed to check out a commit, except those that `since` has."""
    if objects := await _lfs_objects(git, commit, since):
        await lfs.copy(objects, await lfs.store(git), sidecar)


async def import_lfs_objects(git: Git, sidecar: str, commit: str) -> list[str]:
    """Copies a commit's LFS objects into the repository, and returns the files that will stay pointers."""
    objects = await _lfs_objects(git, commit, None)
    return await lfs.copy(objects, sidecar, await lfs.store(git)) if objects else []


async def add_lfs_history(git: Git, sidecar: str, tips: Sequence[str], known: Sequence[str]) -> None:
    """Adds the LFS objects of all new commits."""
    if await asyncio.to_thread(os.path.isdir, store := places.git_file(git, "lfs/objects")):
        await lfs.copy(await lfs.objects_of(git, await filters.in_history(git, tips, known)), store, sidecar)


async def import_commits(git: Git, bundle: str, sidecar: str, tips: Sequence[str], known: Sequence[str]) -> None:
    """Imports an agent's commits, only if their git-crypt files are encrypted and no LFS object is missing."""
    await bundles.read_untrusted(git, bundle, tips, partial(_validate, sidecar, tips, known))


async def copy_commit(source: Git, destination: Git, commit: str, since: str | None) -> None:
    """Copies a commit and its LFS objects between two of the user's repositories."""
    since = since and await source.commit_of(since)
    async with temporary() as sidecar:
        await bundles.write(source, bundle := bundle_of(sidecar, ""), [commit], filter(None, [since]))
        await bundles.read(destination, bundle)
    await import_lfs_objects(destination, await lfs.store(source), commit)


def pack(sidecar: str, file: str) -> bool:
    """Zips a sidecar. For an empty one it writes no file and returns False. It blocks."""
    if not (members := [path for path in Path(sidecar).rglob("*") if path.is_file()]):
        return False
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for path in members:
            archive.write(path, path.relative_to(sidecar))
    return True


def unpack(file: str, sidecar: str) -> None:
    """Unzips an untrusted sidecar, writing no more than the zip's size and only expected names. It blocks."""
    if not os.path.exists(file):
        return
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            too_large = sum(member.file_size for member in members) > os.path.getsize(file)
            expected = all(_MEMBER.fullmatch(m.filename) and m.compress_type == zipfile.ZIP_STORED for m in members)
            if too_large or not expected:
                raise ValueError("it holds something else")
            archive.extractall(sidecar)
    except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError) as error:
        raise RoostError(
            "conflict", f"the agent's submodules and LFS files came damaged ({error}); try again"
        ) from None


async def _lfs_objects(git: Git, commit: str, since: str | None) -> Mapping[str, str]:
    if filters.LFS not in await filters.used(git, commit):
        return {}
    return await lfs.objects_of(git, await filters.in_tree(git, commit, since))


async def _validate(sidecar: str, tips: Sequence[str], known: Sequence[str], git: Git) -> None:
    files = await filters.in_history(git, tips, known)
    await git_crypt.check_encrypted(git, files)
    if not (objects := await lfs.objects_of(git, files)):
        return
    if missing := await lfs.copy(objects, sidecar, await lfs.store(git)):
        old = {name for commit in set(known) for name in await _lfs_objects(git, commit, None)}
        # A pointer that was only moved needs no content. For any other, the host's git-lfs would ask a server.
        if missing := [path for name, path in objects.items() if path in missing and name not in old]:
            fix = "have the agent commit the files themselves, in place of those pointers"
            raise RoostError("conflict", f"the LFS content of {summarize_paths(missing)} is missing or damaged; {fix}")
