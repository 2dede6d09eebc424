"""The snapshot format, which every later version must read, and the rules that its writer and reader share."""

import re
import unicodedata
from typing import Annotated, Any

import msgspec

from roost.core import limits
from roost.core.errors import RoostError

VERSION = 1

MANIFEST, EVENTS, BUNDLE, END = "manifest.json", "events.jsonl", "history.bundle", "end"
DATA, OUTPUTS, WORKSPACE = "data", "outputs", "workspace"
STATE = "state"  # the `data_dir` of a Python agent
BLUEPRINTS = "blueprints"  # holds numbered folders: the agent's own blueprint, then its components
NAMED = "named"  # in DATA: the files that the spec names
DATA_NAMES = ("MEMORY.md", "HISTORY.md", "chats", "PROMPT.md", "mcp.json", "skills", "tools", NAMED)

Commit = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]


class BlueprintOrigin(msgspec.Struct, frozen=True, kw_only=True):
    """What an agent got from its blueprint."""

    folders: Annotated[int, msgspec.Meta(ge=1, le=limits.COMPONENTS + 1)]
    given: tuple[str, ...]
    rendered: tuple[str, ...]  # these fields are rendered again
    approved: tuple[str, ...]  # what was added to the blueprint's `allow`


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The first member of a snapshot, which describes the agent and the rest of the archive."""

    version: int
    name: str
    spec: dict[str, Any]
    subdir: str = ""  # the agent's working directory, relative to the workspace
    head: Commit | None = None  # the tip of the bundle
    base: Commit | None = None  # the commit that its work started from
    notes: list[str] = []
    blueprint: BlueprintOrigin | None = None


class Damaged(Exception):
    """Raised when an archive is refused. The message says why."""


def check_limits(size: int, members: int) -> None:
    """Raises if a snapshot of this size, or with this many members, is over the limits."""
    if size > limits.SNAPSHOT_BYTES or members > limits.SNAPSHOT_MEMBERS:
        allowed = f"{limits.in_units(limits.SNAPSHOT_BYTES)} unpacked and {limits.SNAPSHOT_MEMBERS:,} files"
        raise RoostError("too_large", f"a snapshot may hold {allowed}; make one with the big folders in .gitignore")


def folded(name: str) -> str:
    """Returns a name as a file system that ignores case would see it."""
    if not name.isascii():
        name = "".join(c for c in unicodedata.normalize("NFD", name) if unicodedata.category(c) != "Cf")
    return name.casefold()


def is_dot_git(part: str) -> bool:
    """Whether some file system would take this name for `.git`."""
    return bool(re.fullmatch(r"(\.git|git~1)[. ]*", folded(part)))


def is_plain(path: str) -> bool:
    """Whether a path is relative and normalised, and does not pass through `.git`."""
    return "\0" not in path and not any(part in ("", ".", "..") or is_dot_git(part) for part in path.split("/"))


def is_internal_link(link: str, target: str) -> bool:
    """Whether a link's target stays inside the workspace.

    `..` is allowed only at the start: after a name, which could itself be a link, it might lead anywhere.
    """
    parts = [part for part in target.split("/") if part not in ("", ".")]
    levels_up = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    return target[:1] not in ("", "/") and levels_up <= link.count("/") and all(map(is_plain, parts[levels_up:]))
