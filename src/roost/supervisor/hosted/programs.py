"""Starts the fleet's hosted programs, knows whether each can take a message, and records their exits."""

import asyncio
import contextlib
import logging
import time
from weakref import WeakValueDictionary

from roost.config.profiles import command_for, profile_of
from roost.core import events as e
from roost.core.errors import BlockedError, RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.shell import last_program
from roost.core.signal import Signal
from roost.core.spec import Spec
from roost.core.state import Hold, Report
from roost.credentials.keys import Keyring
from roost.home.layout import Home
from roost.link.hosting import Decide, ProgramStatus
from roost.providers.prices import Prices
from roost.runtimes.handle import DIED, Handle
from roost.runtimes.runtime import Progress
from roost.store.database import DatabaseLocked
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.hosted.program import HostedProgram
from roost.supervisor.hosted.program_start import (
    BEHIND_THE_GATEWAY,
    MissingKeyError,
    build_open_frame,
    fingerprint,
    withheld_keys,
)
from roost.supervisor.hosted.store_calls import StoreCalls
from roost.supervisor.log import endings
from roost.supervisor.log.feed import STALLED, Feed
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.key_routes import KeyRoutes
from roost.supervisor.turns.budgets import Budgets
from roost.supervisor.workers.pool import DOWN, IDLE, Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.background import Background

_STARTING_S = 15.0  # how long a program that is starting may keep a slot
_FIRST_STATUS_S = 2.0
_CODE_ENDED = "its code had ended"
_WITHHELD = (
    "it is isolated, and so is not given {}; to use such a key through the gateway, "
    "name it as api_key_env of a table [providers.NAME] in config.toml"
)
_CHANGED = "its spec or its login changed"

log = logging.getLogger(__name__)


class _StoppedError(RoostError):
    """The agent has been stopped or removed, so its program must not start."""


class Programs:
    """The hosted program of every agent that is awake."""

    def __init__(
        self,
        home: Home,
        store: Store,
        feed: Feed,
        source: ConfigSource,
        prices: Prices,
        keyring: Keyring,
        workers: Workers,
        provisioner: Provisioner,
        store_calls: StoreCalls,
        routes: KeyRoutes,
        budgets: Budgets,
    ) -> None:
        self.changed: Signal[str] = Signal()  # an agent's first message may be able to move now
        self._home = home
        self._store = store
        self._feed = feed
        self._source = source
        self._prices = prices
        self._keyring = keyring
        self._workers = workers
        self._provisioner = provisioner
        self._store_calls = store_calls
        self._routes = routes
        self._budgets = budgets
        self._programs: dict[str, HostedProgram] = {}
        self._keyless: dict[str, str] = {}  # why each of these agents' programs lacks a key
        self._starting: dict[str, str] = {}  # what a slow start is doing
        self._failures: dict[str, tuple[str, RoostError]] = {}  # by agent: a message whose start failed, and why
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._background = Background()
        workers.connected.connect(self._worker_connected)
        workers.found_dead.connect(self._worker_lost)
        keyring.changed.connect(self._on_key)

    async def start(self) -> None:
        """Expires the requests of programs that ended unnoticed, and waits for the status of those still running."""
        asking = await self._store.read(lambda db: [db.agent_named(request.agent) for request in db.open_requests()])
        for agent in asking:
            if agent and agent.kind_traits.runs_in_worker:
                self._background.start(self._record_exit_if_gone(agent.id))
        for program in list(self._programs.values()):
            await program.wait_for_status(_FIRST_STATUS_S)

    async def close(self) -> None:
        await self._background.finish()
        for program in self._programs.values():
            program.close()

    def reports_of(self, agent_id: str) -> list[Report] | None:
        """Returns the state reports of the agent's program, or None if it has no program to watch."""
        return program.reports if (program := self._programs.get(agent_id)) else None

    def python_agents(self) -> list[str]:
        """Returns the Python agents that are awake."""
        return [agent_id for agent_id, program in self._programs.items() if program.has_main]

    def blocked(self) -> list[str]:
        """Returns the agents whose program is blocked."""
        return [agent_id for agent_id, program in self._programs.items() if program.verdict and program.verdict.reason]

    def asks_for_a_login(self, agent_id: str) -> bool:
        """Whether the agent's program does so between turns, when it can be started again with nothing cut off."""
        program = self._programs.get(agent_id)
        verdict = program.verdict if program and not program.handle.jobs else None
        return verdict is not None and verdict.reason == "authentication"

    def request_of(self, agent_id: str) -> str | None:
        program = self._programs.get(agent_id)
        return program.status.request if program and program.status else None

    def foreground_of(self, agent_id: str) -> str | None:
        program = self._programs.get(agent_id)
        return program.status.program if program and program.status else None

    def reads_prose(self, agent_id: str, spec: Spec) -> bool:
        """Whether a message's text may hold words that its sender did not write: Roost's, or another agent's.

        A terminal does if what runs in it has a profile. A Python agent does not, and gets them in other fields.
        """
        if not spec.kind_traits.has_screen:
            return spec.kind_traits.program != "class"
        profiles, program = self._source.profiles, spec.program or ""
        # Until it has started, go by the end of a line such as `cd web && claude`. The worker looks again.
        foreground = self.foreground_of(agent_id) or last_program(program)
        with contextlib.suppress(RoostError):  # its profile may have changed, and its start says so
            name = command_for(program, spec.kind, profiles)[1] or profile_of(foreground, profiles)
            return name is not None and profiles[name].reads_prose
        return False

    def hold_on(self, head: MessageRow) -> Hold | None:
        """Returns what the message waits for: a key, its worker's start, or its program."""
        if head.agent_id in self._keyless and head.between_turns:
            return Hold("authentication", self._keyless[head.agent_id])
        if doing := self._starting.get(head.agent_id):
            return Hold("external_wait", doing)
        program = self._programs.get(head.agent_id)
        return program.hold_on(head) if program else None

    async def find(self, agent_id: str) -> HostedProgram | None:
        """Returns the agent's program, if it has one. If its worker is ending, this waits for the end first."""
        await self._workers.settled(agent_id)
        if (program := self._programs.get(agent_id)) and program.handle.ending:
            await program.until(lambda: False)
        return self._programs.get(agent_id)

    async def open(
        self, agent_id: str, message_id: str | None = None, on_progress: Progress = lambda _: None
    ) -> HostedProgram:
        """Returns the agent's program, and starts it if it is not running, but only once for each message."""

        def progress(doing: str) -> None:
            if doing != self._starting.get(agent_id, ""):
                self._starting[agent_id] = doing
                on_progress(doing)

        async with self._locks.setdefault(agent_id, asyncio.Lock()):
            agent = await self._unless_stopped(agent_id)
            program = await self.find(agent_id)
            if program and program.handle.hosting:
                await program.wait_for_status(_STARTING_S)
            if program and (status := program.status):
                is_ready_for_message = message_id and not status.not_ready_reason
                if status.running and is_ready_for_message and await self._is_outdated(agent, status):
                    await self._workers.stop(agent_id, _CHANGED)
                    await self.find(agent_id)
                elif status.running or (message_id and program.opened_for == message_id):
                    return program
                elif program.has_main:
                    await self._workers.stop(agent_id, _CODE_ENDED)
                    await self.find(agent_id)
            gateway = await self._gateway_for(agent)
            frame = await build_open_frame(
                agent, self._home, self._keyring, self._provisioner, self._source.profiles, gateway
            )
            worker_config = await self._provisioner.plan(agent_id, agent.resolved)
            try:
                handle = await self._provisioner.worker(agent_id, agent.resolved, worker_config, message_id, progress)
            finally:
                self._starting.pop(agent_id, None)
            try:
                await self._unless_stopped(agent_id)
            except _StoppedError:  # stopped meanwhile, by someone who may have found no worker to end
                await self._workers.stop(agent_id, "its agent was stopped")
                raise
            if (program := self._programs.get(agent_id)) and program.handle is not handle:
                program = await self.find(agent_id)  # waits until the previous worker's end is recorded
            program = program or self._attach(agent_id, handle)
            program.opened_for = message_id
            if withheld := " and ".join(withheld_keys(agent.resolved, frame.routes)):
                await self._store.write(lambda db: db.emit(agent, e.AgentWarned((_WITHHELD.format(withheld),))))
            await program.open(frame)
            return program

    def at_hand(self, agent_id: str) -> HostedProgram | None:
        """Returns the agent's program without waiting, even if its worker is ending."""
        return self._programs.get(agent_id)

    async def stop_if_outdated(self, agent: AgentRow) -> bool:
        """Ends a program that is between turns, if it would now be started differently. Returns whether it did."""
        async with self._locks.setdefault(agent.id, asyncio.Lock()):
            program = await self.find(agent.id)
            if (
                not (program and program.status and await self._is_outdated(agent, program.status))
                or program.handle.jobs
            ):
                return False
            await self._workers.stop(agent.id, _CHANGED)
            await self.find(agent.id)
            return True

    async def lacks_its_gateway(self, agent: AgentRow) -> bool:
        """Whether the program runs with keys that it would no longer be given."""
        program = self._programs.get(agent.id)
        status = program.status if program else None
        has_keys = status and status.running and not status.fingerprint.endswith(BEHIND_THE_GATEWAY)
        return bool(has_keys and await self._gateway_for(agent))

    async def _is_outdated(self, agent: AgentRow, status: ProgramStatus) -> bool:
        login, gateway = await self._provisioner.login(agent.id, agent.resolved), await self._gateway_for(agent)
        return status.fingerprint != fingerprint(agent.resolved, login, uses_gateway=gateway is not None)

    async def push_files(self, program: HostedProgram, resolved: ResolvedSpec) -> None:
        """Sends the program the attachments that have come since it started."""
        await self._provisioner.storage_of(resolved).push(program.agent_id, resolved, program.handle)

    async def start_up(self, agent_id: str) -> None:
        """Starts a program with no message. Waits until a Python agent's `setup` is over, or needs a person."""

        def is_up() -> bool:
            verdict = program.verdict
            is_blocked = verdict is not None and verdict.state == "blocked"
            return is_blocked or not (program.status and program.status.not_ready_reason)

        def note_failure(db: Transaction) -> None:
            agent = db.agent(agent_id)
            if agent and agent.kind_traits.has_main and not agent.halted:
                db.emit(agent, e.ProgramExited(problem, mishap=True))  # or it would seem idle, with its `run` not run
                db.emit(agent, e.AgentWarned((problem,)))

        try:
            program = await self.open(agent_id)
        except _StoppedError:
            return
        except RoostError as error:  # the agent exists all the same, and a message would say what is wrong
            problem = f"it could not be started: {error}"
            await self._store.write(note_failure)
            return
        if program.has_main:
            await program.until(is_up, _STARTING_S)

    async def prepare(self, head: MessageRow) -> bool:
        """Starts the program, and returns whether the message is to start now.

        If not, the message stays queued, and `changed` says when to look again. If the program has exited or cannot be
        started, the message does start, so that it can end with the reason.
        """
        try:
            program = await self.open(
                head.agent_id, head.id, lambda doing: self._feed.stream(head, STALLED, error=doing or None)
            )
        except _StoppedError:
            return False
        except MissingKeyError as error:
            self._keyless[head.agent_id] = error.message
            self._feed.stream(head, STALLED, error=error.message, reason="authentication")
            return False
        except RoostError as error:
            if error.code == "disk_full" or isinstance(error, DatabaseLocked):
                raise
            self._failures[head.agent_id] = head.id, error
            return True

        def decided() -> bool:
            hold = self.hold_on(head)
            return bool(program.status) and (not hold or hold.reason is not None)

        await program.until(decided, max(0.0, program.opened_at + _STARTING_S - time.monotonic()))
        if hold := self.hold_on(head):
            program.opened_for = head.id
            self._feed.stream(head, STALLED, error=hold.waiting_on)
        return not hold

    def failure_of(self, agent_id: str, message_id: str) -> RoostError | None:
        """Returns, once, the error with which `prepare` failed to start the program for this message."""
        failed, why = self._failures.pop(agent_id, (None, None))
        return why if failed == message_id else None

    async def send_decision(self, program: HostedProgram) -> None:
        """Sends the program the answer to its request, if a person has given one."""
        if request_id := program.status and program.status.request:
            request = await self._store.read(lambda db: db.request(request_id))
            if request and request.status in ("approved", "denied", "answered"):
                program.decided = request.id
                program.send(Decide(request.id, request.status, request.answer))

    def on_event(self, event: EventRow) -> None:
        if not (program := self._programs.get(event.agent_id)):
            return
        if event.type in (e.MessageEnded.type, e.TurnEnded.type) and program.opened_for == event.message_id:
            program.opened_for = None
            self._stop_if_exited(program)
        if event.type == e.MessageQueued.type and program.status and program.status.stuck:
            self._background.start(self._notify_if_stuck(event.agent_id))
        if event.type == e.RequestClosed.type and isinstance(closed := event.payload, e.RequestClosed):
            program.decided = closed.request
            if not event.message_id:  # a message's driver does this, once the turn has a slot again
                self._background.start(self.send_decision(program))
        program.notify()

    async def _gateway_for(self, agent: AgentRow) -> KeyRoutes | None:
        resolved = agent.resolved
        if self._routes.has_any(resolved) and (
            resolved.spec.isolated or await self._budgets.apply_to(agent.id, resolved)
        ):
            return self._routes
        return None

    def _on_key(self) -> None:
        waiting, self._keyless = self._keyless, {}
        for agent_id in waiting:
            self.changed.emit(agent_id)

    def _worker_connected(self, agent_id: str, handle: Handle) -> None:
        if handle.hosting:
            self._attach(agent_id, handle)

    def _worker_lost(self, agent_id: str) -> None:
        self._background.start(self._record_exit(agent_id, "its worker died", mishap=True))

    async def _unless_stopped(self, agent_id: str) -> AgentRow:
        agent = await self._store.read(lambda db: db.agent(agent_id))
        if not agent or agent.halted:
            raise _StoppedError("conflict", "the agent is stopped; `roost start` starts it")
        return agent

    def _stop_if_exited(self, program: HostedProgram) -> None:
        """Stops the worker of a Python agent that has exited, since it may have left threads running there."""

        def should_stop() -> bool:
            has_exited = program.has_main and program.status and not program.status.running
            return bool(has_exited and not program.opened_for and self._programs.get(program.agent_id) is program)

        async def stop_worker() -> None:
            async with self._locks.setdefault(program.agent_id, asyncio.Lock()):
                if should_stop():
                    with contextlib.suppress(BlockedError):  # its state says so
                        await self._workers.stop(program.agent_id, _CODE_ENDED)

        if should_stop():
            self._background.start(stop_worker())

    def _attach(self, agent_id: str, handle: Handle) -> HostedProgram:
        def changed() -> None:
            status = program.status
            assert status
            if status.may_sleep:
                self._workers.sleep_later(agent_id)
            self._stop_if_exited(program)
            if status.request and not handle.jobs:
                self._background.start(self.send_decision(program))
            if status.stuck:
                self._background.start(self._notify_if_stuck(agent_id))
            self.changed.emit(agent_id)

        program = self._programs[agent_id] = handle.receiver = HostedProgram(
            agent_id, handle, self._home, self._store, self._keyring.redactor, self._prices, self._store_calls, changed
        )
        handle.when_gone(lambda cause: self._background.start(self._on_worker_gone(program, cause)))
        return program

    async def _notify_if_stuck(self, agent_id: str) -> None:
        """Notifies those who wait for a message that a stuck program holds up.

        The program's state does not say that it needs a person; only a waiting message makes it so.
        """
        for head in await self._store.read(lambda db: db.heads(agent_id)):
            program, hold = self._programs.get(agent_id), self.hold_on(head)
            status = program.status if program else None
            if status and status.stuck and hold and hold.waiting_on == status.not_ready_reason:
                self._feed.stream(head, STALLED, error=hold.waiting_on, reason=hold.reason)

    async def _on_worker_gone(self, program: HostedProgram, cause: str) -> None:
        """Commits the program's last notes and its exit, then forgets it."""
        await program.drained()
        ran = program.status is None or program.status.running
        asleep = cause == IDLE or (cause == DOWN and program.has_main and program.may_sleep)
        exited = f"its worker ended: {cause}" if ran and not asleep else None
        await self._record_exit(program.agent_id, exited, mishap=cause in (DIED, program.handle.mishap))
        del self._programs[program.agent_id]
        program.close()
        self.changed.emit(program.agent_id)

    async def _record_exit_if_gone(self, agent_id: str) -> None:
        if not await self.find(agent_id):
            await self._record_exit(agent_id, None)

    async def _record_exit(self, agent_id: str, exited: str | None, *, mishap: bool = False) -> None:
        """Expires the agent's requests, and logs `exited`, if given, as how its program ended."""

        def record(db: Transaction) -> None:
            if (agent := db.agent(agent_id)) and agent.kind_traits.runs_in_worker and not agent.removed_at:
                endings.expire_requests(db, agent_id)
                if exited and not agent.exited:
                    db.emit(agent, e.ProgramExited(exited, mishap))
                    db.emit(agent, e.StateChanged("exited", None, "integration:roost", exited))

        try:
            await self._store.write(record)
        except RoostError as error:
            log.warning("the end of the program of %s is not in the log: %s", agent_id, error)
