"""The files in a checkout that moving it to another commit would overwrite."""

import asyncio
import os
from collections.abc import Iterator

from roost.workspaces.git import Git, shown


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
