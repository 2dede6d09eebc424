"""Moves a merge's target branch, and the checkout that is on it, completely or not at all."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, history, submodules
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, nul_joined, shown
from roost.workspaces.places import Locks

_LOCK_WAIT_S = 60  # how long to wait for a git that outlived the last supervisor
_POLL_S = 0.1


class TargetMoved(RoostError):
    """Raised when the target branch is no longer at the commit that the merge was built on."""


@dataclass(frozen=True)
class TargetUpdate:
    """The move of a target branch from `old` to `new`."""

    git: Git  # on the repository
    tree: Tree
    locks: Locks
    target: str
    old: str
    new: str

    async def blocked_by(self) -> list[str]:
        """Returns the files in the checkout that the update would overwrite. Raises TargetMoved."""
        await self._check_unmoved()
        checkout = await self._checkout()
        return await _colliding_files(checkout, self.old, self.new) if checkout else []

    async def land(self) -> list[str]:
        """Moves the branch once nothing blocks it, and returns warnings. If it raises, nothing has changed."""
        return await to_the_end(self._apply())

    async def recover(self) -> bool:
        """After a crash, returns whether the branch had moved. If not, it undoes the writes to the checkout."""
        checkout = await self._checkout()
        was_writing = bool(checkout and await _wait_for_lock(checkout))
        tip = await self.git.commit_of(HEADS + self.target)
        if checkout and tip == self.old:
            await to_the_end(self._undo(checkout, was_writing=was_writing))
        return tip is not None and await history.descends_from(self.git, tip, self.new)

    async def _apply(self) -> list[str]:
        await self._check_unmoved()
        if not (checkout := await self._checkout()):
            update = ("update-ref", "-m", "roost merge", HEADS + self.target, self.new, self.old)
            if (result := await self.git.run(*update, ok=ANY_STATUS)).status:
                await self._check_unmoved()
                raise self.git.failure("update-ref", result)
            return []
        lock = await _lock_of(checkout)
        if await asyncio.to_thread(os.path.lexists, lock):
            raise _locked_error(lock)
        if (result := await history.fast_forward(checkout, self.target, self.new, ok=ANY_STATUS)).status:
            if result.status < 0:  # git was killed, and left its lock
                await asyncio.to_thread(_unlink, lock)
            if await self.git.commit_of(HEADS + self.target) != self.new:
                await self._check_unmoved()
                if "would be overwritten" not in result.stderr:  # git detects that before it writes anything
                    await self._undo(checkout, was_writing=True)
                failure = checkout.failure("merge", result)
                raise RoostError(failure.code, f"{failure.message}. Your checkout is as it was")
        return await submodules.update(checkout, self.old, self.new)

    async def _undo(self, checkout: Git, *, was_writing: bool) -> None:
        """Reverts the files that the merge wrote.

        So that no person's edit is lost, it touches only a file that holds the merge's version, or the start of that
        version if git was interrupted.
        """
        git = checkout.using(GIT_LITERAL_PATHSPECS="1")
        listed = await git.fields("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules", self.old, self.new)
        changes = [(name, *fields.split()[3:]) for fields, name in zip(listed[::2], listed[1::2], strict=True)]
        written = [
            (name, status)
            for name, blob, status in changes
            if await self._was_written(git, name, blob, status, was_writing)
        ]
        if not written:
            return
        await asyncio.to_thread(_remove, git.directory, [name for name, status in written if status == "A"])
        from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
        await git.run("reset", "--quiet", self.old, *from_input, feed=nul_joined([name for name, _ in written]))
        restored = nul_joined([name for name, status in written if status != "A"])
        await git.run("checkout-index", "--force", "--quiet", "--index", "-z", "--stdin", feed=restored, ok=(0, 1))

    async def _was_written(self, git: Git, name: str, blob: str, status: str, partly: bool) -> bool:
        path = os.path.join(git.directory, name)
        if (found := await asyncio.to_thread(_content_of, path)) is None:
            return partly or status == "D"
        if status == "D":
            return False
        as_checked_out = ("cat-file", "--filters", f"--path={name}", blob)
        content = (await git.run(*as_checked_out, max_bytes=len(found) + 1, ok=ANY_STATUS)).output
        return content.startswith(found) if partly else content == found

    async def _checkout(self) -> Git | None:
        top = await branches.checkout_of(self.git, self.tree, self.target, self.locks)
        return Git(top, self.git.environ) if top else None

    async def _check_unmoved(self) -> None:
        await asyncio.to_thread(branches.check_not_busy, self.tree.repo, self.target)
        if await self.git.commit_of(HEADS + self.target) != self.old:
            raise TargetMoved("conflict", f"{self.target} kept moving while the merge was being checked; merge again")


async def _lock_of(checkout: Git) -> str:
    return await checkout.line("rev-parse", "--path-format=absolute", "--git-path", "index.lock")


async def _wait_for_lock(checkout: Git) -> bool:
    """Waits for index.lock to go. Returns True if it deleted a stale lock from before the last boot."""
    lock = await _lock_of(checkout)
    for _ in range(int(_LOCK_WAIT_S / _POLL_S)):
        try:
            if await asyncio.to_thread(os.path.getmtime, lock) < psutil.boot_time():
                await asyncio.to_thread(_unlink, lock)
                return True
        except FileNotFoundError:
            return False
        await asyncio.sleep(_POLL_S)
    raise _locked_error(lock)


def _locked_error(lock: str) -> RoostError:
    return RoostError("conflict", f"another git is at work in your checkout; if none is running, delete {lock}")


def _content_of(path: str) -> bytes | None:
    """Returns a file's content or a link's target, or None if there is neither."""
    try:
        if os.path.islink(path):
            return os.fsencode(os.readlink(path))
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def _remove(top: str, names: list[str]) -> None:
    for name in names:
        _unlink(os.path.join(top, name))
        with contextlib.suppress(OSError):
            while name := os.path.dirname(name):
                os.rmdir(os.path.join(top, name))


def _unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        os.unlink(path)


async def _colliding_files(git: Git, old: str, new: str) -> list[str]:
    """Returns the files in a checkout that moving it from `old` to `new` would overwrite."""
    listed = await git.fields("diff-tree", "-r", "-z", "--name-status", "--no-renames", old, new)
    dirty = await git.fields("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=dirty")
    # Status says nothing of files marked assume-unchanged or skip-worktree.
    hidden = [entry[2:] for entry in await git.fields("ls-files", "-v", "-z") if entry[0] in "hsS"]
    changes = dict(zip(listed[1::2], listed[::2], strict=True))
    found = await asyncio.to_thread(_clashes, git.directory, changes, [entry[3:] for entry in dirty])
    for name in hidden:
        if name in changes and await _differs(git, name, old):
            found.add(name)
    return sorted(map(shown, found))


async def _differs(git: Git, name: str, commit: str) -> bool:
    if not await asyncio.to_thread(os.path.isfile, os.path.join(git.directory, name)):
        return False
    committed = await git.line("rev-parse", "-q", "--verify", f"{commit}:{name}", ok=(0, 1))
    return await git.line("hash-object", "--", name) != committed


def _clashes(top: str, changes: dict[str, str], dirty: list[str]) -> set[str]:
    added = {name for name, status in changes.items() if status == "A"}
    folders = {folder for name in added for folder in _parent_folders(name)}
    found = {
        name for name in dirty if name in changes or name in folders or not added.isdisjoint(_parent_folders(name))
    }
    # Untracked and ignored files collide only with added paths, and a deleted file frees its path.
    deleted = {name.lower(): name for name, status in changes.items() if status == "D"}
    present = {name for name in folders if _is_leaf(os.path.join(top, name))}
    for name in added:
        if present.isdisjoint(_parent_folders(name)):
            present.update(_leaves(top, name))
    return found | {name for name in present if not _is_same_file(top, name, deleted.get(name.lower()))}


def _is_same_file(top: str, name: str, other: str | None) -> bool:
    """Whether two names are the same file, as they can be where the file system ignores case."""
    if other is None or not os.path.lexists(os.path.join(top, other)):
        return False
    return os.path.samestat(os.lstat(os.path.join(top, name)), os.lstat(os.path.join(top, other)))


def _parent_folders(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name


def _is_leaf(path: str) -> bool:
    return os.path.islink(path) or (os.path.exists(path) and not os.path.isdir(path))


def _leaves(top: str, name: str) -> Iterator[str]:
    path = os.path.join(top, name)
    if _is_leaf(path):
        yield name
    elif os.path.isdir(path):
        for child in os.listdir(path):
            yield from _leaves(top, f"{name}/{child}")
