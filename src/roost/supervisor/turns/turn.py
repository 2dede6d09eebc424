"""A running message, as its driver sees it."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, TypeVar

from roost.core.driver import Chat, Logged, ModelHealth, Worker
from roost.core.errors import RoostError
from roost.core.events import EventData, ToolFinished
from roost.core.tools import StoreTool
from roost.credentials.masking import CoveredStream
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.link.worker_config import WorkerConfig
from roost.store.database import DatabaseLocked
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.log import claims
from roost.supervisor.log.chat import StoredChat
from roost.supervisor.log.feed import STALLED, Feed
from roost.supervisor.turns.children import Parent
from roost.supervisor.turns.outages import Outages
from roost.supervisor.turns.store_tools import StoreTools
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.clock import AwakeClock, Stopwatch

T = TypeVar("T")

WRITE_RETRY_S = 1.0


class TurnServices(NamedTuple):
    """The parts of the supervisor that every turn uses."""

    home: Home
    store: Store
    feed: Feed
    workers: Workers
    store_tools: StoreTools
    provisioner: Provisioner
    outages: Outages
    redactor: Redactor
    before_writing: Callable[["RunningTurn"], Awaitable[None]]


class RunningTurn:
    """Implements `core.driver.Turn`: a driver's access to the log, the worker and the clock during one turn."""

    def __init__(self, message: MessageRow, services: TurnServices, clock: AwakeClock) -> None:
        self._store = services.store
        self._feed = services.feed
        self._workers = services.workers
        self._store_tools = services.store_tools
        self._provisioner = services.provisioner
        self._outages = services.outages
        self._redactor = services.redactor
        self._before_writing = services.before_writing
        self._has_checkpoint = False
        self._text = CoveredStream()
        self._worker_config: WorkerConfig | None = None
        self.message = message
        self.message_id = message.id
        self.agent_id = message.agent_id
        self.chat: Chat = StoredChat(self._store, message, self.read)
        self.resolved = message.resolved
        self.health: ModelHealth = services.outages.models
        self.activity: str | None = None
        self.may_be_steered = True  # set again by every new message, which spares most steps a read
        self.stopwatch = Stopwatch(clock, message.seconds_used)  # towards max_time
        self._stalled: str | None = None  # what it waits for from the disk or its worker
        self._awaited: str | None = None  # what its driver waits for

    @property
    def waiting_on(self) -> str | None:
        return self._stalled or self._awaited

    async def record(self, *events: EventData) -> list[Logged]:
        return await self.write(lambda db: [db.emit(self.message, event) for event in events])

    async def act(self, tool: StoreTool, result: Callable[[bool, str], ToolFinished]) -> list[Logged]:
        def act(db: Transaction) -> list[Logged]:
            before = len(db.emitted)
            db.emit(self.message, result(True, effect(db)))
            return [event.logged for event in db.emitted[before:] if event.message_id == self.message_id]

        try:
            effect = await self._store_tools.prepare(Parent.of_message(self.message), tool)
            return await self.write(act)
        except RoostError as error:
            if not error.is_bad_input:
                raise
            return await self.record(result(False, error.message))

    async def take_steering(self) -> list[Logged]:
        may_be_steered, self.may_be_steered = self.may_be_steered, False
        if may_be_steered and await self.read(lambda db: bool(claims.waiting_to_steer(db, self.message))):
            return await self.write(lambda db: claims.take_steering(db, self.message))
        return []

    def stream(self, offset: int, text: str) -> None:
        offset, text = self._text.feed(offset, text, self._redactor.secrets)
        if text:
            self._feed.stream(self.message, "text.delta", offset=offset, text=text)

    async def before_writing(self) -> None:
        if not self._has_checkpoint:
            await self._before_writing(self)
            self._has_checkpoint = True

    def seconds_left(self) -> float:
        return (self.resolved.spec.max_time or math.inf) - self.stopwatch.seconds

    @contextlib.contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        self._awaited = what
        self._on_wait_changed()
        try:
            yield
        finally:
            self._awaited = None
            self._on_wait_changed()

    def stop_the_clock(self, stopped: bool) -> None:
        self.stopwatch.set_paused(stopped or self.waiting_on is not None)

    def admit(self) -> bool:
        return self._outages.admit(self.message)

    async def environment(self) -> dict[str, str]:
        return await self._provisioner.environment(self.agent_id, self.resolved)

    async def plain_environment(self) -> dict[str, str]:
        return await self._provisioner.plain_environment(self.agent_id, self.resolved)

    async def worker(self) -> Worker:
        worker_config = self._worker_config = self._worker_config or await self._provisioner.plan(
            self.agent_id, self.resolved
        )
        return await self.retrying(
            lambda: self._provisioner.worker(self.agent_id, self.resolved, worker_config, self.message_id, self._stall)
        )

    def worker_at_hand(self) -> Worker | None:
        worker_config = self._worker_config or self._provisioner.plain_plan(self.agent_id, self.resolved)
        return (
            self._workers.at_hand(self.agent_id, worker_config, self.message_id)
            if worker_config and not worker_config.pod
            else None
        )

    def mishap(self) -> str | None:
        return self._workers.mishap_of(self.agent_id)

    def _stall(self, why: str) -> None:
        if (why or None) != self._stalled:
            self._stalled = why or None
            self._on_wait_changed()

    def _on_wait_changed(self) -> None:
        self.stopwatch.set_paused(self.waiting_on is not None)
        if self.waiting_on:
            self._feed.stream(self.message, STALLED, error=self.waiting_on)

    async def write(self, change: Callable[[Transaction], T]) -> T:
        """Commits `change`, but only while the message is still running."""

        def while_running(db: Transaction) -> tuple[T] | None:
            if db.status_of(self.message_id) != "running":
                return None
            if self.resolved.spec.max_time:
                db.save_clock(self.message_id)
            return (change(db),)

        if not (written := await self.retrying(lambda: self._store.write(while_running))):
            raise asyncio.CancelledError  # a cancellation committed first, and is on its way to this task
        return written[0]

    async def read(self, query: Callable[[Queries], T]) -> T:
        return await self.retrying(lambda: self._store.read(query))

    async def retrying(self, action: Callable[[], Awaitable[T]]) -> T:
        """Runs `action`, and retries it while the disk is full or the database is locked.

        Failing the message instead would lose its work, and could not be recorded.
        """
        try:
            while True:
                try:
                    return await action()
                except RoostError as error:
                    if error.code != "disk_full" and not isinstance(error, DatabaseLocked):
                        raise
                    self._stall(error.message)
                await asyncio.sleep(WRITE_RETRY_S)
        finally:
            self._stall("")
