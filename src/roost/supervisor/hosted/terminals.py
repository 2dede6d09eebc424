"""What people and scripts do with an agent's terminal: look, type, attach, and report its state."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.reports import check_report
from roost.core.views import Screen
from roost.credentials.redactor import Redactor
from roost.link.hosting import Leave, Typed, View
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.hosted.program import HostedProgram
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.hosted.watching import ScreenWatcher, styled_screen, why_ended
from roost.supervisor.log import lookup
from roost.supervisor.masking.exits import check_unlocked, covered_screen


class Viewer:
    """One attached person. If they fall behind, they are sent the current screen instead of all the output."""

    def __init__(self, program: HostedProgram, columns: int, rows: int) -> None:
        self._program = program
        self._view = View(new_id("v"), columns, rows)
        self._pending = bytearray()
        self._behind = True
        self._arrived = asyncio.Event()

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        self._program.viewers[self._view.viewer] = self._take
        try:
            yield
        finally:
            del self._program.viewers[self._view.viewer]
            self._program.handle.send(Leave(self._view.viewer))

    async def output(self) -> bytes:
        while not self._pending:
            if self._behind:
                self._behind = False
                self._program.handle.send(self._view)
            self._arrived.clear()
            await self._arrived.wait()
        data = bytes(self._pending)
        self._pending.clear()
        return data

    async def ended(self) -> str:
        program = self._program
        await program.until(lambda: program.status and not program.status.running)
        return why_ended(program)

    def type(self, data: bytes) -> None:
        self._program.handle.send(Typed(self._view.viewer, data))

    def resize(self, columns: int, rows: int) -> None:
        self._view = View(self._view.viewer, columns, rows)
        self._program.handle.send(self._view)

    def _take(self, data: bytes | None) -> None:
        if data is None or len(self._pending) > limits.VIEWER_BACKLOG_BYTES:
            self._pending.clear()
            self._behind = True
        elif not self._behind:
            self._pending += data
        self._arrived.set()


class Terminals:
    """The operations on terminal agents that the API offers."""

    def __init__(self, store: Store, programs: Programs, redactor: Redactor) -> None:
        self._store = store
        self._programs = programs
        self._redactor = redactor

    async def screen(self, name: str, *, scrollback: bool, styled: bool) -> Screen:
        agent = await self._shown_agent(name)
        if not (program := await self._programs.find(agent.id)):
            raise RoostError("conflict", _not_running(agent))
        if styled:
            return await styled_screen(program, scrollback=scrollback)
        return await self._covered(await program.ask("screen", {"scrollback": scrollback}))

    async def keys(self, name: str, keys: Sequence[str], *, literal: bool) -> Screen:
        limits.check_message_size(sum(len(key.encode()) for key in keys))
        program = await self._programs.open((await self._shown_agent(name)).id)
        return await self._covered(await program.ask("keys", {"keys": keys, "literal": literal}))

    async def viewer(self, name: str, columns: int, rows: int) -> Viewer:
        return Viewer(await self._programs.open((await self._terminal_agent(name)).id), columns, rows)

    async def watcher(self, name: str) -> ScreenWatcher:
        agent = await self._shown_agent(name)
        return ScreenWatcher(await self._programs.find(agent.id), _not_running(agent))

    async def report(self, body: Mapping[str, Any]) -> str:
        """Passes a state report to the program that it is about, and returns the agent's name."""
        limits.check_size("the report", len(msgspec.json.encode(body)), limits.REPORT_BYTES, "send less")
        target = body.get("target")
        agent = await self._store.read(lambda db: lookup.agent(db, target if isinstance(target, str) else ""))
        program = await self._programs.find(agent.id) if agent.kind_traits.has_screen else None
        if program:
            await program.ask("report", dict(body))
        else:
            check_report(body, (), time.monotonic())  # it raises, since there is no program to report on
        return agent.name

    async def _covered(self, fields: dict[str, Any]) -> Screen:
        return await asyncio.to_thread(covered_screen, msgspec.convert(fields, Screen), self._redactor.secrets)

    async def _shown_agent(self, name: str) -> AgentRow:
        agent = await self._terminal_agent(name)
        check_unlocked(self._redactor, agent.resolved)
        return agent

    async def _terminal_agent(self, name: str) -> AgentRow:
        agent = await self._store.read(lambda db: lookup.agent(db, name))
        if not agent.kind_traits.has_screen:
            raise RoostError(
                "invalid_input", f"{agent.name} has no terminal; `roost messages {agent.name}` shows its work"
            )
        return agent


def _not_running(agent: AgentRow) -> str:
    return f"the terminal of {agent.name} is not running; `roost start {agent.name}` starts it"
