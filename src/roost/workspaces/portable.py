"""Exports a workspace's git history to a snapshot, and imports it again."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces import branches, bundles, filters, gitlinks, places
from roost.workspaces.git import Git, nul_joined, shown

_REF = "refs/heads/work"
_BATCH_BYTES = 16 * limits.MIB


class Mirror:
    """A scratch repository with a repository's objects and copies of a workspace's ignore files.

    Git runs here instead of in either of them, so it reads no config that somebody else could have written.
    """

    def __init__(self, scratch: str, environ: Mapping[str, str]) -> None:
        self.tracked: set[str] = set()
        self._top = f"{scratch}/mirror"
        self._git = Git(scratch, environ).using(GIT_DIR=f"{scratch}/mirror.git", GIT_WORK_TREE=self._top)

    async def open(self, repo: str | None, head: str | None) -> Self:
        await asyncio.to_thread(os.mkdir, self._top)
        await _init(self._git, head)
        if repo and head:
            await asyncio.to_thread(self._share_objects, repo)
            self.tracked = set(await self._git.fields("ls-tree", "-r", "-t", "-z", "--name-only", head))
        return self

    def add_rules(self, path: str, rules: bytes) -> None:
        """Copies one ignore file into the mirror. It blocks."""
        Path(self._top, path).parent.mkdir(parents=True, exist_ok=True)
        Path(self._top, path).write_bytes(rules)

    async def ignored(self, paths: Sequence[tuple[str, bool]]) -> set[str]:
        """Returns the paths that git ignores. Each path is given with whether it is a folder."""
        untracked = [(path, is_folder) for path, is_folder in paths if path and path not in self.tracked]
        if not untracked:
            return set()
        folders = [Path(self._top, path) for path, is_folder in untracked if is_folder]
        await asyncio.to_thread(_make_folders, folders)
        git = Git(self._top, self._git.environ, self._git.variables)
        feed = nul_joined([f"./{path}" for path, _ in untracked])
        found = await git.line("check-ignore", "--no-index", "-z", "--stdin", feed=feed, ok=(0, 1))
        return {path.removeprefix("./") for path in found.split("\0") if path}

    async def bundle(
        self, head: str, file: str, private: Collection[str], holds_secret: Callable[[bytes], bool]
    ) -> None:
        """Writes the history as a bundle. Raises if it is unreadable or holds a secret, which cannot be masked."""
        listed = (await self._git.run("rev-list", "--objects", head)).output
        sizes = await self._git.run("cat-file", "--batch-check=%(objectname) %(objectsize) %(rest)", feed=listed)
        for batch in await asyncio.to_thread(lambda: list(_batches(sizes.output, private))):
            if await asyncio.to_thread(holds_secret, (await self._git.run("cat-file", "--batch", feed=batch)).output):
                raise RoostError("conflict", "a secret was committed to it")
        await self._git.run("update-ref", _REF, head)
        await self._git.run("bundle", "create", "--quiet", file, _REF)

    def _share_objects(self, repo: str) -> None:
        places.write_small_file(places.git_file(self._git, "objects/info/alternates"), f"{repo}/objects")
        os.makedirs(places.git_file(self._git, "info"), exist_ok=True)
        places.write_small_file(
            places.git_file(self._git, "info/exclude"), places.read_small_file(f"{repo}/info/exclude")
        )


async def checkout_at(directory: str, environ: Mapping[str, str]) -> tuple[str, str | None] | None:
    """Returns the repository and its HEAD, if the directory is the top of a checkout."""
    location = await places.locate(directory, environ)
    if not location or location.subdir or not location.checkout:
        return None
    return location.repo, await Git(directory, environ).commit_of("HEAD")


async def adopt(workspace: str, bundle: str, head: str, branch: str, environ: Mapping[str, str]) -> None:
    """Makes a directory a repository with the bundle's history. Uncommitted changes in it stay uncommitted."""
    git = Git(workspace, environ).using(GIT_DIR=f"{workspace}/.git")
    await _init(git, head, f"--initial-branch={branches.sanitize(branch)}")
    await bundles.read_untrusted(git, bundle, [head])
    await git.run("update-ref", "HEAD", head)
    await git.run("read-tree", head)


async def bring_into(directory: str, bundle: str, head: str, base: str, environ: Mapping[str, str]) -> None:
    """Adds a bundle's objects to the user's repository, and changes nothing else there."""
    location = await places.locate(directory, environ)
    if not location or not await (git := places.at_repo(location.repo, environ)).commit_of(base):
        fix = "fetch that, or leave out --dir"
        raise RoostError("invalid_input", f"{shown(directory)} is no repository with the commit {base[:12]}; {fix}")
    await bundles.read_untrusted(git, bundle, [head])


async def encrypted_files(tree: Tree, commit: str, environ: Mapping[str, str]) -> list[str]:
    """Returns the files that git-crypt encrypts, which are plaintext in a checkout."""
    if not set(tree.filters) - {filters.LFS}:
        return []
    git, copies = places.at_repo(tree.repo, environ), gitlinks.UserSubmodules(tree.repo, tree.checkout, environ)
    submodules = [move async for move in gitlinks.moved(git, None, commit, copies)]
    names = []
    for path, inner, _, pinned in [gitlinks.GitlinkChange("", git, None, commit), *submodules]:
        files = await filters.in_tree(inner, pinned, None) if inner else []
        names += [os.path.join(path, file.path) for file in files if file.filter != filters.LFS]
    return names


@contextmanager
def preserved(top: str, names: Iterable[str]) -> Iterator[None]:
    """Moves the named paths aside while a checkout's files are replaced by a snapshot's, then back. It blocks."""
    paths = [path for name in names if os.path.realpath(path := f"{top}/{name}") == path and os.path.exists(path)]
    asides = {path: places.sibling_path(top, f"roost-kept-{number}") for number, path in enumerate(paths)}
    for path, aside in asides.items():
        os.rename(path, aside)
    yield
    for path, aside in asides.items():
        if os.path.realpath(path) == path and os.path.isdir(os.path.dirname(path)) and not os.path.exists(path):
            os.rename(aside, path)


async def _init(git: Git, head: str | None, *options: str) -> None:
    object_format = "sha256" if head and len(head) > 40 else "sha1"
    await git.run("init", "--quiet", "--template=", f"--object-format={object_format}", *options)


def _make_folders(folders: Sequence[Path]) -> None:
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)


def _batches(objects: bytes, private: Collection[str]) -> Iterator[bytes]:
    """Splits a list of objects into batches of bounded size. Raises if a private file is among them."""
    batch, total = [], 0
    for line in objects.split(b"\n")[:-1]:
        name, size, path = line.split(b" ", 2)
        if os.fsdecode(path) in private:
            raise RoostError("conflict", f"{shown(os.fsdecode(path))} was committed to it")
        batch.append(name + b"\n")
        if (total := total + int(size)) > _BATCH_BYTES:
            yield b"".join(batch)
            batch, total = [], 0
    yield b"".join(batch)
