"""Creates and merges commits without touching any file, and tracks which commits were squashed into which."""

import itertools
import os
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from roost.core.errors import RoostError
from roost.workspaces.git import ANY_STATUS, Git, GitResult

# A squash names its original commit in this trailer, which survives a rebase and disappears with a reset.
SQUASH_TRAILER = "Roost-Squashed"
_FALLBACK_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Roost"), ("EMAIL", "roost@localhost"))
}


class MergeResult(NamedTuple):
    """The result of `git merge-tree`."""

    tree: str  # with markers in it if there are conflicts
    clean: bool
    stages: list[str]  # the index entries of the files in conflict

    @property
    def conflicts(self) -> list[str]:
        files = sorted({stage.partition("\t")[2] for stage in self.stages})
        return files if files or self.clean else ["."]  # a clash of renamed folders may name no file


async def commit(git: Git, tree: str, parents: Sequence[str], message: str, *, signed: bool = False) -> str:
    """Creates a commit as the user. An unsigned commit is made as Roost if git has no identity."""
    signing = "--gpg-sign" if signed else "--no-gpg-sign"
    arguments = ("commit-tree", signing, *(word for parent in parents for word in ("-p", parent)), tree)
    feed = (message.replace("\0", "").strip() or "Work by an agent").encode(errors="replace") + b"\n"
    if signed:
        return await git.line(*arguments, feed=feed)
    as_the_user = await git.using("user.useConfigOnly=true").line(*arguments, feed=feed, ok=(0, 128))
    return as_the_user or await git.using(**_FALLBACK_IDENTITY).line(*arguments, feed=feed)


async def replacing(git: Git, new: str, old: str, message: str = "stand-in") -> str:
    """Returns `new`, or a commit of its tree that also descends from `old`.

    Merging that commit undoes the changes that only `old` had.
    """
    return new if await descends_from(git, new, old) else await commit(git, f"{new}^{{tree}}", [new, old], message)


async def keep(git: Git, commit_id: str) -> None:
    """Gives a commit a ref, which protects it from garbage collection once no branch has it."""
    await git.run("update-ref", f"refs/roost/kept/{commit_id}", commit_id)


async def tree_of(git: Git, commit_id: str) -> str:
    return await git.line("rev-parse", "--verify", f"{commit_id}^{{tree}}")


async def descends_from(git: Git, newer: str, older: str) -> bool:
    return (await git.run("merge-base", "--is-ancestor", older, newer, ok=(0, 1))).status == 0


async def with_squashed(git: Git, tip: str, other: str) -> str:
    """Returns `tip`, or a stand-in that also descends from what was squashed into it since `other`."""
    messages = await git.line("log", "--format=%B", "-F", f"--grep={SQUASH_TRAILER}: ", tip, f"^{other}", "--")
    named = set(re.findall(rf"^{SQUASH_TRAILER}: ([0-9a-f]{{40,64}})$", messages, re.MULTILINE))
    if not named:
        return tip
    kinds = await git.line("cat-file", "--batch-check", feed="\n".join(sorted(named)).encode())
    present = re.findall(r"^(\w+) commit ", kinds, re.MULTILINE)
    return await commit(git, f"{tip}^{{tree}}", [tip, *present], "stand-in") if present else tip


async def has_merged(git: Git, tip: str, other: str) -> bool:
    """Whether `other` was merged or squashed into `tip`."""
    return await descends_from(git, await with_squashed(git, tip, other), other)


async def merge_bases(git: Git, tip: str, *others: str) -> list[str]:
    """Returns the merge bases, except any that was squashed into another."""
    bases = (await git.line("merge-base", "--all", tip, *others, ok=(0, 1))).split()
    for older, newer in itertools.permutations(list(bases), 2):
        if older in bases and newer in bases and await has_merged(git, newer, older):
            bases.remove(older)
    return bases


async def merge(git: Git, ours: str, theirs: str) -> MergeResult:
    """Merges two commits into a tree, treating squashed commits as merged."""
    sides = [await with_squashed(git, ours, theirs), await with_squashed(git, theirs, ours)]
    bases = await merge_bases(git, *sides)
    if bases and bases != (await git.line("merge-base", "--all", *sides)).split():
        # Before git 2.40, merge-tree can be given its base only as the parent of both sides.
        named = ((ours, "ours"), (theirs, "theirs"))
        sides = [await commit(git, f"{side}^{{tree}}", bases, name) for side, name in named]
    result = await git.run("merge-tree", "--write-tree", "--no-messages", "-z", *sides, ok=ANY_STATUS)
    if "usage:" in result.stderr or "unknown rev --write-tree" in result.stderr:
        raise RoostError("invalid_input", "this git is too old to merge; install git 2.38 or newer")
    if "unrelated histories" in result.stderr:
        raise RoostError("conflict", "the two share no history; in a shallow clone, run `git fetch --unshallow`")
    if result.status not in (0, 1) or not result.output:
        raise git.failure("merge-tree", result)
    tree, *stages = filter(None, os.fsdecode(result.output).split("\0"))
    return MergeResult(tree, result.status == 0, stages)


async def fast_forward(git: Git, branch: str, commit_id: str, ok: Container[int] = (0,)) -> GitResult:
    """Fast-forwards the checked-out branch. Git changes nothing if a file would be overwritten."""
    plain = git.using(f"branch.{branch}.mergeOptions=", GIT_REFLOG_ACTION="roost merge")
    options = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures", "--quiet")
    return await plain.run("merge", *options, commit_id, ok=ok)
