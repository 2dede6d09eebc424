"""Commits in a file. Git's own `bundle` needs a ref for each tip, and before 2.46 fetches from one with no checks."""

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
_TAKE = ("index-pack", "--stdin", "--fix-thin")


async def write(git: Git, path: str, tips: Sequence[str], known: Iterable[str]) -> bool:
    """What the tips have beyond those of the `known` commits that are here. If that is nothing, there is no file."""
    needed = [commit for commit in sorted(set(known)) if await git.commit_of(commit)]
    revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{commit}" for commit in needed))).encode()
    if not await git.line("rev-list", "-1", "--stdin", feed=revisions):
        return False
    header = ["# v3 git bundle", f"@object-format={await git.line('rev-parse', '--show-object-format')}"]
    header += [f"-{commit}" for commit in needed] + [f"{tip} refs/tips/{n}" for n, tip in enumerate(tips)]
    with await asyncio.to_thread(_begin, path, "\n".join(header)) as file:
        pack = ("pack-objects", "--quiet", "--revs", "--thin", "--delta-base-offset", "--stdout")
        await git.run(*pack, feed=revisions, streams=Streams(output=file))
    return True


async def read(git: Git, path: str) -> None:
    if await asyncio.to_thread(os.path.exists, path):
        with await asyncio.to_thread(_at_pack, path) as file:
            await git.run(*_TAKE, streams=Streams(input=file))


async def read_untrusted(
    git: Git, path: str, tips: Sequence[str], vet: Callable[[Git], Awaitable[None]] | None = None
) -> None:
    """Nothing enters unless every object is sound, no tree names `.git`, the tips are whole, and `vet` passes them."""
    async with scratch_objects(git) as trial:
        if await asyncio.to_thread(os.path.exists, path):
            with await asyncio.to_thread(_at_pack, path) as file:
                result = await trial.run(*_TAKE, "--strict", streams=Streams(input=file), ok=ANY_STATUS)
            if "No space left on device" in result.complaint:
                raise git.failure("index-pack", result)
            if result.status:
                raise _refusal(result.complaint)
        for tip in tips:
            if await trial.commit_of(tip) != tip:
                raise _refusal(f"{tip[:12]} did not come with them")
        result = await trial.run("rev-list", "--objects", "--quiet", *tips, "--not", "--all", ok=ANY_STATUS)
        if result.status:
            raise _refusal(result.complaint)
        if vet:
            await vet(trial)
    await read(git, path)


@asynccontextmanager
async def scratch_objects(git: Git) -> AsyncIterator[Git]:
    """A git that reads the repository's objects, and writes its own to a place that is deleted afterwards."""
    objects = await git.line("rev-parse", "--path-format=absolute", "--git-path", "objects")
    quoted = '"{}"'.format(objects.replace("\\", "\\\\").replace('"', '\\"'))  # or a colon would end it
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-objects-")
    try:
        yield git.using(GIT_OBJECT_DIRECTORY=folder, GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted)
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _refusal(why: str) -> RoostError:
    return RoostError("conflict", f"git refuses the agent's commits ({shown(why)}); have the agent make them afresh")


def _begin(path: str, header: str) -> BinaryIO:
    with open(path, "wb") as file:
        file.write(f"{header}\n\n".encode())
    return open(path, "ab", buffering=0)


def _at_pack(path: str) -> BinaryIO:
    """The header is skipped, not believed."""
    with open(path, "rb") as file:
        if not any(file.readline(256) == b"\n" for _ in range(_HEADER_LINES)):
            raise _refusal("they are not in a bundle")
        start = file.tell()
    pack = open(path, "rb", buffering=0)  # noqa: SIM115
    pack.seek(start)
    return pack
