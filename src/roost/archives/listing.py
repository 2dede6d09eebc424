"""Chooses the files that go into an archive. Directories are opened by descriptor, so no link is ever followed."""

import asyncio
import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from roost.archives import format
from roost.archives.masking import Masker
from roost.system.safe_open import open_inside
from roost.workspaces.git import summarize_paths
from roost.workspaces.portable import Mirror

_ENV_FILE = re.compile(r"\.env(\.(?!example$|sample$|template$).*)?", re.I)
_MAX_IGNORE_BYTES = 1 << 20


class ArchiveEntry(NamedTuple):
    """A file, folder or link that goes into an archive."""

    name: str  # in the archive
    mode: int = stat.S_IFDIR
    root: str = ""
    path: str = ""  # below the root
    target: str = ""  # of a link


class ArchiveListing:
    """The entries of an archive, with remarks on what was left out or changed."""

    def __init__(self, masker: Masker, private: Collection[str]) -> None:
        """`private` has the paths that are always left out."""
        self.entries: list[ArchiveEntry] = []
        self.remarks: defaultdict[str, list[str]] = defaultdict(list)  # names, by what happened to them
        self._masker = masker
        self._private = private
        self._seen: set[str] = set()
        self._size = 0

    @property
    def notes(self) -> list[str]:
        return [self._masker.text(f"{what}: {summarize_paths(names, 20)}") for what, names in self.remarks.items()]

    def add_folder(self, name: str) -> None:
        self.entries.append(ArchiveEntry(name))

    async def add(self, name: str, root: str, path: str, mirror: Mirror | None = None) -> bool:
        """Adds a file or a whole folder, and returns whether anything was added.

        It goes one level at a time, so that an ignored folder is never entered.
        """
        before = len(self.entries)
        level = await asyncio.to_thread(self._first_level, name, root, path)
        while level:
            if mirror:
                ignored = await mirror.ignored([(entry.path, stat.S_ISDIR(entry.mode)) for entry, _ in level])
                for entry, _ in level:
                    if entry.path in ignored:
                        self.remarks["left out, as git ignores them"].append(entry.name)
                level = [found for found in level if found[0].path not in ignored]
            level = await asyncio.to_thread(self._descend, level, mirror)
        return len(self.entries) > before

    def _first_level(self, name: str, root: str, path: str) -> list[tuple[ArchiveEntry, int]]:
        if path == ".":
            return [(ArchiveEntry(name, stat.S_IFDIR, root, ""), 0)] if os.path.isdir(root) else []
        folder, only = os.path.split(path)
        found = self._list_folder(ArchiveEntry(name, stat.S_IFDIR, root, folder), only)
        return [(entry._replace(name=name), size) for entry, size in found]

    def _descend(
        self, level: Sequence[tuple[ArchiveEntry, int]], mirror: Mirror | None
    ) -> list[tuple[ArchiveEntry, int]]:
        """Adds the acceptable entries of one level, and returns the next level."""
        below: list[tuple[ArchiveEntry, int]] = []
        for entry, size in level:
            if why := self._reason_to_omit(entry, mirror):
                self.remarks[f"left out, as {why}"].append(entry.name)
                continue
            self.entries.append(entry)
            self._seen.add(format.folded(entry.name))
            self._size += size
            if stat.S_ISDIR(entry.mode):
                children = self._list_folder(entry)
                below += children
                if mirror:
                    _copy_ignore_file(children, mirror)
            format.check_limits(self._size, len(self.entries) + len(below))
        return below

    def _reason_to_omit(self, entry: ArchiveEntry, mirror: Mirror | None) -> str | None:
        """Returns the reason to leave an entry out, if there is one."""
        base = os.path.basename(entry.name)
        is_tracked = mirror and entry.path in mirror.tracked
        is_env = stat.S_ISREG(entry.mode) and _ENV_FILE.fullmatch(base) and not is_tracked
        if is_env or f"{entry.root}/{entry.path}" in self._private:
            return "they may hold secrets"
        if format.is_dot_git(base):
            return "they are the history of nested repositories"
        if self._masker.text(entry.name + entry.target) != entry.name + entry.target:
            return "their names hold secrets"
        if format.folded(entry.name) in self._seen:
            return "their names differ from others only in case"
        if stat.S_ISLNK(entry.mode):
            in_workspace = entry.name.startswith(f"{format.WORKSPACE}/")
            if not (in_workspace and format.is_internal_link(entry.path, entry.target)):
                return "they are links that may lead outside the workspace"
        elif not (stat.S_ISREG(entry.mode) or stat.S_ISDIR(entry.mode)):
            return "they are special files"
        return None

    def _list_folder(self, folder: ArchiveEntry, only: str | None = None) -> list[tuple[ArchiveEntry, int]]:
        """Returns a folder's entries, or only the named one, each with its size."""
        found, descriptor = [], None
        try:
            descriptor = os.open(folder.root, os.O_RDONLY | os.O_DIRECTORY)
            for part in filter(None, folder.path.split("/")):
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            for name in [only] if only else sorted(os.listdir(descriptor)):
                if (name == ".git" and folder.name == format.WORKSPACE) or name == "__pycache__":
                    continue
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                target = os.readlink(name, dir_fd=descriptor) if stat.S_ISLNK(status.st_mode) else ""
                path = os.path.join(folder.path, name)
                entry = ArchiveEntry(f"{folder.name}/{name}", status.st_mode, folder.root, path, target)
                found.append((entry, status.st_size))
        except FileNotFoundError:
            pass
        except OSError:
            self.remarks["left out, as they cannot be read"].append(folder.name)
        finally:
            if descriptor is not None:
                os.close(descriptor)
        return found


def _copy_ignore_file(children: Sequence[tuple[ArchiveEntry, int]], mirror: Mirror) -> None:
    for entry, _ in children:
        if entry.name.endswith("/.gitignore") and stat.S_ISREG(entry.mode):
            with open_inside(entry.root, f"{entry.root}/{entry.path}") as file:
                mirror.add_rules(entry.path, file.read(_MAX_IGNORE_BYTES))
