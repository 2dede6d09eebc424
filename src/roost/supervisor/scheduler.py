"""Runs each chat's messages in order, under the fleet's cap. A chat with nothing it can do has no task."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from roost.core import events as e
from roost.core.driver import Driver
from roost.core.errors import RoostError
from roost.providers.keys import Keyring
from roost.store.queries import Queries
from roost.store.rows import EventRow, MessageRow
from roost.store.store import Store
from roost.supervisor import claims
from roost.supervisor.hold import Hold
from roost.supervisor.hosting.programs import Programs
from roost.supervisor.turn import OUTAGE_RETRY_S, RunningTurn
from roost.supervisor.workers import Workers

Chat = tuple[str, str]  # an agent's id and the name of one of its chats

_WAKING = {e.MessageQueued.type, e.RequestClosed.type, e.MessageEnded.type, e.ChildReported.type}
_PROGRESS = {e.ModelReplied.type, e.ToolFinished.type}

log = logging.getLogger(__name__)


class _Lane:
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.again = True
        self.claimed: str | None = None  # the last message that it took up
        self.waiting_on: str | None = None
        self.turn: RunningTurn | None = None
        self.work: asyncio.Task[None] | None = None


class Scheduler:
    def __init__(
        self,
        store: Store,
        workers: Workers,
        programs: Programs,
        keyring: Keyring,
        drivers: Mapping[str, Driver],
        new_turn: Callable[[MessageRow], RunningTurn],
        max_running: int,
    ) -> None:
        self.max_running = max_running
        self._store = store
        self._workers = workers
        self._programs = programs
        self._keyring = keyring
        self._drivers = drivers
        self._new_turn = new_turn
        self._slots = asyncio.Semaphore(max_running)
        self._lanes: dict[Chat, _Lane] = {}
        self._alarms: dict[Chat, asyncio.TimerHandle] = {}
        self._keyless: set[Chat] = set()
        self._quarantine = asyncio.Lock()
        self._quarantined: Chat | None = None
        self._one_crashed = False
        self._closed = False

    @property
    def running(self) -> int:
        return sum(lane.turn is not None for lane in self._lanes.values())

    async def start(self) -> None:
        heads = await self._store.read(lambda db: db.heads())
        self._one_crashed = sum(head.claimed for head in heads) == 1
        for head in sorted(heads, key=lambda head: not head.claimed):  # those whose commands may still be running
            self.wake((head.agent_id, head.chat))

    async def close(self) -> None:
        self._closed = True
        tasks = [task for lane in self._lanes.values() for task in (lane.task, lane.work) if task]
        for task in tasks:
            task.cancel()
        for alarm in self._alarms.values():
            alarm.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        try:
            await self._store.write(claims.release_all)
        except RoostError as error:
            log.warning("running turns will count this as a crash: %s", error)

    def on_event(self, event: EventRow) -> None:
        if event.chat and event.type in _WAKING:
            self.wake((event.agent_id, event.chat))
        elif event.chat and event.type in _PROGRESS:
            self._acquit((event.agent_id, event.chat))
        if event.type in (e.MessageEnded.type, e.TurnEnded.type):
            self._workers.sleep_later(event.agent_id)

    def wake(self, chat: Chat) -> None:
        self._keyless.discard(chat)
        if alarm := self._alarms.pop(chat, None):
            alarm.cancel()
        if lane := self._lanes.get(chat):
            lane.again = True
            if lane.turn:
                lane.turn.may_be_steered = True
        elif not self._closed:
            lane = self._lanes[chat] = _Lane()
            lane.task = asyncio.create_task(self._drive(chat, lane))

    def on_key(self) -> None:
        for chat in list(self._keyless):
            self.wake(chat)

    def interrupt(self, chat: Chat, message_id: str) -> None:
        """Stop work on a message whose cancellation has been committed."""
        lane = self._lanes.get(chat)
        if lane and lane.work and lane.turn and lane.turn.message_id == message_id:
            lane.work.cancel()

    def hold_on(self, head: MessageRow) -> Hold | None:
        """What keeps a chat's first message from moving, if anything does."""
        if hold := self._parked(head) or self._programs.hold_on(head):
            return hold
        lane = self._lanes.get((head.agent_id, head.chat))
        waiting_on = lane and (lane.turn.stalled if lane.turn else lane.waiting_on)
        return Hold("external_wait", waiting_on) if waiting_on else None

    def activity_of(self, head: MessageRow) -> str | None:
        lane = self._lanes.get((head.agent_id, head.chat))
        return lane.turn.activity if lane and lane.turn else None

    def _parked(self, head: MessageRow) -> Hold | None:
        if head.blocked is None:
            return None
        if head.blocked == "authentication" and (endpoint := head.setup.endpoint) and self._keyring.key_for(endpoint):
            return None
        if head.blocked_until is None:
            return Hold(head.blocked, head.blocked_on or "")
        left = head.blocked_until - time.time()
        return Hold(head.blocked, f"{head.blocked_on}, for {left:.0f} s more") if left > 0 else None

    async def _drive(self, chat: Chat, lane: _Lane) -> None:
        try:
            while lane.again:
                lane.again = False
                try:
                    await self._advance(chat, lane)
                except Exception as error:
                    if lane.waiting_on != str(error):
                        unforeseen = not isinstance(error, RoostError)
                        log.error("chat %s cannot move: %s", chat, error, exc_info=unforeseen)
                    lane.waiting_on, lane.again = str(error) or repr(error), True
                    await asyncio.sleep(OUTAGE_RETRY_S)
        finally:
            del self._lanes[chat]

    async def _advance(self, chat: Chat, lane: _Lane) -> None:
        def read(db: Queries) -> tuple[MessageRow | None, int]:
            if not (head := db.head(*chat)):
                return None, 0
            return head, claims.suspicion_of(db, head, ours=head.id == lane.claimed, only_suspect=self._one_crashed)

        head, suspicion = await self._store.read(read)
        if not head or head.agent_stopped:
            return
        if self._parked(head):
            self._wake_when_ready(chat, head)
            return
        if head.status == "queued" and self._programs.hold_on(head):
            return  # the programs wake it
        try:
            if suspicion >= claims.ALONE:
                await _acquire(self._quarantine, lane, "another turn that is being retried alone after a crash")
                self._quarantined = chat
            await _acquire(self._slots, lane, f"a free slot (max_running is {self.max_running})")
            try:
                if head.hosted and head.status == "queued" and not await self._programs.prepare(head):
                    return
                lane.again = True
                ours = head.id == lane.claimed
                message = await self._store.write(lambda db: claims.claim(db, head.id, suspicion, ours=ours))
                lane.waiting_on = None
                if message:
                    lane.claimed = message.id
                    await self._run(lane, message)
            finally:
                self._slots.release()
        finally:
            self._acquit(chat)

    async def _run(self, lane: _Lane, message: MessageRow) -> None:
        # No await comes between the claim and here, so `interrupt` cannot miss the turn.
        lane.turn = turn = self._new_turn(message)
        lane.work = work = asyncio.create_task(turn.run(self._drivers[turn.setup.spec.kind]))
        try:
            await asyncio.wait([work])
            if work.cancelled():
                await self._workers.drop_jobs(message.agent_id, message.id)  # before the chat's next message
            else:
                work.result()
        finally:
            lane.turn = lane.work = None

    def _wake_when_ready(self, chat: Chat, head: MessageRow) -> None:
        if head.blocked == "authentication":
            self._keyless.add(chat)
        elif head.blocked_until and chat not in self._alarms:
            self._alarms[chat] = asyncio.get_running_loop().call_later(
                head.blocked_until - time.time(), self.wake, chat
            )

    def _acquit(self, chat: Chat) -> None:
        if self._quarantined == chat:
            self._quarantined = None
            self._quarantine.release()


async def _acquire(gate: asyncio.Lock | asyncio.Semaphore, lane: _Lane, waiting_on: str) -> None:
    if gate.locked():
        lane.waiting_on = waiting_on
    await gate.acquire()
    if lane.waiting_on == waiting_on:
        lane.waiting_on = None
