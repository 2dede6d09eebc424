"""Connects the user's terminal to an agent's, and restores it afterwards."""

import asyncio
import contextlib
import os
import re
import select
import signal
import termios
import tty
from collections.abc import Iterator

from roost.client.fleet import AsyncFleet
from roost.client.terminal import AttachedTerminal
from roost.core import limits
from roost.core.terminal import RESET_MODES

# Ctrl-], also as the kitty and xterm keyboard protocols spell it.
_DETACH = re.compile(rb"\x1d|\x1b\[93(?::\d*)*;(?:5|69|133|197)(?::1)?u|\x1b\[27;5;93~")
_RESET_COLOURS = b"".join(b"\x1b]%d\x1b\\" % command for command in (104, 110, 111, 112))


def attach_to(name: str) -> str:
    """Attach to an agent's terminal until the user detaches or the program ends, and return the reason."""
    with _raw_terminal():
        return asyncio.run(_relay(name))


async def _relay(name: str) -> str:
    def leave(why: str) -> None:
        loop.remove_reader(0)
        if not left.done():
            left.set_result(why)

    def read_keyboard() -> None:
        try:
            data = os.read(0, 65536)
        except OSError:
            data = b""
        typed, *after = _DETACH.split(data, maxsplit=1)
        if typed:
            attachment.type(typed)
        if after or not data:
            loop.call_later(0.05 if typed else 0, leave, "it goes on running")

    loop = asyncio.get_running_loop()
    left: asyncio.Future[str] = loop.create_future()
    attachment = AttachedTerminal(AsyncFleet(), name, _size)
    loop.add_reader(0, read_keyboard)
    loop.add_signal_handler(signal.SIGWINCH, attachment.resized)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(number, leave, "it goes on running")
    either: list[asyncio.Future[str]] = [left, asyncio.create_task(attachment.run(_show))]
    done, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    return done.pop().result()


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(1)
    return min(columns or 80, limits.TERMINAL_CELLS), min(rows or 24, limits.TERMINAL_CELLS)


def _show(data: bytes) -> None:
    while data:
        select.select([], [1], [])
        data = data[os.write(1, data) :]


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    """Put the terminal in raw mode on the alternate screen, and restore it afterwards."""
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    _show(b"\x1b[22;0t\x1b[?1049h")  # keep the title and the screen
    try:
        yield
    finally:
        with contextlib.suppress(OSError, termios.error):  # the terminal may be gone
            _show(RESET_MODES + _RESET_COLOURS + b"\x1b[?1049l\x1b[23;0t")
            termios.tcsetattr(0, termios.TCSAFLUSH, settings)
