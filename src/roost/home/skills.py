"""Skills: folders with a SKILL.md. These functions block."""

from collections.abc import Sequence
from typing import NamedTuple

from roost.home.kept import Kept


class Skill(NamedTuple):
    name: str
    description: str  # in one line
    path: str  # of its SKILL.md, in a directory whose path has no symlink left in it


def find_skills(places: Sequence[str], kept: Kept) -> list[Skill]:
    """By name. Each place is a skill or a folder of them, and a later one wins a clash. Problems go to `kept`."""
    return []


def check_skills(places: Sequence[str]) -> None:
    """For the places that a spec names. Raises RoostError."""
