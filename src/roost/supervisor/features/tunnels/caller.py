"""One worker that calls the gateway, and what an outage or a cap does to its message and its program."""

import asyncio
import contextlib
import time
from typing import NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core.driver import OverBudget, SpendLimiter
from roost.core.failures import WAITS, Outage
from roost.core.models import Usage
from roost.core.names import MAIN_CHAT
from roost.credentials.keys import Keyring
from roost.providers.adjustments import Adjustments
from roost.providers.client import ModelClient
from roost.providers.passthrough.estimate import InputEstimator
from roost.providers.prices import Prices
from roost.runtimes.handle import Handle
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.hosted.program import HostedProgram
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import endings, posting, waits
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.key_routes import KeyRoutes, Upstream
from roost.supervisor.turns.model_calls import ModelCalls
from roost.supervisor.workers.pool import Workers
from roost.system.background import Background

Model = tuple[str, str]  # with its provider first

_REFUSALS_TO_STOP = 5  # calls that begin after the program has been told of a cap
_RETRY_S = 2.0  # a program that gave up on a held call by a timeout makes it again within this time


class CallServices(NamedTuple):
    """The parts of the supervisor that a call through the gateway uses."""

    store: Store
    source: ConfigSource
    keyring: Keyring
    routes: KeyRoutes
    client: ModelClient
    prices: Prices
    limiter: SpendLimiter
    log: ModelCalls
    programs: Programs
    workers: Workers


class Caller:
    """What the gateway remembers of one worker."""

    def __init__(self, services: CallServices, agent_id: str, handle: Handle) -> None:
        self.agent_id = agent_id
        self.handle = handle
        self.estimator = InputEstimator()
        self.adjustments: dict[Model, Adjustments] = {}
        self.bytes_under_way = 0
        self.refusals = 0  # at a cap, since the last call that was let through
        self._stopped_at = 0.0  # when it was told of that cap, by the monotonic clock
        self._blocked_by: Model | None = None  # the last call to block a message, unless that was before a restart
        self._upstreams: dict[tuple[str, bool], Upstream] = {}
        self._routed_for: object = None
        self._services = services
        self._store = services.store
        self._key_arrived = asyncio.Event()
        self._background = Background()

    async def close(self) -> None:
        await self._background.cancel()

    async def look(self) -> tuple[AgentRow | None, MessageRow | None]:
        """Returns the agent, and the message that it is working on, if any."""

        def read(db: Queries) -> tuple[AgentRow | None, MessageRow | None]:
            head = db.head(self.agent_id, MAIN_CHAT)
            return db.agent(self.agent_id), head if head and not head.between_turns else None

        return await self._store.read(read)

    def upstream(self, agent: AgentRow, provider: str, *, as_bearer: bool) -> Upstream | None:
        """As `KeyRoutes.upstream`, but worked out again only if a key, the config or the agent has changed."""
        if self._routed_for != agent.resolved_json:
            self._routed_for, self._upstreams = agent.resolved_json, {}
        if (provider, as_bearer) not in self._upstreams:
            if not (found := self._services.routes.upstream(agent.resolved, provider, as_bearer=as_bearer)):
                return None
            self._upstreams[provider, as_bearer] = found
        return self._upstreams[provider, as_bearer]

    def forget_routes(self) -> None:
        self._upstreams = {}

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        """Shows a short wait on the running message."""
        program = self._services.programs.at_hand(self.agent_id)
        return program.turn.waiting(what) if program and program.turn else contextlib.nullcontext()

    def must_wait(self, message: MessageRow, model: Model) -> bool:
        """Whether a blocked message waits for this model. The program may well turn to another."""
        return not message.claimed and self._blocked_by in (None, model)

    async def block(self, message: MessageRow, model: Model, outage: Outage, error: str) -> bool:
        """Blocks a running message on the outage. Returns False if there is none that could wait for it."""

        def block(db: Transaction) -> bool:
            if not ((current := db.message(message.id)) and current.awaits_reply):
                return False
            if current.claimed:
                db.emit(current, waits.blocked_by(current, outage, error))
            return current.claimed or current.cause is not None

        self._blocked_by = model
        return await self._store.write(block)

    async def until_it_runs(self, message: MessageRow) -> bool:
        """Waits until a blocked message may try again. Returns False if its turn ends instead."""
        if not (program := self._services.programs.at_hand(self.agent_id)):
            return False
        program.held_calls += 1
        try:
            while not program.gone:
                changed = program.next_change()
                current = await self._store.read(lambda db: db.message(message.id))
                if not (current and current.awaits_reply):
                    break
                if current.claimed and program.turn:
                    return True
                await changed.wait()
            return False
        except asyncio.CancelledError:
            self._background.start(self._release_if_abandoned(program, message))
            raise
        finally:
            program.held_calls -= 1

    async def _release_if_abandoned(self, program: HostedProgram, message: MessageRow) -> None:
        """Ends the message's wait if the program has hung up and gone on, since nothing is held any more."""

        def release(db: Transaction) -> None:
            if (current := db.message(message.id)) and current.awaits_reply and current.cause and not current.claimed:
                db.emit(current, e.MessageReleased())

        await asyncio.sleep(_RETRY_S)
        if not program.held_calls:
            await self._store.write(release)

    async def wait_alone(self, agent: AgentRow, outage: Outage, error: str, tries: int) -> None:
        """Waits before the next try of a call that belongs to no running message."""
        if tries == 1:
            warning = f"one of its model calls waits for {WAITS[outage.cause].words} ({error})"
            await self._store.write(lambda db: db.agent(agent.id) and db.emit(agent, e.AgentWarned((warning,))))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(waits.delay_after(tries, hosted=False), (outage.until or 0) - time.time())):
                await (self._key_arrived if outage.cause == "login" else asyncio.Event()).wait()

    def on_key(self) -> None:
        def retry(db: Transaction) -> None:
            if (head := db.head(self.agent_id, MAIN_CHAT)) and head.cause == "login":
                posting.retry_blocked(db, self.agent_id)

        self.forget_routes()
        arrived, self._key_arrived = self._key_arrived, asyncio.Event()
        arrived.set()
        if (program := self._services.programs.at_hand(self.agent_id)) and program.held_calls:
            self._background.start(self._store.write(retry))

    async def stop_at_cap(self, message: MessageRow | None, over: OverBudget, began: float) -> None:
        """Ends the message, which interrupts the program. One that goes on calling loses its worker."""

        def end(db: Transaction) -> bool:
            if message and (current := db.message(message.id)) and current.awaits_reply:
                db.emit(current, e.UsageReported(None, Usage(0, 0), 0.0))  # its cost is known, even with no call
                endings.end(db, current, replace(over.ending(endings.last_text(db, current)), cut_off=True))
                return True
            if not self.refusals and (agent := db.agent(self.agent_id)):
                db.emit(agent, e.AgentWarned((f"one of its model calls was refused: {over}",)))
            return False

        if (bool(message or not self.refusals) and await self._store.write(end)) or not self.refusals:
            self.refusals, self._stopped_at = 1, time.monotonic()
        elif began > self._stopped_at:
            self.refusals += 1
        if self.refusals == 1 + _REFUSALS_TO_STOP and not self.handle.ending:
            self._background.start(self._services.workers.stop(self.agent_id, f"it went on calling after it {over}"))
