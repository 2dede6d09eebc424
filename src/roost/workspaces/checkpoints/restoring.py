"""Changes the files of a directory from one checkpoint to another. It is safe to repeat after a crash."""

import asyncio
import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Collection, Sequence

from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.workspaces import agent_branch, setup_marks
from roost.workspaces.checkpoints.saving import Directory, save, usual_mode
from roost.workspaces.checkpoints.store import Modes, key_of, path_of
from roost.workspaces.git import Git, nul_joined, shown, summarize_paths, temporary_index
from roost.workspaces.requests import Restore, RestoreReport


async def restore(directory: Directory, request: Restore, set_aside: str) -> RestoreReport:
    """Gives the files in which two checkpoints differ their content in the new one, and touches no others.

    It first saves what is there, and refuses to replace anything that no checkpoint holds. In a worktree, files that
    are no longer ignored are moved to `set_aside`, or the next save would commit them.
    """
    store, site = directory.store, directory.site
    if not site.tree:
        await asyncio.to_thread(os.makedirs, site.root, exist_ok=True)
    found = await save(directory)
    git, now = await store.git(), found.commit
    planned = await _differences(git, request.old, request.new)
    left = {name: status for name, status in (await _differences(git, now, request.new)).items() if name in planned}
    await asyncio.to_thread(_check_nothing_in_the_way, site.root, left)
    since_planned = await _differences(git, request.old, now)
    edited = [name for name, status in since_planned.items() if status != "D" and name in left]
    await asyncio.to_thread(_set_aside, site.root, set_aside, edited, _copy)
    rules = {name: left.pop(name) for name in list(left) if _is_a_rule_file(name)}
    uncovered: list[str] = []
    async with temporary_index(git) as scratch:
        await scratch.run("read-tree", request.new)
        index = scratch.variables["GIT_INDEX_FILE"]
        writer = directory.git(index).using(**scratch.variables)
        if any(map(_is_a_rule_file, planned)):
            async with directory.draft_index() as draft:
                known = {*planned, *await directory.untracked(draft)}
                await _write(writer, directory, rules)
                uncovered = [name for name in await directory.untracked(draft) if name not in known]
        # An ignored file may well be a person's, which a checkpoint has only because a rule was missing or overridden.
        for name in (kept := await _ignored(directory.with_ignore_rules(index), [n for n in left if left[n] == "D"])):
            del left[name]
        await _write(writer, directory, left)
    old, new = await store.metadata(request.old), await store.metadata(request.new)
    keys = {key for key, _ in old.modes.items() ^ new.modes.items()} | {key_of(name) for name in planned}
    keys.difference_update(map(key_of, kept))
    await asyncio.to_thread(_set_modes, site.root, keys, new.modes)
    if site.tree and directory.repository:
        await asyncio.to_thread(_set_aside, site.root, set_aside, uncovered, shutil.move)
        if request.heads not in ([], found.heads):
            await agent_branch.reset(directory.repository, site.tree, request.heads)
        from_setup = set(map(path_of, new.from_setup)) - (since_planned.keys() - planned.keys())
        await setup_marks.add(directory.repository, from_setup)
    return RestoreReport(summarize_paths(uncovered), summarize_paths(edited), summarize_paths(kept), set_aside)


def _is_a_rule_file(name: str) -> bool:
    return os.path.basename(name) == ".gitignore"


async def _differences(git: Git, old: str, new: str) -> dict[str, str]:
    """Returns git's letter for each file that differs: A, D, M or T."""
    fields = await git.fields("diff-tree", "-r", "-z", "--no-renames", "--name-status", old, new)
    return dict(zip(fields[1::2], fields[::2], strict=True))


async def _ignored(git: Git, names: Sequence[str]) -> list[str]:
    feed = nul_joined([f"./{name}" for name in names])  # or a leading colon would be read as an option
    found = await git.run("check-ignore", "--no-index", "-z", "--stdin", feed=feed, ok=(0, 1))
    return [name.removeprefix("./") for name in os.fsdecode(found.output).split("\0")[:-1]]


async def _write(git: Git, directory: Directory, changes: dict[str, str]) -> None:
    deleted = [name for name, status in changes.items() if status == "D"]
    await asyncio.to_thread(_delete, directory.site.root, deleted, directory.site.directory)
    if written := sorted(changes.keys() - deleted):
        await git.run("checkout-index", "--force", "-z", "--stdin", feed=nul_joined(written))


def _check_nothing_in_the_way(root: str, changes: dict[str, str]) -> None:
    """Raises if adding a file would replace one that is not about to be deleted, and so is in no checkpoint."""
    found = set()
    for name in (name for name, status in changes.items() if status == "A"):
        parts = name.split("/")
        for depth in range(1, len(parts) + 1):
            path = "/".join([root, *parts[:depth]])
            if os.path.islink(path) or not os.path.isdir(path):
                found.update([path] if os.path.lexists(path) else [])
                break
        else:
            for parent, folders, files in os.walk(path):
                found.update(f"{parent}/{file}" for file in files)
                found.update(filter(os.path.islink, (f"{parent}/{folder}" for folder in folders)))
    if names := sorted(name for path in found if changes.get(name := os.path.relpath(path, root)) != "D"):
        why = "git ignores it, so no checkpoint holds it; move it away"
        raise RoostError("conflict", f"{summarize_paths(names)} in {shown(root)} would be lost: {why}")


def _delete(root: str, names: Collection[str], working_directory: str) -> None:
    """Deletes files, and the folders that this leaves empty."""
    for name in names:
        path = f"{root}/{name}"
        if os.path.islink(path) or os.path.isfile(path):  # or else a folder has just taken its place
            os.unlink(path)
        with contextlib.suppress(OSError):
            while not holds(path := os.path.dirname(path), working_directory):
                os.rmdir(path)


def _set_modes(root: str, keys: Collection[str], modes: Modes) -> None:
    for key in keys:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            path = f"{root}/{path_of(key)}"
            if os.path.realpath(path) == path and stat.S_ISREG(mode := os.lstat(path).st_mode):
                os.chmod(path, modes.get(key, usual_mode(mode)))


def _set_aside(root: str, destination: str, names: Collection[str], transfer: Callable[[str, str], object]) -> None:
    for name in map(os.path.normpath, names):
        os.makedirs(os.path.dirname(f"{destination}/{name}"), exist_ok=True)
        transfer(f"{root}/{name}", f"{destination}/{name}")


def _copy(source: str, destination: str) -> None:
    with contextlib.suppress(FileExistsError):  # a link, from an attempt that a crash cut off
        shutil.copy2(source, destination, follow_symlinks=False)
