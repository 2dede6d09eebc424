"""Locates repositories and worktrees, and makes sure that git acts on the intended one."""

import asyncio
import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

from roost.core.errors import RoostError
from roost.system.macos import check_privacy
from roost.workspaces.git import ANY_STATUS, Git, GitMissing, shown

CLAIM = "roost-claim"  # in the git directory of an agent's worktree


@dataclass(frozen=True)
class GitLocation:
    """Where a directory lies in a repository, as `git rev-parse` reports it."""

    repo: str
    git_dir: str
    checkout: str | None
    subdir: str
    bare: bool


class Locks:
    """The locks that serialise Roost's own git operations, each created on demand."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()

    def registry(self, repo: str) -> asyncio.Lock:
        """The lock for adding, listing or removing worktrees. Git dies if it reads one that is half registered."""
        return self._locks.setdefault(("registry", repo), asyncio.Lock())

    def worktree(self, path: str) -> asyncio.Lock:
        return self._locks.setdefault(("worktree", path), asyncio.Lock())

    def target(self, repo: str, branch: str) -> asyncio.Lock:
        return self._locks.setdefault(("target", repo, branch), asyncio.Lock())


async def locate(directory: str, environ: Mapping[str, str]) -> GitLocation | None:
    """Finds the repository of a directory. Returns None if there is none, and raises if it is broken."""
    directory, dot_git_parent = await asyncio.to_thread(nearest_dot_git, directory)
    git = Git(directory, environ)
    options = ("--is-inside-work-tree", "--is-bare-repository", "--git-common-dir", "--git-dir", "--show-prefix")
    try:
        result = await git.run("rev-parse", "--path-format=absolute", *options, ok=ANY_STATUS)
    except GitMissing:
        if dot_git_parent:
            raise
        return None
    broken = RoostError(
        "invalid_input",
        f"git does not accept {shown(dot_git_parent or directory)}/.git as a repository; repair or remove it",
    )
    if result.status:
        if "not a git repository (or any" not in result.stderr:
            raise git.failure("rev-parse", result)
        if dot_git_parent:
            raise broken
        return None
    values = os.fsdecode(result.output).split("\n")[:-1]
    if values[0].startswith("--"):
        raise RoostError("invalid_input", "this git is too old; install git 2.38 or newer")
    if len(values) != len(options):
        raise RoostError("invalid_input", f"the path {shown(directory)!r} has a line break in it; rename it")
    in_work_tree, bare, repo, git_dir, prefix = values
    checkout = directory if in_work_tree == "true" else None
    for _ in range(prefix.count("/")):
        checkout = checkout and os.path.dirname(checkout)
    if checkout and dot_git_parent and len(dot_git_parent) > len(checkout):  # git skipped that .git for an outer one
        raise broken
    return GitLocation(repo, git_dir, checkout, prefix.removesuffix("/"), bare == "true")


def at_repo(repo: str, environ: Mapping[str, str]) -> Git:
    """Returns a Git for a repository's refs and objects only."""
    return Git(repo, environ).using(GIT_DIR=repo, GIT_WORK_TREE=repo)


async def at_worktree(repo: str, path: str, environ: Mapping[str, str]) -> Git:
    """Returns a Git for a linked worktree. It is given both directories, so it never searches upwards."""
    return Git(path, environ).using(GIT_DIR=await asyncio.to_thread(_checked_git_dir, repo, path), GIT_WORK_TREE=path)


def at_clone(path: str, environ: Mapping[str, str]) -> Git:
    """Returns a Git for a private clone. The host may use it only until the clone's agent first runs."""
    return Git(path, environ).using(GIT_DIR=f"{path}/.git", GIT_WORK_TREE=path)


def git_file(git: Git, name: str = "") -> str:
    return os.path.join(git.variables["GIT_DIR"], name)


def sibling_path(path: str, name: str) -> str:
    """Returns the path of a hidden file next to a worktree, where its agent cannot reach it."""
    parent, base = os.path.split(os.path.normpath(path))
    return os.path.join(parent, f".{base}.{name}")


def read_small_file(path: str) -> str:
    """Returns the text of one of git's small files, or "" if it is missing or not a regular file."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(path, "rb") as file:
            return os.fsdecode(file.read(1 << 16)).rstrip("\r\n")
    except OSError:
        return ""


def write_small_file(path: str, content: str) -> None:
    with open(path, "wb") as file:
        file.write(os.fsencode(content + "\n"))


def worktree_git_dirs(repo: str) -> list[str]:
    """Returns the git directories of a repository's linked worktrees."""
    try:
        return [entry.path for entry in os.scandir(os.path.join(repo, "worktrees"))]
    except OSError:
        return []


def git_dir_of(path: str) -> str | None:
    """Returns the git directory of the worktree at `path`, if the two point at each other."""
    pointer = read_small_file(os.path.join(path, ".git")).removeprefix("gitdir: ")
    entry = os.path.realpath(os.path.join(path, pointer)) if pointer and "\0" not in pointer else None
    return entry if entry and _belongs_to(entry, path) else None


def unregister(repo: str, path: str) -> None:
    """Removes one worktree's git directory.

    `git worktree prune` would remove others too, and `git worktree remove` refuses a damaged worktree.
    """
    for entry in worktree_git_dirs(repo):
        if _belongs_to(entry, path):
            shutil.rmtree(entry, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.rmdir(os.path.join(repo, "worktrees"))


def delete_directory(path: str) -> None:
    """Deletes a directory without following any link, even one that is made meanwhile.

    It retries, because a check may have left read-only folders, or an orphaned git may still be writing.
    """
    for _ in range(20):
        with contextlib.suppress(OSError):
            os.unlink(path)
        with contextlib.suppress(OSError, RecursionError):
            shutil.rmtree(path, ignore_errors=True)
            if not os.path.lexists(path):
                return
            _make_writable(path, None)
            for _parent, folders, _files, descriptor in os.fwalk(path):
                for name in folders:
                    _make_writable(name, descriptor)


def _make_writable(folder: str, dir_fd: int | None) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "linux":  # not every libc there can chmod without following a link
            descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=dir_fd)
            try:
                os.chmod(f"/proc/self/fd/{descriptor}", 0o700)
            finally:
                os.close(descriptor)
        else:
            os.chmod(folder, 0o700, dir_fd=dir_fd, follow_symlinks=False)


def _belongs_to(entry: str, path: str) -> bool:
    pointer = read_small_file(os.path.join(entry, "gitdir"))
    return bool(pointer) and os.path.realpath(os.path.dirname(os.path.join(entry, pointer))) == os.path.realpath(path)


def _checked_git_dir(repo: str, path: str) -> str:
    check_privacy(repo)
    if not os.path.isdir(repo):
        raise RoostError("not_found", f"the repository {repo} is gone; put it back, or take the files from {path}")
    if not os.path.isdir(path):
        raise RoostError("not_found", f"the worktree {path} is gone; what was committed is still on its branch")
    entry = git_dir_of(path)
    if entry is None or os.path.dirname(entry) != os.path.realpath(os.path.join(repo, "worktrees")):
        raise RoostError(
            "not_found",
            f"{path} is no longer a worktree of {repo}; run `git worktree repair` on it, or take the files by hand",
        )
    return entry


def nearest_dot_git(directory: str) -> tuple[str, str | None]:
    """Returns the real path, and the nearest directory that has a .git. Like git, it stops at a mount point."""
    check_privacy(directory)
    if not os.path.isdir(directory):
        raise RoostError("invalid_input", f"{shown(directory)} is not a directory; name one that exists")
    here = directory = os.path.realpath(directory)
    while True:
        dot_git = os.path.join(here, ".git")
        with contextlib.suppress(OSError):
            if os.path.isfile(dot_git) or os.listdir(dot_git):
                return directory, here
        if os.path.ismount(here):
            return directory, None
        here = os.path.dirname(here)
