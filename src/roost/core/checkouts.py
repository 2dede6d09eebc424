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
    """Return `env` with a PATH that prefers `checkout` to `origin`, which is the user's checkout.

    Roost's `home` and a virtual environment may be inside `origin`, but do not count as part of it.
    """

    def entries_for(entry: str) -> list[str]:
        excluded = filter(None, (home, env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX")))
        if origin and holds(origin, entry) and not any(holds(place, entry) and place != origin for place in excluded):
            return [checkout + entry.removeprefix(origin), entry]
        return [entry]

    pointed = {**env, _CHECKOUT: checkout, _ORIGIN: origin or ""}
    if "PATH" in env:
        pointed["PATH"] = ":".join(path for entry in env["PATH"].split(":") for path in entries_for(entry))
    return pointed


def with_startup(env: dict[str, str]) -> dict[str, str]:
    """Add Roost's sitecustomize to PYTHONPATH. A worker calls this, as only it knows where Roost is in a container."""
    if _CHECKOUT not in env:
        return env
    return env | {"PYTHONPATH": ":".join(filter(None, (_STARTUP, env.get("PYTHONPATH"))))}
