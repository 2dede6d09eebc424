"""Parses the name of a Python class in a spec: `module:Class` or `file.py:Class`."""

from typing import NamedTuple

from roost.core.errors import RoostError


class ClassName(NamedTuple):
    """A class's name, and the module or file that defines it."""

    source: str
    name: str

    @classmethod
    def parse(cls, program: str) -> "ClassName":
        source, _, name = program.rpartition(":")
        found = cls(source, name)
        is_module = all(part.isidentifier() for part in source.split("."))
        if not (name.isidentifier() and (found.is_file or is_module)) or "\0" in source:
            raise RoostError("invalid_input", f"program: {program[:200]!r} is neither file.py:Class nor module:Class")
        return found

    @property
    def is_file(self) -> bool:
        return self.source.lower().endswith(".py")

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"
