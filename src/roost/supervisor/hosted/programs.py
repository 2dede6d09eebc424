"""The hosted programs of the fleet: starting one, knowing whether it can take a message, and noticing its end."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from roost.config.profiles import command_for, profile_of
from roost.core import events as e
from roost.core.errors import Obstacle, RoostError
from roost.core.resolved_spec import Setup
from roost.core.shell import last_program
from roost.core.spec import Spec
from roost.core.state import Hold, Report
from roost.credentials.keys import Keyring
from roost.home.layout import Home
from roost.link.hosting import Decide
from roost.runtimes.handle import DIED, Handle
from roost.runtimes.runtime import Progress
from roost.store.database import Locked
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.hosted.program import Guest
from roost.supervisor.hosted.program_start import NoKey, fingerprint, opening_for
from roost.supervisor.hosted.store_calls import Orders
from roost.supervisor.log import endings
from roost.supervisor.log.feed import STALLED, Feed
from roost.supervisor.specs.settings import Settings
from roost.supervisor.workers.pool import DOWN, IDLE, Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.background import Background

_STARTING_S = 15.0  # how long a program that is starting may keep a slot
_FIRST_WORD_S = 2.0
_SPENT = "its code had ended"

log = logging.getLogger(__name__)


class _Stopped(RoostError):
    pass


class Programs:
    def __init__(
        self,
        home: Home,
        store: Store,
        feed: Feed,
        settings: Settings,
        keyring: Keyring,
        workers: Workers,
        provisioner: Provisioner,
        orders: Orders,
    ) -> None:
        self.on_change: Callable[[str], None] = lambda agent_id: None  # its first message may be able to move now
        self._home = home
        self._store = store
        self._feed = feed
        self._settings = settings
        self._keyring = keyring
        self._workers = workers
        self._provisioner = provisioner
        self._orders = orders
        self._guests: dict[str, Guest] = {}
        self._keyless: dict[str, str] = {}
        self._starting: dict[str, str] = {}  # what a slow start is doing
        self._failures: dict[str, tuple[str, RoostError]] = {}  # a message that could not be prepared for, and why
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._chores = Background()

    async def start(self) -> None:
        """A request cannot outlive its program, though the supervisor that knew of the end may have died."""
        asking = await self._store.read(lambda db: [db.agent_named(request.agent) for request in db.open_requests()])
        for agent in asking:
            if agent and not agent.setup.endpoint:
                self._chores.start(self._bury_unless_alive(agent.id))
        for guest in list(self._guests.values()):
            await guest.first_word(_FIRST_WORD_S)

    async def close(self) -> None:
        await self._chores.finish()
        for guest in self._guests.values():
            guest.close()

    def reports_of(self, agent_id: str) -> list[Report] | None:
        """None unless a program is there to be watched."""
        return guest.reports if (guest := self._guests.get(agent_id)) else None

    def python_agents(self) -> list[str]:
        """Those that are awake."""
        return [agent_id for agent_id, guest in self._guests.items() if guest.is_python]

    def blocked(self) -> list[str]:
        """The agents whose program is."""
        return [agent_id for agent_id, guest in self._guests.items() if guest.verdict and guest.verdict.reason]

    def request_of(self, agent_id: str) -> str | None:
        guest = self._guests.get(agent_id)
        return guest.standing.request if guest and guest.standing else None

    def foreground_of(self, agent_id: str) -> str | None:
        guest = self._guests.get(agent_id)
        return guest.standing.program if guest and guest.standing else None

    def reads_prose(self, agent_id: str, spec: Spec) -> bool:
        """Whether a message's text may hold words that its sender did not write: Roost's, or another agent's.

        A terminal does if what runs in it has a profile. A Python agent does not, and gets them in other fields.
        """
        if spec.kind != "terminal":
            return spec.kind != "python"
        profiles, program = self._settings.profiles, spec.program or ""
        # Until it has started, go by the end of a line such as `cd web && claude`. The worker looks again.
        in_front = self.foreground_of(agent_id) or last_program(program)
        with contextlib.suppress(RoostError):  # its profile may have changed, and its start says so
            name = command_for(program, spec.kind, profiles)[1] or profile_of(in_front, profiles)
            return name is not None and profiles[name].reads_prose
        return False

    def hold_on(self, head: MessageRow) -> Hold | None:
        if head.agent_id in self._keyless and head.between_turns:
            return Hold("authentication", self._keyless[head.agent_id])
        if doing := self._starting.get(head.agent_id):
            return Hold("external_wait", doing)
        guest = self._guests.get(head.agent_id)
        if head.check == "running" or not (guest and (standing := guest.standing) and standing.running):
            return None
        verdict = guest.verdict
        # A decision takes a moment to reach the program, and the log knows best about a running message's request.
        in_hand = standing.request and (standing.request == guest.decided or not head.between_turns)
        # What holds up a Python agent's `run` is no concern of its messages.
        elsewhere = guest.is_python and head.between_turns and not standing.holdup
        if verdict and verdict.state == "blocked" and not (in_hand or elsewhere):
            if standing.kind != "terminal" and not standing.request:
                return Hold(verdict.reason or "unknown", verdict.detail or "it is waiting for someone")
            what = f"request {standing.request}" if standing.request else f"`roost attach {head.agent}`"
            return Hold(verdict.reason or "unknown", f"{what}: {verdict.detail or 'it is waiting for someone'}")
        if not (standing.holdup and head.between_turns):
            return None
        return Hold("unknown" if standing.stuck else None, standing.holdup)

    async def find(self, agent_id: str) -> Guest | None:
        await self._workers.settled(agent_id)
        if (guest := self._guests.get(agent_id)) and guest.handle.ending:
            await guest.until(lambda: False)
        return self._guests.get(agent_id)

    async def open(self, agent_id: str, message_id: str | None = None, heard: Progress = lambda _: None) -> Guest:
        """The agent's program, started if it is not running. For one message it is started only once."""

        def progress(doing: str) -> None:
            if doing != self._starting.get(agent_id, ""):
                self._starting[agent_id] = doing
                heard(doing)

        async with self._locks.setdefault(agent_id, asyncio.Lock()):
            agent = await self._unless_stopped(agent_id)
            guest = await self.find(agent_id)
            if guest and guest.handle.hosting:
                await guest.first_word(_STARTING_S)
            if guest and (standing := guest.standing):
                outdated = message_id and not standing.holdup and standing.fingerprint != fingerprint(agent.setup)
                if standing.running and outdated:
                    await self._workers.stop(agent_id, "its spec changed")
                    await self.find(agent_id)
                elif standing.running or (message_id and guest.opened_for == message_id):
                    return guest
                elif guest.is_python:
                    await self._workers.stop(agent_id, _SPENT)
                    await self.find(agent_id)
            frame = await opening_for(agent, self._home, self._keyring, self._provisioner, self._settings.profiles)
            plan = await self._provisioner.plan(agent_id, agent.setup)
            try:
                handle = await self._provisioner.worker(agent_id, agent.setup, plan, message_id, progress)
            finally:
                self._starting.pop(agent_id, None)
            try:
                await self._unless_stopped(agent_id)
            except _Stopped:  # meanwhile, by someone who may have found no worker to end
                await self._workers.stop(agent_id, "its agent was stopped")
                raise
            if (guest := self._guests.get(agent_id)) and guest.handle is not handle:
                guest = await self.find(agent_id)  # once the one before has been seen off
            guest = guest or self._host(agent_id, handle)
            guest.opened_for = message_id
            await guest.open(frame)
            return guest

    async def supply(self, guest: Guest, setup: Setup) -> None:
        """With the attachments that have come since it started."""
        if setup.spec.has_volume and guest.handle.runtime == setup.spec.runtime:
            await self._provisioner.volumes.supply(guest.agent_id, setup, guest.handle)

    async def start_up(self, agent_id: str) -> None:
        """For a person who has started it. A Python agent is up once its `setup` is over, or needs someone."""

        def is_up() -> bool:
            verdict = guest.verdict
            return not (guest.standing and guest.standing.holdup) or bool(verdict and verdict.state == "blocked")

        def note_failure(db: Transaction) -> None:
            agent = db.agent(agent_id)
            if agent and agent.setup.spec.kind == "python" and not agent.halted:
                db.emit(agent, e.ProgramExited(problem, mishap=True))  # or it would seem idle, with its `run` not run
                db.emit(agent, e.AgentWarned((problem,)))

        try:
            guest = await self.open(agent_id)
        except _Stopped:
            return
        except RoostError as error:  # the agent exists all the same, and a message would say what is wrong
            problem = f"it could not be started: {error}"
            await self._store.write(note_failure)
            return
        if guest.is_python:
            await guest.until(is_up, _STARTING_S)

    async def prepare(self, head: MessageRow) -> bool:
        """Whether the message is to start now. If not, it stays queued, and `on_change` says when to look again.

        One whose program has exited or cannot be started does start, so that it can end with the reason.
        """
        try:
            guest = await self.open(
                head.agent_id, head.id, lambda doing: self._feed.stream(head, STALLED, error=doing or None)
            )
        except _Stopped:
            return False
        except NoKey as error:
            self._keyless[head.agent_id] = error.message
            self._feed.stream(head, STALLED, error=error.message, reason="authentication")
            return False
        except RoostError as error:
            if error.code == "disk_full" or isinstance(error, Locked):
                raise
            self._failures[head.agent_id] = head.id, error
            return True

        def decided() -> bool:
            hold = self.hold_on(head)
            return bool(guest.standing) and (not hold or hold.reason is not None)

        await guest.until(decided, max(0.0, guest.opened_at + _STARTING_S - time.monotonic()))
        if hold := self.hold_on(head):
            guest.opened_for = head.id
            self._feed.stream(head, STALLED, error=hold.waiting_on)
        return not hold

    def failure_of(self, agent_id: str, message_id: str) -> RoostError | None:
        failed, why = self._failures.pop(agent_id, (None, None))
        return why if failed == message_id else None

    async def pass_on_decision(self, guest: Guest) -> None:
        if request_id := guest.standing and guest.standing.request:
            request = await self._store.read(lambda db: db.request(request_id))
            if request and request.status in ("approved", "denied", "answered"):
                guest.decided = request.id
                guest.send(Decide(request.id, request.status, request.answer))

    def on_event(self, event: EventRow) -> None:
        if not (guest := self._guests.get(event.agent_id)):
            return
        if event.type in (e.MessageEnded.type, e.TurnEnded.type) and guest.opened_for == event.message_id:
            guest.opened_for = None
            self._retire_if_spent(guest)
        if event.type == e.MessageQueued.type and guest.standing and guest.standing.stuck:
            self._chores.start(self._tell_if_held_up(event.agent_id))
        if event.type == e.RequestClosed.type and isinstance(closed := event.fact, e.RequestClosed):
            guest.decided = closed.request
            if not event.message_id:  # a message's driver does this, once the turn has a slot again
                self._chores.start(self.pass_on_decision(guest))
        guest.notify()

    def on_key(self) -> None:
        waiting, self._keyless = self._keyless, {}
        for agent_id in waiting:
            self.on_change(agent_id)

    def worker_connected(self, agent_id: str, handle: Handle) -> None:
        if handle.hosting:
            self._host(agent_id, handle)

    def worker_lost(self, agent_id: str) -> None:
        self._chores.start(self._bury(agent_id, "its worker died", mishap=True))

    def may_sleep(self, agent_id: str) -> bool:
        guest = self._guests.get(agent_id)
        return not guest or bool(guest.standing and guest.standing.may_sleep)

    async def wind_up(self, agent_id: str) -> None:
        if (guest := self._guests.get(agent_id)) and guest.is_python and not guest.handle.ending:
            with contextlib.suppress(RoostError):  # then it is ended without its teardown
                await guest.ask("finish", {})

    async def _unless_stopped(self, agent_id: str) -> AgentRow:
        agent = await self._store.read(lambda db: db.agent(agent_id))
        if not agent or agent.halted:
            raise _Stopped("conflict", "the agent is stopped; `roost start` starts it")
        return agent

    def _retire_if_spent(self, guest: Guest) -> None:
        """A Python agent that has exited may have left threads running in its worker."""

        def is_spent() -> bool:
            has_exited = guest.is_python and guest.standing and not guest.standing.running
            return bool(has_exited and not guest.opened_for and self._guests.get(guest.agent_id) is guest)

        async def retire() -> None:
            async with self._locks.setdefault(guest.agent_id, asyncio.Lock()):
                if is_spent():
                    with contextlib.suppress(Obstacle):  # its state says so
                        await self._workers.stop(guest.agent_id, _SPENT)

        if is_spent():
            self._chores.start(retire())

    def _host(self, agent_id: str, handle: Handle) -> Guest:
        def changed() -> None:
            standing = guest.standing
            assert standing
            if standing.may_sleep:
                self._workers.sleep_later(agent_id)
            self._retire_if_spent(guest)
            if standing.request and not handle.jobs:
                self._chores.start(self.pass_on_decision(guest))
            if standing.stuck:
                self._chores.start(self._tell_if_held_up(agent_id))
            self.on_change(agent_id)

        guest = self._guests[agent_id] = handle.guest = Guest(
            agent_id, handle, self._home, self._store, self._keyring, self._settings.prices, self._orders, changed
        )
        handle.when_gone(lambda cause: self._chores.start(self._see_off(guest, cause)))
        return guest

    async def _tell_if_held_up(self, agent_id: str) -> None:
        """The program's state does not say that it needs a person, and only a waiting message makes it so."""
        for head in await self._store.read(lambda db: db.heads(agent_id)):
            guest, hold = self._guests.get(agent_id), self.hold_on(head)
            if guest and guest.standing and guest.standing.stuck and hold and hold.waiting_on == guest.standing.holdup:
                self._feed.stream(head, STALLED, error=hold.waiting_on, reason=hold.reason)

    async def _see_off(self, guest: Guest, cause: str) -> None:
        await guest.drained()
        ran = guest.standing is None or guest.standing.running
        asleep = cause == IDLE or (cause == DOWN and guest.is_python and guest.standing and guest.standing.may_sleep)
        exited = f"its worker ended: {cause}" if ran and not asleep else None
        await self._bury(guest.agent_id, exited, mishap=cause in (DIED, guest.handle.mishap))
        del self._guests[guest.agent_id]
        guest.close()
        self.on_change(guest.agent_id)

    async def _bury_unless_alive(self, agent_id: str) -> None:
        if not await self.find(agent_id):
            await self._bury(agent_id, None)

    async def _bury(self, agent_id: str, exited: str | None, *, mishap: bool = False) -> None:
        def bury(db: Transaction) -> None:
            if (agent := db.agent(agent_id)) and not agent.setup.endpoint and not agent.removed_at:
                endings.expire_requests(db, agent_id)
                if exited and not agent.exited:
                    db.emit(agent, e.ProgramExited(exited, mishap))
                    db.emit(agent, e.StateChanged("exited", None, "integration:roost", exited))

        try:
            await self._store.write(bury)
        except RoostError as error:
            log.warning("the end of the program of %s is not in the log: %s", agent_id, error)
