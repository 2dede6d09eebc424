"""Names of keys, as `roost keys` and profiles spell them."""

import re
from collections.abc import Iterable

from roost.core.errors import RoostError

_CURSOR_KEYS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "esc": "\x1b",
    "escape": "\x1b",
    "space": " ",
    "backspace": "\x7f",
    "shift-tab": "\x1b[Z",
    "delete": "\x1b[3~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
}


def key_bytes(name: str, *, application_cursor: bool = False) -> bytes | None:
    """What a terminal sends for the key of this name, or None if it names none."""
    name = name.lower()
    if name in _CURSOR_KEYS:
        return (("\x1bO" if application_cursor else "\x1b[") + _CURSOR_KEYS[name]).encode()
    if control := re.fullmatch(r"(?:c|ctrl)[-+]([a-z@\[\\\]^_])", name):
        return bytes([ord(control[1]) & 0x1F])
    return _KEYS[name].encode() if name in _KEYS else None


def check_key_names(names: Iterable[str]) -> None:
    for name in names:
        if len(name) != 1 and key_bytes(name) is None:
            known = ", ".join([*_KEYS, *_CURSOR_KEYS])
            raise RoostError(
                "invalid_input", f"{name[:40]!r} is not a key; use one character, ctrl-X, or one of {known}"
            )
