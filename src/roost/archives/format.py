"""The format, which every later version has to read, and the rules that both its writer and its reader obey."""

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
BLUEPRINTS = "blueprints"  # in it, by number: the agent's own, then the components
NAMED = "named"  # in DATA: the files that the spec names
DATA_NAMES = ("MEMORY.md", "HISTORY.md", "PROMPT.md", "mcp.json", "skills", "tools", NAMED)

Commit = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """What an agent has from its blueprint."""

    folders: Annotated[int, msgspec.Meta(ge=1, le=limits.COMPONENTS + 1)]
    given: tuple[str, ...]
    rendered: tuple[str, ...]  # these fields are rendered again
    approved: tuple[str, ...]  # what was added to the blueprint's `allow`


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    version: int
    name: str
    spec: dict[str, Any]
    subdir: str = ""  # where in the workspace it works
    head: Commit | None = None  # the tip of the bundle
    base: Commit | None = None  # what its work started from
    notes: list[str] = []
    blueprint: Origin | None = None


class Damaged(Exception):
    """Why an archive is refused."""


def check_room(size: int, members: int) -> None:
    if size > limits.SNAPSHOT_BYTES or members > limits.SNAPSHOT_MEMBERS:
        most = f"{limits.in_units(limits.SNAPSHOT_BYTES)} unpacked and {limits.SNAPSHOT_MEMBERS:,} files"
        raise RoostError("too_large", f"a snapshot may hold {most}; make one with the big folders in .gitignore")


def folded(name: str) -> str:
    """As a file system that ignores case would see it."""
    if not name.isascii():
        name = "".join(c for c in unicodedata.normalize("NFD", name) if unicodedata.category(c) != "Cf")
    return name.casefold()


def is_git(part: str) -> bool:
    return bool(re.fullmatch(r"(\.git|git~1)[. ]*", folded(part)))


def is_plain(path: str) -> bool:
    return "\0" not in path and not any(part in ("", ".", "..") or is_git(part) for part in path.split("/"))


def stays_inside(link: str, target: str) -> bool:
    """`..` may only lead the target: after a name, which could be a link itself, it might go anywhere."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    return target[:1] not in ("", "/") and ups <= link.count("/") and all(map(is_plain, parts[ups:]))
