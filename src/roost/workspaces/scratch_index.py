"""Builds a temporary index of all the work in a checkout, leaving the real index untouched."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from roost.core.trees import Tree
from roost.workspaces import gitlinks, setup_files
from roost.workspaces.git import ANY_STATUS, Git, nul_joined, temporary_index
from roost.workspaces.places import git_file, read_small_file
from roost.workspaces.setup_files import FileState, SetupRecord


async def parents(git: Git) -> list[str]:
    """Returns HEAD and any commits being merged into it, or nothing before the first commit."""
    if (head := await git.commit_of("HEAD")) is None:
        return []
    return [head, *filter(str.isalnum, (await asyncio.to_thread(read_small_file, git_file(git, "MERGE_HEAD"))).split())]


@asynccontextmanager
async def with_all_work(git: Git, tree: Tree | None, heads: Sequence[str]) -> AsyncIterator[Git]:
    """Yields a Git whose index lists all work. Untracked files are listed as empty, so no blob is stored."""
    from_setup = await left_by_setup(git, tree, heads) if tree and heads else {}
    async with _build_index(git, tree, heads, from_setup) as scratch:
        yield scratch


async def left_by_setup(
    git: Git, tree: Tree, heads: Sequence[str], record: SetupRecord | None = None
) -> dict[str, FileState]:
    """Returns the files that `setup` made or changed, and that the agent has not changed since."""
    record = record or await asyncio.to_thread(setup_files.read, git)
    from_setup = await setup_files.untouched(git, record, heads[0])
    if record.before is not None:  # setup is running, or was interrupted
        new = [name for name in await changed(git, tree, heads) if os.fsencode(name) not in record.before]
        from_setup |= await setup_files.current_states(git, new, heads[0], from_setup)
    return from_setup


async def changed(git: Git, tree: Tree, heads: Sequence[str]) -> list[str]:
    """Returns the files that differ from HEAD, whoever changed them."""
    async with _build_index(git, tree, heads, {}) as scratch:
        compare = ("diff", "--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=dirty")
        names = await scratch.fields(*compare, heads[0], "--")
    for path in await gitlinks.in_index(git):
        names += await gitlinks.loose_files(git, path)
    return names


@asynccontextmanager
async def _build_index(
    git: Git, tree: Tree | None, heads: Sequence[str], from_setup: Mapping[str, FileState]
) -> AsyncIterator[Git]:
    async with temporary_index(git) as scratch:
        try:  # copy2 keeps the index's mtime, which git relies on
            await asyncio.to_thread(shutil.copy2, git_file(git, "index"), scratch.variables["GIT_INDEX_FILE"])
        except FileNotFoundError:
            await scratch.run("read-tree", heads[0] if heads else "--empty")
        private = await _never_committed(git, tree.copied, heads) if tree else set()
        private.update(name for name, each in from_setup.items() if not each.committed)
        if unwanted := [*private, *(await stray_gitlinks(scratch, tree) if tree else ())]:
            await scratch.run("update-index", "--force-remove", "-z", "--stdin", feed=nul_joined(unwanted))
        if tracked := {name: f"{each.committed}\t{name}" for name, each in from_setup.items() if each.committed}:
            await scratch.run("update-index", "-z", "--index-info", feed=nul_joined([*tracked.values()]))
            await scratch.run("update-index", "--assume-unchanged", "-z", "--stdin", feed=nul_joined([*tracked]))
        await _list_untracked(scratch, private, nested=tree is not None)
        yield scratch


async def _never_committed(git: Git, copied: Collection[str], heads: Sequence[str]) -> set[str]:
    if not copied:
        return set()
    names = set(copied)
    for head in heads:
        names.difference_update(await git.fields("ls-tree", "-r", "-z", "--name-only", head))
    return names


async def stray_gitlinks(git: Git, tree: Tree) -> list[str]:
    """Returns nested repositories that `git add` took for submodules. Their commits would be lost with the worktree."""
    raw = await git.fields("diff-index", "--cached", "--raw", "-z", "--diff-filter=A", tree.base, "--")
    links = [name for modes, name in zip(raw[::2], raw[1::2], strict=True) if modes.split()[1] == gitlinks.MODE]
    if not links:
        return []
    listed = await git.line("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$", ok=ANY_STATUS)
    declared = {entry.partition("\n")[2] for entry in listed.split("\0")}
    return [
        name
        for name in links
        if name not in declared and await asyncio.to_thread(os.path.lexists, os.path.join(tree.path, name, ".git"))
    ]


async def _list_untracked(git: Git, private: Collection[str], *, nested: bool) -> None:
    """Adds untracked files to the index as empty entries.

    Git shows a nested repository as `name/`, and looks inside only once the index has an entry there.
    """
    seen = set(private)
    while True:
        others = await git.fields("ls-files", "-z", "--others", "--exclude-standard")
        names = [name for name in others if name not in seen and (nested or not name.endswith("/"))]
        if not names:
            return
        seen.update(names)
        empty = await git.line("hash-object", "-w", "--stdin")
        records = [f"100644 {empty}\t{name}{'.roost-absent' if name.endswith('/') else ''}" for name in names]
        await git.run("update-index", "-z", "--index-info", feed=nul_joined(records))
        if not any(name.endswith("/") for name in names):
            return
