"""Narrows a diff to some paths, and places a comment on a line of it."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from roost.core.trees import Diff, FileChange

D = TypeVar("D", bound=Diff)

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


class Place(NamedTuple):
    """A line that a patch shows."""

    path: str
    number: int  # in the new file; for a line that was removed, in the old one
    text: str  # with the mark in front that says which


def only(diff: D, paths: Sequence[str]) -> D:
    """Keep the files that these paths, folders or globs name, counted from the top of the repository."""
    wanted = [posixpath.normpath(path) for path in paths]

    def is_named(name: str | None) -> bool:
        return bool(name) and any(
            path in (".", name) or fnmatchcase(name or "", path) or f"{name}".startswith(f"{path}/") for path in wanted
        )

    kept = [(file, patch) for file, patch in _by_file(diff) if is_named(file.path) or is_named(file.old_path)]
    return replace(
        diff,
        files=[file for file, _ in kept],
        added=sum(file.added or 0 for file, _ in kept),
        removed=sum(file.removed or 0 for file, _ in kept),
        patch=diff.patch and "".join(patch for _, patch in kept),
        truncated=diff.truncated and any(diff.patch and diff.patch.endswith(patch) for _, patch in kept),
        conflicts=list(filter(is_named, diff.conflicts)),
        parts=[only(part, paths) for part in diff.parts],
    )


def places(diff: Diff) -> Iterator[Place | None]:
    """Yield the place of each line of the patch, or None for a heading."""
    for file, patch in _by_file(diff):
        old = new = None
        for line in patch.split("\n")[:-1]:
            if hunk := _HUNK.match(line):
                old, new = int(hunk[1]), int(hunk[2])
            elif line.startswith("diff --git "):
                old = new = None
            if hunk or old is None or new is None or line.startswith("\\"):
                yield None
            else:
                yield Place(file.path, old if line.startswith("-") else new, line)
                old, new = old + (not line.startswith("+")), new + (not line.startswith("-"))


def as_message(comments: Sequence[tuple[Place, str]]) -> str:
    """Write comments on lines as one message to the agent."""
    parts = (
        f"{place.path}:{place.number}{' (a line that you removed)' if place.text.startswith('-') else ''}\n"
        f"> {place.text[1:].rstrip()[:500]}\n{text}"
        for place, text in comments
    )
    return "\n\n".join(["I have reviewed your changes. Deal with each of these comments:", *parts])


def _by_file(diff: Diff) -> Iterator[tuple[FileChange, str]]:
    """Pair each file with its part of the patch. One that has changed its type has two, with the same heading."""
    sections = re.split(r"(?m)^(?=diff --git )", diff.patch or "")[1:]
    patches = ("".join(same) for _, same in groupby(sections, lambda section: section.partition("\n")[0]))
    return ((file, next(patches, "")) for file in diff.files)
