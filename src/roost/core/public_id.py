"""Parses and orders the ids of blueprints."""

import re
from dataclasses import dataclass
from functools import total_ordering
from typing import Self

from roost.core.errors import RoostError

LATEST = "latest"

_WORD = r"[a-z0-9_][a-z0-9_-]{0,62}"
_NUMBER = r"(?:0|[1-9][0-9]{0,8})"
_ID = rf"{_WORD}/{_WORD}:(?:{LATEST}|{_NUMBER}(?:\.{_NUMBER}){{0,2}}(?:-[a-z0-9][a-z0-9.-]{{0,62}})?)"


class MalformedId(RoostError, ValueError):
    """Raised for text that is not a blueprint's id."""


@total_ordering
@dataclass(frozen=True)
class PublicId:
    """A blueprint's id, `author/name:version`, in lower case. Versions sort by number, and `latest` comes last."""

    author: str
    name: str
    version: str = LATEST

    def __post_init__(self) -> None:
        parts = {part: getattr(self, part) for part in ("author", "name", "version")}
        if not (all(isinstance(text, str) for text in parts.values()) and re.fullmatch(_ID, str(self), re.I | re.A)):
            raise _malformed(str(self))
        for part, text in parts.items():
            object.__setattr__(self, part, text.lower())

    @classmethod
    def from_str(cls, text: str) -> Self:
        """With no version, it stands for the latest."""
        if not (isinstance(text, str) and is_id(text)):
            raise _malformed(str(text))
        return cls(*re.split("[/:]", text))

    @property
    def package(self) -> str:
        """`author/name`"""
        return f"{self.author}/{self.name}"

    def covers(self, other: "PublicId") -> bool:
        return self.package == other.package and self.version in (LATEST, other.version)

    def __str__(self) -> str:
        return f"{self.author}/{self.name}:{self.version}"

    def __lt__(self, other: object) -> bool:
        return self._rank() < other._rank() if isinstance(other, PublicId) else NotImplemented

    def _rank(self) -> tuple[object, ...]:
        release, _, preview = self.version.partition("-")
        numbers = [] if release == LATEST else [*map(int, release.split(".")), 0, 0][:3]
        stage = [(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in preview.split(".")]
        return self.author, self.name, release == LATEST, numbers, not preview, stage, self.version


def is_id(text: str) -> bool:
    return bool(re.fullmatch(_ID, text if ":" in text else f"{text}:{LATEST}", re.I | re.A))


def _malformed(text: str) -> MalformedId:
    advice = "write author/name:version, such as acme/coder:1.0.0, with letters, digits, '_' and '-' in the names"
    return MalformedId("invalid_input", f"{text[:200]!r} is not the id of a blueprint; {advice}")
