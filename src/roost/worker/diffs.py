"""Builds the diff in a request to change files: for each file a title, then unified hunks."""

import re
import time
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from roost.core import limits
from roost.worker.textfile import ToolError, load, version_of

CHANGED_MEANWHILE = "[Asked again: a file changed after the last request was shown.]"
_CONTEXT = 3
_MATCHED_LINES = 2000  # at a time, since the work grows with their square
_MATCHING_S = 2.0  # after which all the rest counts as replaced

_Change = tuple[int, int, int, int]  # the lines that go, and those that come, each from and to


class DiffPreview(NamedTuple):
    """A diff to show to a person, with the version of the files that it was made from."""

    text: str
    version: str


def versions_of(paths: Sequence[str]) -> str:
    return " ".join(map(version_of, paths))


def text_at(path: str) -> str | None:
    """Return a file's text, or None if there is no such file. Raises ToolError."""
    try:
        if file := load(path):
            return file.text
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ToolError(f"It cannot be read: {error.strerror}.") from None
    raise ToolError(f"It exists, and is not a text file of at most {limits.in_units(limits.EDITED_FILE_BYTES)}.")


def file_diff(title: str, before: str | None, after: str | None) -> str:
    """Return the title and hunks for one file. None stands for a file that does not exist."""
    texts = [before or "", after or ""]
    if all(text.count("\r\n") == text.count("\n") for text in texts):
        texts = [text.replace("\r\n", "\n") for text in texts]
    old, new = (re.findall(r".*\n|.+", text) for text in texts)
    changes = list(_changes(old, new))
    size = f"+{sum(to - start for _, _, start, to in changes)} -{sum(to - start for start, to, _, _ in changes)}"
    remark = ""
    if before is None:
        remark = "new file, "
    elif after is None:
        remark = "deleted, "
    return f"{_on_one_line(title)} ({remark}{size})\n{''.join(_hunks(old, new, changes))}".removesuffix("\n")


def as_given(title: str, why: str, pieces: Sequence[tuple[str, str]]) -> str:
    """Show a change that cannot be compared with its file, as the old and new texts that the agent gave."""
    lines = [_on_one_line(title), f"[No diff against the file. {' '.join(why.split())} This is what the agent sent.]"]
    for old, new in pieces:
        lines.append("@@")
        for mark, text in (("-", old), ("+", new)):
            lines += [mark + line for line in text.removesuffix("\n").split("\n") if text]
    return "\n".join(lines)


def bounded(text: str) -> str:
    """Cut a long diff after a line, or else a word, since half of a key could no longer be redacted."""
    max_chars = limits.REQUEST_DIFF_CHARS
    if len(text) <= max_chars:
        return text
    end = text.rfind("\n", max_chars // 2, max_chars)
    kept = text[:end] if end > 0 else text[:max_chars].rsplit(maxsplit=1)[0]
    rest = text[len(kept) :]
    lines = rest.count("\n") + (not rest.startswith("\n"))
    return f"{kept}\n[The diff is cut here. Approving covers {len(rest):,} more characters, in {lines:,} lines.]"


def _on_one_line(title: str) -> str:
    return title.replace("\n", "\\n")


def _changes(old: list[str], new: list[str]) -> Iterator[_Change]:
    old, new, deadline = old.copy(), new.copy(), time.thread_time() + _MATCHING_S
    i = j = 0
    while True:
        while i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < len(old) and j < len(new) and old[-1] == new[-1]:
            del old[-1], new[-1]
        if time.thread_time() > deadline and (old[i:] or new[j:]):
            yield i, len(old), j, len(new)
            return
        steps = SequenceMatcher(None, old[i : i + _MATCHED_LINES], new[j : j + _MATCHED_LINES]).get_opcodes()
        if not steps:
            return
        if len(steps) > 1 and steps[-1][0] != "equal":  # its counterpart may lie past these lines
            steps.pop()
        yield from ((i + a, i + b, j + c, j + d) for what, a, b, c, d in steps if what != "equal")
        i, j = i + steps[-1][2], j + steps[-1][4]


def _hunks(old: list[str], new: list[str], changes: list[_Change]) -> Iterator[str]:
    groups: list[list[_Change]] = []
    for change in changes:
        if not groups or change[0] - groups[-1][-1][1] > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(change)
    for group in groups:
        lead, trail = min(_CONTEXT, group[0][0]), min(_CONTEXT, len(old) - group[-1][1])
        at, end = group[0][0] - lead, group[-1][1] + trail
        yield f"@@ -{_span(at, end)} +{_span(group[0][2] - lead, group[-1][3] + trail)} @@\n"
        for old_from, old_to, new_from, new_to in group:
            yield from _marked(" ", old[at:old_from])
            yield from _marked("-", old[old_from:old_to])
            yield from _marked("+", new[new_from:new_to])
            at = old_to
        yield from _marked(" ", old[at:end])


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
