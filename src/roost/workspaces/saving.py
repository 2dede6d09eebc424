"""Commits an agent's work to its branch, and merges other work into it. The caller holds the worktree's lock."""

import asyncio
import os
from collections.abc import Sequence

from roost.core.background import to_the_end
from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces import branches, history, scratch_index
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, joined, shown, some
from roost.workspaces.places import Locks, git_file, write_note

_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "BISECT_START": "bisect",
}


async def save(git: Git, tree: Tree, message: str, locks: Locks) -> str:
    await asyncio.to_thread(_check_at_rest, git)
    if not (heads := await scratch_index.parents(git)):
        raise RoostError("conflict", f"{tree.path} is on a branch with no commits; switch it back to {tree.branch}")
    tip = await git.commit_of(HEADS + tree.branch)
    if await git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1)) != HEADS + tree.branch:
        await _check_can_follow(git, tree, tip, heads[0], locks)
    content, marked = await _store_files(git, tree, heads)
    if marked:
        raise RoostError("conflict", f"conflict markers remain in {some(marked)}; resolve them in {tree.path}")
    saved = heads[0]
    if len(heads) > 1 or content != await history.tree_of(git, saved):
        saved = await history.commit(git, content, heads, message)
    await to_the_end(_advance(git, tree.branch, tip, saved))
    return saved


async def take_in(git: Git, tree: Tree, revision: str, leave_conflicts: bool, locks: Locks) -> list[str]:
    if (theirs := await git.commit_of(revision)) is None:
        raise RoostError("not_found", f"{revision[:200]!r} is not a commit in {tree.repo}; name one that is")
    heads = await scratch_index.parents(git)
    if theirs in heads[1:] and (open_still := {*await _unmerged(git), *(await _store_files(git, tree, heads))[1]}):
        return sorted(map(shown, open_still))
    ours = await save(git, tree, f"Save the work on {tree.branch}", locks)
    if await history.descends(git, ours, theirs):
        return []
    message = f"Merge {theirs[:12]} into {tree.branch}"
    if not await history.descends(git, theirs, ours):
        merged = await history.merge(git, ours, theirs)
        if not merged.clean:
            if leave_conflicts:
                await to_the_end(_leave_conflicts(git, merged, theirs, message))
            return [shown(name) for name in merged.conflicts]
        theirs = await history.commit(git, merged.tree, [ours, theirs], message)
    await to_the_end(history.fast_forward(git, tree.branch, theirs))
    return []


def _check_at_rest(git: Git) -> None:
    for name, command in _UNFINISHED.items():
        if os.path.exists(git_file(git, name)):
            raise RoostError(
                "conflict", f"{git.directory} is in the middle of `git {command}`; have the agent finish or abort it"
            )


async def _check_can_follow(git: Git, tree: Tree, tip: str | None, head: str, locks: Locks) -> None:
    """The agent has left its branch, which may follow it if that loses nothing."""
    if tip and tip != tree.base and not await history.descends(git, head, tip):
        raise RoostError(
            "conflict",
            f"{tree.path} has left {tree.branch}, which has commits that it lacks; have the agent merge that branch",
        )
    await asyncio.to_thread(branches.check_at_rest, tree.repo, tree.branch)
    if other := await branches.checkout_of(git, tree, tree.branch, locks):
        raise RoostError("conflict", f"{tree.branch} is checked out in {shown(other)}; switch that to another branch")


async def _store_files(git: Git, tree: Tree, heads: Sequence[str]) -> tuple[str, list[str]]:
    """The tree of the files as they are, and those of them that a conflict has left markers in."""
    async with scratch_index.listing_all_work(git, tree, heads) as scratch:
        await scratch.run("add", "--update", "--sparse")
        content = await scratch.line("write-tree")
    if len(heads) == 1 and not await _unmerged(git):
        return content, []
    search = ("diff-tree", "-r", "-z", "--name-only", "--no-textconv", "-G^(<{7,}|>{7,}) ")
    marked = [set(await git.fields(*search, head, content)) for head in heads]
    return content, sorted(set.intersection(*marked))  # what either side already had is no marker


async def _unmerged(git: Git) -> set[str]:
    return {stage.partition("\t")[2] for stage in await git.fields("ls-files", "--unmerged", "-z")}


async def _advance(git: Git, branch: str, old: str | None, new: str) -> None:
    await git.run("update-ref", "-m", "roost: save", HEADS + branch, new, old or "")
    await git.run("symbolic-ref", "HEAD", HEADS + branch)
    await git.run("reset", "--quiet", "--mixed")  # which also ends a merge


async def _leave_conflicts(git: Git, merged: history.Merged, theirs: str, message: str) -> None:
    """What `git merge` would leave, except that it knows nothing of squashes."""
    await git.run("update-index", "-q", "--refresh", ok=(0, 1))
    await git.run("read-tree", "-m", "-u", "HEAD", merged.tree)
    # A sparse checkout may lack these files, and a conflict may be about a file that the result lacks.
    write_out = ("checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin")
    await git.run(*write_out, feed=joined(merged.conflicts), ok=ANY_STATUS)
    removals = [f"0 {'0' * len(theirs)}\t{name}" for name in merged.conflicts]
    await git.run("update-index", "-z", "--index-info", feed=joined([*removals, *merged.stages]))
    await asyncio.to_thread(write_note, git_file(git, "MERGE_MSG"), message)
    await asyncio.to_thread(write_note, git_file(git, "MERGE_HEAD"), theirs)
