"""MEMORY.md and HISTORY.md. People edit them, so Roost only adds and removes lines, in the file's own encoding.

One in an encoding that lacks a new line's characters becomes UTF-8.
These functions block, and raise ValueError with the file and the cause.
"""

import contextlib
import filecmp
import os
import re
import shutil
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from roost.core import limits
from roost.core.text import NOT_TEXT, folded, sniff
from roost.home.files import read_text
from roost.home.layout import AgentFiles
from roost.system.disk import sync
from roost.worker import textfile

_END_BYTES = 64 * limits.KIB


def read_memory(files: AgentFiles) -> str:
    try:
        return read_text(files.memory).strip() if os.path.lexists(files.memory) else ""
    except ValueError as error:
        raise ValueError(f"{files.memory}: {error}") from None


def read_recent_history(files: AgentFiles) -> str:
    """Whole paragraphs from its end."""
    if not os.path.isfile(files.history):
        return ""
    try:
        with open(files.history, "rb") as file:
            end = _end_of(file)
    except OSError as error:
        raise ValueError(f"{files.history}: {error.strerror}") from None
    return (end.text.partition("\n")[2] if end.size > _END_BYTES else end.text).replace("\r\n", "\n").strip()


def show_in_isolation(files: AgentFiles) -> None:
    """An isolated agent cannot see its data directory, so it gets copies to read."""
    for path in (files.memory, files.history):
        with contextlib.suppress(OSError):
            if not (os.path.exists(copy := files.copy_of(path)) and filecmp.cmp(path, copy)) and os.path.isfile(path):
                os.makedirs(files.outputs, exist_ok=True)
                shutil.copy2(path, copy)


def update_memory(files: AgentFiles, before: str, shown: str, remember: Sequence[str], forget: Sequence[str]) -> None:
    """The model decided on `shown`, which is all or part of `before`. What a person has changed since stays so."""
    seen = _essences(shown)
    if unwanted := {_essence(line) for line in forget} & seen - {""} - {_essence(line) for line in remember}:
        _remove_lines(os.path.realpath(files.memory), unwanted)
    known = seen | (_essences(read_memory(files)) - _essences(before)) | {""}
    new = {_essence(event): event for event in remember if _essence(event) not in known}
    if new:
        _append(files.memory, "".join(f"- {_BULLET.sub('', event)}\n" for event in new.values()))


def add_history(files: AgentFiles, heading: str, source: str, text: str) -> None:
    """One paragraph on one line, so that grep gives all of it with its date. Each `source` is entered once."""
    _append(files.history, f"{heading} {' '.join(text.split())} ({source})\n\n", unless=f" ({source})")


_BULLET = re.compile(r"^\s*[-*•]\s+")


def _essences(text: str) -> set[str]:
    return set(map(_essence, text.splitlines()))


def _essence(line: str) -> str:
    return " ".join(folded(_BULLET.sub("", line)).split()).rstrip(".")


def _remove_lines(path: str, unwanted: set[str]) -> None:
    try:
        if os.path.exists(path) and (content := textfile.load(path)):
            kept = [line for line in content.text.splitlines(keepends=True) if _essence(line) not in unwanted]
            textfile.save(path, content._replace(text="".join(kept)))
    except (OSError, textfile.ToolError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _append(path: str, text: str, unless: str | None = None) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path}: it is not a regular file")
        with open(path, "a+b") as file:
            end = _end_of(file)
            if unless and unless in end.text:
                return
            text = text if end.text.endswith("\n") or not end.text else f"\n{text}"
            text = text.replace("\n", "\r\n") if "\r\n" in end.text else text
            data = text.encode(end.encoding, "backslashreplace")
            if data.decode(end.encoding) != text and (content := textfile.load(path)):
                textfile.save(os.path.realpath(path), textfile.TextFile(content.text + text))  # UTF-8 has room
                return
            file.write(data)
            file.flush()
            os.fsync(file)
        if not end.size:
            sync(os.path.dirname(path))
    except (OSError, textfile.ToolError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', error)}") from None


class _End(NamedTuple):
    text: str
    encoding: str
    size: int  # of the whole file


def _end_of(file: BinaryIO) -> _End:
    """The encoding is judged by as much as `read_text` would see, since the first accent may come late."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if (found := sniff(file.read(limits.CONFIG_BYTES), whole=size <= limits.CONFIG_BYTES)) is None:
        raise ValueError(f"{file.name}: {NOT_TEXT}")
    mark, encoding = found
    file.seek(max(len(mark), size - _END_BYTES))
    return _End(file.read(_END_BYTES).decode(encoding, "replace"), encoding, size)
