"""Which paths a caller may name. These functions block.

A file is read once, when it is named. If it were read at every turn, an agent could put a link in its place.
"""

import glob
import json
import os
import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from roost.config.mcp import parse_servers
from roost.core import limits
from roost.core.attachment_names import given_name
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.core.spec import is_inline
from roost.home.agent import attachments
from roost.home.agent.skill_folders import search_for_skills
from roost.home.agent.tool_files import check_tool_files
from roost.home.files import read_text
from roost.home.layout import Home

_SYSTEM = ("/bin", "/boot", "/dev", "/etc", "/lib", "/opt", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/run")
_READ_IN_A_DATA_DIR = (
    *("PROMPT.md", "MEMORY.md", "HISTORY.md", "mcp.json", "workspace", "tools", "tools/*", "skills"),
    *("chats", "chats/*", "chats/*/*"),
)
_OFFER = "a person can offer its directory with `roost mcp --dir`"
_OFFER_FILE = "a person can offer it with `roost mcp --file`"
_STRANDS_LINE = re.compile(
    r"^from (strands(?:\.tools(?:\.decorator)?)?) import (\w+(?: *, *\w+)*)(?= *(?:#|\r?$))", re.M
)


class AllowedPaths:
    """Checks the paths that one caller names against the directories that a person has offered it."""

    def __init__(self, home: Home, environ: Mapping[str, str], offered: Sequence[str]) -> None:
        self._home = home
        self._users_home = os.path.realpath(environ.get("HOME") or os.path.expanduser("~"))
        self._temporary = [_real("TMPDIR", path) for path in ("/tmp", environ.get("TMPDIR", "")) if os.path.isabs(path)]
        # Some editors start their servers in the home or in /, which offers nothing.
        self._offered = [real for path in offered if not holds(real := _real("--dir", path), self._users_home)]

    @property
    def project(self) -> str | None:
        return next((place for place in self._offered if not os.path.isfile(place)), None)

    def directory(self, path: str) -> str:
        if not self._offer_of("dir", real := _real("dir", path)):
            raise _refusal("dir", path, f"is outside the project; {_OFFER}")
        return real

    def data_dir(self, path: str) -> str:
        if not self._offer_of("data_dir", real := _real("data_dir", path)):
            self._check_ordinary("data_dir", real)
        read = [path for pattern in _READ_IN_A_DATA_DIR for path in glob.glob(f"{glob.escape(real)}/{pattern}")]
        read += search_for_skills(f"{real}/skills", own=True).looked_at
        if link := next(filter(os.path.islink, read), None):
            raise _refusal("data_dir", link, "is a link; put a copy there, or name another directory")
        return real

    def check_program(self, path: str) -> None:
        """Refuse a program in a private place, since an isolated agent has its program mounted."""
        real = _real("program", path)
        if holds(self._users_home, real) and not self._offer_of("program", real):
            raise _refusal("program", path, f"is outside the project; {_OFFER}")
        self._check_not_roosts("program", real)

    def read(self, field: str, path: str) -> str:
        real = _real(field, path)
        try:
            return read_text(real, within=self._root_of(field, real))
        except FileNotFoundError:
            raise _refusal(field, path, "does not exist") from None
        except ValueError as error:
            raise _refusal(field, path, f"cannot be read: {error}") from None

    def copy_tools(self, entries: Sequence[str], present: Sequence[str]) -> list[str]:
        """Copy tool files into the home, so that what is approved is what runs. Each replaces its namesake."""
        paths = []
        for entry in entries:
            self._root_of("tools", real := _real("tools", entry))
            paths += sorted(glob.glob(f"{glob.escape(real)}/[!_]*.[pP][yY]")) if os.path.isdir(real) else [real]
        if len(paths) > limits.TOOL_FILES:
            raise RoostError("too_large", f"tools: there may be at most {limits.TOOL_FILES} files; name fewer")
        texts = [with_our_decorator(self.read("tools", path)) for path in paths]
        check_tool_files(paths)
        copies = list(map(self._copy, paths, texts))
        names = set(map(given_name, copies))
        kept = (path for path in present if not (holds(copies_in(self._home), path) and given_name(path) in names))
        return [*kept, *copies]

    def copy(self, field: str, path: str) -> str:
        return self._copy(path, self.read(field, path))

    def copy_mcp_config(self, config: str | dict[str, Any]) -> str:
        """Copy a file, or the JSON itself, into the home. It may hold a credential, and the spec is logged."""
        path = config if isinstance(config, str) and not is_inline(config) else None
        try:
            if path:
                config = self.read("mcp_config_file", path)
            parse_servers(config).check_usable()
        except ValueError as error:
            origin = f"mcp_config_file: {path[:500]}" if path else "mcp_config"
            raise RoostError("invalid_input", f"{origin}: {error}") from None
        return self._copy(path or "mcp.json", config if isinstance(config, str) else json.dumps(config))

    def _copy(self, path: str, text: str) -> str:
        """Store a copy in a folder of its own, so that a tool file can import no other."""
        folder = f"{copies_in(self._home)}/{sha256(text.encode()).hexdigest()[:32]}"
        return attachments.store(folder, path, text.encode()).path

    def _root_of(self, field: str, real: str) -> str:
        """Return the allowed directory that a file lies in, or refuse the file."""
        if os.path.basename(real).lower().startswith(".env"):
            raise _refusal(field, real, "is the kind of file that holds keys; name another")
        if offer := self._offer_of(field, real):
            return os.path.dirname(offer) if offer == real else offer
        temporary = next((place for place in self._temporary if holds(place, real)), None)
        if not temporary or holds(self._users_home, real):
            raise _refusal(field, real, f"is outside the project and the temporary directory; {_OFFER_FILE}")
        return temporary

    def _offer_of(self, field: str, real: str) -> str | None:
        """Return the offered path that holds `real`, if any. Refuses Roost's home and git's files."""
        self._check_not_roosts(field, real)
        if ".git" in real.lower().split("/"):
            raise _refusal(field, real, "belongs to git; name another place")
        return next((place for place in self._offered if holds(place, real)), None)

    def _check_not_roosts(self, field: str, real: str) -> None:
        if any(_inside(place, real) for place in (self._home.path, self._home.sockets)):
            raise _refusal(field, real, "is in Roost's home; name another place")

    def _check_ordinary(self, field: str, real: str) -> None:
        if _inside(real, self._users_home) or _inside(real, self._home.path):
            raise _refusal(field, real, "holds the user's home or Roost's; name a directory of its own")
        settings = (*map(os.path.realpath, _SYSTEM), f"{self._users_home}/Library")
        if "/." in real or any(_inside(place, real) for place in settings):
            raise _refusal(field, real, f"is hidden or belongs to the system; name another, or {_OFFER}")


def copies_in(home: Home) -> str:
    """Return the directory that holds the copies of callers' files."""
    return f"{home.path}/given"


def _inside(directory: str, path: str) -> bool:
    """Whether `path` is in `directory`, ignoring case as some file systems do."""
    return holds(directory.lower(), path.lower())


def _real(field: str, path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise RoostError("invalid_input", f"{field}: {path[:200]!r} must be an absolute path")
    return os.path.realpath(path)


def _refusal(field: str, path: str, why: str) -> RoostError:
    return RoostError("invalid_input", f"{field}: {path[:500]} {why}")


def with_our_decorator(source: str) -> str:
    """Make a tool file that was written for Strands import Roost's decorator.

    Both read the same hints and docstring. Every line keeps its number.
    """

    def replaced(found: re.Match[str]) -> str:
        names = re.findall(r"\w+", found[2])
        if "tool" not in names:
            return found[0]
        others = ", ".join(name for name in names if name != "tool")
        return "from roost import tool" + (f"; from {found[1]} import {others}" if others else "")

    return _STRANDS_LINE.sub(replaced, source)
