"""An agent's linked worktree, and the interface that it shares with a private clone."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from roost.core.trees import Diff, Tree
from roost.system.background import to_the_end
from roost.workspaces import (
    agent_branch,
    changes,
    gitlinks,
    places,
    populate,
    setup_marks,
    sidecars,
    submodule_commits,
    untracked_files,
)
from roost.workspaces.git import Git


class WorkingCopy(Protocol):
    """The place where an agent works. Every commit that is passed or returned is in the user's repository."""

    async def diff(self, against: str | None, patch: bool) -> Diff: ...

    async def head(self) -> str: ...

    async def save(self, message: str) -> str: ...

    async def merge_revision(self, commit: str, leave_conflicts: bool) -> list[str]: ...

    async def mark_setup(self, *, begun: bool) -> None:
        """Marks the start or end of `setup`. Saves leave out what it changed, until the agent changes that."""

    async def for_merging(self) -> Git:
        """Returns a Git on the user's repository, in the checkout whose .gitattributes govern the merge."""

    def fresh_checkout(self, location: str, commit: str) -> AbstractAsyncContextManager[str]:
        """Yields the path of a fresh checkout of the commit, in which the agent's worker can run commands."""


@dataclass(frozen=True)
class Worktree:
    """A `WorkingCopy` that is a linked worktree of the user's repository. Git runs on the host."""

    tree: Tree
    environ: Mapping[str, str]
    locks: places.Locks

    async def diff(self, against: str | None, patch: bool) -> Diff:
        return await changes.diff(await self._git(), self.tree, against, patch=patch)

    async def head(self) -> str:
        return await (await self._git()).commit_of("HEAD") or self.tree.base

    async def save(self, message: str) -> str:
        async with self.locks.worktree(self.tree.path):
            git = await self._git()
            tip = await agent_branch.save(
                git, self.tree, message, self.locks, self._populator(self.tree.path).submodule
            )
            await self._import_submodule_commits(git)
            return tip

    async def merge_revision(self, commit: str, leave_conflicts: bool) -> list[str]:
        async with self.locks.worktree(self.tree.path):
            git, populator = await self._git(), self._populator(self.tree.path)
            if theirs := await git.commit_of(commit):
                await populator.prepare(git, git, theirs)
            conflicts = await agent_branch.merge_revision(
                git, self.tree, commit, leave_conflicts, self.locks, populator.submodule
            )
            await self._import_submodule_commits(git)
            return conflicts

    async def mark_setup(self, *, begun: bool) -> None:
        async with self.locks.worktree(self.tree.path):
            await setup_marks.mark(await self._git(), self.tree, begun=begun)

    async def for_merging(self) -> Git:
        return await self._git()

    @asynccontextmanager
    async def fresh_checkout(self, location: str, commit: str) -> AsyncIterator[str]:
        try:
            await self._remove_checkout(location)
            add = ("worktree", "add", "--quiet", "--no-checkout", "--detach", "--", location, commit)
            async with self.locks.registry(self.tree.repo):
                await to_the_end((await self._git()).run(*add))
            fresh = await places.at_worktree(self.tree.repo, location, self.environ)
            await self._populator(location).check_out(fresh, await self._git())
            await to_the_end(asyncio.to_thread(untracked_files.copy_files, self.tree.path, location, self.tree.copied))
            yield location
        finally:
            await to_the_end(self._remove_checkout(location))

    async def _git(self) -> Git:
        return await places.at_worktree(self.tree.repo, self.tree.path, self.environ)

    def _populator(self, top: str) -> populate.HostPopulator:
        return populate.HostPopulator(top, gitlinks.UserSubmodules(self.tree.repo, self.tree.checkout, self.environ))

    async def _import_submodule_commits(self, git: Git) -> None:
        if not await gitlinks.may_have_submodules(git):
            return
        known = [self.tree.base, await changes.target_of(git, self.tree) or self.tree.base]
        known_by_path = await submodule_commits.known_commits(git, self.tree, known)
        async with sidecars.temporary() as sidecar:
            work = await submodule_commits.export_commits(git, self.tree.base, known_by_path, sidecar)
            await submodule_commits.import_commits(git, self.tree, work, known_by_path, sidecar)
        await submodule_commits.check_imported(git, self.tree, work, "HEAD")

    async def _remove_checkout(self, location: str) -> None:
        async with self.locks.registry(self.tree.repo):
            await to_the_end(asyncio.to_thread(places.unregister, self.tree.repo, location))
        await asyncio.to_thread(places.delete_directory, location)
