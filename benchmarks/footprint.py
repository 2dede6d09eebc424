"""What a base install takes on disk."""

import tempfile
from functools import cache
from pathlib import Path

from benchmarks import install
from benchmarks.lineup import CACHE, Contestant
from benchmarks.stage import Stage


def base_install(stage: Stage) -> dict[str, float]:
    return _measured(stage.contestant)


@cache  # it is the same every time
def _measured(contestant: Contestant) -> dict[str, float]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        install.afresh(contestant, venv := Path(scratch, "venv"))
        entries = [path.lstat() for path in venv.rglob("*")]
        return {
            "disk": sum(entry.st_blocks * 512 for entry in entries) / 1e6,
            "bytes": sum(entry.st_size for entry in entries) / 1e6,
        }
