"""The grep and glob tools, as a program: python -m roost.worker.search WORKSPACE TOOL ARGUMENTS_AS_JSON.

It is started outside the workspace and never enters it, so that no relative search path finds code there.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator

import msgspec

from roost.core import limits
from roost.core.tools import Glob, Grep
from roost.worker.reading import PAGE_BYTES, check_unmoved, lines_of, open_text
from roost.worker.textfile import ToolError

_SEARCHED_CHARS = limits.MIB  # of each line
_SHOWN_CHARS = 300
_GLOB_PART = re.compile(r"\*\*/|\*\*|\*|\?|\[[^]]+\]|\{[^{}]*\}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def grep(call: Grep, workspace: str) -> Iterator[str]:
    pattern = re.compile(call.pattern, re.IGNORECASE if call.ignore_case else 0)
    for path in _matching(call.path, call.glob if "/" in call.glob else f"**/{call.glob}"):
        if os.path.realpath(path) != path:
            continue  # a symlink could lead out of what was approved
        try:
            with open_text(path) as file:
                for number, line in enumerate(lines_of(file, _SEARCHED_CHARS), 1):
                    if match := pattern.search(line := line.rstrip("\n")):
                        start = max(0, min(match.start() - _SHOWN_CHARS // 3, len(line) - _SHOWN_CHARS))
                        yield f"{_shown(path, workspace)}:{number}:{line[start : start + _SHOWN_CHARS]}"
        except (ToolError, OSError):
            if path == call.path:
                raise


def glob(call: Glob, workspace: str) -> Iterator[str]:
    pattern = call.pattern.removeprefix(call.path + "/")
    if pattern.startswith(("/", "../")):
        raise ToolError("The pattern must be relative to `path`; put the directory to search in `path`.")
    return (_shown(path, workspace) for path in _matching(call.path, pattern))


def _matching(root: str, pattern: str) -> Iterator[str]:
    if os.path.isfile(root):
        return iter([root])
    wanted = re.compile(_regex(pattern.removeprefix("./")), re.DOTALL)
    return (path for path in _files(root) if wanted.fullmatch(os.path.relpath(path, root)))


def _regex(pattern: str) -> str:
    def translate(part: re.Match[str]) -> str:
        text = part[0]
        if len(text) > 1 and text[0] == "{":
            return f"(?:{'|'.join(map(_regex, text[1:-1].split(',')))})"
        if len(text) > 1 and text[0] == "[":
            return text.replace("[!", "[^", 1)
        return _WILDCARDS.get(text) or re.escape(text)

    return _GLOB_PART.sub(translate, pattern)


def _files(root: str) -> Iterator[str]:
    # Git lists nothing outside a repository, or in an ignored directory that was asked for by name.
    for name in _listed_by_git(root) or sorted(os.listdir(root)):
        path = os.path.normpath(os.path.join(root, name))
        if path == root or name == ".git" or not os.path.lexists(path):
            continue
        yield from _walk(path) if os.path.isdir(path) and not os.path.islink(path) else [path]


def _walk(root: str) -> Iterator[str]:
    for directory, folders, names in os.walk(root):
        if ".git" in folders + names and os.access(directory, os.R_OK):
            folders.clear()
            yield from _files(directory)  # a repository within has ignore rules of its own
        else:
            folders.sort()
            yield from (os.path.join(directory, name) for name in sorted(names))


def _listed_by_git(root: str) -> list[str]:
    command = ["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(["git", "-C", root, *command], capture_output=True).stdout
    except OSError:
        return []
    return sorted({os.fsdecode(name) for name in listing.split(b"\0") if name})


def _shown(path: str, workspace: str) -> str:
    return path.removeprefix(workspace + "/")


def _page(results: Iterator[str]) -> str:
    lines: list[str] = []
    room = PAGE_BYTES - 100
    for result in results:
        room -= len(result.encode(errors="backslashreplace")) + 1
        if room < 0 or len(lines) == limits.SEARCH_RESULTS:
            lines.append("[There are more; narrow the search]")
            break
        lines.append(result)
    return "\n".join(lines) or "[No matches]"


def main(workspace: str, tool: str, arguments: str) -> int:
    call = msgspec.json.decode(arguments, type=Grep) if tool == Grep.name else msgspec.json.decode(arguments, type=Glob)
    try:
        check_unmoved(call.path)
        answer, code = _page(grep(call, workspace) if isinstance(call, Grep) else glob(call, workspace)), 0
    except re.error as error:
        answer, code = f"The pattern is not valid: {error}", 1
    except (ToolError, OSError) as error:
        answer, code = str(error), 1
    sys.stdout.buffer.write(answer.encode(errors="backslashreplace"))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
