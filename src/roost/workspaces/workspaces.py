"""The supervisor's interface to git, for an agent's worktree or private clone."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.trees import Diff, FileChange, Tree
from roost.workspaces import changes, history, lifecycle, merging, places, private_clone
from roost.workspaces.branches import HEADS
from roost.workspaces.checkpoints.site import Stores
from roost.workspaces.git import ANY_STATUS, Git, explained
from roost.workspaces.landing import TargetUpdate
from roost.workspaces.merging import MergeBuilder
from roost.workspaces.private_clone import Clone
from roost.workspaces.transfer import GitWorker
from roost.workspaces.worktree import WorkingCopy, Worktree


class Workspaces:
    """Performs git operations for agents.

    A supervisor has one instance, since it holds the locks. Git sees no environment but `environ`. For an isolated
    agent, pass its `worker`.
    """

    def __init__(self) -> None:
        self._locks = places.Locks()

    def checkpoints(self, folder: str) -> Stores:
        return Stores(folder, self._locks)

    async def in_repository(self, directory: str, environ: Mapping[str, str]) -> bool:
        """Whether the directory is in a repository. Raises if git refuses that repository."""
        return await places.locate(directory, environ) is not None

    async def top_of(self, directory: str, home: str, environ: Mapping[str, str]) -> str:
        """Returns the top of the checkout that a directory is part of, or else the directory.

        A checkout that holds Roost's home, such as one of dotfiles, does not count, and nor does one that ignores it.
        """
        _, top = await asyncio.to_thread(places.nearest_dot_git, directory)
        if not top or top == directory or holds(top, home):
            return directory
        ignored = await Git(top, environ).run("check-ignore", "--quiet", "--", f"{directory}/", ok=ANY_STATUS)
        return top if ignored.status == 1 else directory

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
        unneeded: Sequence[str] = (),
    ) -> tuple[Tree, list[str]]:
        """Creates a worktree or private clone at `path`, with warnings. If it raises, nothing is left.

        No warning says that one of the `unneeded` files is uncommitted.
        """
        with explained():
            return await lifecycle.create(
                directory, path, branch, unique, base, copy, private, environ, self._locks, unneeded
            )

    async def discard(self, path: str, environ: Mapping[str, str]) -> None:
        """Undoes a `create`, however far it got."""
        with explained():
            await lifecycle.discard(path, environ, self._locks)

    async def release(self, tree: Tree, environ: Mapping[str, str]) -> None:
        """Unregisters the worktree, and deletes its branch unless work would go with it. The files stay."""
        with contextlib.suppress(RoostError):  # a squash leaves its commits on no branch, and later merges need them
            tip = await self.tip_of(tree, environ)
            target = tree.target and await self.tip_of(tree, environ, tree.target)
            if tip and target and await history.has_merged(places.at_repo(tree.repo, environ), target, tip):
                await self.keep(tree, environ, tip, unless_in=target)
        await lifecycle.release(tree, environ, self._locks)

    async def delete(self, directory: str) -> None:
        """Deletes a directory, even one with read-only folders, without following links."""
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
        """Returns the diff of the files on disk: a checkout's from HEAD, a worktree's from its merge base."""
        with explained():
            if isinstance(where, Tree):
                copy = self._working_copy(where, environ, worker)
                return await copy.diff(against or await changes.target_of(await copy.for_merging(), where), patch)
            if worker:
                return await private_clone.diff_in_place(where, patch, worker, self._locks)
            return await changes.diff(await changes.at_checkout(where, environ), None, None, patch=patch)

    async def head(self, tree: Tree, environ: Mapping[str, str], *, worker: GitWorker | None = None) -> str:
        with explained():
            return await self._working_copy(tree, environ, worker).head()

    async def save(
        self, tree: Tree, message: str, environ: Mapping[str, str], *, worker: GitWorker | None = None
    ) -> str:
        """Commits what is uncommitted, and returns the tip of the agent's branch."""
        with explained():
            return await self._working_copy(tree, environ, worker).save(message)

    async def prepare(
        self, tree: Tree, environ: Mapping[str, str], *, for_setup: bool, worker: GitWorker | None
    ) -> None:
        """Readies the working copy for `setup`, or else for a turn. Raises if work in it could not be saved."""
        with explained():
            copy = self._working_copy(tree, environ, worker)
            if for_setup:
                await _begin_setup(copy, tree)
            else:
                await _finish_setup(copy, tree)

    async def take_in(
        self,
        tree: Tree,
        commit: str,
        environ: Mapping[str, str],
        *,
        leave_conflicts: bool,
        worker: GitWorker | None = None,
    ) -> list[str]:
        """Saves, merges the commit into the worktree, and returns the files that conflict."""
        with explained():
            return await self._working_copy(tree, environ, worker).merge_revision(commit, leave_conflicts)

    async def preview(
        self, tree: Tree, environ: Mapping[str, str], *, into: str | None = None, worker: GitWorker | None = None
    ) -> MergeBuilder:
        """Returns an empty merge to build on. It needs no running worker."""
        with explained():
            return await merging.begin(await self._working_copy(tree, environ, worker).for_merging(), tree, into)

    @asynccontextmanager
    async def merging(
        self, tree: Tree, environ: Mapping[str, str], *, into: str | None = None, worker: GitWorker | None = None
    ) -> AsyncIterator[MergeBuilder]:
        """Yields an empty merge, and holds the target's lock so that no other merge starts on it."""
        target = merging.target_of(tree, into)
        async with self._locks.target(tree.repo, target):
            yield await self.preview(tree, environ, into=target, worker=worker)

    def landing(self, tree: Tree, environ: Mapping[str, str], target: str, old: str, new: str) -> TargetUpdate:
        return TargetUpdate(places.at_repo(tree.repo, environ), tree, self._locks, target, old, new)

    @asynccontextmanager
    async def fresh_checkout(
        self, tree: Tree, location: str, commit: str, environ: Mapping[str, str], *, worker: GitWorker | None = None
    ) -> AsyncIterator[str]:
        """Yields the path of a fresh checkout of the commit. `location` is deleted before and after."""
        async with self._locks.worktree(location), AsyncExitStack() as stack:
            with explained():
                path = await stack.enter_async_context(
                    self._working_copy(tree, environ, worker).fresh_checkout(location, commit)
                )
            yield path

    async def tip_of(self, tree: Tree, environ: Mapping[str, str], branch: str | None = None) -> str | None:
        """Returns the tip of the agent's branch, or of another branch in its repository."""
        return await places.at_repo(tree.repo, environ).commit_of(HEADS + (branch or tree.branch))

    async def branch_tips(self, tree: Tree, environ: Mapping[str, str]) -> dict[str, str]:
        git = places.at_repo(tree.repo, environ)
        listed = (await git.line("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", HEADS)).split("\n")
        return {name: tip for name, _, tip in (line.partition(" ") for line in listed)}

    async def changed(self, tree: Tree, environ: Mapping[str, str], old: str, new: str) -> list[FileChange]:
        return await changes.changed(places.at_repo(tree.repo, environ), old, new)

    async def descends(self, tree: Tree, environ: Mapping[str, str], newer: str, older: str) -> bool:
        return await history.descends_from(places.at_repo(tree.repo, environ), newer, older)

    async def branch_with(
        self, tree: Tree, environ: Mapping[str, str], commit: str, branches: Iterable[str]
    ) -> str | None:
        """Returns one of these branches that has the commit, or a squash of it, or else a remote branch that has it."""
        git = places.at_repo(tree.repo, environ)
        for branch in branches:
            if (tip := await git.commit_of(HEADS + branch)) and await history.has_merged(git, tip, commit):
                return branch
        listing = ("for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", "--contains", commit, "refs/remotes")
        return await git.line(*listing) or None

    async def without(self, tree: Tree, environ: Mapping[str, str], head: str, first: str, last: str) -> str | None:
        """Returns where to reset a branch at `head` to, so that it lacks the commits after `first` through `last`.

        Returns None if it has been merged with something since, which that would turn into work of its own.
        """
        git = places.at_repo(tree.repo, environ)
        if await git.line("rev-list", "-1", "--merges", head, f"^{last}"):
            return None
        if await history.descends_from(git, head, last):
            return first
        return next(iter(await history.merge_bases(git, head, first)), None)  # an earlier undo has rewritten it

    async def replacing(self, tree: Tree, environ: Mapping[str, str], new: str, old: str, message: str) -> str:
        return await history.replacing(places.at_repo(tree.repo, environ), new, old, message)

    async def keep(self, tree: Tree, environ: Mapping[str, str], commit: str, unless_in: str | None) -> None:
        """Gives a commit a ref of its own, unless `unless_in` descends from it or it is already gone."""
        git = places.at_repo(tree.repo, environ)
        if await git.commit_of(commit) and not (unless_in and await history.descends_from(git, unless_in, commit)):
            await history.keep(git, commit)

    async def hold_branch(self, tree: Tree, environ: Mapping[str, str], *, held: bool) -> None:
        """Attaches a worktree to its branch or detaches it, as only one checkout can be on a branch."""
        if tree.private:
            return
        with explained():
            async with self._locks.worktree(tree.path), self._locks.registry(tree.repo):
                git = await places.at_worktree(tree.repo, tree.path, environ)
                if not held:
                    await git.run("update-ref", "--no-deref", "HEAD", "HEAD")
                elif (tip := await git.commit_of(HEADS + tree.branch)) and await history.descends_from(
                    git, tip, "HEAD"
                ):
                    await git.run("checkout", "--quiet", tree.branch, "--")

    def _working_copy(self, tree: Tree, environ: Mapping[str, str], worker: GitWorker | None) -> WorkingCopy:
        if tree.private:
            assert worker
            return private_clone.Clone(tree, environ, self._locks, worker)
        if worker:
            raise RoostError(
                "conflict", f"{tree.path} is not a private clone, so git is not run there; take the files by hand"
            )
        return Worktree(tree, environ, self._locks)


_SETTING_UP, _PROBED = "roost-setting-up", "roost-probed"


async def _begin_setup(copy: WorkingCopy, tree: Tree) -> None:
    """Records that `setup` is starting."""
    await _check_filters_once(copy, tree)
    await asyncio.to_thread(Path(places.sibling_path(tree.path, _SETTING_UP)).touch)
    await copy.mark_setup(begun=True)


async def _finish_setup(copy: WorkingCopy, tree: Tree) -> None:
    """Records what `setup` made, however it ended. If nothing is pending, it starts no process."""
    if await asyncio.to_thread(os.path.exists, marker := places.sibling_path(tree.path, _SETTING_UP)):
        await copy.mark_setup(begun=False)
        await asyncio.to_thread(Path(marker).unlink, missing_ok=True)
    await _check_filters_once(copy, tree)


async def _check_filters_once(copy: WorkingCopy, tree: Tree) -> None:
    """Checks once that a private clone's worker has the programs of the repository's filters."""
    marker = Path(places.sibling_path(tree.path, _PROBED))
    if isinstance(copy, Clone) and tree.filters and not await asyncio.to_thread(marker.exists):
        await copy.check_filters()
        await asyncio.to_thread(marker.touch)
