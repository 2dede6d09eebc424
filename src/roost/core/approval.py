"""Decides whether a tool call goes ahead, needs a person, or is refused."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from roost.core import kinds
from roost.core.errors import RoostError
from roost.core.git_commands import only_reads
from roost.core.paths import holds
from roost.core.shell import simple_commands
from roost.core.tools import TOOLS, Background, Cron, EditFile, Exec, FileTool, Spawn, Tool, WebFetch, name_of

Verdict = Literal["allow", "ask", "refuse"]

_PATTERN = re.compile(r"([\w-]+\*?)(?:\((.+)\))?", re.DOTALL)


def check_pattern(pattern: str) -> None:
    match = _PATTERN.fullmatch(pattern)
    # Any name may be that of an MCP or Python tool, but only a built-in one has something for a glob to match.
    if not match or (match[2] and match[1] not in TOOLS):
        raise RoostError(
            "invalid_input",
            f"allow: {pattern[:80]!r} is not a pattern; write TOOL or TOOL(GLOB), "
            "such as 'exec(pytest *)', 'read_file(/etc/*)' or 'mcp_github_*'",
        )


def exact_pattern(tool: Tool) -> str:
    """The pattern that covers this command, path or URL and no other. For other tools, it covers every call."""
    subject = _subject(tool)
    return f"{name_of(tool)}({_escape(subject)})" if subject else name_of(tool)


def expand_home(pattern: str, home: str) -> str:
    """Expand ~ in a pattern for a file tool. In a command, ~ is matched as it is typed."""
    name, tilde, rest = pattern.partition("(~/")
    return f"{name}({_escape(home)}/{rest}" if tilde and issubclass(TOOLS.get(name, Tool), FileTool) else pattern


class Places(NamedTuple):
    """The paths that decide which file tools need approval. All are absolute, with symlinks resolved."""

    workspace: str
    home: str
    readable: Sequence[str] = ()  # files and directories of the agent's own, outside its workspace
    editable: Sequence[str] = ()
    creatable: Sequence[str] = ()
    guarded: Sequence[str] = ()  # files that run without approval, so changing one amounts to a command
    isolated: bool = False


def judge(tool: Tool, *, mode: str, allow: Iterable[str], places: Places) -> Verdict:
    """Decide on a tool call. The path of a file tool must already be resolved."""
    if mode == "auto" or _affects_only_roost(tool):
        return "allow"
    if mode == "readonly" and tool.effect not in ("read", "fetch"):
        return "refuse"
    if places.isolated and (tool.effect in ("read", "write", "run") or isinstance(tool, Spawn)):
        return "allow"
    if isinstance(tool, FileTool):
        changeable = places.editable if isinstance(tool, EditFile) else places.creatable
        free = (places.workspace, *places.readable) if tool.effect == "read" else changeable
        if any(holds(place, tool.path) for place in free):
            return "allow"
        inside = _parts_below(places.workspace, tool.path)
        runs_unasked = any(holds(place.lower(), tool.path.lower()) for place in places.guarded)
        if (
            inside is not None
            and not runs_unasked
            and not _is_guarded(inside, _parts_below(places.workspace, places.home))
        ):
            return "allow"
    return "allow" if _is_allowed_by(tool, allow) else "ask"


def _affects_only_roost(tool: Tool) -> bool:
    match tool:
        case Spawn():
            # Another program need not ask before it acts, so starting it is a command.
            return not kinds.traits_of(tool.kind).runs_in_worker
        case Background():  # starting the command took the approval
            return True
        case Cron():
            return tool.action == "list"
    return tool.effect in ("ask", "record")


def _is_guarded(path: list[str], home: list[str] | None) -> bool:
    """Whether the path is under .git or in Roost's home, where hooks and config make an edit amount to a command.

    Both paths are relative to the workspace; `home` is None if it lies outside. Some file systems ignore case.
    """
    parts = [part.lower() for part in path]
    if home is None:
        return ".git" in parts
    prefix = [part.lower() for part in home if part]
    return ".git" in parts or parts[: len(prefix)] == prefix


def _parts_below(directory: str, path: str) -> list[str] | None:
    return path[len(directory.rstrip("/")) + 1 :].split("/") if holds(directory, path) else None


def _subject(tool: Tool) -> str:
    match tool:
        case Exec(subject) | WebFetch(subject) | Spawn(program=subject):
            return subject
    return tool.path if isinstance(tool, FileTool) else ""


def _escape(text: str) -> str:
    return re.sub(r"([*?[])", r"[\1]", text)


def _is_allowed_by(tool: Tool, allow: Iterable[str]) -> bool:
    matches = (_PATTERN.fullmatch(pattern) for pattern in allow)
    globs = [match[2] or "*" for match in matches if match and fnmatchcase(name_of(tool), match[1])]
    subject = _subject(tool)
    if "*" in globs or _escape(subject) in globs:
        return True
    if not isinstance(tool, Exec):
        return any(_matches(subject, glob) for glob in globs)
    parts = simple_commands(subject) or []
    return bool(parts) and all(only_reads(part) or any(_matches(part, glob) for glob in globs) for part in parts)


def _matches(subject: str, glob: str) -> bool:
    # "pytest *" also covers a bare "pytest".
    return fnmatchcase(subject, glob) or fnmatchcase(subject, glob.removesuffix(" *"))
