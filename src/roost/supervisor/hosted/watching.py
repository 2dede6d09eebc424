"""Reads and follows a terminal's screen in colour, checking what the untrusted worker has drawn."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.terminal import key_bytes
from roost.core.text import inert
from roost.core.views import Run, Screen
from roost.link.hosting import Entered, Leave, View, Watch
from roost.supervisor.hosted.program import HostedProgram
from roost.supervisor.masking.exits import covered_screen

_FRAME_S = 1 / 25
_BYTES_A_SECOND = 2 * limits.MIB  # so that huge screens come less often
_AFTER_ESCAPE_S = 0.05  # or the next key would be taken for one pressed with Alt
_RGB = re.compile("#[0-9a-f]{6}")
_MALFORMED = (
    f"the agent's worker sent a screen that is malformed, or over the limit of {limits.in_units(limits.SCREEN_BYTES)}; "
    "`roost stop` and `start` replace it"
)


async def styled_screen(program: HostedProgram, *, scrollback: bool = False) -> Screen:
    """Asks the worker for its screen in colour, and returns it checked and masked."""
    drawn = (await program.ask("screen", {"scrollback": scrollback, "styled": True})).get("styled")
    if not isinstance(drawn, bytes):
        raise RoostError("unavailable", _MALFORMED)
    return await asyncio.to_thread(covered_screen, _checked(drawn), program.secrets)


def why_ended(program: HostedProgram) -> str:
    return "the agent's worker has ended" if program.gone else "the program has exited"


class ScreenWatcher:
    """Sends one person whole screens. It asks for the next only once they have taken the last."""

    def __init__(self, program: HostedProgram | None, why_none: str) -> None:
        self._program = program
        self._why_none = why_none
        self._id = new_id("v")
        self._size: View | None = None
        self._is_attached = asyncio.Event()  # input waits for this, or it would be dropped
        self._drawn: bytes | None = None
        self._arrived = False

    async def screens(self) -> AsyncGenerator[Screen | str, None]:
        """Yields each new screen, and last the reason that there are no more."""
        if not (program := self._program):
            yield self._why_none
            return
        try:
            yield (last := await styled_screen(program))
            with self._attached(program):
                while True:
                    if drawn := await self._next(program):
                        await program.learn_project()
                        screen = await asyncio.to_thread(covered_screen, _checked(drawn), program.secrets)
                    elif program.gone or _has_exited(program):
                        break
                    else:
                        continue
                    if screen != last:
                        yield (last := screen)
                    await asyncio.sleep(max(_FRAME_S, len(drawn) / _BYTES_A_SECOND))
            if not program.gone and (screen := await styled_screen(program)) != last:
                yield screen
            yield why_ended(program)
        except RoostError as error:
            yield why_ended(program) if program.gone else error.message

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
        await self._is_attached.wait()
        if self._program and self._id in self._program.viewers:
            self._program.handle.send(frame)

    @contextlib.contextmanager
    def _attached(self, program: HostedProgram) -> Iterator[None]:
        def take(drawn: bytes | None) -> None:
            if drawn is None and self._size:  # the link was lost, and all viewers with it
                program.handle.send(self._size)
            self._drawn, self._arrived = drawn, True
            program.notify()

        program.viewers[self._id] = take
        self._is_attached.set()
        try:
            yield
        finally:
            del program.viewers[self._id]
            program.handle.send(Leave(self._id))

    async def _next(self, program: HostedProgram) -> bytes | None:
        self._drawn, self._arrived = None, False
        program.handle.send(Watch(self._id))
        await program.until(lambda: self._arrived or _has_exited(program))
        return self._drawn


def _has_exited(program: HostedProgram) -> bool:
    return bool(program.status and not program.status.running)


def _checked(drawn: bytes) -> Screen:
    # Counted before anything is built. A run begins so, and inside a string the quotes would be escaped.
    if len(drawn) > limits.SCREEN_BYTES or drawn.count(b'{"text"') > limits.SCREEN_RUNS + 1:
        raise RoostError("unavailable", _MALFORMED)
    try:
        screen = msgspec.json.decode(drawn, type=Screen)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise RoostError("unavailable", _MALFORMED) from None
    lines, (column, row) = screen.lines or [], screen.cursor
    if not (
        0 <= column < screen.columns <= limits.TERMINAL_CELLS
        and 0 <= row < screen.rows <= limits.TERMINAL_CELLS
        and screen.rows <= len(lines) <= limits.SCREEN_LINES
        and sum(map(len, lines)) <= limits.SCREEN_RUNS
        and all(sum(run.cells or len(run.text) for run in line) <= screen.columns for line in lines)
    ):
        raise RoostError("unavailable", _MALFORMED)
    lines = [[_sanitized(run) for run in line] for line in lines]
    text = "\n".join("".join(run.text for run in line).rstrip() for line in lines).rstrip()
    return replace(screen, text=text, title=inert(screen.title), lines=lines)


def _sanitized(run: Run) -> Run:
    if any(isinstance(colour, str) and not _RGB.fullmatch(colour) for colour in (run.fg, run.bg)):
        raise RoostError("unavailable", _MALFORMED)
    if run.text.isprintable():
        return run
    text, cells = inert(run.text), run.cells or len(run.text)
    return replace(run, text=text, cells=None if cells == len(text) else cells)
