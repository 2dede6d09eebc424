"""Finds and reads the `.env` files of a project. These functions block, and are cheap to repeat."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from roost.core import limits
from roost.core.dotenv import credentials_in_env, is_env_file
from roost.home.beneath import open_beneath

_MOST_FOLDERS = 1000
_MOST_FILES = 100
_MOST_CREDENTIALS = 500  # each makes all masking slower
_FILE_BYTES = 256 * limits.KIB
_SETTLED_S = 2.0  # until then, a folder can change again and keep its time
_NOT_SEARCHED = (".git", "node_modules", "site-packages", "__pycache__", ".cache", ".mypy_cache", ".tox")


def checkout_of(directory: str) -> str | None:
    while not os.path.lexists(f"{directory}/.git"):
        if directory == (directory := os.path.dirname(directory)):
            return None
    return directory


def credentials_below(top: str, avoided: tuple[str, ...], *, deep: bool, follow_links: bool) -> list[str]:
    """Nearest first. Without `follow_links`, no link is followed out of `top`."""
    found: dict[str, None] = {}
    for _, path in zip(range(_MOST_FILES), _files(top, avoided, deep), strict=False):
        root, path = os.path.split(os.path.realpath(path)) if follow_links else (top, path)
        with contextlib.suppress(OSError), open_beneath(root, os.path.join(root, path)) as file:
            found |= dict.fromkeys(_credentials(file.read(_FILE_BYTES)))
    return list(found)[:_MOST_CREDENTIALS]


@lru_cache(maxsize=256)
def _credentials(content: bytes) -> list[str]:
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    return sorted(credentials_in_env(content.decode(encoding, "replace")))


def _files(top: str, avoided: tuple[str, ...], deep: bool) -> Iterator[str]:
    waiting = deque([top])
    for _ in range(_MOST_FOLDERS if deep else 1):
        if not waiting:
            return
        with contextlib.suppress(OSError):
            status = os.stat(folder := waiting.popleft())
            listing = _listing if time.time() - status.st_ctime > _SETTLED_S else _listing.__wrapped__
            files, folders = listing(folder, status.st_ctime_ns)
            waiting += (folder for folder in folders if folder not in avoided)
            yield from files


@lru_cache(maxsize=16 * _MOST_FOLDERS)
def _listing(folder: str, changed_at: int) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] | None = []  # none, in a virtual environment
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == "pyvenv.cfg":
                folders = None
            elif not entry.is_dir(follow_symlinks=False):
                files += [entry.path] if is_env_file(entry.name) else []
            elif folders is not None and entry.name not in _NOT_SEARCHED:
                folders.append(entry.path)
    return sorted(files), sorted(folders or ())[:_MOST_FOLDERS]
