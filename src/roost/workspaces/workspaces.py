"""The face of this floor."""

import errno
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from roost.core.errors import RoostError
from roost.core.trees import Diff, Tree
from roost.workspaces import changes, making, places, saving
from roost.workspaces.git import shown
from roost.workspaces.merging import Merge, merging


class Workspaces:
    """One for each supervisor, since it holds the locks. Git sees no environment but `environ`."""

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
        environ: Mapping[str, str],
    ) -> tuple[Tree, list[str]]:
        """A worktree at `path` and warnings about it, or nothing at all."""
        with _explained():
            return await making.create(directory, path, branch, unique, base, copy, environ, self._locks)

    async def discard(self, path: str, environ: Mapping[str, str]) -> None:
        """Undoes a `create`, however far it got."""
        with _explained():
            await making.discard(path, environ, self._locks)

    async def release(self, tree: Tree, environ: Mapping[str, str]) -> None:
        """Unregisters the worktree, and deletes its branch unless work would go with it. The files stay."""
        await making.release(tree, environ, self._locks)

    async def diff(self, where: Tree | str, environ: Mapping[str, str], *, patch: bool) -> Diff:
        with _explained():
            return await changes.diff(where, environ, patch=patch)

    async def head(self, tree: Tree, environ: Mapping[str, str]) -> str:
        with _explained():
            return await (await places.at_worktree(tree.repo, tree.path, environ)).commit_of("HEAD") or tree.base

    async def save(self, tree: Tree, message: str, environ: Mapping[str, str]) -> str:
        """Commits what is uncommitted, and gives the tip of the agent's branch."""
        with _explained():
            async with self._locks.worktree(tree.path):
                git = await places.at_worktree(tree.repo, tree.path, environ)
                return await saving.save(git, tree, message, self._locks)

    async def take_in(self, tree: Tree, commit: str, environ: Mapping[str, str], *, leave_conflicts: bool) -> list[str]:
        """Saves, merges the commit into the worktree, and gives the files that conflict."""
        with _explained():
            async with self._locks.worktree(tree.path):
                git = await places.at_worktree(tree.repo, tree.path, environ)
                return await saving.take_in(git, tree, commit, leave_conflicts, self._locks)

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
    ) -> AsyncIterator[Merge]:
        """Saves and builds the result. Whatever is at `aside_path` is deleted, before and after."""
        prepared = merging(tree, aside_path, into, squash, message, need_files, environ, self._locks)
        async with AsyncExitStack() as stack:
            with _explained():
                merge = await stack.enter_async_context(prepared)
            yield merge


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot use {shown(str(error.filename or 'a file'))}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RoostError("disk_full", f"{cause}; free some space") from None
        raise RoostError("conflict", f"{cause}; put that right and try again") from None
