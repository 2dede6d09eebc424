"""Screens in colour: checking what a worker has drawn, and following it."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.keys import key_bytes
from roost.core.names import new_id
from roost.core.text import inert
from roost.core.views import Run, Screen
from roost.link.hosting import Entered, Leave, View, Watch
from roost.supervisor.hosted.program import Guest
from roost.supervisor.masking.exits import covered_screen

_FRAME_S = 1 / 25
_BYTES_A_SECOND = 2 * limits.MIB  # so that huge screens come less often
_AFTER_ESCAPE_S = 0.05  # or the next key would be taken for one pressed with Alt
_RGB = re.compile("#[0-9a-f]{6}")
_SENSELESS = (
    f"the agent's worker sent a screen that is malformed, or over the limit of {limits.in_units(limits.SCREEN_BYTES)}; "
    "`roost stop` and `start` replace it"
)


async def styled_screen(guest: Guest, *, scrollback: bool = False) -> Screen:
    drawn = (await guest.ask("screen", {"scrollback": scrollback, "styled": True})).get("styled")
    if not isinstance(drawn, bytes):
        raise RoostError(
            "conflict", "the agent's worker is too old to draw in colour; `roost stop` and `start` replace it"
        )
    return await asyncio.to_thread(covered_screen, _checked(drawn), guest.secrets)


def why_ended(guest: Guest) -> str:
    return "the agent's worker has ended" if guest.gone else "the program has exited"


class Watcher:
    """One person who is sent whole screens. The next is asked for only once they have taken the last."""

    def __init__(self, guest: Guest | None, why_none: str) -> None:
        self._guest = guest
        self._why_none = why_none
        self._id = new_id("v")
        self._size: View | None = None
        self._understood = asyncio.Event()  # an older worker would drop the link at the first frame
        self._drawn: bytes | None = None
        self._arrived = False

    async def screens(self) -> AsyncGenerator[Screen | str, None]:
        """The last item is the reason that there are no more."""
        if not (guest := self._guest):
            yield self._why_none
            return
        try:
            yield (last := await styled_screen(guest))
            with self._attached(guest):
                while True:
                    if drawn := await self._next(guest):
                        await guest.learn_project()
                        screen = await asyncio.to_thread(covered_screen, _checked(drawn), guest.secrets)
                    elif guest.gone or _has_exited(guest):
                        break
                    else:
                        continue
                    if screen != last:
                        yield (last := screen)
                    await asyncio.sleep(max(_FRAME_S, len(drawn) / _BYTES_A_SECOND))
            if not guest.gone and (screen := await styled_screen(guest)) != last:
                yield screen
            yield why_ended(guest)
        except RoostError as error:
            yield why_ended(guest) if guest.gone else error.message

    async def enter(self, text: str, paste: str, keys: Sequence[str]) -> None:
        if text or paste:
            await self._send(Entered(text=text, paste=paste))
        for key in keys:
            if (encoded := key_bytes(key)) or len(key) == 1:
                await self._send(Entered(key=key))
                await asyncio.sleep(_AFTER_ESCAPE_S if encoded == b"\x1b" else 0)

    async def resize(self, columns: int, rows: int) -> None:
        self._size = View(self._id, columns, rows, styled=True)
        await self._send(self._size)

    async def _send(self, frame: Entered | View) -> None:
        await self._understood.wait()
        if self._guest and self._id in self._guest.viewers:
            self._guest.handle.send(frame)

    @contextlib.contextmanager
    def _attached(self, guest: Guest) -> Iterator[None]:
        def take(drawn: bytes | None) -> None:
            if drawn is None and self._size:  # the link was lost, and all viewers with it
                guest.handle.send(self._size)
            self._drawn, self._arrived = drawn, True
            guest.notify()

        guest.viewers[self._id] = take
        self._understood.set()
        try:
            yield
        finally:
            del guest.viewers[self._id]
            guest.handle.send(Leave(self._id))

    async def _next(self, guest: Guest) -> bytes | None:
        self._drawn, self._arrived = None, False
        guest.handle.send(Watch(self._id))
        await guest.until(lambda: self._arrived or _has_exited(guest))
        return self._drawn


def _has_exited(guest: Guest) -> bool:
    return bool(guest.standing and not guest.standing.running)


def _checked(drawn: bytes) -> Screen:
    # Counted before anything is built. A run begins so, and inside a string the quotes would be escaped.
    if len(drawn) > limits.SCREEN_BYTES or drawn.count(b'{"text"') > limits.SCREEN_RUNS + 1:
        raise RoostError("unavailable", _SENSELESS)
    try:
        screen = msgspec.json.decode(drawn, type=Screen)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise RoostError("unavailable", _SENSELESS) from None
    lines, (column, row) = screen.lines or [], screen.cursor
    if not (
        0 <= column < screen.columns <= limits.TERMINAL_CELLS
        and 0 <= row < screen.rows <= limits.TERMINAL_CELLS
        and screen.rows <= len(lines) <= limits.SCREEN_LINES
        and sum(map(len, lines)) <= limits.SCREEN_RUNS
        and all(sum(run.cells or len(run.text) for run in line) <= screen.columns for line in lines)
    ):
        raise RoostError("unavailable", _SENSELESS)
    lines = [[_harmless(run) for run in line] for line in lines]
    text = "\n".join("".join(run.text for run in line).rstrip() for line in lines).rstrip()
    return replace(screen, text=text, title=inert(screen.title), lines=lines)


def _harmless(run: Run) -> Run:
    if any(isinstance(colour, str) and not _RGB.fullmatch(colour) for colour in (run.fg, run.bg)):
        raise RoostError("unavailable", _SENSELESS)
    if run.text.isprintable():
        return run
    text, cells = inert(run.text), run.cells or len(run.text)
    return replace(run, text=text, cells=None if cells == len(text) else cells)
