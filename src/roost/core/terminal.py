"""Escape sequences for terminals: named keys, and the reset after a full-screen program."""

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
    "ctrl-space": "\0",
}
_NUMBERED_KEYS = {"insert": 2, "delete": 3, "pageup": 5, "pagedown": 6}
_FUNCTION_KEYS = {"f1": "P", "f2": "Q", "f3": "R", "f4": "S"}
_NUMBERED_FUNCTION_KEYS = {f"f{key}": code for key, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)}
_MODIFIERS = {"shift": 1, "alt": 2, "ctrl": 4, "c": 4}


def key_bytes(name: str, *, application_cursor: bool = False) -> bytes | None:
    """Return the bytes that a terminal sends for the named key, or None if there is no such key."""
    if not (parts := re.fullmatch(r"((?:(?:shift|alt|ctrl|c)[-+]){0,3})(.{1,9})", name, re.IGNORECASE | re.ASCII)):
        return None
    held = sum({_MODIFIERS[word] for word in re.findall("[a-z]+", parts[1].lower())})  # a bit mask
    key = parts[2].lower()
    modifiers = f";{held + 1}" if held else ""
    if final_byte := _CURSOR_KEYS.get(key) or _FUNCTION_KEYS.get(key):
        alone = "O" if application_cursor or key in _FUNCTION_KEYS else "["
        return f"\x1b{'[1' + modifiers if held else alone}{final_byte}".encode()
    if number := _NUMBERED_KEYS.get(key) or _NUMBERED_FUNCTION_KEYS.get(key):
        return f"\x1b[{number}{modifiers}~".encode()
    alt, shift, ctrl = (held & _MODIFIERS[word] for word in ("alt", "shift", "ctrl"))
    full_name = ("ctrl-" if ctrl else "") + ("shift-" if shift else "") + key
    if ctrl and re.fullmatch(r"[a-z@\[\\\]^_]", key):
        sent = chr(ord(key) & 0x1F)
    elif alt and not ctrl and len(key) == 1:
        sent = parts[2].upper() if shift else parts[2]
    elif full_name in _KEYS:
        sent = _KEYS[full_name]
    else:
        return None
    return ("\x1b" + sent if alt else sent).encode(errors="replace")


def check_key_names(names: Iterable[str]) -> None:
    for name in names:
        if len(name) != 1 and key_bytes(name) is None:
            known = ", ".join([*_KEYS, *_NUMBERED_KEYS, *_CURSOR_KEYS])
            raise RoostError(
                "invalid_input",
                f"{name[:40]!r} is not a key; use one character, ctrl-X, alt-X, f1 to f12, or one of {known}",
            )


_MODES_TO_RESET = (1, 5, 6, 9, 69, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048)

RESET_MODES = (
    b"\x18"  # ends any sequence that was cut short
    + b"".join(b"\x1b[?%dl" % mode for mode in _MODES_TO_RESET)
    + b"\x1b[?7h\x1b[?25h\x1b[4l\x1b[r\x1b[0m\x1b[0 q\x1b(B\x0f\x1b>"  # wrap, cursor, margins, style, charset, keypad
    + b"\x1b[<99u\x1b[=0u\x1b[>4m"  # the kitty and xterm keyboard protocols
)
