"""Builds the result of a merge aside, and moves the target only when it is told to."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from roost.core.background import to_the_end
from roost.core.errors import RoostError
from roost.core.trees import FileChange, Tree
from roost.workspaces import branches, changes, crypt, history, obstacles, places, submodules
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, shown
from roost.workspaces.places import Locks
from roost.workspaces.sites import Site


@dataclass
class Merge:
    _git: Git
    _tree: Tree
    _locks: Locks
    target: str
    target_commit: str
    conflicts: list[str] = field(default_factory=list)
    up_to_date: bool = False
    files: list[FileChange] = field(default_factory=list)
    commit: str | None = None  # the result; None if it conflicts or is up to date
    path: str | None = None  # where the result is checked out, if there is one and it was asked for
    warnings: list[str] = field(default_factory=list)  # from landing

    async def blocked_by(self) -> list[str]:
        """The files that landing would overwrite in the checkout that is on the target."""
        return (await self._survey(self.commit))[1] if self.commit else []

    async def land(self) -> list[str]:
        """Moves the target, or else changes nothing and gives the files that are in the way."""
        if self.conflicts:
            raise RoostError("conflict", f"the work conflicts with {self.target}; resolve that first")
        if self.commit is None:
            return []
        checkout, blocking = await self._survey(self.commit)
        if blocking:
            return blocking
        await self._check_unmoved()
        if checkout:
            await to_the_end(history.fast_forward(checkout, self.target, self.commit))
            self.warnings = await to_the_end(submodules.update(checkout, self.target_commit, self.commit))
        else:
            swap = (HEADS + self.target, self.commit, self.target_commit)
            await to_the_end(self._git.run("update-ref", "-m", "roost merge", *swap))
        return []

    async def _survey(self, commit: str) -> tuple[Git | None, list[str]]:
        await self._check_unmoved()
        if (top := await branches.checkout_of(self._git, self._tree, self.target, self._locks)) is None:
            return None, []
        checkout = Git(top, self._git.environ)
        return checkout, await obstacles.find(checkout, self.target_commit, commit)

    async def _check_unmoved(self) -> None:
        await asyncio.to_thread(branches.check_at_rest, self._tree.repo, self.target)
        if await self._git.commit_of(HEADS + self.target) != self.target_commit:
            raise RoostError("conflict", f"{self.target} moved while the merge was being checked; merge again")


@asynccontextmanager
async def merging(
    site: Site,
    tree: Tree,
    aside: str,
    into: str | None,
    squash: bool,
    message: str,
    need_files: bool,
    environ: Mapping[str, str],
    locks: Locks,
) -> AsyncIterator[Merge]:
    target = _target_of(tree, into)
    async with locks.worktree(aside), locks.target(tree.repo, target):
        git = await site.for_merging()
        if (old := await git.commit_of(HEADS + target)) is None:
            raise RoostError("not_found", f"there is no branch {target} in {tree.repo}; name another to merge into")
        work = await site.save(message)
        merge = Merge(places.at_repo(tree.repo, environ), tree, locks, target, old)
        await _build(git, merge, work, squash, message)
        async with site.laid_out(aside, merge.commit if need_files else None) as merge.path:
            yield merge


def _target_of(tree: Tree, into: str | None) -> str:
    target = into.removeprefix(HEADS) if into else tree.target
    if target is None:
        raise RoostError("invalid_input", f"{tree.branch} was not started from a branch; name one to merge into")
    branches.check_name(target)
    if target == tree.branch:
        raise RoostError("invalid_input", f"{target} is the agent's own branch; name another to merge into")
    return target


async def _build(git: Git, merge: Merge, work: str, squash: bool, message: str) -> None:
    old = merge.target_commit
    merged = await history.merge(git, old, work)
    merge.conflicts = [shown(name) for name in merged.conflicts]
    merge.up_to_date = merged.clean and merged.tree == await history.tree_of(git, old)
    if merge.conflicts or merge.up_to_date:
        return
    if squash:
        message = f"{message.strip() or 'Squash'}\n\n{history.SQUASH_TRAILER}: {work}"
        merge.commit = await history.commit(git, merged.tree, [old], message)
    elif await history.descends(git, work, old):
        merge.commit = work
    else:
        merge.commit = await history.commit(git, merged.tree, [old, work], message)
    await crypt.check_landing(git, old, merge.commit)
    merge.files = await changes.changed(git, old, merge.commit)
