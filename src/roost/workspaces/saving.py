"""Commits an agent's work to its branch, and merges other work into it. The caller holds the worktree's lock."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, crypt, filters, gitlinks, history, scratch_index, submodules
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, joined, own_index, shown, some
from roost.workspaces.places import Locks, git_file, write_note
from roost.workspaces.submodules import Supply

_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "BISECT_START": "bisect",
}


class _Merge(NamedTuple):
    git: Git
    merged: history.Merged
    theirs: str
    within: "dict[str, _Merge]"  # the submodules that conflict

    @property
    def conflicts(self) -> list[str]:
        inner = [f"{name}/{path}" for name, merge in self.within.items() for path in merge.conflicts]
        return sorted([*(name for name in self.merged.conflicts if name not in self.within), *inner])


async def save(git: Git, tree: Tree, message: str, locks: Locks, supply: Supply) -> str:
    await asyncio.to_thread(_check_at_rest, git)
    if not (heads := await scratch_index.parents(git)):
        raise RoostError("conflict", f"{tree.path} is on a branch with no commits; switch it back to {tree.branch}")
    tip = await git.commit_of(HEADS + tree.branch)
    if await git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1)) != HEADS + tree.branch:
        await _check_can_follow(git, tree, tip, heads[0], locks)
    await submodules.follow(git, supply)
    saved = await _commit(git, tree, heads, message)
    if set(tree.filters) - {filters.LFS}:
        target = tree.target and await git.commit_of(HEADS + tree.target)
        known = [tree.base, target or tree.base]
        await crypt.check_encrypted(git, await filters.in_history(git, [saved], known))
    await to_the_end(_advance(git, tree.branch, tip, saved))
    await submodules.follow(git, supply)
    return saved


async def take_in(
    git: Git, tree: Tree, revision: str, leave_conflicts: bool, locks: Locks, supply: Supply
) -> list[str]:
    if (theirs := await git.commit_of(revision)) is None:
        raise RoostError("not_found", f"{revision[:200]!r} is not a commit in {tree.repo}; name one that is")
    heads = await scratch_index.parents(git)
    if theirs in heads[1:] and (open_still := {*await _unmerged(git), *(await _store_files(git, tree, heads))[1]}):
        return sorted(map(shown, open_still))
    ours = await save(git, tree, f"Save the work on {tree.branch}", locks, supply)
    if await history.descends(git, ours, theirs):
        return []
    message = f"Merge {theirs[:12]} into {tree.branch}"
    links, conflicts = await gitlinks.in_index(git), []
    if await history.descends(git, theirs, ours):
        await _make_way(git, tree, theirs)
        await to_the_end(history.fast_forward(git, tree.branch, theirs))
    elif (merge := await _merge(git, ours, theirs, message, supply)).merged.clean:
        result = await history.commit(git, merge.merged.tree, [ours, theirs], message)
        await _make_way(git, tree, result)
        await to_the_end(history.fast_forward(git, tree.branch, result))
    else:
        conflicts = [shown(name) for name in merge.conflicts]
        if not leave_conflicts:
            return conflicts
        await _make_way(git, tree, merge.merged.tree)
        await to_the_end(_leave_conflicts(merge, message))
    await submodules.set_aside(git, links)
    await submodules.follow(git, supply)
    return conflicts


async def _commit(git: Git, tree: Tree, heads: Sequence[str], message: str) -> str:
    """A commit of the files as they are. Submodules are moved to theirs, but this repository's HEAD is not."""
    await _save_submodules(git, tree, heads, message)
    content, marked = await _store_files(git, tree, heads)
    if marked:
        raise RoostError("conflict", f"conflict markers remain in {some(marked)}; resolve them in {tree.path}")
    if len(heads) > 1 or content != await history.tree_of(git, heads[0]):
        return await history.commit(git, content, heads, message)
    return heads[0]


async def _save_submodules(git: Git, tree: Tree, heads: Sequence[str], message: str) -> None:
    if not (links := await gitlinks.in_index(git)):
        return
    for name in sorted(links.keys() - set(await scratch_index.stray_gitlinks(git, tree))):
        if (inner := await gitlinks.opened(git, name)) and (its_heads := await scratch_index.parents(inner)):
            await asyncio.to_thread(_check_at_rest, inner)
            within = replace(tree, path=inner.directory, base=its_heads[0], copied=())
            if (saved := await _commit(inner, within, its_heads, message)) != its_heads[0]:
                await to_the_end(_advance_head(inner, its_heads[0], saved))
        elif (loose := set(await gitlinks.loose_files(git, name)).difference(tree.copied)) and (
            loose := loose.difference(await scratch_index.left_by_setup(git, tree, heads))
        ):
            raise RoostError(
                "conflict",
                f"git cannot save {some(sorted(loose))}, since the submodule {shown(name)} is not checked out; "
                "have the agent move that out, or check the submodule out first",
            )


async def _merge(git: Git, ours: str, theirs: str, message: str, supply: Supply, prefix: str = "") -> _Merge:
    """Touches no file. Git would give up on a submodule that both sides have changed, so that is merged here."""
    merged, within, resolved = await history.merge(git, ours, theirs), {}, {}
    entries = (stage.partition("\t") for stage in merged.stages if stage.startswith(gitlinks.MODE))
    sides = {(name, about[-1]): about.split()[1] for about, _, name in entries}
    for name in merged.conflicts:
        mine, other = sides.get((name, "2")), sides.get((name, "3"))
        if mine and other and (inner := await gitlinks.opened(git, name)):
            await supply(prefix + name, other)
            if not await inner.commit_of(other):
                continue
            if await history.descends(inner, other, mine):
                resolved[name] = other
            elif (merge := await _merge(inner, mine, other, message, supply, f"{prefix}{name}/")).merged.clean:
                resolved[name] = await history.commit(inner, merge.merged.tree, [mine, other], message)
            else:
                within[name] = merge
    if resolved:
        async with own_index(git) as scratch:
            await scratch.run("read-tree", merged.tree)
            records = [f"{gitlinks.MODE} {commit}\t{name}" for name, commit in resolved.items()]
            await scratch.run("update-index", "-z", "--index-info", feed=joined(records))
            stages = [stage for stage in merged.stages if stage.partition("\t")[2] not in resolved]
            merged = history.Merged(await scratch.line("write-tree"), not stages, stages)
    return _Merge(git, merged, theirs, within)


async def _make_way(git: Git, tree: Tree, result: str) -> None:
    """Undoes what setup did to the files that a merge is about to change."""
    if not (made := await scratch_index.left_by_setup(git, tree, ["HEAD"])):
        return
    changing = await git.fields("diff-tree", "-r", "-z", "--name-only", "HEAD", result, "--")
    folders = {str(folder) for name in changing for folder in PurePath(name).parents}
    for name in sorted(made.keys() & {*changing, *folders}):
        if inner := await gitlinks.opened(git, name):
            await submodules.let_follow(inner)
        elif made[name].committed:
            await git.using(GIT_LITERAL_PATHSPECS="1").run("checkout", "--quiet", "HEAD", "--", name)
        elif made[name].content not in ("absent", "folder"):
            await asyncio.to_thread(os.unlink, os.path.join(git.directory, name))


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


async def _advance_head(git: Git, old: str, new: str) -> None:
    await git.run("update-ref", "-m", "roost: save", "HEAD", new, old)
    await git.run("reset", "--quiet", "--mixed")


async def _leave_conflicts(merge: _Merge, message: str) -> None:
    """What `git merge` would leave, except that it knows nothing of squashes."""
    git, merged, theirs, within = merge
    for inner in within.values():
        await _leave_conflicts(inner, message)
    await git.run("update-index", "-q", "--refresh", ok=(0, 1))
    await git.run("read-tree", "-m", "-u", "HEAD", merged.tree)
    # A sparse checkout may lack these files, and a conflict may be about a file that the result lacks.
    write_out = ("checkout-index", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin")
    await git.run(*write_out, feed=joined(merged.conflicts), ok=ANY_STATUS)
    removals = [f"0 {'0' * len(theirs)}\t{name}" for name in merged.conflicts]
    await git.run("update-index", "-z", "--index-info", feed=joined([*removals, *merged.stages]))
    await asyncio.to_thread(write_note, git_file(git, "MERGE_MSG"), message)
    await asyncio.to_thread(write_note, git_file(git, "MERGE_HEAD"), theirs)
