"""The last working version of each file that configures an agent, so that a bad edit takes nothing away."""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from roost.home.files import read_text
from roost.system.disk import write_whole

T = TypeVar("T")


class LastGoodCopy:
    """Keeps copies of one agent's config files, and collects warnings about broken ones.

    Its methods block. A copy may hold whatever secret its original does, so only the user can read it.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.warnings: list[str] = []

    def load(self, path: str, parse: Callable[[str], T]) -> T | None:
        """Parses the file, or else its last version that parsed. `parse` raises ValueError, naming the line."""
        try:
            parsed = parse(text := read_text(path))
        except ValueError as error:
            return self.fall_back(path, str(error), parse)
        self.keep(path, text)
        return parsed

    def fall_back(self, path: str, problem: str, parse: Callable[[str], T]) -> T | None:
        """Warns of the problem, and returns the file's last working version, parsed, if there is one."""
        with contextlib.suppress(ValueError):
            if (text := self.recall(path)) is not None:
                parsed = parse(text)
                self.warnings.append(f"{path}: {problem}; its last working version is used")
                return parsed
        self.warnings.append(f"{path}: {problem}; it is left out")
        return None

    def recall(self, path: str) -> str | None:
        try:
            return self._copy_of(path).read_text("utf-8")
        except (OSError, ValueError):
            return None

    def keep(self, path: str, text: str) -> None:
        if text != self.recall(path):
            with contextlib.suppress(OSError):  # the original works, which is what matters now
                os.makedirs(self._directory, mode=0o700, exist_ok=True)
                write_whole(self._copy_of(path), text.encode(), synced=False)

    def _copy_of(self, path: str) -> Path:
        return Path(self._directory, f"{zlib.crc32(os.fsencode(path)):08x}-{os.path.basename(path)[-100:]}")
