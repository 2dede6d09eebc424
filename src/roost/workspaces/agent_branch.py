"""Commits an agent's work to its branch, and merges other work into it. The caller holds the worktree's lock."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, filters, git_crypt, gitlinks, history, scratch_index, submodules
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, nul_joined, shown, summarize_paths, temporary_index
from roost.workspaces.places import Locks, delete_directory, git_file, write_small_file
from roost.workspaces.submodules import ProvideSubmodule

_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "BISECT_START": "bisect",
}


class _Merge(NamedTuple):
    """A merge that has not been written to the checkout yet."""

    git: Git
    merged: history.MergeResult
    theirs: str
    within: "dict[str, _Merge]"  # the submodules that conflict

    @property
    def conflicts(self) -> list[str]:
        inner = [f"{name}/{path}" for name, merge in self.within.items() for path in merge.conflicts]
        return sorted([*(name for name in self.merged.conflicts if name not in self.within), *inner])


async def save(git: Git, tree: Tree, message: str, locks: Locks, provide: ProvideSubmodule) -> str:
    """Commits what is uncommitted, in submodules too, and returns the new tip of the agent's branch."""
    await asyncio.to_thread(_check_nothing_unfinished, git)
    if not (heads := await scratch_index.parents(git)):
        raise RoostError("conflict", f"{tree.path} is on a branch with no commits; switch it back to {tree.branch}")
    tip = await git.commit_of(HEADS + tree.branch)
    if await git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1)) != HEADS + tree.branch:
        await _check_branch_can_move(git, tree, tip, heads[0], locks)
    await submodules.sync(git, provide)
    saved = await _commit(git, tree, heads, message)
    if set(tree.filters) - {filters.LFS}:
        target = tree.target and await git.commit_of(HEADS + tree.target)
        known = [tree.base, target or tree.base]
        await git_crypt.check_encrypted(git, await filters.in_history(git, [saved], known))
    await to_the_end(_advance_branch(git, tree.branch, tip, saved))
    await submodules.sync(git, provide)
    return saved


async def merge_revision(
    git: Git, tree: Tree, revision: str, leave_conflicts: bool, locks: Locks, provide: ProvideSubmodule
) -> list[str]:
    """Saves, merges a revision into the checkout, and returns the files that conflict."""
    if (theirs := await git.commit_of(revision)) is None:
        raise RoostError("not_found", f"{revision[:200]!r} is not a commit in {tree.repo}; name one that is")
    heads = await scratch_index.parents(git)
    if theirs in heads[1:]:  # this merge is already under way
        unmerged = await _unmerged(git)
        _, marked = await _write_tree(git, tree, heads)
        if unresolved := {*unmerged, *marked}:
            return sorted(map(shown, unresolved))
    ours = await save(git, tree, f"Save the work on {tree.branch}", locks, provide)
    if await history.descends_from(git, ours, theirs):
        return []
    message = f"Merge {theirs[:12]} into {tree.branch}"
    links, conflicts = await gitlinks.in_index(git), []
    if await history.descends_from(git, theirs, ours):
        await _revert_setup_changes(git, tree, theirs)
        await to_the_end(history.fast_forward(git, tree.branch, theirs))
    elif (merge := await _merge(git, ours, theirs, message, provide)).merged.clean:
        result = await history.commit(git, merge.merged.tree, [ours, theirs], message)
        await _revert_setup_changes(git, tree, result)
        await to_the_end(history.fast_forward(git, tree.branch, result))
    else:
        conflicts = [shown(name) for name in merge.conflicts]
        if not leave_conflicts:
            return conflicts
        await _revert_setup_changes(git, tree, merge.merged.tree)
        await to_the_end(_leave_conflicts(merge, message))
    await submodules.set_aside(git, links)
    await submodules.sync(git, provide)
    return conflicts


async def reset(git: Git, tree: Tree, heads: Sequence[str]) -> None:
    """Puts the branch and its submodules on the first commit, with a merge of any others under way. No file changes."""
    for name in _UNFINISHED:
        await asyncio.to_thread(delete_directory, git_file(git, name))
    async for link in gitlinks.walk(git, heads[0], partial(gitlinks.checked_out_at, git)):
        if link.git and link.has_commit and await link.git.commit_of("HEAD") != link.commit:
            await link.git.run("update-ref", "--no-deref", "-m", "roost: rewind", "HEAD", link.commit)
            await link.git.run("reset", "--quiet", "--mixed")
    await _advance_branch(git, tree.branch, await git.commit_of(HEADS + tree.branch), heads[0])
    if heads[1:]:
        await asyncio.to_thread(write_small_file, git_file(git, "MERGE_HEAD"), "\n".join(heads[1:]))


async def _commit(git: Git, tree: Tree, heads: Sequence[str], message: str) -> str:
    """Returns a commit of the files on disk. It moves the HEAD of each submodule, but not this repository's."""
    await _save_submodules(git, tree, heads, message)
    content, marked = await _write_tree(git, tree, heads)
    if marked:
        raise RoostError(
            "conflict", f"conflict markers remain in {summarize_paths(marked)}; resolve them in {tree.path}"
        )
    if len(heads) > 1 or content != await history.tree_of(git, heads[0]):
        return await history.commit(git, content, heads, message)
    return heads[0]


async def _save_submodules(git: Git, tree: Tree, heads: Sequence[str], message: str) -> None:
    if not (links := await gitlinks.in_index(git)):
        return
    for name in sorted(links.keys() - set(await scratch_index.stray_gitlinks(git, tree))):
        if (inner := await gitlinks.checked_out_at(git, name)) and (inner_heads := await scratch_index.parents(inner)):
            await asyncio.to_thread(_check_nothing_unfinished, inner)
            inner_tree = replace(tree, path=inner.directory, base=inner_heads[0], copied=())
            if (saved := await _commit(inner, inner_tree, inner_heads, message)) != inner_heads[0]:
                await to_the_end(_advance_head(inner, inner_heads[0], saved))
            continue
        loose = set(await gitlinks.loose_files(git, name)).difference(tree.copied)
        if loose:
            loose.difference_update(await scratch_index.left_by_setup(git, tree, heads))
        if loose:
            raise RoostError(
                "conflict",
                f"git cannot save {summarize_paths(sorted(loose))}, "
                f"since the submodule {shown(name)} is not checked out; "
                "have the agent move that out, or check the submodule out first",
            )


async def _merge(git: Git, ours: str, theirs: str, message: str, provide: ProvideSubmodule, prefix: str = "") -> _Merge:
    """Merges without touching a file. It also merges a submodule that both sides changed, which git would not."""
    merged, within, resolved = await history.merge(git, ours, theirs), {}, {}
    entries = (stage.partition("\t") for stage in merged.stages if stage.startswith(gitlinks.MODE))
    sides = {(name, info[-1]): info.split()[1] for info, _, name in entries}
    for name in merged.conflicts:
        mine, other = sides.get((name, "2")), sides.get((name, "3"))
        if mine and other and (inner := await gitlinks.checked_out_at(git, name)):
            await provide(prefix + name, other)
            if not await inner.commit_of(other):
                continue
            if await history.descends_from(inner, other, mine):
                resolved[name] = other
            elif (merge := await _merge(inner, mine, other, message, provide, f"{prefix}{name}/")).merged.clean:
                resolved[name] = await history.commit(inner, merge.merged.tree, [mine, other], message)
            else:
                within[name] = merge
    if resolved:
        async with temporary_index(git) as scratch:
            await scratch.run("read-tree", merged.tree)
            records = [f"{gitlinks.MODE} {commit}\t{name}" for name, commit in resolved.items()]
            await scratch.run("update-index", "-z", "--index-info", feed=nul_joined(records))
            stages = [stage for stage in merged.stages if stage.partition("\t")[2] not in resolved]
            merged = history.MergeResult(await scratch.line("write-tree"), not stages, stages)
    return _Merge(git, merged, theirs, within)


async def _revert_setup_changes(git: Git, tree: Tree, result: str) -> None:
    """Undoes what setup did to the files that a merge is about to change."""
    if not (from_setup := await scratch_index.left_by_setup(git, tree, ["HEAD"])):
        return
    changing = await git.fields("diff-tree", "-r", "-z", "--name-only", "HEAD", result, "--")
    folders = {str(folder) for name in changing for folder in PurePath(name).parents}
    for name in sorted(from_setup.keys() & {*changing, *folders}):
        if inner := await gitlinks.checked_out_at(git, name):
            await submodules.allow_sync(inner)
        elif from_setup[name].committed:
            await git.using(GIT_LITERAL_PATHSPECS="1").run("checkout", "--quiet", "HEAD", "--", name)
        elif from_setup[name].content not in ("absent", "folder"):
            await asyncio.to_thread(os.unlink, os.path.join(git.directory, name))


def _check_nothing_unfinished(git: Git) -> None:
    for name, command in _UNFINISHED.items():
        if os.path.exists(git_file(git, name)):
            raise RoostError(
                "conflict", f"{git.directory} is in the middle of `git {command}`; have the agent finish or abort it"
            )


async def _check_branch_can_move(git: Git, tree: Tree, tip: str | None, head: str, locks: Locks) -> None:
    """Raises unless the branch that the agent has left can move to its HEAD without losing anything."""
    if tip and tip != tree.base and not await history.descends_from(git, head, tip):
        raise RoostError(
            "conflict",
            f"{tree.path} has left {tree.branch}, which has commits that it lacks; have the agent merge that branch",
        )
    await asyncio.to_thread(branches.check_not_busy, tree.repo, tree.branch)
    if other := await branches.checkout_of(git, tree, tree.branch, locks):
        raise RoostError("conflict", f"{tree.branch} is checked out in {shown(other)}; switch that to another branch")


async def _write_tree(git: Git, tree: Tree, heads: Sequence[str]) -> tuple[str, list[str]]:
    """Returns a tree of the files on disk, and the files that still have conflict markers."""
    async with scratch_index.with_all_work(git, tree, heads) as scratch:
        await scratch.run("add", "--update", "--sparse")
        content = await scratch.line("write-tree")
    if len(heads) == 1 and not await _unmerged(git):
        return content, []
    search = ("diff-tree", "-r", "-z", "--name-only", "--no-textconv", "-G^(<{7,}|>{7,}) ")
    marked = [set(await git.fields(*search, head, content)) for head in heads]
    return content, sorted(set.intersection(*marked))  # a line that either side already had is no marker


async def _unmerged(git: Git) -> set[str]:
    return {stage.partition("\t")[2] for stage in await git.fields("ls-files", "--unmerged", "-z")}


async def _advance_branch(git: Git, branch: str, old: str | None, new: str) -> None:
    await git.run("update-ref", "-m", "roost: save", HEADS + branch, new, old or "")
    await git.run("symbolic-ref", "HEAD", HEADS + branch)
    await git.run("reset", "--quiet", "--mixed")  # this also ends a merge


async def _advance_head(git: Git, old: str, new: str) -> None:
    await git.run("update-ref", "-m", "roost: save", "HEAD", new, old)
    await git.run("reset", "--quiet", "--mixed")


async def _leave_conflicts(merge: _Merge, message: str) -> None:
    """Writes a conflicted merge to the checkout. `git merge` cannot, since it knows nothing of squashes."""
    git, merged, theirs, within = merge
    for inner in within.values():
        await _leave_conflicts(inner, message)
    await git.run("update-index", "-q", "--refresh", ok=(0, 1))
    await git.run("read-tree", "-m", "-u", "HEAD", merged.tree)
    # A sparse checkout may lack these files, and a conflict may be about a file that the result lacks.
    write_out = ("checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin")
    await git.run(*write_out, feed=nul_joined(merged.conflicts), ok=ANY_STATUS)
    removals = [f"0 {'0' * len(theirs)}\t{name}" for name in merged.conflicts]
    await git.run("update-index", "-z", "--index-info", feed=nul_joined([*removals, *merged.stages]))
    await asyncio.to_thread(write_small_file, git_file(git, "MERGE_MSG"), message)
    await asyncio.to_thread(write_small_file, git_file(git, "MERGE_HEAD"), theirs)
