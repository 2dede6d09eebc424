"""Points an agent's commands at its own checkout, where their variables or an editable install name the user's.

No file is read here. What an environment has installed is dealt with inside the Python that loads it, and so inside the
agent's isolation: see `worker/startup/sitecustomize.py`.
"""

import os
from collections.abc import Mapping

from roost.core.paths import holds

_CHECKOUT, _ORIGIN = "ROOST_CHECKOUT", "ROOST_ORIGIN"
_STARTUP = os.path.join(os.path.dirname(os.path.dirname(__file__)), "worker", "startup")


def pointed_at(checkout: str, origin: str | None, env: Mapping[str, str], *, home: str) -> dict[str, str]:
    """`origin` is the user's checkout. Roost's `home` and a virtual environment may be in it, and are no part of it."""

    def with_its_own(entry: str) -> list[str]:
        apart = filter(None, (home, env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX")))
        if origin and holds(origin, entry) and not any(holds(place, entry) and place != origin for place in apart):
            return [checkout + entry.removeprefix(origin), entry]
        return [entry]

    pointed = {**env, _CHECKOUT: checkout, _ORIGIN: origin or ""}
    if "PATH" in env:
        pointed["PATH"] = ":".join(path for entry in env["PATH"].split(":") for path in with_its_own(entry))
    return pointed


def with_startup(env: dict[str, str]) -> dict[str, str]:
    """For a worker to call, since only it knows where Roost is installed in its container."""
    if _CHECKOUT not in env:
        return env
    return env | {"PYTHONPATH": ":".join(filter(None, (_STARTUP, env.get("PYTHONPATH"))))}
