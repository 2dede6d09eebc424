"""Computes the diff of a worktree or checkout, including uncommitted changes."""

import asyncio
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.trees import Diff, FileChange, Tree
from roost.workspaces import gitlinks, history, places, scratch_index
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, shown

# These options make the output independent of the user's configuration.
_DIFF = (
    *("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=none"),
)
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}


async def at_checkout(directory: str, environ: Mapping[str, str]) -> Git:
    if (location := await places.locate(directory, environ)) and location.checkout:
        return Git(location.checkout, environ).using(GIT_DIR=location.git_dir, GIT_WORK_TREE=location.checkout)
    raise RoostError("invalid_input", f"{shown(directory)} is not in a git checkout, so there is nothing to compare")


async def target_of(git: Git, tree: Tree) -> str | None:
    return await git.commit_of(HEADS + tree.target) if tree.target else None


async def diff(git: Git, tree: Tree | None, against: str | None, *, patch: bool) -> Diff:
    """Returns the diff of the files on disk: a worktree's from its merge base with `against`, else from HEAD."""
    heads = await scratch_index.parents(git)
    if tree:
        start = await merge_base(git, heads, against) or tree.base
    else:
        start = heads[0] if heads else await git.line("hash-object", "-t", "tree", "--stdin")
    async with scratch_index.with_all_work(git, tree, heads) as scratch:
        return await between(scratch, start, patch=patch)


async def between(git: Git, *revisions: str, patch: bool, folder: str = "") -> Diff:
    """Returns the diff between revisions. `folder` is a submodule's prefix for each path."""
    files = await changed(git, *revisions)
    if folder:
        files = [replace(f, path=folder + f.path, old_path=f.old_path and folder + f.old_path) for f in files]
    added, removed = sum(file.added or 0 for file in files), sum(file.removed or 0 for file in files)
    if not patch:
        return Diff(files, added, removed)
    result = await git.run(
        *_DIFF, f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}", *revisions, "--", max_bytes=limits.PATCH_BYTES
    )
    whole_lines = result.output[: result.output.rfind(b"\n") + 1]
    return Diff(files, added, removed, whole_lines.decode(errors="replace"), result.truncated)


async def with_submodules(git: Git, old: str, new: str, copies: gitlinks.UserSubmodules, *, patch: bool) -> Diff:
    """Returns the diff between two commits, with that of each submodule that the user has a copy of."""
    diffs = [await between(git, old, new, patch=patch)]
    # Git counts a moved submodule as one changed line.
    if any(file.status == "modified" and (file.added, file.removed) == (1, 1) for file in diffs[0].files):
        async for path, inner, before, after in gitlinks.moved(git, old, new, copies):
            if inner and before:
                diffs.append(await between(inner, before, after, patch=patch, folder=f"{shown(path)}/"))
    return Diff(
        [file for part in diffs for file in part.files],
        sum(part.added for part in diffs),
        sum(part.removed for part in diffs),
        "".join(part.patch or "" for part in diffs) if patch else None,
        any(part.truncated for part in diffs),
    )


async def changed(git: Git, *revisions: str) -> list[FileChange]:
    return await asyncio.to_thread(_parse, await git.fields(*_DIFF, "--raw", "--numstat", "-z", *revisions, "--"))


async def merge_base(git: Git, heads: Sequence[str], against: str | None) -> str | None:
    """Returns the commit or tree that a merge of `heads` with `against` would use as its base."""
    if not heads or not against:
        return None
    head = heads[0] if len(heads) == 1 else await history.commit(git, f"{heads[0]}^{{tree}}", heads, "stand-in")
    sides = await history.with_squashed(git, head, against), await history.with_squashed(git, against, head)
    bases = await history.merge_bases(git, *sides)
    if len(bases) == 2 and (both := await history.merge(git, bases[0], bases[1])).clean:
        return both.tree
    return bases[0] if bases else None


def _parse(fields: list[str]) -> list[FileChange]:
    """Parses `--raw --numstat -z` output: all statuses, then all counts. A rename has two names in both."""
    statuses: dict[str, str] = {}
    files = []
    stream = iter(fields)
    for field in stream:
        if field.startswith(":"):
            code, name = field.split()[-1][0], next(stream)
            statuses[next(stream) if code == "R" else name] = _STATUSES.get(code, "modified")
            continue
        added, removed, name = field.split("\t", 2)
        old = None
        if not name:
            old, name = shown(next(stream)), next(stream)
        plus, minus = (None, None) if added == "-" else (int(added), int(removed))
        files.append(FileChange(shown(name), statuses.get(name, "modified"), plus, minus, old))
    return files
