"""Parses OSC 7501, the escape sequence by which a program writes its own state into its terminal."""

import base64
import binascii
from typing import NamedTuple

from roost.core.reports import clean
from roost.core.state import Reason, State

PROBE = "7501;?"
PROBE_ANSWER = b"\x1b]7501;?\x1b\\"

_STATES: dict[str, State] = {
    "idle": "idle",
    "working": "working",
    "blocked": "blocked",
    "done": "done",
    "error": "done",
}
_REASONS: dict[str, Reason] = {"permission": "approval", "question": "question", "auth": "authentication"}


class Status(NamedTuple):
    """The state that a program has announced."""

    state: State | None  # None: the program withdraws what it said
    reason: Reason | None = None
    message: str | None = None
    failed: bool = False


def parse_status(command: str) -> Status | None:
    number, _, rest = command.partition(";")
    fields = dict(pair.partition("=")[::2] for pair in rest.split(":"))
    word = fields.get("state")
    if number != "7501" or (word not in _STATES and word != "clear"):
        return None
    try:
        message = base64.b64decode(fields.get("msg", "") + "==").decode(errors="replace")
    except (binascii.Error, ValueError):
        message = ""
    reason = _REASONS.get(fields.get("kind", ""), "unknown") if word == "blocked" else None
    return Status(_STATES.get(word or ""), reason, clean(message, 2000) or None, word == "error")
