"""A snapshot's history, there and back. Git runs in a scratch repository, which nobody else has configured."""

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
from roost.workspaces.git import Git, joined, shown

_REF = "refs/heads/work"
_BATCH_BYTES = 16 * limits.MIB


class Mirror:
    """Borrows a repository's objects and holds copies of a workspace's ignore files, so git enters neither."""

    def __init__(self, scratch: str, environ: Mapping[str, str]) -> None:
        self.tracked: set[str] = set()
        self._top = f"{scratch}/mirror"
        self._git = Git(scratch, environ).using(GIT_DIR=f"{scratch}/mirror.git", GIT_WORK_TREE=self._top)

    async def open(self, repo: str | None, head: str | None) -> Self:
        await asyncio.to_thread(os.mkdir, self._top)
        await _init(self._git, head)
        if repo and head:
            await asyncio.to_thread(self._borrow, repo)
            self.tracked = set(await self._git.fields("ls-tree", "-r", "-t", "-z", "--name-only", head))
        return self

    def add_rules(self, path: str, rules: bytes) -> None:
        """Blocks."""
        Path(self._top, path).parent.mkdir(parents=True, exist_ok=True)
        Path(self._top, path).write_bytes(rules)

    async def ignored(self, paths: Sequence[tuple[str, bool]]) -> set[str]:
        """Each comes with whether it is a folder."""
        asked = [(path, is_folder) for path, is_folder in paths if path and path not in self.tracked]
        if not asked:
            return set()
        folders = [Path(self._top, path) for path, is_folder in asked if is_folder]
        await asyncio.to_thread(_make_all, folders)
        git = Git(self._top, self._git.environ, self._git.variables)
        feed = joined([f"./{path}" for path, _ in asked])
        found = await git.line("check-ignore", "--no-index", "-z", "--stdin", feed=feed, ok=(0, 1))
        return {path.removeprefix("./") for path in found.split("\0") if path}

    async def bundle(
        self, head: str, file: str, private: Collection[str], holds_secret: Callable[[bytes], bool]
    ) -> None:
        """A bundle cannot be masked, so a history with a secret in it raises, as one that git cannot read does."""
        listed = (await self._git.run("rev-list", "--objects", head)).output
        sizes = await self._git.run("cat-file", "--batch-check=%(objectname) %(objectsize) %(rest)", feed=listed)
        for batch in await asyncio.to_thread(lambda: list(_batches(sizes.output, private))):
            if await asyncio.to_thread(holds_secret, (await self._git.run("cat-file", "--batch", feed=batch)).output):
                raise RoostError("conflict", "a secret was committed to it")
        await self._git.run("update-ref", _REF, head)
        await self._git.run("bundle", "create", "--quiet", file, _REF)

    def _borrow(self, repo: str) -> None:
        places.write_note(places.git_file(self._git, "objects/info/alternates"), f"{repo}/objects")
        os.makedirs(places.git_file(self._git, "info"), exist_ok=True)
        places.write_note(places.git_file(self._git, "info/exclude"), places.read_note(f"{repo}/info/exclude"))


async def checkout_at(directory: str, environ: Mapping[str, str]) -> tuple[str, str | None] | None:
    """The repository and its HEAD, if this is the top of a checkout."""
    place = await places.locate(directory, environ)
    if not place or place.subdir or not place.checkout:
        return None
    return place.repo, await Git(directory, environ).commit_of("HEAD")


async def adopt(workspace: str, bundle: str, head: str, branch: str, environ: Mapping[str, str]) -> None:
    """Makes a repository of a directory. Its files are not touched, so what was uncommitted is so again."""
    git = Git(workspace, environ).using(GIT_DIR=f"{workspace}/.git")
    await _init(git, head, f"--initial-branch={branches.repaired(branch)}")
    await bundles.read_untrusted(git, bundle, [head])
    await git.run("update-ref", "HEAD", head)
    await git.run("read-tree", head)


async def bring_into(directory: str, bundle: str, head: str, base: str, environ: Mapping[str, str]) -> None:
    """Adds only objects to the user's repository."""
    place = await places.locate(directory, environ)
    if not place or not await (git := places.at_repo(place.repo, environ)).commit_of(base):
        fix = "fetch that, or leave out --dir"
        raise RoostError("invalid_input", f"{shown(directory)} is no repository with the commit {base[:12]}; {fix}")
    await bundles.read_untrusted(git, bundle, [head])


async def encrypted_files(tree: Tree, commit: str, environ: Mapping[str, str]) -> list[str]:
    """Those of git-crypt, which are plaintext in a checkout."""
    if not set(tree.filters) - {filters.LFS}:
        return []
    git, copies = places.at_repo(tree.repo, environ), gitlinks.Copies(tree.repo, tree.checkout, environ)
    names = []
    for path, inner, _, pinned in [
        ("", git, None, commit),
        *[m async for m in gitlinks.moved(git, None, commit, copies)],
    ]:
        files = await filters.in_tree(inner, pinned, None) if inner else []
        names += [os.path.join(path, file.path) for file in files if file.filter != filters.LFS]
    return names


@contextmanager
def kept(top: str, names: Iterable[str]) -> Iterator[None]:
    """Spares what a snapshot lacks, while the files of a new checkout are replaced by the snapshot's. Blocks."""
    paths = [path for name in names if os.path.realpath(path := f"{top}/{name}") == path and os.path.exists(path)]
    asides = {path: places.beside(top, f"roost-kept-{number}") for number, path in enumerate(paths)}
    for path, aside in asides.items():
        os.rename(path, aside)
    yield
    for path, aside in asides.items():
        if os.path.realpath(path) == path and os.path.isdir(os.path.dirname(path)) and not os.path.exists(path):
            os.rename(aside, path)


async def _init(git: Git, head: str | None, *options: str) -> None:
    hashing = "sha256" if head and len(head) > 40 else "sha1"
    await git.run("init", "--quiet", "--template=", f"--object-format={hashing}", *options)


def _make_all(folders: Sequence[Path]) -> None:
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)


def _batches(objects: bytes, private: Collection[str]) -> Iterator[bytes]:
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
