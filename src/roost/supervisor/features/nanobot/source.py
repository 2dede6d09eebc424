"""Finds a nanobot's home and workspace, and reads their files without following a link out. These functions block."""

import json
import os
from collections.abc import Iterator
from typing import Any

from roost.core import limits, text
from roost.core.environ import with_home
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.views import ImportItem
from roost.system.safe_open import open_inside

Table = dict[str, Any]

_SIGNS = ("SOUL.md", "HEARTBEAT.md", "memory/MEMORY.md", "memory/history.jsonl", "memory/HISTORY.md", "cron/jobs.json")


class Report:
    """What was brought and what was left, as it is found."""

    def __init__(self) -> None:
        self.brought: list[ImportItem] = []
        self.left: list[ImportItem] = []
        self.warnings: list[str] = []

    def bring(self, what: str, *details: str) -> None:
        self.brought.append(ImportItem(what, "; ".join(filter(None, details))))

    def leave(self, what: str, why: str) -> None:
        self.left.append(ImportItem(what, why))


class Folder:
    """A directory to read from."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)

    def has(self, name: str) -> bool:
        return os.path.lexists(f"{self.path}/{name}")

    def names_in(self, name: str = "") -> list[str]:
        """Lists a folder, or nothing if it is none. Raises ValueError with the cause."""
        if not holds(self.path, path := os.path.realpath(f"{self.path}/{name}")):
            raise ValueError("it is a link that leads out of the workspace")
        try:
            return sorted(os.listdir(path)) if os.path.isdir(path) else []
        except OSError as error:
            raise ValueError(error.strerror) from None

    def data(self, name: str, limit: int) -> bytes:
        """Raises ValueError with the cause."""
        try:
            with open_inside(self.path, f"{self.path}/{name}") as file:
                data = file.read(limit + 1)
        except OSError as error:
            raise ValueError(error.strerror) from None
        if len(data) > limit:
            raise ValueError(f"it is over the limit of {limits.in_units(limit)}")
        return data

    def text(self, name: str, limit: int = limits.CONFIG_BYTES) -> str:
        """Returns nothing for a missing file. Raises ValueError with the cause."""
        return text.decode(self.data(name, limit)) if self.has(name) else ""

    def table(self, name: str, limit: int = limits.CONFIG_BYTES) -> Table:
        """Reads a JSON file that the import cannot do without, so a problem raises RoostError."""
        try:
            return _parsed(self.text(name, limit).strip() or "{}")
        except ValueError as error:
            raise self.unreadable(name, error) from None

    def unreadable(self, name: str, problem: object) -> RoostError:
        fix = "nothing was imported; mend it, or import a copy of the folder that is without it"
        return RoostError("invalid_input", text.encodable(f"{self.path}/{name}: {problem}; {fix}"))


class Source:
    """One nanobot: its workspace and, if it can be found, its home with the config."""

    def __init__(self, directory: str, users_home: str, report: Report) -> None:
        if not (os.path.isabs(directory) and directory.isprintable() and os.path.isdir(directory)):
            raise RoostError("invalid_input", f"{directory[:500]!r} is not a directory; give the path of ~/.nanobot")
        given = Folder(directory)
        self.home: Folder | None = None
        self.config: Table = {}
        if any(map(given.has, _SIGNS[:-1])):  # an old home has the last one too
            self.workspace, parent = given, Folder(os.path.dirname(given.path))
            if _is_home_of(parent, given, users_home):
                self.home, self.config = parent, parent.table("config.json")
            else:
                report.leave("config.json", "it is not beside this workspace; import nanobot's home for what it sets")
            return
        self.home, self.config = given, given.table("config.json")
        self.workspace = _workspace_of(given, self.config, users_home)
        if not any(map(self.workspace.has, _SIGNS)):
            fix = "give its home, such as ~/.nanobot, or its workspace, which has SOUL.md"
            raise RoostError("invalid_input", f"{directory[:500]} is not a folder of nanobot's; {fix}")
        if not holds(given.path, self.workspace.path):
            report.warnings.append(f"its workspace is outside {given.path}, and was read at {self.workspace.path}")

    @property
    def defaults(self) -> Table:
        return table_at(self.config, "agents", "defaults")


def value_at(table: object, *keys: str) -> Any:
    """Returns the value at a path of keys, or None. nanobot takes each key in camelCase or in snake_case."""
    for key in keys:
        spellings = (key, "".join(f"_{char.lower()}" if char.isupper() else char for char in key))
        table = next((table[one] for one in spellings if one in table), None) if isinstance(table, dict) else None
    return table


def table_at(table: object, *keys: str) -> Table:
    return found if isinstance(found := value_at(table, *keys), dict) else {}


def list_at(table: object, *keys: str) -> list[Any]:
    return found if isinstance(found := value_at(table, *keys), list) else []


def json_lines(content: str, name: str, report: Report) -> Iterator[Table]:
    """Yields each line's object. nanobot skips a broken line too, such as one that a crash cut short."""
    broken = []
    for number, line in enumerate(content.split("\n"), 1):
        try:
            if line.strip():
                yield _parsed(line)
        except ValueError:
            broken.append(number)
    if broken:
        report.leave(f"{name}, {len(broken)} of its lines", f"not valid JSON; the first is line {broken[0]}")


def _parsed(content: str) -> Table:
    try:
        found = json.loads(content)
        json.dumps(found, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
    except UnicodeEncodeError:
        raise ValueError(r"a \u escape is only half of a character") from None
    except RecursionError:
        raise ValueError("its values are nested too deep") from None
    if limits.nests_too_deep(found):
        raise ValueError("its values are nested too deep")
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object")
    return found


def _workspace_of(home: Folder, config: Table, users_home: str) -> Folder:
    """A home that was copied or moved still names its old workspace, so the one inside it comes first."""
    named = value_at(config, "agents", "defaults", "workspace")
    path = with_home(named, users_home).rstrip("/") if isinstance(named, str) and named.isprintable() else ""
    if not (path and os.path.isdir(path := os.path.join(home.path, path))) or (
        path.endswith("/.nanobot/workspace") and home.has("workspace")
    ):
        path = f"{home.path}/workspace"
    return Folder(path)


def _is_home_of(folder: Folder, workspace: Folder, users_home: str) -> bool:
    """The folder above a workspace may be anything, with some other program's config.json."""
    try:
        config = folder.table("config.json")
    except RoostError:
        return os.path.basename(workspace.path) == "workspace"
    return bool(config) and _workspace_of(folder, config, users_home).path == workspace.path
