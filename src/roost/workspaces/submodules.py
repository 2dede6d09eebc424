"""Keeps the files of submodules at the commits that their parent names, in an agent's checkout and in the user's."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterable

from roost.core.errors import RoostError
from roost.system.background import to_the_end
from roost.workspaces import gitlinks, history, parcels, places
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, explained, shown
from roost.workspaces.gitlinks import Copies

# Sees to it that a submodule has a repository with the commit in it, if it can. It is given the path from the top.
Supply = Callable[[str, str], Awaitable[None]]

_AGREED = "roost-agreed"  # the last commit that both a submodule and its parent were on


async def follow(git: Git, supply: Supply, prefix: str = "") -> None:
    """Checks out what is new, and moves each submodule that has stayed put while its parent came to name another."""
    for name, pinned in (await gitlinks.in_index(git)).items():
        inner, folder = await gitlinks.opened(git, name), os.path.join(git.directory, name)
        head = inner and await inner.commit_of("HEAD")
        if head != pinned and (inner or await asyncio.to_thread(_is_empty, folder)):
            await supply(prefix + name, pinned)
        if not (inner := await gitlinks.opened(git, name)):
            continue
        note = places.git_file(inner, _AGREED)
        if head != pinned and head in (None, await asyncio.to_thread(places.read_note, note)):
            if not await inner.commit_of(pinned):
                fix = f"run `git submodule update` in {shown(git.directory)}"
                raise RoostError("conflict", f"the submodule {shown(name)} lacks its commit {pinned[:12]}; {fix}")
            await to_the_end(_switch(inner, head := pinned))
        if head == pinned:
            await asyncio.to_thread(_agree, git, note, pinned)
        await follow(inner, supply, f"{prefix}{name}/")


async def let_follow(git: Git) -> None:
    """Has `follow` move a submodule from wherever it is now."""
    await asyncio.to_thread(places.write_note, places.git_file(git, _AGREED), await git.commit_of("HEAD") or "")


async def set_aside(git: Git, names: Iterable[str]) -> None:
    """Git leaves the folder of a submodule that a merge removes, which would then pass for new files."""
    for name in set(names).difference(await gitlinks.in_index(git)):
        if inner := await gitlinks.opened(git, name):
            aside = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-removed-", dir=places.git_file(git))
            await to_the_end(asyncio.to_thread(shutil.move, inner.directory, aside))


async def update(checkout: Git, old: str, new: str) -> list[str]:
    """Once the user's checkout has moved. It fetches from no server, overwrites nothing, and only ever warns."""
    try:
        with explained():
            has_any = await asyncio.to_thread(os.path.lexists, f"{checkout.directory}/.gitmodules")
            if not (has_any and (place := await places.locate(checkout.directory, checkout.environ))):
                return []
            return await _update(checkout, old, new, Copies(place.repo, place.checkout, checkout.environ))
    except RoostError as error:
        return [f"your submodules were not updated ({error.message}); run `git submodule update`"]


async def _update(git: Git, old: str, new: str, copies: Copies) -> list[str]:
    warnings, left = [], list[str]()
    async for path, holder, before, commit in gitlinks.moved(git, old, new, copies):
        about = f"the submodule {shown(path)}"
        if holder and await holder.line("rev-list", "-1", commit, "--not", "--remotes"):
            warnings.append(f"{about} has new commits, up to {commit[:12]}; push them before you push this branch")
        if path.startswith(tuple(left)):
            continue
        if not (holder and (inner := await asyncio.to_thread(copies.within, copies.checkout or "", path))):
            warnings.append(f"{about} is not checked out at {commit[:12]}; run `git submodule update --init`")
            continue
        head = await inner.commit_of("HEAD")
        if holder != inner:
            await parcels.hand_over(holder, inner, commit, head)
        if why := await _advance(inner, head, before, commit):
            warnings.append(f"{about} was left as it is, since {why}; bring it to {commit[:12]} yourself")
            left.append(f"{path}/")
    return warnings


async def _advance(git: Git, head: str | None, old: str | None, new: str) -> str | None:
    """Gives the reason if it cannot."""
    is_behind = head is not None and await history.descends(git, new, head)
    if not is_behind and head != old:
        return "you have it on another commit"
    branch = (await git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1))).removeprefix(HEADS)
    try:
        await to_the_end(history.fast_forward(git, branch, new) if branch and is_behind else _switch(git, new))
    except RoostError as error:
        return "files of yours are in the way" if "overwritten" in error.message else error.message
    return None


async def _switch(git: Git, commit: str) -> None:
    await git.run("switch", "--quiet", "--no-overwrite-ignore", "--detach", commit)


def _agree(parent: Git, note: str, commit: str) -> None:
    os.makedirs(places.git_file(parent, "modules"), exist_ok=True)  # so that they are found without .gitmodules
    places.write_note(note, commit)


def _is_empty(folder: str) -> bool:
    return os.path.isdir(folder) and not os.path.islink(folder) and not os.listdir(folder)
