"""Decides whether a tool call goes ahead, needs a person, or is refused."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

from roost.core.errors import RoostError
from roost.core.shell import simple_commands
from roost.core.tools import TOOLS, Exec, FileTool, Tool

Verdict = Literal["allow", "ask", "refuse"]

_PATTERN = re.compile(r"(\w+)(?:\((.+)\))?", re.DOTALL)


def check_pattern(pattern: str) -> None:
    match = _PATTERN.fullmatch(pattern)
    if not match or match[1] not in TOOLS:
        raise RoostError(
            "invalid_input",
            f"allow: {pattern[:80]!r} is not a pattern; write TOOL or TOOL(GLOB), "
            "such as 'exec(pytest *)' or 'read_file(/etc/*)'",
        )


def exact_pattern(tool: Tool) -> str:
    """The pattern that covers this command or path and no other."""
    return f"{tool.name}({_escape(_subject(tool))})"


def judge(tool: Tool, *, mode: str, allow: Iterable[str], workspace: str, outputs: str, home: str) -> Verdict:
    """The path of a file tool, `workspace`, `outputs` and `home` must be absolute, with no symlink left in them."""
    if tool.effect == "ask" or mode == "auto":
        return "allow"
    if mode == "readonly" and tool.effect != "read":
        return "refuse"
    if isinstance(tool, FileTool):
        inside = _parts_below(workspace, tool.path)
        if tool.effect == "read" and (inside is not None or _parts_below(outputs, tool.path) is not None):
            return "allow"
        if inside is not None and not _is_guarded(inside, _parts_below(workspace, home) if home else None):
            return "allow"
    return "allow" if _covered(tool, allow) else "ask"


def _is_guarded(path: list[str], home: list[str] | None) -> bool:
    """Hooks and config make an edit under .git, or in Roost's home, as good as a command.

    Both paths are relative to the workspace; `home` is None if it lies outside. Some file systems ignore case.
    """
    parts = [part.lower() for part in path]
    if home is None:
        return ".git" in parts
    prefix = [part.lower() for part in home if part]
    return ".git" in parts or parts[: len(prefix)] == prefix


def _parts_below(directory: str, path: str) -> list[str] | None:
    prefix = directory.rstrip("/") + "/"
    return path[len(prefix) :].split("/") if (path + "/").startswith(prefix) else None


def _subject(tool: Tool) -> str:
    assert isinstance(tool, FileTool | Exec)
    return tool.command if isinstance(tool, Exec) else tool.path


def _escape(text: str) -> str:
    return re.sub(r"([*?[])", r"[\1]", text)


def _covered(tool: Tool, allow: Iterable[str]) -> bool:
    matches = (_PATTERN.fullmatch(pattern) for pattern in allow)
    globs = [match[2] or "*" for match in matches if match and match[1] == tool.name]
    subject = _subject(tool)
    if not globs:
        return False
    if "*" in globs or _escape(subject) in globs:
        return True
    parts = simple_commands(subject) if isinstance(tool, Exec) else [subject]
    return bool(parts) and all(any(_matches(part, glob) for glob in globs) for part in parts or ())


def _matches(subject: str, glob: str) -> bool:
    # "pytest *" also covers a bare "pytest".
    return fnmatchcase(subject, glob) or fnmatchcase(subject, glob.removesuffix(" *"))
