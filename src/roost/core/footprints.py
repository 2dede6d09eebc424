"""Predicts conflicts between tasks from the lines that each changes, without merging any pair of them."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import msgspec

Hunk = tuple[int, int, int]  # the old lines that it replaces, from and up to; and a checksum of the new ones


class FileEdits(msgspec.Struct, frozen=True, array_like=True):
    """What a task does to one file."""

    path: str  # before any rename
    old: str  # the id of its blob; empty if there is none
    new: str
    hunks: list[Hunk] | None  # None if it changes as a whole, as a binary file does


class Footprint(msgspec.Struct, frozen=True):
    """What an agent's own unmerged work changes.

    A file that a parent has changed too is there twice: from the parent's version, and then from the target's.
    """

    conflicts: list[str] = []  # with the target
    edits: list[FileEdits] = []


def conflicts_among(footprints: Mapping[str, Footprint]) -> dict[tuple[str, str], list[str]]:
    """Return the files in which each pair of tasks would conflict."""
    by_file: dict[str, dict[str, list[FileEdits]]] = defaultdict(lambda: defaultdict(list))
    for task, footprint in footprints.items():
        for edits in footprint.edits:
            by_file[edits.path][task].append(edits)
    found = defaultdict(list)
    for path, tasks in by_file.items():
        for (one, ours), (other, theirs) in combinations(tasks.items(), 2):
            # Line numbers can only be compared within one version of the file.
            if next((_clash(a, b) for a in ours for b in theirs if a.old == b.old), False):
                found[one, other].append(path)
    return found


def _clash(ours: FileEdits, theirs: FileEdits) -> bool:
    """Whether git would refuse to merge them. It does so for changes that only touch, unless they are the same."""
    if ours.new == theirs.new:
        return False
    if not (ours.new and theirs.new):
        return True
    if ours.old in (ours.new, theirs.new):
        return False
    if ours.hunks is None or theirs.hunks is None:
        return True
    a, b = iter(ours.hunks), iter(theirs.hunks)
    first, second = next(a, None), next(b, None)
    while first and second:
        if first != second and first[0] <= second[1] and second[0] <= first[1]:
            return True
        first, second = (next(a, None), second) if first[1] <= second[1] else (first, next(b, None))
    return False
