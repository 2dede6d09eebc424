"""Skills: folders with a SKILL.md. These functions block."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import one_line, printable
from roost.home.files import read_text
from roost.home.kept import Kept

_OWN_PLACES = 2  # the home's and the data directory's come first, and need not exist


class Skill(NamedTuple):
    name: str
    description: str  # in one line
    path: str  # of its SKILL.md, in a directory whose path has no symlink left in it


def find_skills(places: Sequence[str], kept: Kept) -> list[Skill]:
    """By name. Each place is a skill or a folder of them, and a later one wins a clash. Problems go to `kept`."""

    def warn(problem: str) -> None:
        kept.warnings.append(printable(problem))

    skills: dict[str, Skill] = {}
    seen: set[str] = set()
    # Backwards, so that it is the global skills that the limit leaves out.
    for index, place in reversed(list(enumerate(places))):
        here: dict[str, Skill] = {}
        for folder, path in _skill_files(place, warn, own=index < _OWN_PLACES):
            if path in seen:
                continue
            if len(seen) == limits.SKILLS:
                warn(f"{place}: an agent may have {limits.SKILLS} skills; those from {folder} on are left out")
                break
            seen.add(path)
            if described := kept.load(path, _describe):
                skill = Skill(described[0] or folder, described[1], path)
                if (first := here.setdefault(skill.name, skill)) is not skill:
                    warn(f"{path}: {first.path} is also named {skill.name}; this one is left out")
        skills = here | skills
    return sorted(skills.values())


def check_skills(places: Sequence[str]) -> None:
    """For the places that a spec names. Raises RoostError."""
    seen: set[str] = set()
    for place in places:
        for _, path in _skill_files(place, _refuse, own=False):
            seen.add(path)
            if len(seen) > limits.SKILLS:
                _refuse(f"{place}: an agent may have {limits.SKILLS} skills; name fewer")
            try:
                _describe(read_text(path))
            except ValueError as error:
                _refuse(f"{path}: {error}")


def _refuse(problem: str) -> NoReturn:
    raise RoostError("invalid_input", f"skills: {printable(problem)}") from None


def _describe(text: str) -> tuple[str, str]:
    from roost.core.skill_file import describe  # and PyYAML with it

    return describe(text)


def _skill_files(place: str, report: Callable[[str], None], *, own: bool) -> Iterator[tuple[str, str]]:
    """The name of each skill's folder, and the path of its file."""
    if os.path.basename(place).lower() == "skill.md" and os.path.isfile(place):
        place = os.path.dirname(place)
    try:
        names = sorted(os.listdir(place))
    except OSError as error:
        if not (own and isinstance(error, FileNotFoundError)):
            report(f"{place[:500]}: {error.strerror}; it should be a skill's folder, or a folder of them")
        return
    folders = [place]
    # What lies inside a skill is its own business, but a stray file must not hide the home's skills.
    if own or not _file_among(names):
        folders += [os.path.join(place, name) for name in names if not name.startswith(".")]
    found = False
    for folder in folders:
        try:
            file = _file_among(names if folder == place else os.listdir(folder))
        except (NotADirectoryError, FileNotFoundError):
            continue
        except OSError as error:
            report(f"{folder}: {error.strerror}")
            continue
        if file:
            found = True
            path = os.path.join(os.path.realpath(folder), file)
            if printable(path) != path or "\n" in path:
                report(f"{path!r}: a model could not spell this path; rename the folder")
            else:
                yield one_line(os.path.basename(os.path.normpath(folder)), 255), path
    if not (found or own):
        report(f"{place}: there is no SKILL.md in it, or in any folder directly inside it")


def _file_among(names: list[str]) -> str | None:
    return min((name for name in names if name.lower() == "skill.md"), default=None)  # capitals sort first
