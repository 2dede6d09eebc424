"""Lists, hashes and copies a blueprint's files. These functions block."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from typing import NamedTuple

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.system.disk import sync

_EXCLUDED = {".git", ".env", ".venv", ".DS_Store", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


class BlueprintFile(NamedTuple):
    """One file of a blueprint, with enough of its status to tell when it has been touched."""

    name: str  # below the folder
    size: int
    executable: bool
    changed: int  # ctime, in nanoseconds


def files_in(folder: str) -> list[BlueprintFile]:
    """Returns a blueprint's files, sorted. Raises RoostError if they break a rule or a limit, or OSError."""
    files: dict[str, BlueprintFile] = {}
    size = 0
    for count, (name, status) in enumerate(_walk(os.path.realpath(folder), ""), 1):
        size += status.st_size if stat.S_ISREG(status.st_mode) else 0
        if count > limits.BLUEPRINT_FILES or size > limits.BLUEPRINT_BYTES or name.count("/") >= limits.NESTING:
            allowed = f"{limits.BLUEPRINT_FILES:,} files and folders, {limits.BLUEPRINT_BYTES // limits.MIB} MiB in all"
            raise RoostError("too_large", f"a blueprint may hold {allowed}; give it a folder of its own")
        if stat.S_ISREG(status.st_mode):
            file = BlueprintFile(name, status.st_size, bool(status.st_mode & stat.S_IXUSR), status.st_ctime_ns)
            if (other := files.setdefault(name.casefold(), file)) is not file:
                raise RoostError("invalid_input", f"{name} and {other.name} differ only in case; rename one")
    return sorted(files.values())


def digest_of(folder: str, files: list[BlueprintFile]) -> str:
    whole = hashlib.sha256()
    for file in files:
        with open(f"{folder}/{file.name}", "rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        whole.update(f"{digest} {file.executable:d} {file.name}\n".encode())
    return whole.hexdigest()


def copy(source: str, target: str) -> None:
    """Copies a blueprint's files into a new folder, read-only."""
    os.makedirs(target, 0o700)
    for file in files_in(source):
        os.makedirs(os.path.dirname(path := f"{target}/{file.name}"), exist_ok=True)
        shutil.copyfile(f"{source}/{file.name}", path)
        os.chmod(path, 0o555 if file.executable else 0o444)


def publish(draft: str, folder: str) -> None:
    """Syncs a draft folder to disk and then renames it, so that it appears complete or not at all."""
    for parent, _, names in os.walk(draft):
        for path in (*(f"{parent}/{name}" for name in names), parent):
            if not os.path.islink(path):
                sync(path)
    os.rename(draft, folder)
    sync(os.path.dirname(folder))


def _walk(top: str, below: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(f"{top}/{below}") as entries:
        for entry in entries:
            if entry.name in _EXCLUDED:
                continue
            if not (name := below + entry.name).isprintable():
                raise RoostError("invalid_input", f"{name!a} is not a plain name; rename it")
            if entry.is_symlink() and not (entry.is_file() and _is_own_file(os.path.realpath(entry), top)):
                problem = "is a link to a folder, or to something outside the blueprint"
                raise RoostError("invalid_input", f"{name} {problem}; put a copy in its place")
            if not (entry.is_file() or entry.is_dir()):
                raise RoostError("invalid_input", f"{name} is not a regular file; remove it")
            yield name, entry.stat()
            if entry.is_dir():
                yield from _walk(top, f"{name}/")


def _is_own_file(path: str, top: str) -> bool:
    """Whether a link's target is one of the blueprint's own files.

    Excluded files are not: .git/config has the URL that was cloned, with its token. Case is ignored, as a disk may
    ignore it.
    """
    parts = path.removeprefix(top).casefold().split("/")
    return holds(top, path) and not any(name.casefold() in parts for name in _EXCLUDED)
