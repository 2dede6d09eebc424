"""Keeps secrets out of roost.log and the logs of workers."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Collection
from functools import partial

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.runtimes import SHARED
from roost.credentials.masking import cover_file
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.system.background import Background

_PAUSE_S = 1.0


class MaskingFormatter(logging.Formatter):
    """A log formatter that masks secrets."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self.mask: Callable[[str], str] = str  # until there are keys

    def format(self, record: logging.LogRecord) -> str:
        return self.mask(super().format(record))


class WorkerLogs:
    """Overwrites secrets in workers' logs, in place. A worker writes its own log, and does not know the secrets."""

    def __init__(self, home: Home, store: Store, redactor: Redactor, printing: Callable[[], Collection[str]]) -> None:
        """`printing` returns the agents whose own code runs in their worker, and so may print at any time."""
        self._home = home
        self._store = store
        self._redactor = redactor
        self._printing = printing
        self._due: set[str] = set()  # the agents whose worker has stopped or whose program has started
        self._covered: dict[str, int] = {}  # how many bytes of each log have been masked
        self._covered_for: tuple[str, ...] = ()  # the secrets that those bytes were searched for
        self._watching: asyncio.Task[None] | None = None
        self._background = Background()

    def start(self) -> None:
        if (self._due or self._printing()) and (not self._watching or self._watching.done()):
            self._watching = self._background.start(self._watch())

    async def close(self) -> None:
        await self._background.cancel()
        await self._cover()

    def on_event(self, event: EventRow) -> None:
        if event.type in (e.WorkerStopped.type, e.ProgramStarted.type):
            self._due.add(event.agent_id)
            self.start()

    async def _watch(self) -> None:
        while self._due or self._printing():
            await self._cover()
            await asyncio.sleep(_PAUSE_S)

    async def _cover(self) -> None:
        due, printing = {*self._due}, {*self._printing()}
        if not (agents := due | printing):
            return
        if self._covered_for != self._redactor.secrets:
            self._covered, self._covered_for = {}, self._redactor.secrets
        # A log starts afresh with its worker.
        going_on = {SHARED, *printing} - due
        self._covered = {log: size for log, size in self._covered.items() if log in going_on}
        sizes = await asyncio.to_thread(lambda: {log: self._size(log) for log in (SHARED, *agents)})
        grown = {log: size for log, size in sizes.items() if size != self._covered.get(log, 0)}
        writers = agents if SHARED in grown else agents & grown.keys()
        for agent_id in writers:
            with contextlib.suppress(RoostError):
                if agent := await self._store.read(partial(Queries.agent, agent_id=agent_id)):
                    await self._redactor.learn_project(agent.resolved)
        for log, size in grown.items():
            start = 0 if due or size < self._covered.get(log, 0) else self._covered.get(log, 0)
            with contextlib.suppress(OSError):
                self._covered[log] = await asyncio.to_thread(cover_file, self._path(log), self._redactor.secrets, start)
        self._due -= due

    def _path(self, log: str) -> str:
        return f"{self._home.agent_dir(log)}/worker.log"

    def _size(self, log: str) -> int:
        try:
            return os.path.getsize(self._path(log))
        except OSError:
            return 0
