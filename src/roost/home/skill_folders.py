"""Searches a place for skills, through the folders that collections group them in. These functions block."""

import os
import re
from collections import deque
from typing import NamedTuple

from roost.core import limits
from roost.core.text import one_line, printable

_NOT_SEARCHED = (".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "__MACOSX")
_ABOUT_A_FOLDER = re.compile(r"\.|__|(readme|licen[cs]e|agents|claude)\b", re.I)
_NEARLY = re.compile(r"skills?\.(md\.txt|txt|markdown)", re.I)


class Search(NamedTuple):
    skills: list[tuple[str, str]]  # the name of each one's folder, and the path of its file; nearest first
    problems: list[str]
    looked_at: list[str]  # each folder, link and SKILL.md, by the path that led to it


def search_for_skills(place: str, *, own: bool) -> Search:
    """An `own` place need not exist. It is for skills alone, so whatever in it gives none is a problem."""
    if os.path.basename(place).lower() == "skill.md" and os.path.isfile(place):
        place = os.path.dirname(place)
    search = Search([], [], [])
    try:
        names = sorted(os.listdir(place))
    except OSError as error:
        if not own or os.path.lexists(place):
            search.problems.append(
                f"{place[:500]}: {error.strerror}; it should be a skill's folder, or a folder of them"
            )
        return search
    fruitful = _walk(place, own, search)
    stray = [name for name in names if name not in fruitful and not _ABOUT_A_FOLDER.match(name)]
    is_a_project = ".git" in names or "." in fruitful  # and so has other things in it
    if own and not is_a_project:
        fix = "a skill is a folder with a SKILL.md in it"
        search.problems.extend(f"{place}/{name} gives no skill; {fix}" for name in stray[: limits.SKILLS])
    elif not fruitful:
        search.problems.append(f"{place}: there is no SKILL.md in it, or in any folder below it")
    return search


def _walk(place: str, own: bool, search: Search) -> set[str]:
    """Gives the names at the top that led to a skill or a problem, with "." for the place itself."""
    fruitful: set[str] = set()
    waiting, seen = deque([(place, os.path.realpath(place), ".")]), set[str]()
    while waiting:
        folder, real, top = waiting.popleft()
        if real in seen:
            fruitful.add(top)
            continue
        if len(seen) == limits.SKILL_FOLDERS:
            search.problems.append(f"{place}: only {len(seen):,} folders are searched for skills; name a smaller place")
            return fruitful | {top, *(top for *_, top in waiting)}
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: (entry.name.startswith("."), entry.name))
        except NotADirectoryError:  # a link to a file
            continue
        except OSError as error:
            search.problems.append(f"{folder}: {error.strerror}; any skill in it is left out")
            fruitful.add(top)
            continue
        if _take(folder, real, [entry.name for entry in entries], search):
            fruitful.add(top)
            # What lies inside a skill is its own business, but a stray file must not hide the home's skills.
            if not (own and top == "."):
                continue
        for entry in entries:
            if entry.name not in _NOT_SEARCHED and (entry.is_symlink() or entry.is_dir()):
                search.looked_at.append(entry.path)
                target = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, entry.name)
                waiting.append((entry.path, target, entry.name if top == "." else top))
    return fruitful


def _take(folder: str, real: str, names: list[str], search: Search) -> bool:
    """Whether the folder is a skill, or was meant as one."""
    if not (file := next((name for name in names if name.lower() == "skill.md"), None)):  # capitals sort first
        if nearly := next(filter(_NEARLY.fullmatch, names), None):
            search.problems.append(f"{folder}/{nearly} is not read; rename it to SKILL.md")
        return bool(nearly)
    search.looked_at.append(os.path.join(folder, file))
    if printable(path := os.path.join(real, file)) != path or "\n" in path:
        search.problems.append(f"{path!r}: a model could not spell this path; rename the folder")
    else:
        search.skills.append((one_line(os.path.basename(os.path.normpath(folder)), 255), path))
    return True
