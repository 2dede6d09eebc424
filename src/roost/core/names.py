"""Ids, and the names that people give to agents and chats."""

import os
import re
import unicodedata

from roost.core import limits
from roost.core.errors import RoostError

MAIN_CHAT = "main"
SLUG_CHARS = 24

NAME_PATTERN = rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{limits.NAME_CHARS - 1}}}"
_NAME = re.compile(NAME_PATTERN)


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(7).hex()}"


def container_name(agent_id: str, incarnation: str) -> str:
    return f"roost-{agent_id}-{incarnation}"


def pod_name(agent_id: str) -> str:
    """Name an agent's pod and volume claim. The name never changes, so the cluster itself refuses a second pod."""
    return f"roost-{agent_id.replace('_', '-')}"


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise RoostError(
            "invalid_input",
            f"{name[:80]!r} is not a valid name; use 1 to {limits.NAME_CHARS} letters, digits, '_', '.' or '-', "
            "starting with a letter or digit",
        )


def check_label(what: str, label: str) -> None:
    if not (0 < len(label) <= limits.LABEL_CHARS and label.isprintable()):
        raise RoostError("invalid_input", f"a {what} must be 1 to {limits.LABEL_CHARS} printable characters")


def name_after(task: str) -> str:
    """A likely unused name: the first words of the task and a random suffix."""
    plain = unicodedata.normalize("NFKD", task[:200]).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall(r"[a-z0-9]+", plain))
    if len(slug) > SLUG_CHARS:
        slug = slug[: SLUG_CHARS + 1].rpartition("-")[0] or slug[:SLUG_CHARS]
    return f"{slug or 'agent'}-{os.urandom(2).hex()}"


def split_turn(name: str, turn: int | None) -> tuple[str, int | None]:
    """Reads NAME@TURN. `turn` is the one that was given apart from the name, if any."""
    agent, at, number = name.partition("@")
    if not at:
        return name, turn
    if not (number.isascii() and number.isdigit() and len(number) < 10):
        raise RoostError("invalid_input", f"{name[:80]!r} names no turn; write it like {agent[:63]}@2")
    if turn not in (None, int(number)):
        raise RoostError("invalid_input", f"{name} and turn {turn} are two turns; give one of them")
    return agent, int(number)


def heartbeat_id(agent_id: str) -> str:
    """The id of the schedule that an agent's `heartbeat` gives it."""
    return f"c_{agent_id.partition('_')[2]}"
