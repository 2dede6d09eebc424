"""Parses the file changes that a hosted program asks permission for, and previews them as a diff."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from roost.worker.diffs import DiffPreview, as_given, bounded, file_diff, text_at, versions_of
from roost.worker.textfile import ToolError

_NO_MATCH = "The text to replace is not in it."
_PATCHED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n", re.MULTILINE)


class Replacement(NamedTuple):
    """An edit step that replaces one exact text with another."""

    old: str
    new: str
    everywhere: bool = False

    def apply(self, text: str, start: int) -> tuple[str, int]:
        if text and not (self.old and self.old in text):
            raise ToolError(_NO_MATCH)
        if text.count(self.old) > 1 and not self.everywhere:
            raise ToolError("The text to replace is in it more than once.")
        if self.old and not text:
            raise ToolError("It is missing or empty.")
        return text.replace(self.old, self.new), start


class Hunk(NamedTuple):
    """An edit step in Codex's patch format: whole lines, found after the previous hunk and after the line `anchor`."""

    old: str
    new: str
    anchor: str
    at_end: bool

    def apply(self, text: str, start: int) -> tuple[str, int]:
        lines, old, new = (each.removesuffix("\n").split("\n") if each else [] for each in (text, self.old, self.new))
        if self.anchor:
            start = _find(lines, [self.anchor], start) + 1
        earliest = max(0, len(lines) - len(old)) if self.at_end else start
        at = _find(lines, old, earliest) if old else len(lines)
        lines[at : at + len(old)] = new
        return "".join(f"{line}\n" for line in lines), at + len(new) if old else start


class Edit(NamedTuple):
    """A change to one file."""

    path: str  # absolute
    steps: tuple[Replacement | Hunk, ...] = ()
    content: str | None = None  # in place of all that it holds
    deletes: bool = False
    source: str | None = None  # the file that is moved here


def paths_of(edits: Sequence[Edit]) -> list[str]:
    return [path for edit in edits for path in (edit.source, edit.path) if path]


def preview(edits: Sequence[Edit]) -> DiffPreview:
    version = versions_of(paths_of(edits))  # first, so that a change meanwhile makes it out of date
    return DiffPreview(bounded("\n".join(map(_diff, edits))), version)


def from_arguments(path: str, given: Mapping[str, Any]) -> tuple[Edit, ...]:
    """Parse the arguments of a tool like Claude Code's Write, Edit or MultiEdit. Other shapes give no edits."""
    if isinstance(content := given.get("content"), str):
        return (Edit(path, content=content),)
    steps = []
    for each in given["edits"] if isinstance(given.get("edits"), list) else [given]:
        match each:
            case {"old_string": str(old), "new_string": str(new)} | {"oldString": str(old), "newString": str(new)}:
                steps.append(Replacement(old, new, bool(each.get("replace_all") or each.get("replaceAll"))))
            case _:
                return ()
    return (Edit(path, tuple(steps)),)


def from_patch(patch: str, directory: str) -> tuple[Edit, ...]:
    """Parse the input of Codex's apply_patch."""

    def located(path: str) -> str:
        return os.path.normpath(os.path.join(directory, path.strip()))

    _, *parts = _PATCHED_FILE.split(patch.rpartition("*** End Patch")[0])
    edits = []
    for action, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if action == "Add":
            edits.append(Edit(located(path), content=_side(body, "+")))
        elif action == "Delete":
            edits.append(Edit(located(path), deletes=True))
        elif moved := re.match(r"\*\*\* Move to: (.+)\n", body):
            edits.append(Edit(located(moved[1]), _hunks(body[moved.end() :]), source=located(path)))
        else:
            edits.append(Edit(located(path), _hunks(body)))
    return tuple(edits)


def _hunks(body: str) -> tuple[Hunk, ...]:
    parts = ["", *re.split(r"^@@ ?(.*)\n", body, flags=re.MULTILINE)]
    return tuple(
        Hunk(_side(lines, "-"), _side(lines, "+"), anchor, "\n*** End of File" in lines)
        for anchor, lines in zip(parts[::2], parts[1::2], strict=True)
        if anchor or lines.strip()
    )


def _side(lines: str, mark: str) -> str:
    return "".join(f"{line[1:]}\n" for line in lines.split("\n")[:-1] if line[:1] in (mark, " ", ""))


def _find(lines: list[str], wanted: list[str], start: int) -> int:
    """Return the index of `wanted` in `lines`. Like Codex, ignore white space at the ends of lines if need be."""
    for trim in (str, str.rstrip, str.strip):
        here, sought = list(map(trim, lines)), list(map(trim, wanted))
        for at in range(start, len(lines)):
            if here[at] == sought[0] and here[at : at + len(sought)] == sought:
                return at
    raise ToolError(_NO_MATCH)


def _diff(edit: Edit) -> str:
    verb = "edit_file" if edit.content is None else "write_file"
    if edit.deletes:
        verb = "delete"
    path = edit.path if "\0" in edit.path else os.path.realpath(edit.path)
    title = f"move {edit.source} to {path}" if edit.source else f"{verb} {path}"
    try:
        if edit.source and os.path.lexists(edit.path):
            title += ", which it replaces"
        before, after = text_at(edit.source or edit.path), edit.content
        if after is None and not edit.deletes:
            before, start = before and before.replace("\r\n", "\n"), 0
            after = before or ""
            for step in edit.steps:
                plain = step._replace(old=step.old.replace("\r\n", "\n"), new=step.new.replace("\r\n", "\n"))
                after, start = plain.apply(after, start)
    except (ToolError, ValueError) as error:
        everywhere = any(isinstance(step, Replacement) and step.everywhere for step in edit.steps)
        pieces = [(step.old, step.new) for step in edit.steps] or [("", edit.content or "")]
        return as_given(f"{title} (every match)" if everywhere else title, str(error), pieces)
    return file_diff(title, before, after)
