"""Searches a folder and its subfolders for skills. These functions block."""

import os
import re
from collections import deque
from typing import NamedTuple

from roost.core import limits
from roost.core.text import one_line, printable

_NOT_SEARCHED = (".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "__MACOSX")
_RESOURCES = re.compile(r"(asset|reference|script|example|sample|template|test|fixture|eval)s?", re.I)
_DEPTH_IN_A_SKILL = 4  # as in plugins/NAME/skills/NAME
_ABOUT_A_FOLDER = re.compile(r"\.|__|(readme|licen[cs]e|agents|claude)\b", re.I)
_MISNAMED = re.compile(r"skills?\.(md\.txt|txt|markdown)", re.I)


class SkillSearch(NamedTuple):
    """The result of searching one place for skills."""

    skills: list[tuple[str, str]]  # the name of each one's folder, and the path of its file; nearest first
    problems: list[str]
    looked_at: list[str]  # each folder, link and SKILL.md, by the path that led to it


class _Folder(NamedTuple):
    path: str
    real: str
    top: str = "."  # the name at the top of the place that led here
    depth: int = 0  # below the skill that it is in, if any


def search_for_skills(place: str, *, own: bool) -> SkillSearch:
    """Finds the skills in a place. An `own` place need not exist, but whatever in it gives no skill is a problem."""
    if os.path.basename(place).lower() == "skill.md" and os.path.isfile(place):
        place = os.path.dirname(place)
    search = SkillSearch([], [], [])
    try:
        names = sorted(os.listdir(place))
    except OSError as error:
        if not own or os.path.lexists(place):
            search.problems.append(
                f"{place[:500]}: {error.strerror}; it should be a skill's folder, or a folder of them"
            )
        return search
    productive = _walk(place, own, search)
    stray = [name for name in names if name not in productive and not _ABOUT_A_FOLDER.match(name)]
    is_a_project = ".git" in names or "." in productive  # and so has other things in it
    if own and not is_a_project:
        fix = "a skill is a folder with a SKILL.md in it"
        search.problems.extend(f"{place}/{name} gives no skill; {fix}" for name in stray[: limits.SKILLS])
    elif not productive:
        search.problems.append(f"{place}: there is no SKILL.md in it, or in any folder below it")
    return search


def _walk(place: str, own: bool, search: SkillSearch) -> set[str]:
    """Fills in `search`, and returns the top-level names that led to a skill or a problem; "." is the place itself."""
    productive: set[str] = set()
    seen: set[str] = set()
    # What is inside a skill comes last, so that a large one hides no other.
    waiting, in_skills = deque([_Folder(place, os.path.realpath(place))]), deque[_Folder]()
    while waiting or in_skills:
        folder, real, top, depth = (waiting or in_skills).popleft()
        if real in seen:
            productive.add(top)
            continue
        if len(seen) == limits.SKILL_FOLDERS:
            search.problems.append(f"{place}: only {len(seen):,} folders are searched for skills; name a smaller place")
            return productive | {top, *(each.top for each in waiting)}
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: (entry.name.startswith("."), entry.name))
        except NotADirectoryError:  # a link to a file
            continue
        except OSError as error:
            if not depth:
                search.problems.append(f"{folder}: {error.strerror}; any skill in it is left out")
            productive.add(top)
            continue
        below = depth + 1 if depth else 0
        if _add_if_skill(folder, real, [entry.name for entry in entries], search):
            productive.add(top)
            below = 0 if own and top == "." else 1  # a stray file must not hide the home's skills
        for entry in entries:
            if _is_searched(entry, below):
                search.looked_at.append(entry.path)
                target = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, entry.name)
                inner = _Folder(entry.path, target, entry.name if top == "." else top, below)
                (in_skills if below else waiting).append(inner)
    return productive


def _is_searched(entry: os.DirEntry[str], depth: int) -> bool:
    """Whether to descend into an entry. Inside a skill, which may hold others, links and resources are skipped."""
    if entry.name in _NOT_SEARCHED:
        return False
    if not depth:
        return entry.is_symlink() or entry.is_dir()
    return depth <= _DEPTH_IN_A_SKILL and entry.is_dir(follow_symlinks=False) and not _RESOURCES.fullmatch(entry.name)


def _add_if_skill(folder: str, real: str, names: list[str], search: SkillSearch) -> bool:
    """Adds the folder to `search` if it is a skill. Returns whether it is one, or was meant as one."""
    if not (file := next((name for name in names if name.lower() == "skill.md"), None)):  # capitals sort first
        if misnamed := next(filter(_MISNAMED.fullmatch, names), None):
            search.problems.append(f"{folder}/{misnamed} is not read; rename it to SKILL.md")
        return bool(misnamed)
    search.looked_at.append(os.path.join(folder, file))
    if printable(path := os.path.join(real, file)) != path or "\n" in path:
        search.problems.append(f"{path!r}: a model could not spell this path; rename the folder")
    else:
        search.skills.append((one_line(os.path.basename(os.path.normpath(folder)), 255), path))
    return True
