"""The user's time zone. These functions may block."""

import contextlib
import os
import time
from collections.abc import Mapping
from datetime import tzinfo

from roost.core import timing
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec


def zone_name(environ: Mapping[str, str]) -> str:
    """Returns the name of the zone in TZ, else of the machine's, else UTC."""
    for candidate in (environ.get("TZ", "").lstrip(":"), os.path.realpath("/etc/localtime"), _debian_zone()):
        with contextlib.suppress(RoostError):
            timing.zone(name := candidate.rpartition("zoneinfo/")[2])
            return name
    return "UTC"


def zone_name_for(resolved: ResolvedSpec) -> str:
    return zone_name(resolved.environ | resolved.spec.env)


def zone_for(resolved: ResolvedSpec) -> tzinfo | None:
    """Returns the agent's time zone, or None if it uses the machine's."""
    environ = resolved.environ | resolved.spec.env
    return timing.zone(zone_name(environ)) if "TZ" in environ else None


def stamp(resolved: ResolvedSpec, chat: str, origin: str | None = None) -> str:
    """Returns the line of time and chat that follows each message. In the system prompt it would spoil every cache."""
    return f"[{timing.shown(time.time(), zone_for(resolved))} · chat {chat}{f' · {origin}' if origin else ''}]"


def _debian_zone() -> str:
    try:
        with open("/etc/timezone") as file:
            return file.readline().strip()
    except (OSError, ValueError):
        return ""
