"""Copies untracked files, such as .env, into a worktree. These functions block."""

import os
import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.paths import holds
from roost.workspaces.git import shown, summarize_paths

_MAX_SEARCHED = 500_000
_FIX = "use narrower patterns, and a setup command for the rest"


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        parts = _parts(pattern)
        if not 0 < len(parts) <= limits.NESTING or pattern.startswith(("/", "~/")) or ".." in parts:
            raise RoostError(
                "invalid_input", f"the copy pattern {pattern[:200]!r} must name files inside the checkout, like .env"
            )


def copy_matches(checkout: str, worktree: str, patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Copies the files that match the patterns, and returns their names and any warnings."""
    search = _Glob(checkout, os.path.dirname(worktree))
    found: set[str] = set()
    warnings = []
    for pattern in patterns:
        matched = False
        for name in search.matches("", _parts(pattern)):
            matched = True
            if not os.path.lexists(os.path.join(worktree, name)):  # a tracked file stays as it was committed
                found.add(name)
            if len(found) > limits.COPIED_FILES:
                raise RoostError("too_large", f"the copy patterns match over {limits.COPIED_FILES:,} files; {_FIX}")
        if not matched:
            warnings.append(f"the copy pattern {pattern!r} matched nothing")
    copied = copy_files(checkout, worktree, sorted(name for name in found if shown(name) == name))
    if skipped := sorted(found.difference(copied)):
        warnings.append(
            f"not copied, since only plain files inside the checkout with UTF-8 names are: {summarize_paths(skipped)}"
        )
    return copied, warnings


def copy_files(source: str, destination: str, names: Sequence[str]) -> list[str]:
    """Copies the named files and returns those copied. It overwrites nothing and follows no link outside."""
    source, destination = os.path.realpath(source), os.path.realpath(destination)
    copied, size = [], 0
    for name in names:
        old, new = os.path.realpath(os.path.join(source, name)), os.path.join(destination, name)
        if holds(source, old) and os.path.isfile(old) and os.path.realpath(new) == new and not os.path.lexists(new):
            size += os.path.getsize(old)
            limits.check_size("what the copy patterns match", size, limits.COPIED_BYTES, _FIX)
            os.makedirs(os.path.dirname(new), exist_ok=True)
            shutil.copy2(old, new)
            copied.append(name)
    return copied


def _parts(pattern: str) -> list[str]:
    return [part for part in pattern.split("/") if part not in ("", ".")]


class _Glob:
    """A bounded glob that stays out of links, other repositories and Roost's own worktrees."""

    def __init__(self, top: str, avoided: str) -> None:
        self._top = top
        self._avoided = avoided
        self._searched = 0

    def matches(self, folder: str, parts: list[str]) -> Iterator[str]:
        """Yields the files below `folder` that match. A folder that matches stands for all of its files."""
        part, *rest = parts or ["*"]
        if part == "**" and rest:
            yield from self.matches(folder, rest)
        for entry in self._list(folder):
            if entry.name.lower() == ".git" or not (entry.name == part or fnmatchcase(entry.name, part)):
                continue
            name = os.path.join(folder, entry.name)
            if not entry.is_dir(follow_symlinks=False):
                if not rest:
                    yield name
            elif entry.path != self._avoided and not os.path.lexists(os.path.join(entry.path, ".git")):
                yield from self.matches(name, parts if part == "**" else rest)

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            listed = list(os.scandir(os.path.join(self._top, folder)))
        except OSError:
            return []
        self._searched += len(listed) + 1
        if self._searched > _MAX_SEARCHED:
            raise RoostError("too_large", f"the copy patterns search over {_MAX_SEARCHED:,} files; {_FIX}")
        return listed
