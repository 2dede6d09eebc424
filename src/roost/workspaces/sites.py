"""Where an agent works: what a linked worktree and a private clone both offer, and the worktree's way of doing it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from roost.core.trees import Diff, Tree
from roost.system.background import to_the_end
from roost.workspaces import changes, copying, gitlinks, parcels, places, saving, setting_up, submodule_work, supplies
from roost.workspaces.git import Git


class Site(Protocol):
    """Every commit that is given or returned is in the user's repository."""

    async def diff(self, against: str | None, patch: bool) -> Diff: ...

    async def head(self) -> str: ...

    async def save(self, message: str) -> str: ...

    async def take_in(self, commit: str, leave_conflicts: bool) -> list[str]: ...

    async def mark_setup(self, *, begun: bool) -> None:
        """What changes between the two marks is left out of saves, until the agent changes it."""

    async def for_merging(self) -> Git:
        """On the user's repository, in the checkout whose .gitattributes say how files are merged."""

    def laid_out(self, aside: str, commit: str | None) -> AbstractAsyncContextManager[str | None]:
        """The path of a fresh checkout of the commit, if there is one, for the agent's worker to run commands in."""


@dataclass(frozen=True)
class Worktree:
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
            tip = await saving.save(git, self.tree, message, self.locks, self._supply(self.tree.path).submodule)
            await self._keep_submodules(git)
            return tip

    async def take_in(self, commit: str, leave_conflicts: bool) -> list[str]:
        async with self.locks.worktree(self.tree.path):
            git, supply = await self._git(), self._supply(self.tree.path)
            if theirs := await git.commit_of(commit):
                await supply.prepare(git, git, theirs)
            conflicts = await saving.take_in(git, self.tree, commit, leave_conflicts, self.locks, supply.submodule)
            await self._keep_submodules(git)
            return conflicts

    async def mark_setup(self, *, begun: bool) -> None:
        async with self.locks.worktree(self.tree.path):
            await setting_up.mark(await self._git(), self.tree, begun=begun)

    async def for_merging(self) -> Git:
        return await self._git()

    @asynccontextmanager
    async def laid_out(self, aside: str, commit: str | None) -> AsyncIterator[str | None]:
        try:
            await self._clear(aside)
            if commit:
                add = ("worktree", "add", "--quiet", "--no-checkout", "--detach", "--", aside, commit)
                async with self.locks.registry(self.tree.repo):
                    await to_the_end((await self._git()).run(*add))
                fresh = await places.at_worktree(self.tree.repo, aside, self.environ)
                await self._supply(aside).check_out(fresh, await self._git())
                await to_the_end(asyncio.to_thread(copying.copy_files, self.tree.path, aside, self.tree.copied))
            yield aside if commit else None
        finally:
            await to_the_end(self._clear(aside))

    async def _git(self) -> Git:
        return await places.at_worktree(self.tree.repo, self.tree.path, self.environ)

    def _supply(self, top: str) -> supplies.FromUser:
        return supplies.FromUser(top, gitlinks.Copies(self.tree.repo, self.tree.checkout, self.environ))

    async def _keep_submodules(self, git: Git) -> None:
        if not await gitlinks.expected(git):
            return
        known = [self.tree.base, await changes.target_of(git, self.tree) or self.tree.base]
        held = await submodule_work.held(git, self.tree, known)
        async with parcels.empty() as parcel:
            work = await submodule_work.gather(git, self.tree.base, held, parcel)
            await submodule_work.keep(git, self.tree, work, held, parcel)
        await submodule_work.check_kept(git, self.tree, work, "HEAD")

    async def _clear(self, aside: str) -> None:
        async with self.locks.registry(self.tree.repo):
            await to_the_end(asyncio.to_thread(places.unregister, self.tree.repo, aside))
        await asyncio.to_thread(places.delete_directory, aside)
