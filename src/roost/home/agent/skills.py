"""Finds an agent's skills, which are folders with a SKILL.md. These functions block."""

import contextlib
import filecmp
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import printable
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.skill_folders import search_for_skills
from roost.home.files import read_text

_OWN_PLACES = 2  # the home's and the data directory's come first, and need not exist


class Skill(NamedTuple):
    """A skill, as it is listed for the model."""

    name: str
    description: str  # in one line
    path: str  # of its SKILL.md, in a directory whose path has no symlink left in it


def find_skills(places: Sequence[str], last_good: LastGoodCopy) -> list[Skill]:
    """Returns the skills in these places, sorted by name. A later place wins a clash. Problems become warnings."""

    def warn(problem: str) -> None:
        last_good.warnings.append(printable(problem))

    skills: dict[str, Skill] = {}
    seen: set[str] = set()
    # Backwards, so that it is the global skills that the limit leaves out.
    for index, place in reversed(list(enumerate(places))):
        here: dict[str, Skill] = {}
        search = search_for_skills(place, own=index < _OWN_PLACES)
        for folder, path in search.skills:
            described = None if path in seen else last_good.load(path, describe_skill)
            seen.add(path)
            if not described:
                continue
            name, description = described
            skill = Skill(name or folder, description, path)
            if first := here.get(skill.name):
                if not _are_copies(first.path, path):  # a collection may have one for each tool
                    warn(f"{path}: {first.path} is also named {skill.name}; this one is left out")
            elif skill.name in skills or len(here.keys() | skills.keys()) < limits.SKILLS:
                here[skill.name] = skill
            else:
                warn(f"{place}: an agent may have {limits.SKILLS} skills; those from {folder} on are left out")
                break
        for problem in search.problems:
            warn(problem)
        skills = here | skills
    return sorted(skills.values())


def paths_read_for(places: Sequence[str]) -> list[str]:
    """Returns every path through which someone could change what `find_skills` reads."""
    searches = (search_for_skills(place, own=index < _OWN_PLACES) for index, place in enumerate(places))
    return [*places, *(path for search in searches for path in search.looked_at)]


def check_skills(places: Sequence[str]) -> None:
    """Raises RoostError unless each place that a spec names gives a skill that works."""
    names: set[str] = set()
    for place in places:
        skills, problems, _ = search_for_skills(place, own=False)
        working = []
        for folder, path in skills:
            try:
                working.append(describe_skill(read_text(path))[0] or folder)
            except ValueError as error:
                problems.append(f"{path}: {error}")
        if problems and not working:
            _refuse(problems[0])
        names.update(working)
        if len(names) > limits.SKILLS:
            _refuse(f"{place}: an agent may have {limits.SKILLS} skills; name fewer")


def _are_copies(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return filecmp.cmp(one, other, shallow=False)
    return False


def _refuse(problem: str) -> NoReturn:
    raise RoostError("invalid_input", f"skills: {printable(problem)}") from None


def describe_skill(text: str) -> tuple[str, str]:
    """Returns the name and the description in a SKILL.md. Raises ValueError."""
    from roost.config.skill_file import describe  # and PyYAML with it

    return describe(text)
