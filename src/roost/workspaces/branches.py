"""Chooses and validates branch names, and finds out whether a branch is in use."""

import asyncio
import itertools
import os
import re
from collections.abc import Collection

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces.git import Git, shown
from roost.workspaces.places import Locks, locate, read_small_file, worktree_git_dirs

HEADS = "refs/heads/"
NAME_BYTES = 200

# What git-check-ref-format(1) forbids in one part of a name.
_FORBIDDEN = re.compile(r"[\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]|^\.|\.(?=\.|$|lock$)|@(?=\{)|^$")


def sanitize(name: str) -> str:
    """Returns the name with whatever git forbids in a branch name replaced."""
    name = "/".join(_FORBIDDEN.sub("_", part) for part in name.split("/"))
    return f"_{name}" if name.startswith("-") or name in ("HEAD", "@") else name


def check_name(name: str) -> None:
    if sanitize(name) != name or len(name.encode()) > NAME_BYTES:
        raise RoostError("invalid_input", f"{name[:80]!r} is not a valid branch name; choose one like fix/login")


async def choose(git: Git, wanted: str, *, unique: bool) -> str:
    """Returns `wanted` if it is free.

    If it is taken, adds a number when `unique` is set, and otherwise raises. Names that differ only in case count as
    the same, as they do on macOS.
    """
    listed = await git.line("for-each-ref", "--format=%(refname:lstrip=2)", HEADS)
    taken = {name.lower(): name for name in listed.split("\n")}
    if not unique:
        if other := _conflicting_name(wanted, taken):
            raise RoostError("conflict", f"the branch {shown(taken[other])} already exists; choose another name")
        return wanted
    if any(wanted.lower().startswith(f"{name}/") for name in taken):  # no suffix would help
        wanted = wanted.replace("/", "-")
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not _conflicting_name(name, taken))


async def checkout_of(git: Git, tree: Tree, branch: str, locks: Locks) -> str | None:
    """Returns the top directory of the checkout that is on the branch, if there is one."""
    async with locks.registry(tree.repo):
        listing = await git.fields("worktree", "list", "--porcelain", "-z")
    records = [record.split("\0") for record in "\0".join(listing).split("\0\0")]
    holders = [record for record in records if f"branch {HEADS}{branch}" in record]
    if not holders:
        return None
    if len(holders) > 1:
        raise RoostError("conflict", f"{branch} is checked out in several places; switch all but one to other branches")
    listed = holders[0][0].removeprefix("worktree ")
    is_main = holders[0] is records[0]
    # Git lists a main checkout wrongly if its git directory is elsewhere, as a submodule's is.
    candidates = [listed, tree.checkout, await _configured_checkout(git, tree)] if is_main else [listed]
    for candidate in candidates:
        if candidate is not None and await asyncio.to_thread(os.path.lexists, os.path.join(candidate, ".git")):
            location = await locate(candidate, git.environ)
            if (
                location
                and location.checkout
                and location.repo == tree.repo
                and (location.git_dir == tree.repo) == is_main
            ):
                return location.checkout
    raise RoostError(
        "conflict",
        f"{branch} is checked out at {shown(listed)}, where no checkout is; put it back or run `git worktree prune`",
    )


def check_not_busy(repo: str, branch: str) -> None:
    """Raises if the branch is being rebased or bisected, or is locked by another git."""
    for git_dir in (repo, *worktree_git_dirs(repo)):
        for name in ("rebase-merge/head-name", "rebase-merge/update-refs", "rebase-apply/head-name"):
            if HEADS + branch in read_small_file(os.path.join(git_dir, name)).split("\n"):
                raise RoostError("conflict", f"{branch} is being rebased; finish that or run `git rebase --abort`")
        if read_small_file(os.path.join(git_dir, "BISECT_START")) == branch:
            raise RoostError("conflict", f"{branch} is being bisected; finish that with `git bisect reset`")
    if os.path.lexists(lock := os.path.join(repo, f"{HEADS}{branch}.lock")):
        raise RoostError("conflict", f"another git is changing {branch}; if none is running, delete {lock}")


async def _configured_checkout(git: Git, tree: Tree) -> str | None:
    relative = await git.line("config", "--local", "core.worktree", ok=(0, 1))
    return os.path.join(tree.repo, relative) if relative else None


def _conflicting_name(name: str, taken: Collection[str]) -> str | None:
    name = name.lower()
    if name in taken:
        return name
    return next((other for other in taken if name.startswith(f"{other}/") or other.startswith(f"{name}/")), None)
