"""Finds submodules by their entries in trees and indexes. No name or URL in .gitmodules is used."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from roost.core.paths import holds
from roost.workspaces import places
from roost.workspaces.git import Git

MODE = "160000"

Finder = Callable[[str], Awaitable[Git | None]]  # finds a submodule's repository by its full path


class Gitlink(NamedTuple):
    """A submodule's entry in a commit, with its repository if one was found."""

    path: str
    commit: str
    git: Git | None
    has_commit: bool  # whether that repository has the commit


class GitlinkChange(NamedTuple):
    """A submodule whose commit differs between two trees."""

    path: str
    git: Git | None  # the user's copy, if one has the new commit
    old: str | None  # None if the submodule is new, or that copy lacks it
    new: str


@dataclass(frozen=True)
class UserSubmodules:
    """The user's own repositories of the submodules."""

    repo: str
    checkout: str | None
    environ: Mapping[str, str]

    async def all(self, path: str) -> list[Git]:
        """Returns every repository of a submodule. Each checkout may have one; that of `checkout` is first."""
        return await asyncio.to_thread(lambda: [git for top in self._checkouts() if (git := self.within(top, path))])

    async def first(self, path: str) -> Git | None:
        return next(iter(await self.all(path)), None)

    async def holding(self, path: str, commit: str) -> Git | None:
        """Returns the first repository of a submodule that has the commit."""
        for git in await self.all(path):
            if await git.commit_of(commit):
                return git
        return None

    def within(self, top: str, path: str) -> Git | None:
        """Returns a submodule's repository in the checkout `top`.

        It blocks, and accepts only a repository inside git's own directory, since an isolated agent that works in place
        can write everywhere else.
        """
        git = _open(Git(top, self.environ), path)
        if git is None or not holds(self.repo, git_dir := git.variables["GIT_DIR"]):
            return None
        match os.path.relpath(git_dir, self.repo).split("/"):
            case ["modules", _, *_]:
                return git
            case ["worktrees", name, "modules", _, *_]:  # an agent's repository is deleted with the agent
                return None if os.path.exists(f"{self.repo}/worktrees/{name}/{places.CLAIM}") else git
        return None

    def _checkouts(self) -> list[str]:
        pointers = (
            (entry, places.read_small_file(f"{entry}/gitdir")) for entry in sorted(places.worktree_git_dirs(self.repo))
        )
        linked = [os.path.dirname(os.path.join(entry, pointer)) for entry, pointer in pointers if pointer]
        tops = filter(None, [self.checkout, os.path.dirname(self.repo), *linked])
        return list(dict.fromkeys(map(os.path.realpath, tops)))


async def may_have_submodules(git: Git) -> bool:
    """Whether a checkout may have submodules. It starts no process."""
    signs = (f"{git.directory}/.gitmodules", places.git_file(git, "modules"))
    return await asyncio.to_thread(any, map(os.path.lexists, signs))


async def in_commit(git: Git, commit: str) -> dict[str, str]:
    """Returns the commit of each submodule in a commit, by path."""
    entries = (entry.partition("\t") for entry in await git.fields("ls-tree", "-r", "-d", "-z", "--full-tree", commit))
    return {path: info.split()[2] for info, _, path in entries if info.startswith(MODE)}


async def in_index(git: Git) -> dict[str, str]:
    """Returns the commit of each submodule in the index, by path. In a conflict, it takes our side."""
    if not await may_have_submodules(git):
        return {}
    entries = (entry.partition("\t") for entry in await git.fields("ls-files", "--stage", "-z"))
    return {path: info.split()[1] for info, _, path in entries if info.startswith(MODE) and info[-1] in "02"}


async def checked_out_at(git: Git, path: str) -> Git | None:
    """Returns the repository that is checked out at this path of a checkout, if any."""
    return await asyncio.to_thread(_open, git, path)


async def walk(git: Git, commit: str, find: Finder, prefix: str = "") -> AsyncIterator[Gitlink]:
    """Yields each submodule of a commit, followed by its nested submodules."""
    for name, pinned in (await in_commit(git, commit)).items():
        inner = await find(path := prefix + name)
        is_there = bool(inner and await inner.commit_of(pinned))
        yield Gitlink(path, pinned, inner, is_there)
        if inner and is_there:
            async for link in walk(inner, pinned, find, f"{path}/"):
                yield link


async def moved(
    git: Git, old: str | None, new: str, copies: UserSubmodules, prefix: str = ""
) -> AsyncIterator[GitlinkChange]:
    """Yields the submodules, nested ones too, whose commits differ between `old` and `new`."""
    before = await in_commit(git, old) if old else {}
    for name, pinned in (await in_commit(git, new)).items():
        if pinned != before.get(name):
            copy = await copies.holding(path := prefix + name, pinned)
            earlier = await copy.commit_of(before[name]) if copy and name in before else None
            yield GitlinkChange(path, copy, earlier, pinned)
            if copy:
                async for move in moved(copy, earlier, pinned, copies, f"{path}/"):
                    yield move


async def loose_files(git: Git, path: str) -> list[str]:
    """Returns the files in the folder of a submodule that is not checked out, which git overlooks."""

    def listed() -> list[str]:
        top = os.path.join(git.directory, path)
        walked = () if os.path.islink(top) or os.path.lexists(f"{top}/.git") else os.walk(top)
        return [os.path.relpath(f"{folder}/{name}", git.directory) for folder, _, names in walked for name in names]

    return await asyncio.to_thread(listed)


def _open(git: Git, path: str) -> Git | None:
    top = os.path.join(os.path.realpath(git.directory), path)
    if os.path.realpath(top) != top:
        return None
    pointer = places.read_small_file(f"{top}/.git").removeprefix("gitdir: ").replace("\0", "")
    git_dir = os.path.realpath(os.path.join(top, pointer or ".git"))
    if not os.path.isfile(f"{git_dir}/HEAD"):
        return None
    config = {name: value for name, value in git.variables.items() if name.startswith("GIT_CONFIG_")}
    return replace(git, directory=top, variables={**config, "GIT_DIR": git_dir, "GIT_WORK_TREE": top})
