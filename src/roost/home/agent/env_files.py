"""Finds and reads the `.env` files of a project. These functions block, and are cheap to repeat."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from roost.config.dotenv import credentials_in_env, is_env_example, is_env_file
from roost.core import limits
from roost.core.credential_detection import is_generated
from roost.core.text import encodable, sniff
from roost.home.layout import AgentFiles, file_error
from roost.system.disk import write_whole
from roost.system.safe_open import open_inside

_MAX_FOLDERS = 1000
_MAX_FILES = 100
_MAX_CREDENTIALS = 500  # each makes all masking slower
_FILE_BYTES = 256 * limits.KIB
_SETTLED_S = 2.0  # until then, a folder can change again without getting a new ctime
_NOT_SEARCHED = (".git", "node_modules", "site-packages", "__pycache__", ".cache", ".mypy_cache", ".tox")


class EnvSource(NamedTuple):
    """Where a credential in a `.env` file was found."""

    where: str  # the variable and its file
    printed: str  # the value as `cat` prints it, if that is another text


def checkout_of(directory: str) -> str | None:
    """Returns the top of the git checkout that contains the directory, if there is one."""
    while not os.path.lexists(f"{directory}/.git"):
        if (parent := os.path.dirname(directory)) == directory:
            return None
        directory = parent
    return directory


def mark_setup_ended(files: AgentFiles) -> None:
    try:
        os.makedirs(files.kept, mode=0o700, exist_ok=True)
        write_whole(files.setup_mark, b"", synced=True)
    except OSError as error:
        raise file_error(error, "record that the setup has ended", "run `roost doctor`") from None


def setup_ended_at(files: AgentFiles) -> float:
    try:
        return os.path.getmtime(files.setup_mark)
    except OSError:
        return 0.0


def credentials_below(
    top: str,
    avoided: tuple[str, ...],
    *,
    deep: bool,
    follow_links: bool,
    counts: Callable[[str, float], bool] | None = None,
) -> dict[str, EnvSource]:
    """Returns the credentials in the `.env` files below `top`, nearest first, less those that an example file has too.

    Without `follow_links`, no link is followed out of `top`. `counts` picks files by their path and time of change.
    """
    found: dict[str, EnvSource] = {}
    placeholders: set[str] = set()
    files = list(_files(top, avoided, deep))
    examples = {path: None for path in files if is_env_example(os.path.basename(path))}
    others = [path for path in files if path not in examples]
    for path in (*islice(examples, _MAX_FILES), *others[:_MAX_FILES]):
        root, name = os.path.split(os.path.realpath(path)) if follow_links else (top, path)
        with contextlib.suppress(OSError), open_inside(root, os.path.join(root, name)) as file:
            credentials, encoding = _credentials(file.read(_FILE_BYTES))
            if path in examples:
                placeholders.update(value for value in credentials if not is_generated(value))
            elif not counts or counts(path, os.fstat(file.fileno()).st_mtime):
                for value, variable in credentials.items():
                    printed = _as_printed(value, encoding)
                    if value not in placeholders and (printed or value not in found):
                        found[value] = EnvSource(f"{variable} in {encodable(path)}", printed)
    return dict(islice(found.items(), _MAX_CREDENTIALS))


@lru_cache(maxsize=256)
def _credentials(content: bytes) -> tuple[dict[str, str], str]:
    """Returns a file's credentials, both as a command prints them and as `read_file` shows them, and its encoding."""
    mark, encoding = sniff(content, whole=len(content) < _FILE_BYTES) or (b"", "utf-8")
    found: dict[str, str] = {}
    for reading in {encoding} if mark else {encoding, "utf-8"}:
        found |= credentials_in_env(content[len(mark) :].decode(reading, "replace"))
    return found, encoding


def _as_printed(value: str, encoding: str) -> str:
    if not encoding.startswith(("utf-16", "utf-32")):
        return ""
    return value.encode(encoding, "replace").decode(errors="replace").strip("\0")


def _files(top: str, avoided: tuple[str, ...], deep: bool) -> Iterator[str]:
    waiting = deque([top])
    for _ in range(_MAX_FOLDERS if deep else 1):
        if not waiting:
            return
        with contextlib.suppress(OSError):
            status = os.stat(folder := waiting.popleft())
            listing = _listing if time.time() - status.st_ctime > _SETTLED_S else _listing.__wrapped__
            files, folders = listing(folder, status.st_ctime_ns)
            waiting += (folder for folder in folders if folder not in avoided)
            yield from files


@lru_cache(maxsize=16 * _MAX_FOLDERS)
def _listing(folder: str, changed_at: int) -> tuple[list[str], list[str]]:
    """Returns a folder's `.env` files and subfolders. `changed_at` is only a key for the cache."""
    files: list[str] = []
    folders: list[str] | None = []  # none, in a virtual environment
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == "pyvenv.cfg":
                folders = None
            elif not entry.is_dir(follow_symlinks=False):
                if is_env_file(entry.name) or is_env_example(entry.name):
                    files.append(entry.path)
            elif folders is not None and entry.name not in _NOT_SEARCHED:
                folders.append(entry.path)
    return sorted(files), sorted(folders or ())[:_MAX_FOLDERS]
