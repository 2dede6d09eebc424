"""Keeps the files of submodules at the commits that their parent names, in an agent's checkout and in the user's."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterable

from roost.core.errors import RoostError
from roost.system.background import to_the_end
from roost.workspaces import gitlinks, history, places, sidecars
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, explained, shown
from roost.workspaces.gitlinks import UserSubmodules

# Given a submodule's full path and a commit, gives the submodule a repository with that commit if it can.
ProvideSubmodule = Callable[[str, str], Awaitable[None]]

_SYNCED_FILE = "roost-agreed"  # a file with the last commit at which a submodule matched its parent's gitlink


async def sync(git: Git, provide: ProvideSubmodule, prefix: str = "") -> None:
    """Checks out new submodules, and updates each one whose gitlink has changed while its HEAD has not."""
    for name, pinned in (await gitlinks.in_index(git)).items():
        inner, folder = await gitlinks.checked_out_at(git, name), os.path.join(git.directory, name)
        head = inner and await inner.commit_of("HEAD")
        if head != pinned and (inner or await asyncio.to_thread(_is_empty, folder)):
            await provide(prefix + name, pinned)
        if not (inner := await gitlinks.checked_out_at(git, name)):
            continue
        synced_file = places.git_file(inner, _SYNCED_FILE)
        if head != pinned and head in (None, await asyncio.to_thread(places.read_small_file, synced_file)):
            if not await inner.commit_of(pinned):
                fix = f"run `git submodule update` in {shown(git.directory)}"
                raise RoostError("conflict", f"the submodule {shown(name)} lacks its commit {pinned[:12]}; {fix}")
            await to_the_end(_switch(inner, pinned))
            head = pinned
        if head == pinned:
            await asyncio.to_thread(_record_synced, git, synced_file, pinned)
        await sync(inner, provide, f"{prefix}{name}/")


async def allow_sync(git: Git) -> None:
    """Allows `sync` to move a submodule away from its current HEAD."""
    await asyncio.to_thread(
        places.write_small_file, places.git_file(git, _SYNCED_FILE), await git.commit_of("HEAD") or ""
    )


async def set_aside(git: Git, names: Iterable[str]) -> None:
    """Moves away the folders of submodules that a merge removed.

    Git leaves them, and they would look like new files.
    """
    for name in set(names).difference(await gitlinks.in_index(git)):
        if inner := await gitlinks.checked_out_at(git, name):
            aside = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-removed-", dir=places.git_file(git))
            await to_the_end(asyncio.to_thread(shutil.move, inner.directory, aside))


async def update(checkout: Git, old: str, new: str) -> list[str]:
    """Updates the user's submodules after a merge, and returns warnings. It never fetches, overwrites or raises."""
    try:
        with explained():
            has_any = await asyncio.to_thread(os.path.lexists, f"{checkout.directory}/.gitmodules")
            if not (has_any and (location := await places.locate(checkout.directory, checkout.environ))):
                return []
            return await _update(checkout, old, new, UserSubmodules(location.repo, location.checkout, checkout.environ))
    except RoostError as error:
        return [f"your submodules were not updated ({error.message}); run `git submodule update`"]


async def _update(git: Git, old: str, new: str, copies: UserSubmodules) -> list[str]:
    warnings, skipped = [], list[str]()
    async for path, holder, before, commit in gitlinks.moved(git, old, new, copies):
        subject = f"the submodule {shown(path)}"
        if holder and await holder.line("rev-list", "-1", commit, "--not", "--remotes"):
            warnings.append(f"{subject} has new commits, up to {commit[:12]}; push them before you push this branch")
        if path.startswith(tuple(skipped)):
            continue
        if not (holder and (inner := await asyncio.to_thread(copies.within, copies.checkout or "", path))):
            warnings.append(f"{subject} is not checked out at {commit[:12]}; run `git submodule update --init`")
            continue
        head = await inner.commit_of("HEAD")
        if holder != inner:
            await sidecars.copy_commit(holder, inner, commit, head)
        if why := await _advance(inner, head, before, commit):
            warnings.append(f"{subject} was left as it is, since {why}; bring it to {commit[:12]} yourself")
            skipped.append(f"{path}/")
    return warnings


async def _advance(git: Git, head: str | None, old: str | None, new: str) -> str | None:
    """Moves a submodule to `new`, or returns the reason why it cannot."""
    is_behind = head is not None and await history.descends_from(git, new, head)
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


def _record_synced(parent: Git, synced_file: str, commit: str) -> None:
    os.makedirs(places.git_file(parent, "modules"), exist_ok=True)  # so that submodules are found without .gitmodules
    places.write_small_file(synced_file, commit)


def _is_empty(folder: str) -> bool:
    return os.path.isdir(folder) and not os.path.islink(folder) and not os.listdir(folder)
