"""Writes and reads git bundles.

`git bundle` is not used: it needs a ref for each tip, and before 2.46 git fetches from a bundle unchecked.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import BinaryIO

from roost.core.errors import RoostError
from roost.workspaces.git import ANY_STATUS, Git, Streams, shown

_HEADER_LINES = 4096
_ALTERNATES = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_INDEX_PACK = ("index-pack", "--stdin", "--fix-thin")


async def write(git: Git, path: str, tips: Sequence[str], known: Iterable[str]) -> bool:
    """Bundles the commits that `tips` have and `known` lack. If there are none, writes no file and returns False."""
    prerequisites = [commit for commit in sorted(set(known)) if await git.commit_of(commit)]
    revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{commit}" for commit in prerequisites))).encode()
    if not await git.line("rev-list", "-1", "--stdin", feed=revisions):
        return False
    header = ["# v3 git bundle", f"@object-format={await git.line('rev-parse', '--show-object-format')}"]
    header += [f"-{commit}" for commit in prerequisites] + [f"{tip} refs/tips/{n}" for n, tip in enumerate(tips)]
    with await asyncio.to_thread(_write_header, path, "\n".join(header)) as file:
        pack = ("pack-objects", "--quiet", "--revs", "--thin", "--delta-base-offset", "--stdout")
        await git.run(*pack, feed=revisions, streams=Streams(output=file))
    return True


async def write_snapshots(git: Git, path: str, commits: Sequence[str], known: Iterable[str]) -> None:
    """Bundles commits that have no parents, without the files that any commit in `known` has."""
    revisions = without_trees(commits, [commit for commit in set(known) if await git.commit_of(commit)])
    with await asyncio.to_thread(_write_header, path, "# v3 git bundle") as file:
        await git.run("pack-objects", "--quiet", "--revs", "--stdout", feed=revisions, streams=Streams(output=file))


def without_trees(wanted: Iterable[str], known: Iterable[str]) -> bytes:
    """Returns the input for `pack-objects --revs` that leaves out the files of the known commits."""
    return "".join(f"{line}\n" for line in (*wanted, *(f"^{commit}^{{tree}}" for commit in known))).encode()


async def read(git: Git, path: str) -> None:
    """Adds the objects of a trusted bundle to the repository, if the file exists."""
    if await asyncio.to_thread(os.path.exists, path):
        with await asyncio.to_thread(_open_pack, path) as file:
            await git.run(*_INDEX_PACK, streams=Streams(input=file))


async def read_untrusted(
    git: Git, path: str, tips: Sequence[str], validate: Callable[[Git], Awaitable[None]] | None = None
) -> None:
    """Adds the objects of an untrusted bundle to the repository, or raises and adds none.

    Every object must be valid, no tree may name `.git`, the tips must be complete, and `validate` must pass.
    """
    async with scratch_objects(git) as quarantine:
        if await asyncio.to_thread(os.path.exists, path):
            with await asyncio.to_thread(_open_pack, path) as file:
                result = await quarantine.run(*_INDEX_PACK, "--strict", streams=Streams(input=file), ok=ANY_STATUS)
            if "No space left on device" in result.stderr:
                raise git.failure("index-pack", result)
            if result.status:
                raise _refusal(result.stderr)
        for tip in tips:
            if await quarantine.commit_of(tip) != tip:
                raise _refusal(f"{tip[:12]} did not come with them")
        result = await quarantine.run("rev-list", "--objects", "--quiet", *tips, "--not", "--all", ok=ANY_STATUS)
        if result.status:
            raise _refusal(result.stderr)
        if validate:
            await validate(quarantine)
    await read(git, path)


@asynccontextmanager
async def scratch_objects(git: Git) -> AsyncIterator[Git]:
    """Yields a Git that reads the repository's objects but writes new ones to a temporary directory."""
    objects = await git.line("rev-parse", "--path-format=absolute", "--git-path", "objects")
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-objects-")
    try:
        yield borrowing(git, objects).using(GIT_OBJECT_DIRECTORY=folder)
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def borrowing(git: Git, objects: str) -> Git:
    """Returns a Git that also reads the objects in that directory."""
    quoted = '"{}"'.format(objects.replace("\\", "\\\\").replace('"', '\\"'))  # a bare colon would split it
    return git.using(**{_ALTERNATES: ":".join(filter(None, (quoted, git.variables.get(_ALTERNATES))))})


def _refusal(why: str) -> RoostError:
    return RoostError("conflict", f"git refuses the agent's commits ({shown(why)}); have the agent make them afresh")


def _write_header(path: str, header: str) -> BinaryIO:
    with open(path, "wb") as file:
        file.write(f"{header}\n\n".encode())
    return open(path, "ab", buffering=0)


def _open_pack(path: str) -> BinaryIO:
    """Opens a bundle at the start of its pack. The header is untrusted, so it is skipped."""
    with open(path, "rb") as file:
        if not any(file.readline(256) == b"\n" for _ in range(_HEADER_LINES)):
            raise _refusal("they are not in a bundle")
        start = file.tell()
    pack = open(path, "rb", buffering=0)  # noqa: SIM115
    pack.seek(start)
    return pack
