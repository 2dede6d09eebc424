"""Finds repositories and worktrees, and makes sure that git acts on the one that is meant."""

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
    repo: str
    git_dir: str
    checkout: str | None
    subdir: str
    bare: bool


class Locks:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()

    def registry(self, repo: str) -> asyncio.Lock:
        """Held to add, list or remove worktrees: git dies when it reads one that is half registered."""
        return self._locks.setdefault(("registry", repo), asyncio.Lock())

    def worktree(self, path: str) -> asyncio.Lock:
        return self._locks.setdefault(("worktree", path), asyncio.Lock())

    def target(self, repo: str, branch: str) -> asyncio.Lock:
        return self._locks.setdefault(("target", repo, branch), asyncio.Lock())


async def locate(directory: str, environ: Mapping[str, str]) -> GitLocation | None:
    """None only if the directory is in no repository, working or broken."""
    directory, marked = await asyncio.to_thread(_nearest_mark, directory)
    git = Git(directory, environ)
    questions = ("--is-inside-work-tree", "--is-bare-repository", "--git-common-dir", "--git-dir", "--show-prefix")
    try:
        result = await git.run("rev-parse", "--path-format=absolute", *questions, ok=ANY_STATUS)
    except GitMissing:
        if marked:
            raise
        return None
    broken = RoostError(
        "invalid_input", f"git does not accept {shown(marked or directory)}/.git as a repository; repair or remove it"
    )
    if result.status:
        if "not a git repository (or any" not in result.complaint:
            raise git.failure("rev-parse", result)
        if marked:
            raise broken
        return None
    answers = os.fsdecode(result.output).split("\n")[:-1]
    if answers[0].startswith("--"):
        raise RoostError("invalid_input", "this git is too old; install git 2.38 or newer")
    if len(answers) != len(questions):
        raise RoostError("invalid_input", f"the path {shown(directory)!r} has a line break in it; rename it")
    inside, bare, repo, git_dir, prefix = answers
    checkout = directory if inside == "true" else None
    for _ in range(prefix.count("/")):
        checkout = checkout and os.path.dirname(checkout)
    if checkout and marked and len(marked) > len(checkout):  # git passed over it and found an enclosing one
        raise broken
    return GitLocation(repo, git_dir, checkout, prefix.removesuffix("/"), bare == "true")


def at_repo(repo: str, environ: Mapping[str, str]) -> Git:
    """For refs and objects only."""
    return Git(repo, environ).using(GIT_DIR=repo, GIT_WORK_TREE=repo)


async def at_worktree(repo: str, path: str, environ: Mapping[str, str]) -> Git:
    """Git is told both directories, so it never searches upwards."""
    return Git(path, environ).using(GIT_DIR=await asyncio.to_thread(_checked_entry, repo, path), GIT_WORK_TREE=path)


def at_clone(path: str, environ: Mapping[str, str]) -> Git:
    """On the host, only until its agent first runs."""
    return Git(path, environ).using(GIT_DIR=f"{path}/.git", GIT_WORK_TREE=path)


def git_file(git: Git, name: str = "") -> str:
    return os.path.join(git.variables["GIT_DIR"], name)


def beside(path: str, name: str) -> str:
    """A note about a worktree that is out of its agent's reach."""
    parent, own = os.path.split(os.path.normpath(path))
    return os.path.join(parent, f".{own}.{name}")


def read_note(path: str) -> str:
    """One of git's small files, or "" if there is none."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(path, "rb") as file:
            return os.fsdecode(file.read(1 << 16)).rstrip("\r\n")
    except OSError:
        return ""


def write_note(path: str, content: str) -> None:
    with open(path, "wb") as file:
        file.write(os.fsencode(content + "\n"))


def entries(repo: str) -> list[str]:
    """The git directories of the linked worktrees."""
    try:
        return [entry.path for entry in os.scandir(os.path.join(repo, "worktrees"))]
    except OSError:
        return []


def entry_named_by(path: str) -> str | None:
    """The git directory of the worktree at `path`, if each points at the other."""
    pointer = read_note(os.path.join(path, ".git")).removeprefix("gitdir: ")
    entry = os.path.realpath(os.path.join(path, pointer)) if pointer and "\0" not in pointer else None
    return entry if entry and _belongs_to(entry, path) else None


def unregister(repo: str, path: str) -> None:
    """Unlike `git worktree prune` it spares the others, and unlike `remove` it copes with any wreck."""
    for entry in entries(repo):
        if _belongs_to(entry, path):
            shutil.rmtree(entry, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.rmdir(os.path.join(repo, "worktrees"))


def delete_directory(path: str) -> None:
    """It follows no link, even one that is made meanwhile.

    It takes more than one try if a check left read-only folders, or an orphaned git is still writing.
    """
    for _ in range(20):
        with contextlib.suppress(OSError):
            os.unlink(path)
        with contextlib.suppress(OSError, RecursionError):
            shutil.rmtree(path, ignore_errors=True)
            if not os.path.lexists(path):
                return
            _open_up(path, None)
            for _parent, folders, _files, descriptor in os.fwalk(path):
                for name in folders:
                    _open_up(name, descriptor)


def _open_up(folder: str, within: int | None) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "linux":  # where not every libc can chmod without following
            descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=within)
            try:
                os.chmod(f"/proc/self/fd/{descriptor}", 0o700)
            finally:
                os.close(descriptor)
        else:
            os.chmod(folder, 0o700, dir_fd=within, follow_symlinks=False)


def _belongs_to(entry: str, path: str) -> bool:
    pointer = read_note(os.path.join(entry, "gitdir"))
    return bool(pointer) and os.path.realpath(os.path.dirname(os.path.join(entry, pointer))) == os.path.realpath(path)


def _checked_entry(repo: str, path: str) -> str:
    check_privacy(repo)
    if not os.path.isdir(repo):
        raise RoostError("not_found", f"the repository {repo} is gone; put it back, or take the files from {path}")
    if not os.path.isdir(path):
        raise RoostError("not_found", f"the worktree {path} is gone; what was committed is still on its branch")
    entry = entry_named_by(path)
    if entry is None or os.path.dirname(entry) != os.path.realpath(os.path.join(repo, "worktrees")):
        raise RoostError(
            "not_found",
            f"{path} is no longer a worktree of {repo}; run `git worktree repair` on it, or take the files by hand",
        )
    return entry


def _nearest_mark(directory: str) -> tuple[str, str | None]:
    """The real path, and the nearest directory with a .git in it. Like git, it stops at a mount point."""
    check_privacy(directory)
    if not os.path.isdir(directory):
        raise RoostError("invalid_input", f"{shown(directory)} is not a directory; name one that exists")
    here = directory = os.path.realpath(directory)
    while True:
        mark = os.path.join(here, ".git")
        with contextlib.suppress(OSError):
            if os.path.isfile(mark) or os.listdir(mark):
                return directory, here
        if os.path.ismount(here):
            return directory, None
        here = os.path.dirname(here)
