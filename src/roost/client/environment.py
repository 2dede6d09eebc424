"""What a command does differently when ROOST_URL or ROOST_TOKEN is set."""

import os
from typing import Any

from roost.client.blocking import Fleet
from roost.home.layout import Home


def is_remote() -> bool:
    return bool(os.environ.get("ROOST_URL"))


def is_down() -> bool:
    """Whether `roost down` is known to be why there is no supervisor."""
    return not is_remote() and Home.of(os.environ).is_down()


def shell_defaults(**more: Any) -> dict[str, Any]:
    """Return the spec fields that a new agent takes from this shell. On another machine it gets its own directory."""
    if not is_remote():
        return {"dir": ".", **more}
    return {"group": group} if (group := os.environ.get("ROOST_GROUP")) else {}


def may_read(fleet: Fleet) -> bool:
    """Whether the token in use can read more than receipts."""
    return not os.environ.get("ROOST_TOKEN") or fleet.whoami().scope != "send"
