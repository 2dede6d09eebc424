"""Saves the files of a directory as a checkpoint. It writes nothing to the directory or to its repository."""

import asyncio
import contextlib
import glob
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.system.disk import write_whole
from roost.workspaces import changes, scratch_index
from roost.workspaces.checkpoints.store import CheckpointStore, Metadata, Modes, key_of, path_of
from roost.workspaces.git import Git, nul_joined, shown
from roost.workspaces.places import git_file
from roost.workspaces.requests import Checkpoint, Site

_PLACEHOLDER = ".roost-absent"
_IGNORED = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
_PACK_FROM = 200  # files; as many loose objects take much longer to write
_CLOCK_S = 2  # git compares times in whole seconds, so it misses a change of mode that follows a save closely
_UMASK = os.umask(0o077)
os.umask(_UMASK)


class _State(msgspec.Struct):
    """What the store's index does not say about the last save."""

    metadata: Metadata = msgspec.field(default_factory=Metadata)
    recent: list[str] = []  # the keys of files that had only just changed
    commit: str | None = None
    checksum: int = 0  # of the index
    tracked: str = ""  # the `_stamp` of the repository


class Directory:
    """A directory together with the store of its checkpoints, and its own repository if it has one."""

    def __init__(self, site: Site, store: CheckpointStore, repository: Git | None) -> None:
        self.site = site
        self.store = store
        self.repository = repository

    @classmethod
    async def open(cls, site: Site, store: CheckpointStore, repository: Git | None) -> Self:
        """Looks for the repository if none is given. One that git does not accept counts as none."""
        if not repository and site.has_repository and await asyncio.to_thread(os.path.lexists, f"{site.root}/.git"):
            with contextlib.suppress(RoostError):
                repository = await changes.at_checkout(site.root, store.environ)
        return cls(site, store, repository if repository and repository.directory == site.root else None)

    def git(self, index: str) -> Git:
        """Returns a Git of the store's that works on the directory."""
        store = self.store.own
        return Git(self.site.root, store.environ, store.variables, store.settings).using(
            GIT_WORK_TREE=self.site.root, GIT_INDEX_FILE=index
        )

    def with_ignore_rules(self, index: str) -> Git:
        """Returns a Git that ignores what the directory's own repository does. It must store no object."""
        plain = ("core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false")
        return self.repository.using(*plain, GIT_INDEX_FILE=index) if self.repository else self.git(index)

    @asynccontextmanager
    async def draft_index(self) -> AsyncIterator[str]:
        """Yields the path of a copy of the index. Git left running by a crash cannot hold its lock."""

        def clear() -> None:
            for path in glob.glob(f"{glob.escape(self.store.path)}/draft-*"):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)

        draft = f"{self.store.path}/draft-{os.urandom(4).hex()}"
        try:
            with contextlib.suppress(FileNotFoundError):  # a link keeps the mtime, which git relies on
                await asyncio.to_thread(os.link, f"{self.store.path}/index", draft)
            yield draft
        finally:
            await asyncio.to_thread(clear)

    async def untracked(self, index: str) -> list[str]:
        """Returns the files that are neither in the index nor ignored. A nested repository is listed as `name/`."""
        root, listing = self.site.root, ["ls-files", "-z", "--others", "--exclude-standard"]
        if holds(root, self.site.home):
            listing.append("--exclude=" + re.sub(r"([^\w/])", r"\\\1", self.site.home[len(root.rstrip("/")) :]))
        try:
            async with asyncio.timeout(limits.CHECKPOINT_LISTING_S):
                names = await self.with_ignore_rules(index).fields(*listing)
        except TimeoutError:
            raise _too_large(root, f"takes over {limits.CHECKPOINT_LISTING_S} s to list") from None
        return sorted(set(names).difference(self.site.copied))


async def save(directory: Directory, *, afresh: bool = False, also: Collection[str] = ()) -> Checkpoint:
    """Commits the files that git tracks there or does not ignore, and `also` these, if they exist.

    A file that the last checkpoint had stays in, or it would seem deleted by whoever had git ignore it. With `afresh`,
    it does not.
    """
    store, root, tree, repository = directory.store, directory.site.root, directory.site.tree, directory.repository
    heads = await scratch_index.parents(repository) if repository else []
    await store.create(heads[0] if heads else "", tree.repo if tree else None)
    if not await asyncio.to_thread(os.path.lexists, root):  # its agent may have deleted it
        return Checkpoint(await store.commit(await store.own.line("mktree"), Metadata()), heads)
    began = time.time()
    async with directory.draft_index() as index:
        state = await asyncio.to_thread(_read_state, store, index)
        if tree and not await asyncio.to_thread(os.path.exists, index):
            await _start_from_base(directory, index, tree.base)
        recent = map(path_of, state.recent)
        was_tracked, state.tracked = state.tracked, await asyncio.to_thread(_stamp, repository)
        may_track_more = afresh or state.tracked != was_tracked
        stale, gone, new = await _changes(directory, index, also, afresh=afresh, may_track_more=may_track_more)
        made = await scratch_index.left_by_setup(repository, tree, heads) if repository and tree and heads else {}
        from_setup = sorted(map(key_of, made))
        is_as_saved = state.tracked == was_tracked and from_setup == state.metadata.from_setup
        if not (stale or gone or new or state.recent) and state.commit and is_as_saved:
            return Checkpoint(state.commit, heads)
        if len(new) > limits.CHECKPOINT_FILES:
            raise _too_large(root, f"has over {limits.CHECKPOINT_FILES:,} new files")
        found = await asyncio.to_thread(_look_at, root, {*stale, *new, *recent} - gone)
        gone |= {name for name, status in found.items() if not status}
        present = {name: status for name, status in found.items() if status}
        metadata = Metadata(_with_modes(state.metadata.modes, present, gone), from_setup)
        changed = sorted(present.keys() & {*stale, *new})
        if sum(present[name].st_size for name in changed) > limits.CHECKPOINT_BYTES:
            raise _too_large(root, f"has over {limits.CHECKPOINT_BYTES // limits.GIB} GiB of new or changed files")
        if changed or gone or metadata != state.metadata or not state.commit:
            state.commit = await store.commit(await _write_tree(directory.git(index), changed, gone), metadata)
        state.metadata = metadata
        state.recent = [key_of(name) for name, status in present.items() if status.st_ctime > began - _CLOCK_S]
        await asyncio.to_thread(_publish, store, state, index)
    assert state.commit
    return Checkpoint(state.commit, heads)


async def _changes(
    directory: Directory, index: str, also: Collection[str], *, afresh: bool, may_track_more: bool
) -> tuple[set[str], set[str], set[str]]:
    """Returns the files of the index that may have changed, those that are gone, and the files that it lacks."""
    git, root = directory.git(index), directory.site.root
    compared, new, forced = await asyncio.gather(
        git.fields("diff-files", "-z", "--name-status"),
        directory.untracked(index),
        _ignored_but_tracked(directory.site, directory.repository if may_track_more else None),
    )
    statuses = dict(zip(compared[1::2], compared[::2], strict=True))
    gone = {name for name, status in statuses.items() if status == "D"}
    if (forced := forced.union(also)) or afresh:
        held = set(await directory.with_ignore_rules(index).fields(*_IGNORED))
        gone |= held - forced if afresh else set()
        forced = await asyncio.to_thread(_not_behind_links, root, forced - held)
    # Git looks inside a nested repository only once the index has an entry there.
    entered: set[str] = set()
    replaced = await asyncio.to_thread(lambda: {f"{name}/" for name in statuses if _is_a_folder(f"{root}/{name}")})
    while folders := ({name for name in new if name.endswith("/")} | replaced) - entered:
        entered |= folders
        empty = await git.line("hash-object", "--stdin")
        records = [f"100644 {empty}\t{folder}{_PLACEHOLDER}" for folder in folders]
        await git.run("update-index", "-z", "--index-info", feed=nul_joined(records))
        new = await directory.untracked(index)
    gone |= {folder + _PLACEHOLDER for folder in entered}
    return statuses.keys() - gone, gone, forced | {name for name in new if not name.endswith("/")}


async def _ignored_but_tracked(site: Site, repository: Git | None) -> set[str]:
    names = await repository.fields(*_IGNORED) if repository else []
    in_the_home = f"{site.home}/".removeprefix(f"{site.root}/")
    return {name for name in names if not name.startswith(in_the_home)}.difference(site.copied)


async def _start_from_base(directory: Directory, index: str, base: str) -> None:
    """Fills the index with the files that are as the base commit has them, so that they need not be read or stored."""
    assert directory.repository
    git, root = directory.with_ignore_rules(index), directory.site.root
    with contextlib.suppress(FileNotFoundError):  # for the times in it; copy2 keeps its own, which git relies on
        await asyncio.to_thread(shutil.copy2, git_file(directory.repository, "index"), index)
    await git.run("read-tree", "--reset", "-i", base)
    entries = [entry.partition("\t") for entry in await git.fields("ls-tree", "-r", "-l", "-z", base)]

    def differing() -> list[str]:
        """A file whose size is not its blob's has gone through a filter, or has had its line ends changed."""
        found = _look_at(root, [name for *_, name in entries])
        return [
            name
            for info, _, name in entries
            if not (status := found[name]) or str(status.st_size) != info.split()[3] or _unusual_mode(status)
        ]

    if names := await asyncio.to_thread(differing):
        await directory.git(index).run("update-index", "--force-remove", "-z", "--stdin", feed=nul_joined(names))


async def _write_tree(git: Git, changed: Sequence[str], gone: Collection[str]) -> str:
    if gone:
        await git.run("update-index", "--force-remove", "-z", "--stdin", feed=nul_joined([*gone]))
    if changed:
        packing = git.using("core.bigFileThreshold=1") if len(changed) > _PACK_FROM else git
        await packing.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", feed=nul_joined(changed))
    return await git.line("write-tree", "--missing-ok")


def _look_at(root: str, names: Collection[str]) -> dict[str, os.stat_result | None]:
    """Returns the status of each file, or None if it is neither a link nor a regular file that can be read."""
    found: dict[str, os.stat_result | None] = dict.fromkeys(names)
    for name in names:
        with contextlib.suppress(OSError):
            status = os.lstat(path := f"{root}/{name}")
            if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)):
                found[name] = status
    return found


def _not_behind_links(root: str, names: Collection[str]) -> set[str]:
    return {name for name in names if os.path.realpath(folder := os.path.dirname(f"{root}/{name}")) == folder}


def _is_a_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def usual_mode(mode: int) -> int:
    """Returns the mode that git gives a file which it writes."""
    return (0o777 if mode & stat.S_IXUSR else 0o666) & ~_UMASK


def _unusual_mode(status: os.stat_result) -> int | None:
    mode = status.st_mode & 0o777
    return mode if stat.S_ISREG(status.st_mode) and mode != usual_mode(mode) else None


def _with_modes(modes: Modes, present: dict[str, os.stat_result], gone: Collection[str]) -> Modes:
    seen = {key_of(name): _unusual_mode(status) for name, status in present.items()}
    return {key: mode for key, mode in (modes | seen | dict.fromkeys(map(key_of, gone))).items() if mode is not None}


def _too_large(root: str, why: str) -> RoostError:
    return RoostError("too_large", f"{shown(root)} {why}; name what is large in a .gitignore there")


def _read_state(store: CheckpointStore, index: str) -> _State:
    """Returns the state that goes with the index. Neither is synced, so after a crash both may have to start afresh."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        state = msgspec.json.decode(Path(store.path, "state").read_bytes(), type=_State)
        if state.checksum == zlib.crc32(Path(index).read_bytes()):
            return state
    Path(index).unlink(missing_ok=True)
    return _State()


def _publish(store: CheckpointStore, state: _State, index: str) -> None:
    """Makes the draft the store's index."""
    state.checksum = zlib.crc32(Path(index).read_bytes())
    write_whole(f"{store.path}/state", msgspec.json.encode(state), synced=False)
    os.replace(index, f"{store.path}/index")


def _stamp(repository: Git | None) -> str:
    """Returns a value that changes whenever git writes the repository's own index."""
    with contextlib.suppress(OSError):
        if repository:
            found = os.stat(git_file(repository, "index"))
            return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}"
    return ""
