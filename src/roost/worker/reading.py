"""The read_file and list_dir tools, and the reading of files that an agent sends."""

import io
import os
import time
from collections.abc import Iterable, Iterator

from roost.core import limits
from roost.core.jobs import Seen
from roost.core.text import encodable, sniff
from roost.core.tools import ListDir, ReadFile
from roost.worker.textfile import ToolError, open_regular, version_of

PAGE_BYTES = 2 * limits.RESULT_EDGE_BYTES
_SAMPLE_BYTES = 64 * limits.KIB


def check_unmoved(path: str) -> None:
    """Raise ToolError if a symlink has appeared in the path since it was resolved and approved."""
    if os.path.realpath(path) != path:
        raise ToolError(f"{path} now leads through a symbolic link that was not there before; make the call again.")


def open_text(path: str) -> io.TextIOWrapper:
    file = open_regular(path)
    sample = file.read(_SAMPLE_BYTES)
    found = sniff(sample, whole=len(sample) < _SAMPLE_BYTES)
    if found and len(sample) == _SAMPLE_BYTES and not found[0] and (found[1] != "utf-8" or sample.isascii()):
        # Judged by as much as an edit sees, since the first accent may come late.
        sample += file.read(limits.EDITED_FILE_BYTES - _SAMPLE_BYTES).partition(b"\0")[0]
        found = sniff(sample, whole=len(sample) < limits.EDITED_FILE_BYTES) or found
    if found is None:
        file.close()
        raise ToolError(f"{path} is a binary file of {os.path.getsize(path):,} bytes; inspect it with exec.")
    mark, encoding = found
    file.seek(len(mark))
    return io.TextIOWrapper(file, encoding, errors="replace")


def lines_of(file: io.TextIOWrapper, longest: int, deadline: float = float("inf")) -> Iterator[str]:
    """Yield each line in bounded memory. One of more than `longest` characters is cut, and loses its newline."""
    at_line_start = True
    while piece := file.readline(longest):
        if at_line_start:
            yield piece
        at_line_start = piece.endswith("\n")
        if time.monotonic() > deadline:
            raise ToolError("The file is too large to read that far into; use exec with tail or sed.")


def read_file(call: ReadFile, timeout: float) -> tuple[str, Seen]:
    version = version_of(call.path)  # first, so that a change meanwhile makes it out of date
    page, to_the_end = _page(call, timeout)
    return page, Seen(encodable(call.path), version, to_the_end and call.offset == 1)


def _page(call: ReadFile, timeout: float) -> tuple[str, bool]:
    page: list[str] = []
    room = PAGE_BYTES
    number = 0
    with open_text(call.path) as file:
        for number, line in enumerate(lines_of(file, PAGE_BYTES + 1, time.monotonic() + timeout), 1):
            if number < call.offset:
                continue
            room -= len(line.encode())
            if room < 0 and not page:
                start = line.encode()[:PAGE_BYTES].decode(errors="ignore")
                advice = f"use exec for the rest, or go on with offset={number + 1}"
                return f"{start}\n[Line {number} is cut here; {advice}]", False
            if room < 0 or len(page) == call.limit:
                size = os.path.getsize(call.path)
                page.append(f"[Lines {call.offset}-{number - 1} of a {size:,}-byte file; go on with offset={number}]")
                return "".join(page), False
            page.append(line)
    if not page and number:
        raise ToolError(f"offset={call.offset} is past the end: the last line of {call.path} is {number}.")
    return "".join(page) or "[The file is empty]", True


def load_files(paths: Iterable[str]) -> tuple[bytes, ...]:
    contents, room = [], limits.ATTACHMENT_BYTES
    for path in paths:
        check_unmoved(path)
        with open_regular(path) as file:
            contents.append(file.read(room + 1))
        if (room := room - len(contents[-1])) < 0:
            limit = limits.in_units(limits.ATTACHMENT_BYTES)
            raise ToolError(f"{path} takes the message over its limit of {limit}; send less, or just name the path.")
    return tuple(contents)


def list_dir(call: ListDir) -> str:
    with os.scandir(call.path) as entries:
        found = sorted(entries, key=lambda entry: entry.name)
    lines = []
    room = PAGE_BYTES
    for entry in found[: limits.LISTED_NAMES]:
        if entry.is_symlink():
            line = f"{entry.name} -> {os.readlink(entry)}"
        else:
            line = entry.name + ("/" if entry.is_dir() else "")
        if (room := room - len(os.fsencode(line)) - 1) < 0:
            break
        lines.append(line)
    if len(lines) < len(found):
        lines.append(f"[{len(found) - len(lines):,} more; use glob to narrow them down]")
    return "\n".join(lines) or "[The directory is empty]"
