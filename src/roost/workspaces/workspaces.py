"""All that the supervisor asks of git about an agent's worktree or clone."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from roost.core.errors import RoostError
from roost.core.trees import Diff, Tree
from roost.workspaces import changes, clones, making, places, readiness
from roost.workspaces.git import explained
from roost.workspaces.merging import Merge, merging
from roost.workspaces.sites import Site, Worktree
from roost.workspaces.transfer import Worker


class Workspaces:
    """One for each supervisor, since it holds the locks. Git sees no environment but `environ`.

    For an isolated agent, give its `worker`.
    """

    def __init__(self) -> None:
        self._locks = places.Locks()

    async def in_repository(self, directory: str, environ: Mapping[str, str]) -> bool:
        """Raises if there is one that git refuses."""
        return await places.locate(directory, environ) is not None

    async def create(
        self,
        directory: str,
        path: str,
        *,
        branch: str,
        unique: bool,
        base: str | None = None,
        copy: Sequence[str] = (),
        private: bool = False,
        environ: Mapping[str, str],
    ) -> tuple[Tree, list[str]]:
        """A worktree at `path` and warnings about it, or nothing at all."""
        with explained():
            return await making.create(directory, path, branch, unique, base, copy, private, environ, self._locks)

    async def discard(self, path: str, environ: Mapping[str, str]) -> None:
        """Undoes a `create`, however far it got."""
        with explained():
            await making.discard(path, environ, self._locks)

    async def release(self, tree: Tree, environ: Mapping[str, str]) -> None:
        """Unregisters the worktree, and deletes its branch unless work would go with it. The files stay."""
        await making.release(tree, environ, self._locks)

    async def delete(self, directory: str) -> None:
        """Follows no link, and copes with read-only folders."""
        await asyncio.to_thread(places.delete_directory, directory)

    async def diff(
        self, where: Tree | str, environ: Mapping[str, str], *, patch: bool, worker: Worker | None = None
    ) -> Diff:
        with explained():
            if isinstance(where, Tree):
                return await self._site(where, environ, worker).diff(patch)
            if worker:
                return await clones.diff_in_place(where, patch, worker, self._locks)
            return await changes.diff(await changes.at_checkout(where, environ), None, None, patch=patch)

    async def head(self, tree: Tree, environ: Mapping[str, str], *, worker: Worker | None = None) -> str:
        with explained():
            return await self._site(tree, environ, worker).head()

    async def save(self, tree: Tree, message: str, environ: Mapping[str, str], *, worker: Worker | None = None) -> str:
        """Commits what is uncommitted, and gives the tip of the agent's branch."""
        with explained():
            return await self._site(tree, environ, worker).save(message)

    async def prepare(self, tree: Tree, environ: Mapping[str, str], *, for_setup: bool, worker: Worker | None) -> None:
        """Before `setup`, or else after it and before each turn. Raises if the agent's work could not be saved."""
        with explained():
            await (readiness.before_setup if for_setup else readiness.settle)(self._site(tree, environ, worker), tree)

    async def take_in(
        self,
        tree: Tree,
        commit: str,
        environ: Mapping[str, str],
        *,
        leave_conflicts: bool,
        worker: Worker | None = None,
    ) -> list[str]:
        """Saves, merges the commit into the worktree, and gives the files that conflict."""
        with explained():
            return await self._site(tree, environ, worker).take_in(commit, leave_conflicts)

    @asynccontextmanager
    async def merging(
        self,
        tree: Tree,
        aside_path: str,
        *,
        into: str | None,
        squash: bool,
        message: str,
        environ: Mapping[str, str],
        need_files: bool = True,
        worker: Worker | None = None,
    ) -> AsyncIterator[Merge]:
        """Saves and builds the result. Whatever is at `aside_path` is deleted, before and after."""
        site = self._site(tree, environ, worker)
        prepared = merging(site, tree, aside_path, into, squash, message, need_files, environ, self._locks)
        async with AsyncExitStack() as stack:
            with explained():
                merge = await stack.enter_async_context(prepared)
            yield merge

    def _site(self, tree: Tree, environ: Mapping[str, str], worker: Worker | None) -> Site:
        if tree.private:
            assert worker
            return clones.Clone(tree, environ, self._locks, worker)
        if worker:
            raise RoostError(
                "conflict", f"{tree.path} is not a private clone, so git is not run there; take the files by hand"
            )
        return Worktree(tree, environ, self._locks)
