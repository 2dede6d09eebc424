"""Puts back whatever a full-screen program may have switched on in a terminal."""

_OFF = (1, 5, 6, 9, 69, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048)

RESET_MODES = (
    b"\x18"  # ends any sequence that was cut short
    + b"".join(b"\x1b[?%dl" % mode for mode in _OFF)
    + b"\x1b[?7h\x1b[?25h\x1b[4l\x1b[r\x1b[0m\x1b[0 q\x1b(B\x0f\x1b>"  # wrap, cursor, margins, style, charset, keypad
    + b"\x1b[<99u\x1b[=0u\x1b[>4m"  # the kitty and xterm keyboard protocols
)
