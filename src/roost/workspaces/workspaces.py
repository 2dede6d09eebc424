"""All that the supervisor asks of git about an agent's worktree or clone."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from roost.core.errors import RoostError
from roost.core.trees import Diff, FileChange, Tree
from roost.workspaces import changes, clones, history, making, merging, places, readiness
from roost.workspaces.branches import HEADS
from roost.workspaces.git import explained
from roost.workspaces.landing import Landing
from roost.workspaces.merging import MergeBuilder
from roost.workspaces.sites import Site, Worktree
from roost.workspaces.transfer import GitWorker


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
        with contextlib.suppress(RoostError):  # a squash leaves its commits on no branch, and later merges need them
            tip, target = (
                await self.tip_of(tree, environ),
                tree.target and await self.tip_of(tree, environ, tree.target),
            )
            if tip and target and await history.has_merged(places.at_repo(tree.repo, environ), target, tip):
                await self.keep(tree, environ, tip, unless_in=target)
        await making.release(tree, environ, self._locks)

    async def delete(self, directory: str) -> None:
        """Follows no link, and copes with read-only folders."""
        await asyncio.to_thread(places.delete_directory, directory)

    async def diff(
        self,
        where: Tree | str,
        environ: Mapping[str, str],
        *,
        patch: bool,
        against: str | None = None,
        worker: GitWorker | None = None,
    ) -> Diff:
        """Of the files as they are: a checkout's from HEAD, a worktree's from where it left `against`."""
        with explained():
            if isinstance(where, Tree):
                site = self._site(where, environ, worker)
                return await site.diff(against or await changes.target_of(await site.for_merging(), where), patch)
            if worker:
                return await clones.diff_in_place(where, patch, worker, self._locks)
            return await changes.diff(await changes.at_checkout(where, environ), None, None, patch=patch)

    async def head(self, tree: Tree, environ: Mapping[str, str], *, worker: GitWorker | None = None) -> str:
        with explained():
            return await self._site(tree, environ, worker).head()

    async def save(
        self, tree: Tree, message: str, environ: Mapping[str, str], *, worker: GitWorker | None = None
    ) -> str:
        """Commits what is uncommitted, and gives the tip of the agent's branch."""
        with explained():
            return await self._site(tree, environ, worker).save(message)

    async def prepare(
        self, tree: Tree, environ: Mapping[str, str], *, for_setup: bool, worker: GitWorker | None
    ) -> None:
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
        worker: GitWorker | None = None,
    ) -> list[str]:
        """Saves, merges the commit into the worktree, and gives the files that conflict."""
        with explained():
            return await self._site(tree, environ, worker).take_in(commit, leave_conflicts)

    async def preview(
        self, tree: Tree, environ: Mapping[str, str], *, into: str | None = None, worker: GitWorker | None = None
    ) -> MergeBuilder:
        """A merge with nothing in it yet. It needs no running worker."""
        with explained():
            return await merging.begin(await self._site(tree, environ, worker).for_merging(), tree, into)

    @asynccontextmanager
    async def merging(
        self, tree: Tree, environ: Mapping[str, str], *, into: str | None = None, worker: GitWorker | None = None
    ) -> AsyncIterator[MergeBuilder]:
        """The same, for one that is to land. No other is begun on its target meanwhile."""
        target = merging.target_of(tree, into)
        async with self._locks.target(tree.repo, target):
            yield await self.preview(tree, environ, into=target, worker=worker)

    def landing(self, tree: Tree, environ: Mapping[str, str], target: str, old: str, new: str) -> Landing:
        return Landing(places.at_repo(tree.repo, environ), tree, self._locks, target, old, new)

    @asynccontextmanager
    async def laid_out(
        self, tree: Tree, aside: str, commit: str, environ: Mapping[str, str], *, worker: GitWorker | None = None
    ) -> AsyncIterator[str]:
        """The path of a fresh checkout of the commit. Whatever is at `aside` is deleted, before and after."""
        async with self._locks.worktree(aside), AsyncExitStack() as stack:
            with explained():
                path = await stack.enter_async_context(self._site(tree, environ, worker).laid_out(aside, commit))
            assert path
            yield path

    async def tip_of(self, tree: Tree, environ: Mapping[str, str], branch: str | None = None) -> str | None:
        """Of the agent's branch, or of another in its repository."""
        return await places.at_repo(tree.repo, environ).commit_of(HEADS + (branch or tree.branch))

    async def changed(self, tree: Tree, environ: Mapping[str, str], old: str, new: str) -> list[FileChange]:
        return await changes.changed(places.at_repo(tree.repo, environ), old, new)

    async def descends(self, tree: Tree, environ: Mapping[str, str], newer: str, older: str) -> bool:
        return await history.descends(places.at_repo(tree.repo, environ), newer, older)

    async def replacing(self, tree: Tree, environ: Mapping[str, str], new: str, old: str, message: str) -> str:
        return await history.replacing(places.at_repo(tree.repo, environ), new, old, message)

    async def keep(self, tree: Tree, environ: Mapping[str, str], commit: str, unless_in: str | None) -> None:
        """Give a commit a ref of its own, unless another commit has it in its history or it is gone already."""
        git = places.at_repo(tree.repo, environ)
        if await git.commit_of(commit) and not (unless_in and await history.descends(git, unless_in, commit)):
            await history.keep(git, commit)

    async def hold_branch(self, tree: Tree, environ: Mapping[str, str], *, held: bool) -> None:
        """Git lets only one checkout be on a branch, so a worktree that is not in use lets go of its own."""
        if tree.private:
            return
        with explained():
            async with self._locks.worktree(tree.path), self._locks.registry(tree.repo):
                git = await places.at_worktree(tree.repo, tree.path, environ)
                if not held:
                    await git.run("update-ref", "--no-deref", "HEAD", "HEAD")
                elif (tip := await git.commit_of(HEADS + tree.branch)) and await history.descends(git, tip, "HEAD"):
                    await git.run("checkout", "--quiet", tree.branch, "--")

    def _site(self, tree: Tree, environ: Mapping[str, str], worker: GitWorker | None) -> Site:
        if tree.private:
            assert worker
            return clones.Clone(tree, environ, self._locks, worker)
        if worker:
            raise RoostError(
                "conflict", f"{tree.path} is not a private clone, so git is not run there; take the files by hand"
            )
        return Worktree(tree, environ, self._locks)
