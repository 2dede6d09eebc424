"""Reads and updates MEMORY.md and HISTORY.md.

People edit them, so Roost only adds and removes lines, in the file's own encoding. A file whose encoding lacks a new
line's characters becomes UTF-8. These functions block, and raise ValueError with the file and the cause.
"""

import contextlib
import filecmp
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from roost.core import limits
from roost.core.events import MemoryChange
from roost.core.text import NOT_TEXT, folded, sniff
from roost.home.files import read_text
from roost.home.layout import AgentFiles
from roost.system.disk import sync
from roost.worker import textfile

_TAIL_BYTES = 64 * limits.KIB
_BULLET = re.compile(r"^\s*[-*•]\s+")


def read_memory(files: AgentFiles) -> str:
    try:
        return read_text(files.memory).strip() if os.path.lexists(files.memory) else ""
    except ValueError as error:
        raise ValueError(f"{files.memory}: {error}") from None


def read_recent_history(files: AgentFiles) -> str:
    """Returns whole paragraphs from the end of HISTORY.md."""
    if not os.path.isfile(files.history):
        return ""
    try:
        with open(files.history, "rb") as file:
            tail = _read_tail(file)
    except OSError as error:
        raise ValueError(f"{files.history}: {error.strerror}") from None
    text = tail.text.partition("\n")[2] if tail.size > _TAIL_BYTES else tail.text
    return text.replace("\r\n", "\n").strip()


def copy_for_isolated_agent(files: AgentFiles) -> None:
    """An isolated agent cannot see its data directory, so it gets copies to read."""
    for path in (files.memory, files.history):
        with contextlib.suppress(OSError):
            copy = files.copy_of(path)
            is_current = os.path.exists(copy) and filecmp.cmp(path, copy)
            if not is_current and os.path.isfile(path):
                os.makedirs(files.outputs, exist_ok=True)
                shutil.copy2(path, copy)


def update_memory(files: AgentFiles, before: str, shown: str, remember: Sequence[str], forget: Sequence[str]) -> None:
    """Adds and removes lines. The model saw `shown`, all or part of `before`. A person's later edits are kept."""
    seen = _normalized_lines(shown)
    removable = seen - {""} - {_normalized(line) for line in remember}
    if unwanted := {_normalized(line) for line in forget} & removable:
        _remove_lines(files.memory, lambda line: _normalized(line) in unwanted)
    known = seen | (_normalized_lines(read_memory(files)) - _normalized_lines(before)) | {""}
    new = {_normalized(line): line for line in remember if _normalized(line) not in known}
    if new:
        _append(files.memory, "".join(f"- {_BULLET.sub('', line)}\n" for line in new.values()))


def add_history(files: AgentFiles, heading: str, source: str, text: str) -> str:
    """Adds and returns a paragraph on one line, so that grep shows it with its date. Each `source` is added once."""
    paragraph = f"{heading} {' '.join(text.split())} ({source})"
    _append(files.history, f"{paragraph}\n\n", unless=f" ({source})")
    return paragraph


def change_between(before: str, after: str, history: str = "") -> MemoryChange:
    def only_in(text: str, other: str) -> tuple[str, ...]:
        known = _normalized_lines(other) | {""}
        return tuple(line for line in text.splitlines() if _normalized(line) not in known)

    return MemoryChange(only_in(after, before), only_in(before, after), history)


def replay(files: AgentFiles, change: MemoryChange, *, undo: bool) -> None:
    """Makes a change again, or takes it back. Other lines stay, so it is safe to repeat."""
    added, removed = (change.removed, change.added) if undo else (change.added, change.removed)
    if removed:
        unwanted = set(map(_normalized, removed))
        _remove_lines(files.memory, lambda line: _normalized(line) in unwanted)
    known = _normalized_lines(read_memory(files))
    if new := [line for line in added if _normalized(line) not in known]:
        _append(files.memory, "".join(f"{line}\n" for line in new))
    if change.history and undo:
        _remove_lines(files.history, lambda line: line.strip() == change.history)
    elif change.history:
        _append(files.history, f"{change.history}\n\n", unless=change.history)


def _normalized_lines(text: str) -> set[str]:
    return set(map(_normalized, text.splitlines()))


def _normalized(line: str) -> str:
    return " ".join(folded(_BULLET.sub("", line)).split()).rstrip(".")


def _remove_lines(path: str, is_unwanted: Callable[[str], bool]) -> None:
    try:
        if os.path.exists(path := os.path.realpath(path)) and (content := textfile.load(path)):
            kept = [line for line in content.text.splitlines(keepends=True) if not is_unwanted(line)]
            textfile.save(path, content._replace(text="".join(kept)))
    except (OSError, textfile.ToolError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _append(path: str, text: str, unless: str | None = None) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path}: it is not a regular file")
        with open(path, "a+b") as file:
            tail = _read_tail(file)
            if unless and unless in tail.text:
                return
            if tail.text and not tail.text.endswith("\n"):
                text = f"\n{text}"
            if "\r\n" in tail.text:
                text = text.replace("\n", "\r\n")
            data = text.encode(tail.encoding, "backslashreplace")
            if data.decode(tail.encoding) != text and (content := textfile.load(path)):
                textfile.save(os.path.realpath(path), textfile.TextFile(content.text + text))  # as UTF-8
                return
            file.write(data)
            file.flush()
            os.fsync(file)
        if not tail.size:
            for folder in Path(path).parents[:3]:  # a chat's own folder may be as new as the file
                sync(str(folder))
    except (OSError, textfile.ToolError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', error)}") from None


class _Tail(NamedTuple):
    text: str
    encoding: str
    size: int  # of the whole file


def _read_tail(file: BinaryIO) -> _Tail:
    """The encoding is judged by as much as `read_text` would see, since the first accent may come late."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    found = sniff(file.read(limits.CONFIG_BYTES), whole=size <= limits.CONFIG_BYTES)
    if found is None:
        raise ValueError(f"{file.name}: {NOT_TEXT}")
    mark, encoding = found
    file.seek(max(len(mark), size - _TAIL_BYTES))
    return _Tail(file.read(_TAIL_BYTES).decode(encoding, "replace"), encoding, size)
