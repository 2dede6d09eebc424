"""Records which repositories an isolated agent could write. The record outlasts the agent. These functions block.

A repository's configuration can name commands that git runs, so the host does not run git in any of these.
"""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from roost.core.errors import RoostError
from roost.home.layout import Home
from roost.link.worker_config import Mount


def record_exposure(home: Home, places: Sequence[str], mounts: Sequence[Mount]) -> None:
    """Marks the places as writable by an isolated agent. A mark covers a `.git`, or every checkout below a folder."""
    locked = {mount.source for mount in mounts if not mount.writable}
    for place in set(places) - locked:
        for path in {place, f"{place}/.git"} - locked:
            if not (mark := _mark(home, path)).exists():
                mark.parent.mkdir(exist_ok=True)
                mark.write_bytes(os.fsencode(path))


def check_unexposed(home: Home, directory: str) -> None:
    """Raises RoostError if the directory is in a repository that an isolated agent could write."""
    start = Path(os.path.realpath(directory))
    found = next(filter(None, map(_repository_at, (start, *start.parents))), None)
    if not found:
        return
    # A checkout's own top is passed over, since its `.git` may have been read-only.
    above = found.parents[1:] if found.name == ".git" else found.parents
    for path in (found, *above):
        if (mark := _mark(home, str(path))).exists():
            fix = f"if you trust its config and hooks, delete {mark}"
            raise RoostError("invalid_input", f"an isolated agent could write {found}, so git is not run there; {fix}")


def _repository_at(directory: Path) -> Path | None:
    if os.path.lexists(directory / ".git"):
        return directory / ".git"
    return directory if all(os.path.lexists(directory / name) for name in ("HEAD", "refs")) else None  # a bare one


def _mark(home: Home, path: str) -> Path:
    return Path(home.exposed, sha256(os.fsencode(path)).hexdigest()[:16])
