"""Where an agent works: what a linked worktree and a private clone both offer, and the worktree's way of doing it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from roost.core.background import to_the_end
from roost.core.trees import Diff, Tree
from roost.workspaces import changes, copying, making, places, saving
from roost.workspaces.git import Git


class Site(Protocol):
    """Every commit that is given or returned is in the user's repository."""

    async def diff(self, against: str | None, patch: bool) -> Diff: ...

    async def head(self) -> str: ...

    async def save(self, message: str) -> str: ...

    async def take_in(self, commit: str, leave_conflicts: bool) -> list[str]: ...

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
            return await saving.save(await self._git(), self.tree, message, self.locks)

    async def take_in(self, commit: str, leave_conflicts: bool) -> list[str]:
        async with self.locks.worktree(self.tree.path):
            return await saving.take_in(await self._git(), self.tree, commit, leave_conflicts, self.locks)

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
                await making.check_out(await places.at_worktree(self.tree.repo, aside, self.environ))
                await to_the_end(asyncio.to_thread(copying.copy_files, self.tree.path, aside, self.tree.copied))
            yield aside if commit else None
        finally:
            await to_the_end(self._clear(aside))

    async def _git(self) -> Git:
        return await places.at_worktree(self.tree.repo, self.tree.path, self.environ)

    async def _clear(self, aside: str) -> None:
        async with self.locks.registry(self.tree.repo):
            await to_the_end(asyncio.to_thread(places.unregister, self.tree.repo, aside))
        await asyncio.to_thread(places.delete_directory, aside)
