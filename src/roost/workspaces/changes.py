"""What has changed in a worktree or a checkout, committed or not."""

import asyncio
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.trees import Diff, FileChange, Tree
from roost.workspaces import gitlinks, history, places, scratch_index
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, shown

# The same output whatever the user has configured.
_DIFF = (
    *("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=none"),
)
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}


async def at_checkout(directory: str, environ: Mapping[str, str]) -> Git:
    if (place := await places.locate(directory, environ)) and place.checkout:
        return Git(place.checkout, environ).using(GIT_DIR=place.git_dir, GIT_WORK_TREE=place.checkout)
    raise RoostError("invalid_input", f"{shown(directory)} is not in a git checkout, so there is nothing to compare")


async def target_of(git: Git, tree: Tree) -> str | None:
    return await git.commit_of(HEADS + tree.target) if tree.target else None


async def diff(git: Git, tree: Tree | None, against: str | None, *, patch: bool) -> Diff:
    """Of the files as they are. A worktree is compared with where it parted from `against`."""
    heads = await scratch_index.parents(git)
    if tree:
        start = await fork_point(git, heads, against) or tree.base
    else:
        start = heads[0] if heads else await git.line("hash-object", "-t", "tree", "--stdin")
    async with scratch_index.listing_all_work(git, tree, heads) as scratch:
        return await between(scratch, start, patch=patch)


async def between(git: Git, *revisions: str, patch: bool, folder: str = "") -> Diff:
    """`folder` is put before each path, for a submodule."""
    files = [
        replace(file, path=folder + file.path, old_path=file.old_path and folder + file.old_path) if folder else file
        for file in await changed(git, *revisions)
    ]
    added, removed = sum(file.added or 0 for file in files), sum(file.removed or 0 for file in files)
    if not patch:
        return Diff(files, added, removed)
    result = await git.run(
        *_DIFF, f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}", *revisions, "--", cut_at=limits.PATCH_BYTES
    )
    whole_lines = result.output[: result.output.rfind(b"\n") + 1]
    return Diff(files, added, removed, whole_lines.decode(errors="replace"), result.truncated)


async def with_submodules(git: Git, old: str, new: str, copies: gitlinks.Copies, *, patch: bool) -> Diff:
    """Also what changed inside each submodule that the user has a copy of."""
    diffs = [await between(git, old, new, patch=patch)]
    if any(file.status == "modified" and (file.added, file.removed) == (1, 1) for file in diffs[0].files):
        async for path, inner, before, after in gitlinks.moved(git, old, new, copies):
            if inner and before:
                diffs.append(await between(inner, before, after, patch=patch, folder=f"{shown(path)}/"))
    return Diff(
        [file for one in diffs for file in one.files],
        sum(one.added for one in diffs),
        sum(one.removed for one in diffs),
        "".join(one.patch or "" for one in diffs) if patch else None,
        any(one.truncated for one in diffs),
    )


async def changed(git: Git, *revisions: str) -> list[FileChange]:
    return await asyncio.to_thread(_parse, await git.fields(*_DIFF, "--raw", "--numstat", "-z", *revisions, "--"))


async def fork_point(git: Git, heads: Sequence[str], against: str | None) -> str | None:
    """The commit or tree from which a merge of the two would count the changes."""
    if not heads or not against:
        return None
    head = heads[0] if len(heads) == 1 else await history.commit(git, f"{heads[0]}^{{tree}}", heads, "stand-in")
    sides = await history.with_squashed(git, head, against), await history.with_squashed(git, against, head)
    points = await history.meeting_points(git, *sides)
    if len(points) == 2 and (both := await history.merge(git, points[0], points[1])).clean:
        return both.tree
    return points[0] if points else None


def _parse(fields: list[str]) -> list[FileChange]:
    """First comes a status for each file, and then its counts. A rename has two names in both."""
    statuses: dict[str, str] = {}
    files = []
    stream = iter(fields)
    for field in stream:
        if field.startswith(":"):
            letter, name = field.split()[-1][0], next(stream)
            statuses[next(stream) if letter == "R" else name] = _STATUSES.get(letter, "modified")
            continue
        added, removed, name = field.split("\t", 2)
        old, name = (None, name) if name else (shown(next(stream)), next(stream))
        plus, minus = (None, None) if added == "-" else (int(added), int(removed))
        files.append(FileChange(shown(name), statuses.get(name, "modified"), plus, minus, old))
    return files
