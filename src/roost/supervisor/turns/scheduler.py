"""Runs each chat's messages in order, under the concurrency caps.

A committed event wakes its chat. The chat's task reads the first open message (the *head*), waits for a slot, claims
the message and hands it to the runner. A chat with nothing that it can do has no task.
"""

import asyncio
import contextlib
import logging
import time

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.state import NEEDS_A_PERSON, Hold
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import EventRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.log import claims, endings, waits
from roost.supervisor.turns.drivers import Driver, Drivers
from roost.supervisor.turns.outages import Chat, Outages
from roost.supervisor.turns.runner import TurnRunner
from roost.supervisor.turns.slots import Slots
from roost.supervisor.turns.turn import WRITE_RETRY_S, RunningTurn
from roost.supervisor.workers.pool import Workers
from roost.system.background import Background
from roost.system.clock import Alarm, AwakeClock

_WAKING_EVENTS = {
    *(e.MessageQueued.type, e.MessageReleased.type, e.RequestClosed.type, e.ChildReported.type),
    *(e.CheckDue.type, e.TurnEnded.type, e.MessageEnded.type),
}
_PROGRESS_EVENTS = {e.ModelReplied.type, e.ToolFinished.type}
_CLOCK_SAVE_S = 10.0

log = logging.getLogger(__name__)


class _ActiveChat:
    """A chat that is awake: the task that works through its messages, and the turn that is running."""

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.woken = True  # it was woken, and must look at its head again
        self.claimed: str | None = None  # the last message that it claimed
        self.waiting_on: str | None = None
        self.turn: RunningTurn | None = None
        self.work: asyncio.Task[None] | None = None


class Scheduler:
    """Decides when each chat's next message runs, and knows what holds it up meanwhile."""

    def __init__(
        self,
        home: Home,
        store: Store,
        workers: Workers,
        drivers: Drivers,
        runner: TurnRunner,
        slots: Slots,
        outages: Outages,
    ) -> None:
        self._home = home
        self._store = store
        self._workers = workers
        self._drivers = drivers
        self._runner = runner
        self._slots = slots
        self._outages = outages
        self._clock = AwakeClock(self._save_clocks)
        self._clocks_saved_at = time.time()
        self._saving = Background()
        self._active: dict[Chat, _ActiveChat] = {}
        self._alarms: dict[Chat, Alarm] = {}
        self._held: set[Chat] = set()  # the chats that their driver told to wait
        self._quarantine = asyncio.Lock()  # held by the one turn that is being retried alone after a crash
        self._quarantined: Chat | None = None
        self._one_crashed = False  # only one turn was running when the last supervisor crashed
        self._closed = False
        outages.released.connect(self.wake)

    @property
    def running(self) -> int:
        return sum(active.turn is not None for active in self._active.values())

    async def start(self) -> None:
        """Wakes every chat that has an open message. This is also the recovery from a crash."""

        def read(db: Queries) -> tuple[list[MessageRow], list[tuple[MessageRow, e.MessageBlocked]]]:
            heads = db.heads()
            blocks = ((head, next(db.data_backwards(head, [e.MessageBlocked]))) for head in heads if head.cause)
            return heads, [(head, event) for head, event in blocks if isinstance(event, e.MessageBlocked)]

        heads, blocked = await self._store.read(read)
        self._outages.start(blocked)
        self._one_crashed = sum(head.claimed for head in heads) == 1
        for head in sorted(heads, key=lambda head: not head.claimed):  # first those whose commands may still be running
            if not (head.request_id or head.agent_stopped):  # an event ends those waits
                self.wake((head.agent_id, head.chat))

    async def close(self) -> None:
        """Stops all turns and releases their claims, so that the next supervisor does not count a crash."""
        self._closed = True
        tasks = [task for active in self._active.values() for task in (active.task, active.work) if task]
        for task in tasks:
            task.cancel()
        for alarm in self._alarms.values():
            alarm.cancel()
        self._outages.close()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._saving.cancel()
        try:
            await self._store.write(claims.release_all)
        except RoostError as error:
            log.warning("running turns will count this as a crash: %s", error)

    def on_event(self, event: EventRow) -> None:
        if event.chat and event.type in _WAKING_EVENTS:
            self.wake((event.agent_id, event.chat))
        elif event.chat and event.type in _PROGRESS_EVENTS:
            self._end_quarantine((event.agent_id, event.chat))
        if event.type in (e.MessageEnded.type, e.TurnEnded.type):
            self._workers.sleep_later(event.agent_id)
        elif event.type in (e.AgentStopped.type, e.AgentRemoved.type):
            for driver in set(self._drivers.values()):
                driver.halt(event.agent_id)

    def wake(self, chat: Chat) -> None:
        """Makes a chat look at its first message again, starting the chat's task if it has none."""
        self._held.discard(chat)
        if alarm := self._alarms.pop(chat, None):
            alarm.cancel()
        if active := self._active.get(chat):
            active.woken = True
            if active.turn:
                active.turn.may_be_steered = True
        elif not self._closed:
            active = self._active[chat] = _ActiveChat()
            active.task = asyncio.create_task(self._run_chat(chat, active))

    def wake_held(self) -> None:
        """Wakes the chats that drivers have told to wait, because something such as a key has arrived."""
        for chat in list(self._held):
            self.wake(chat)

    def retry_now(self, chat: Chat) -> None:
        """Wakes a chat at a person's request, without waiting out a failure that they may have fixed."""
        self._outages.retry_if_fixable(chat)
        self.wake(chat)

    def interrupt(self, chat: Chat, message_id: str) -> asyncio.Task[None] | None:
        """Stops the turn of a message whose cancellation has been committed, and returns the turn's task."""
        active = self._active.get(chat)
        if active and active.work and active.turn and active.turn.message_id == message_id:
            active.work.cancel()
            return active.work
        return None

    def hold_on(self, head: MessageRow) -> Hold | None:
        """Returns what keeps a chat's first message from moving, if anything does."""
        logged, of_driver = self._logged_wait(head), self._drivers[head.kind].blocked_on(head)
        if of_driver and of_driver.reason in NEEDS_A_PERSON and logged and logged.reason not in NEEDS_A_PERSON:
            return of_driver  # the logged wait would end by itself, but this one would not
        if hold := logged or of_driver:
            return hold
        active = self._active.get((head.agent_id, head.chat))
        waiting_on = active and (active.turn.waiting_on if active.turn else active.waiting_on)
        return Hold("external_wait", waiting_on) if waiting_on else None

    def activity_of(self, head: MessageRow) -> str | None:
        active = self._active.get((head.agent_id, head.chat))
        return active.turn.activity if active and active.turn else None

    def _logged_wait(self, head: MessageRow) -> Hold | None:
        """Returns the message's logged wait, unless it is over. Only the driver knows whether a key has come."""
        if head.blocked is None or head.lacks_key:
            return None
        if head.cause:
            return self._outages.hold_on(head)
        if head.needs_fixing:
            return Hold(head.blocked, head.blocked_on or "") if (head.blocked_until or 0) > time.time() else None
        if head.blocked_until is None:
            return Hold(head.blocked, head.blocked_on or "")
        left = head.blocked_until - time.time()
        return Hold(head.blocked, f"{head.blocked_on}, for {left:.0f} s more") if left > 0 else None

    async def _run_chat(self, chat: Chat, active: _ActiveChat) -> None:
        """The body of a chat's task: advances the chat until nothing has woken it again."""
        try:
            while active.woken:
                active.woken = False
                try:
                    await self._advance(chat, active)
                except Exception as error:
                    if active.waiting_on != str(error):
                        unforeseen = not isinstance(error, RoostError)
                        log.error("chat %s cannot move: %s", chat, error, exc_info=unforeseen)
                    active.waiting_on, active.woken = str(error) or repr(error), True
                    await asyncio.sleep(WRITE_RETRY_S)
        finally:
            del self._active[chat]
            self._outages.on_idle(chat)

    async def _advance(self, chat: Chat, active: _ActiveChat) -> None:
        """Runs one turn of the chat's first message, or arranges to be woken when that can run."""

        def read(db: Queries) -> tuple[MessageRow | None, int]:
            if not (head := db.head(*chat)):
                return None, 0
            return head, claims.suspicion_of(db, head, ours=head.id == active.claimed, only_suspect=self._one_crashed)

        head, suspicion = await self._store.read(read)
        if not head or head.agent_stopped:
            return
        if self._logged_wait(head):
            deadline = waits.deadline_of(head, self._clock.awake_since())
            if deadline is not None and deadline <= time.time():
                await self._store.write(lambda db: endings.give_up_waiting(db, head.id))
                return
            wake_at = deadline if head.cause else head.blocked_until
            if wake_at and chat not in self._alarms:
                self._alarms[chat] = Alarm(wake_at, lambda: self.wake(chat))
            return
        driver = self._drivers[head.kind]
        if driver.must_wait(head):
            self._held.add(chat)
            return
        try:
            if suspicion >= claims.QUARANTINE_AT:
                if self._quarantine.locked():
                    active.waiting_on = "another turn that is being retried alone after a crash"
                await self._quarantine.acquire()
                self._quarantined, active.waiting_on = chat, None
            if shortage := self._slots.shortage(head.group):
                active.waiting_on = shortage
            async with self._slots.hold(head):
                if shortage:
                    active.waiting_on = None
                if await driver.prepare(head):
                    await self._claim_and_run(active, head, driver, suspicion)
        finally:
            self._end_quarantine(chat)

    async def _claim_and_run(self, active: _ActiveChat, head: MessageRow, driver: Driver, suspicion: int) -> None:
        active.woken = True
        ours = head.id == active.claimed
        message = await self._store.write(
            lambda db: claims.claim(db, head.id, suspicion, self._home, ours=ours, reads_prose=driver.reads_prose)
        )
        active.waiting_on = None
        if message:
            active.claimed = message.id
            await self._run(active, message)

    async def _run(self, active: _ActiveChat, message: MessageRow) -> None:
        # No await comes between the claim and here, so `interrupt` cannot miss the turn.
        active.turn = turn = self._runner.new_turn(message, self._clock)
        self._store.stopwatches[message.id] = turn.stopwatch
        active.work = work = asyncio.create_task(self._runner.run(turn))
        try:
            await asyncio.wait([work])
            if work.cancelled():
                await self._workers.drop_jobs(message.agent_id, message.id)  # before the chat's next message
            else:
                work.result()
        finally:
            active.turn = active.work = None
            if not self._closed:  # at shutdown, releasing the claim still has to read the stopwatch
                del self._store.stopwatches[message.id]

    def _save_clocks(self) -> None:
        """Saves the time used by running turns every few seconds, so that a crash loses little of it."""
        now = time.time()
        if now < self._clocks_saved_at + _CLOCK_SAVE_S:
            return
        self._clocks_saved_at = now
        running = list(self._store.stopwatches)

        def save(db: Transaction) -> None:
            for message_id in running:
                db.save_clock(message_id)

        async def try_to_save() -> None:
            with contextlib.suppress(RoostError):  # each turn reports for itself that it cannot write
                await self._store.write(save)

        if running and not self._closed:
            self._saving.start(try_to_save())

    def _end_quarantine(self, chat: Chat) -> None:
        if self._quarantined == chat:
            self._quarantined = None
            self._quarantine.release()
