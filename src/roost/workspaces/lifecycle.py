"""Creates and removes an agent's worktree or private clone, together with its branch."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence

import msgspec

from roost.core.errors import RoostError
from roost.core.paths import FRESH_CHECKOUT, holds
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, git_crypt, gitlinks, history, places, populate, untracked_files
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, shown, summarize_paths
from roost.workspaces.places import CLAIM, GitLocation, Locks


class _Claim(msgspec.Struct, frozen=True):
    """A record of what `discard` has to undo.

    It lies next to a worktree while that is created, and then in its git directory. A clone's claim stays next to the
    clone, out of its agent's reach.
    """

    repo: str
    branch: str
    stamp: str  # the reflog message that tells Roost's branch from another of the same name


async def create(
    directory: str,
    path: str,
    branch: str,
    unique: bool,
    base: str | None,
    copy: Sequence[str],
    private: bool,
    environ: Mapping[str, str],
    locks: Locks,
    unneeded: Sequence[str],
) -> tuple[Tree, list[str]]:
    branch = branches.sanitize(branch) if unique else branch
    branches.check_name(branch)
    untracked_files.check_patterns(copy)
    patterns = [pattern for pattern in copy if pattern.rstrip("/") != git_crypt.KEYS_PATTERN]
    location = _check_usable(await places.locate(directory, environ), directory)
    git = Git(location.checkout or location.git_dir, environ).using(GIT_DIR=location.git_dir)
    start, target = await _starting_point(git, base)
    path = await asyncio.to_thread(_check_vacant, path)
    user_submodules = gitlinks.UserSubmodules(location.repo, location.checkout, environ)
    populator = populate.HostPopulator(
        path, user_submodules, private, may_have_keys=not private or len(patterns) < len(copy)
    )
    dirty = asyncio.create_task(_uncommitted(git, location, path, user_submodules))
    try:
        await to_the_end(asyncio.to_thread(os.makedirs, path, exist_ok=True))
        async with locks.registry(location.repo):
            branch = await branches.choose(git, branch, unique=unique)
            claim = _Claim(location.repo, branch, f"roost: created ({os.urandom(6).hex()})")
            await to_the_end(_make_branch(git, path, claim, start))
            if not private:
                await to_the_end(git.run("worktree", "add", "--quiet", "--no-checkout", "--", path, branch))
        if private:
            await populator.check_out(await populate.clone_branch(git, location.repo, path, branch), git)
        else:
            await populator.check_out(worktree := await places.at_worktree(location.repo, path, environ), git)
            await to_the_end(asyncio.to_thread(_move_claim, worktree, claim))
        copied, warnings = await to_the_end(asyncio.to_thread(_copy_untracked, path, location, patterns))
        not_missed = [*copied, *(name.removeprefix(f"{location.checkout}/") for name in unneeded)]
        warnings = _uncommitted_warnings(await dirty, not_missed) + populator.warnings + warnings
    except BaseException:
        dirty.cancel()
        await to_the_end(asyncio.gather(dirty, discard(path, environ, locks), return_exceptions=True))
        raise
    tree = Tree(
        repo=location.repo,
        checkout=location.checkout,
        path=path,
        subdir=location.subdir,
        branch=branch,
        base=start,
        target=target,
        copied=tuple(copied),
        filters=tuple(sorted(populator.filters)),
        submodules=tuple(populator.submodules),
        private=private,
    )
    return tree, warnings


async def discard(path: str, environ: Mapping[str, str], locks: Locks) -> None:
    """Undoes a `create`, however far it got. The branch is deleted only if it has not moved since."""
    if claim := await asyncio.to_thread(_recover_claim, path):
        async with locks.registry(claim.repo):
            await asyncio.to_thread(places.unregister, claim.repo, path)
            git, ref = places.at_repo(claim.repo, environ), HEADS + claim.branch
            latest = await git.line("log", "--walk-reflogs", "-1", "--format=%H %gs", ref, "--", ok=ANY_STATUS)
            tip, _, reason = latest.partition(" ")
            if reason == claim.stamp:
                await git.run("update-ref", "-d", ref, tip)
    await asyncio.to_thread(places.delete_directory, path)
    await asyncio.to_thread(_drop_claim, path)


async def release(tree: Tree, environ: Mapping[str, str], locks: Locks) -> None:
    git = places.at_repo(tree.repo, environ)
    async with locks.worktree(tree.path), locks.registry(tree.repo):
        for path in (tree.path, f"{os.path.dirname(tree.path)}/{FRESH_CHECKOUT}"):  # which a crash may have left
            await asyncio.to_thread(places.unregister, tree.repo, path)
        with contextlib.suppress(RoostError):  # if git cannot tell, the branch stays
            if await _can_delete_branch(git, tree):
                await git.run("branch", "-D", "--", tree.branch)  # git refuses if it is checked out


async def _can_delete_branch(git: Git, tree: Tree) -> bool:
    """Whether deleting the agent's branch would lose no commit."""
    tip = await git.commit_of(HEADS + tree.branch)
    target = tree.target and await git.commit_of(HEADS + tree.target)
    if tip and target and await history.has_merged(git, target, tip):
        return True
    if tip != tree.base:
        return False
    # The agent added nothing, but its branch may be the last to hold what it started from.
    holders = await git.line("for-each-ref", "--count=2", "--format=%(refname)", "--contains", tree.base)
    return "\n" in holders


def _check_usable(location: GitLocation | None, directory: str) -> GitLocation:
    if location is None:
        raise RoostError(
            "invalid_input", f"{shown(directory)} is not in a git repository; run `git init` or work without a worktree"
        )
    if location.checkout is None and not location.bare:
        raise RoostError("invalid_input", f"{shown(directory)} is git's own directory; start from the checkout")
    for name in (location.repo, location.checkout or "", location.subdir):
        if shown(name) != name:
            raise RoostError("invalid_input", f"the path {shown(name)} is not UTF-8; rename it")
    return location


async def _starting_point(git: Git, base: str | None) -> tuple[str, str | None]:
    """Returns the commit to start from, and the branch to merge into."""
    if base and branches.sanitize(base) == base:
        name = base.removeprefix(HEADS)
        if start := await git.commit_of(HEADS + name):
            return start, name
    start, head = await asyncio.gather(git.commit_of(base or "HEAD"), git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1)))
    if start:
        return start, head.removeprefix(HEADS) if head and shown(head) == head else None
    if base:
        raise RoostError("invalid_input", f"{base[:200]!r} is no branch, tag or commit in {git.directory}; name one")
    raise RoostError("invalid_input", f"{git.directory} has no commit to start from; make one, or name a base")


def _check_vacant(path: str) -> str:
    if os.path.lexists(path) and (os.path.islink(path) or not os.path.isdir(path) or os.listdir(path)):
        raise RoostError("conflict", f"{path} is in the way of the worktree; move it")
    return os.path.realpath(path)


async def _make_branch(git: Git, path: str, claim: _Claim, start: str) -> None:
    await asyncio.to_thread(_write_claim, _claim_path(path), claim)
    await git.run("update-ref", "--create-reflog", "-m", claim.stamp, HEADS + claim.branch, start, "")


def _move_claim(git: Git, claim: _Claim) -> None:
    _write_claim(places.git_file(git, CLAIM), claim)
    _drop_claim(git.directory)


def _copy_untracked(path: str, location: GitLocation, copy: Sequence[str]) -> tuple[list[str], list[str]]:
    """Copies the untracked files and makes the working directory. Returns the files' names and any warnings."""
    copied: list[str] = []
    warnings: list[str] = []
    if location.checkout:
        copied, warnings = untracked_files.copy_matches(location.checkout, path, copy)
    elif copy:
        warnings = ["nothing was copied, since the repository is bare"]
    work_dir = os.path.normpath(os.path.join(path, location.subdir))
    if os.path.realpath(work_dir) != work_dir or os.path.isfile(work_dir):
        raise RoostError("invalid_input", f"{location.subdir} is not a folder in the base commit; start from the top")
    os.makedirs(work_dir, exist_ok=True)
    return copied, warnings


async def _uncommitted(
    git: Git, location: GitLocation, path: str, user_submodules: gitlinks.UserSubmodules
) -> list[str] | None:
    """Returns the checkout's uncommitted paths, or None if `git status` fails, which is no reason to refuse."""
    if location.checkout is None:
        return []
    # By default git would enter every submodule and use that submodule's configuration.
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    try:
        names = [change[3:] for change in await git.fields(*status)]
        for name in await gitlinks.in_index(git):
            if inner := await asyncio.to_thread(user_submodules.within, location.checkout, name):
                names += [f"{name}/{change[3:]}" for change in await inner.fields(*status)]
    except RoostError:
        return None
    return [name for name in names if not (name.endswith("/") and holds(f"{location.checkout}/{name}", path))]


def _uncommitted_warnings(uncommitted: list[str] | None, not_missed: list[str]) -> list[str]:
    if uncommitted is None:
        return ["`git status` fails in your checkout; any uncommitted changes there are not in the worktree"]
    if not (names := sorted(set(uncommitted).difference(not_missed))):
        return []
    count = "1 uncommitted change is" if len(names) == 1 else f"{len(names):,} uncommitted changes are"
    return [f"{count} left behind in your checkout: {summarize_paths(names)}"]


def _claim_path(path: str) -> str:
    return places.sibling_path(path, CLAIM)


def _write_claim(file: str, claim: _Claim) -> None:
    places.write_small_file(file, msgspec.json.encode(claim).decode())


def _recover_claim(path: str) -> _Claim | None:
    """Reads the claim and puts it back next to the worktree, so that an interrupted `discard` can be repeated."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(places.read_small_file(_claim_path(path)), type=_Claim)
    if entry := places.git_dir_of(path):
        with contextlib.suppress(msgspec.DecodeError):
            claim = msgspec.json.decode(places.read_small_file(os.path.join(entry, CLAIM)), type=_Claim)
            with contextlib.suppress(OSError):
                _write_claim(_claim_path(path), claim)
            return claim
    return None


def _drop_claim(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_claim_path(path))
