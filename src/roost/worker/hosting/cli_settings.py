"""Reads a coding CLI's own settings, which may be missing or malformed. It blocks."""

import json
import os
import stat
from collections.abc import Callable

from roost.core import limits

_FILE_BYTES = 16 * limits.MIB  # Claude Code keeps a record of every project in one file


def read_settings(path: str, parse: Callable[[str], object] = json.loads) -> object:
    """Return a file's content, or None if it is missing, too large, malformed or not a regular file."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_size > _FILE_BYTES:
                return None
            return parse(file.read(found.st_size).decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        return None


def value_at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
