"""Makes an agent's worktree and branch, and takes them away again."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence

import msgspec

from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, cloning, copying, crypt, gitlinks, history, places, supplies
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, shown, some
from roost.workspaces.places import CLAIM, GitLocation, Locks


class _Claim(msgspec.Struct, frozen=True):
    """What `discard` has to undo. It lies beside the worktree while that is made, and then in its git directory.

    That of a clone stays beside it, out of its agent's reach.
    """

    repo: str
    branch: str
    stamp: str  # in the branch's reflog, to tell it from somebody else's of that name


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
) -> tuple[Tree, list[str]]:
    branch = branches.repaired(branch) if unique else branch
    branches.check_name(branch)
    copying.check_patterns(copy)
    patterns = [pattern for pattern in copy if pattern.rstrip("/") != crypt.GRANT]
    place = _usable(await places.locate(directory, environ), directory)
    git = Git(place.checkout or place.git_dir, environ).using(GIT_DIR=place.git_dir)
    start, target = await _starting_point(git, base)
    path = await asyncio.to_thread(_vacant, path)
    copies = gitlinks.Copies(place.repo, place.checkout, environ)
    supply = supplies.FromUser(path, copies, private, may_have_keys=not private or len(patterns) < len(copy))
    dirty = asyncio.create_task(_uncommitted(git, place, path, copies))
    try:
        await to_the_end(asyncio.to_thread(os.makedirs, path, exist_ok=True))
        async with locks.registry(place.repo):
            branch = await branches.choose(git, branch, unique=unique)
            claim = _Claim(place.repo, branch, f"roost: created ({os.urandom(6).hex()})")
            await to_the_end(_make_branch(git, path, claim, start))
            if not private:
                await to_the_end(git.run("worktree", "add", "--quiet", "--no-checkout", "--", path, branch))
        if private:
            await supply.check_out(await cloning.clone(git, place.repo, path, branch), git)
        else:
            await supply.check_out(own := await places.at_worktree(place.repo, path, environ), git)
            await to_the_end(asyncio.to_thread(_move_claim, own, claim))
        copied, warnings = await to_the_end(asyncio.to_thread(_furnish, path, place, patterns))
        warnings = _left_behind(await dirty, copied) + supply.warnings + warnings
    except BaseException:
        dirty.cancel()
        await to_the_end(asyncio.gather(dirty, discard(path, environ, locks), return_exceptions=True))
        raise
    tree = Tree(
        repo=place.repo,
        checkout=place.checkout,
        path=path,
        subdir=place.subdir,
        branch=branch,
        base=start,
        target=target,
        copied=tuple(copied),
        filters=tuple(sorted(supply.filters)),
        submodules=tuple(supply.submodules),
        private=private,
    )
    return tree, warnings


async def discard(path: str, environ: Mapping[str, str], locks: Locks) -> None:
    if claim := await asyncio.to_thread(_keep_claim, path):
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
        await asyncio.to_thread(places.unregister, tree.repo, tree.path)
        with contextlib.suppress(RoostError):  # in any doubt, the branch stays
            if await _is_spent(git, tree):
                await git.run("branch", "-D", "--", tree.branch)  # it refuses one that is checked out


async def _is_spent(git: Git, tree: Tree) -> bool:
    tip = await git.commit_of(HEADS + tree.branch)
    target = tree.target and await git.commit_of(HEADS + tree.target)
    if tip and target and await history.has_merged(git, target, tip):
        return True
    if tip != tree.base:
        return False
    # The agent added nothing, but its branch may be the last to hold what it started from.
    holders = await git.line("for-each-ref", "--count=2", "--format=%(refname)", "--contains", tree.base)
    return "\n" in holders


def _usable(place: GitLocation | None, directory: str) -> GitLocation:
    if place is None:
        raise RoostError(
            "invalid_input", f"{shown(directory)} is not in a git repository; run `git init` or work without a worktree"
        )
    if place.checkout is None and not place.bare:
        raise RoostError("invalid_input", f"{shown(directory)} is git's own directory; start from the checkout")
    for name in (place.repo, place.checkout or "", place.subdir):
        if shown(name) != name:
            raise RoostError("invalid_input", f"the path {shown(name)} is not UTF-8; rename it")
    return place


async def _starting_point(git: Git, base: str | None) -> tuple[str, str | None]:
    """The commit to start from, and the branch to merge into."""
    if base and branches.repaired(base) == base:
        name = base.removeprefix(HEADS)
        if start := await git.commit_of(HEADS + name):
            return start, name
    start, head = await asyncio.gather(git.commit_of(base or "HEAD"), git.line("symbolic-ref", "-q", "HEAD", ok=(0, 1)))
    if start:
        return start, head.removeprefix(HEADS) if head and shown(head) == head else None
    if base:
        raise RoostError("invalid_input", f"{base[:200]!r} is no branch, tag or commit in {git.directory}; name one")
    raise RoostError("invalid_input", f"{git.directory} has no commit to start from; make one, or name a base")


def _vacant(path: str) -> str:
    if os.path.lexists(path) and (os.path.islink(path) or not os.path.isdir(path) or os.listdir(path)):
        raise RoostError("conflict", f"{path} is in the way of the worktree; move it")
    return os.path.realpath(path)


async def _make_branch(git: Git, path: str, claim: _Claim, start: str) -> None:
    await asyncio.to_thread(_write_claim, _beside(path), claim)
    await git.run("update-ref", "--create-reflog", "-m", claim.stamp, HEADS + claim.branch, start, "")


def _move_claim(git: Git, claim: _Claim) -> None:
    _write_claim(places.git_file(git, CLAIM), claim)
    _drop_claim(git.directory)


def _furnish(path: str, place: GitLocation, copy: Sequence[str]) -> tuple[list[str], list[str]]:
    if place.checkout:
        copied, warnings = copying.copy_matches(place.checkout, path, copy)
    else:
        copied, warnings = [], ["nothing was copied, since the repository is bare"] if copy else []
    inside = os.path.normpath(os.path.join(path, place.subdir))
    if os.path.realpath(inside) != inside or os.path.isfile(inside):
        raise RoostError("invalid_input", f"{place.subdir} is not a folder in the base commit; start from the top")
    os.makedirs(inside, exist_ok=True)
    return copied, warnings


async def _uncommitted(git: Git, place: GitLocation, path: str, copies: gitlinks.Copies) -> list[str] | None:
    """None if git cannot tell, which is no reason to refuse."""
    if place.checkout is None:
        return []
    # Left to itself, git would enter any submodule, and obey its configuration.
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    try:
        names = [change[3:] for change in await git.fields(*status)]
        for name in await gitlinks.in_index(git):
            if inner := await asyncio.to_thread(copies.within, place.checkout, name):
                names += [f"{name}/{change[3:]}" for change in await inner.fields(*status)]
    except RoostError:
        return None
    return [name for name in names if not (name.endswith("/") and holds(f"{place.checkout}/{name}", path))]


def _left_behind(uncommitted: list[str] | None, copied: list[str]) -> list[str]:
    if uncommitted is None:
        return ["`git status` fails in your checkout; any uncommitted changes there are not in the worktree"]
    if not (names := sorted(set(uncommitted).difference(copied))):
        return []
    count = "1 uncommitted change is" if len(names) == 1 else f"{len(names):,} uncommitted changes are"
    return [f"{count} left behind in your checkout: {some(names)}"]


def _beside(path: str) -> str:
    return places.beside(path, CLAIM)


def _write_claim(file: str, claim: _Claim) -> None:
    places.write_note(file, msgspec.json.encode(claim).decode())


def _keep_claim(path: str) -> _Claim | None:
    """Puts it back beside the worktree, so that a `discard` that is cut short can be repeated."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(places.read_note(_beside(path)), type=_Claim)
    if entry := places.entry_named_by(path):
        with contextlib.suppress(msgspec.DecodeError):
            claim = msgspec.json.decode(places.read_note(os.path.join(entry, CLAIM)), type=_Claim)
            with contextlib.suppress(OSError):
                _write_claim(_beside(path), claim)
            return claim
    return None


def _drop_claim(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_beside(path))
