"""Turns the old part of a chat into memory, in the background: one consolidation for each chat at a time.

It reads from the log, from where the last one stopped, and commits only once the files are on disk. So one that fails
or is cut off loses nothing, and the next takes its part as well.
"""

import asyncio
import contextlib
import time
from datetime import datetime
from typing import NamedTuple
from weakref import WeakValueDictionary

from roost.builtin.epoch import destination, document_room
from roost.builtin.lines import WEIGHT_PER_TOKEN
from roost.builtin.memory import notes, transcript
from roost.builtin.memory.files import add_history, read_memory, update_memory
from roost.builtin.models import Models
from roost.core.background import Background
from roost.core.driver import Chat, Logged
from roost.core.events import EpochStarted, MemoryConsolidated, MemoryFailed, Setup
from roost.core.models import Usage
from roost.core.text import clipped, one_line
from roost.home.clock import zone_for
from roost.home.layout import AgentFiles
from roost.providers.failure import Failure
from roost.providers.keys import Keyring
from roost.providers.prompt import Prompt
from roost.providers.wire import Said

_TRANSCRIPT_SHARE = 0.5  # of the context
_SMALLEST_ROOM = 500  # tokens
_MOST_SKIPPED = 15
_PATIENCE_S = 180.0  # of a turn that cannot go on without it
_EXCERPT_CHARS = 32_000

_Key = tuple[str, str]  # an agent's id and a chat


class Order(NamedTuple):
    chat: Chat
    setup: Setup
    files: AgentFiles
    through: int  # the last event to account for
    began: int  # the last /new, which no summary reaches across
    room: int  # the context size, in tokens

    @property
    def key(self) -> _Key:
        return self.chat.agent_id, self.chat.name


class Memory:
    def __init__(self, models: Models, keyring: Keyring) -> None:
        self._models = models
        self._keyring = keyring
        self._background = Background()
        self._running: dict[_Key, asyncio.Task[None]] = {}
        self._failures: dict[_Key, int] = {}  # in a row
        self._to_skip: dict[_Key, int] = {}  # so that a model that cannot do it is not paid for at every turn
        self._writing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by data directory

    def begin(self, order: Order) -> None:
        if order.key in self._running:
            return
        if self._to_skip.get(order.key):
            self._to_skip[order.key] -= 1
            return
        task = self._running[order.key] = self._background.start(self._consolidate(order))
        task.add_done_callback(lambda _: self._running.pop(order.key))

    async def see_through(self, order: Order, *, insist: bool) -> None:
        """Returns when it is done, has failed, or is taking too long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                await self._outwait(order.key)
                if insist:
                    self._to_skip.pop(order.key, None)
                self.begin(order)
                await self._outwait(order.key)

    async def set_aside(self, order: Order, excerpt: str) -> None:
        """For lines that leave the context before they are consolidated."""
        text = f"Excerpt, not yet consolidated: {clipped(excerpt, _EXCERPT_CHARS)}"
        source = f"chat {order.chat.name}, up to event {order.through}"
        with contextlib.suppress(ValueError):  # the log has it all
            async with self._lock(order):
                await asyncio.to_thread(lambda: add_history(order.files, _dated(order, time.time()), source, text))

    def halt(self, agent_id: str) -> None:
        for (owner, _), task in self._running.items():
            if owner == agent_id:
                task.cancel()

    async def close(self) -> None:
        await self._background.cancel()

    async def _outwait(self, key: _Key) -> None:
        if task := self._running.get(key):
            await asyncio.wait([task])

    async def _consolidate(self, order: Order) -> None:
        done = await order.chat.consolidated() or MemoryConsolidated(0, "", None, None)
        while done.through < order.through:
            try:
                outcome = await self._consolidate_part(order, done)
            except Failure as failure:
                if failure.kind == "overflow" and order.room > _SMALLEST_ROOM:
                    order = order._replace(room=min(order.room // 2, failure.context_size or order.room))
                    continue
                outcome = MemoryFailed(failure.message)
            except ValueError as error:
                outcome = MemoryFailed(str(error))
            await order.chat.record(outcome)
            if isinstance(outcome, MemoryFailed):
                failures = self._failures[order.key] = self._failures.get(order.key, 0) + 1
                self._to_skip[order.key] = min(2 ** min(failures - 1, 10) - 1, _MOST_SKIPPED)
                return
            self._failures.pop(order.key, None)
            self._to_skip.pop(order.key, None)
            done = outcome

    async def _consolidate_part(self, order: Order, done: MemoryConsolidated) -> MemoryConsolidated | MemoryFailed:
        """As much as fits in one request."""
        end = min(order.through, order.began) if done.through < order.began else order.through
        summary = "" if done.through == order.began else done.summary
        events = await order.chat.page(transcript.KINDS, done.through, end)
        text, taken = await asyncio.to_thread(
            _transcript, events, int(order.room * _TRANSCRIPT_SHARE * WEIGHT_PER_TOKEN)
        )
        more = taken < len(events) or bool(events and await order.chat.page(transcript.KINDS, events[-1].seq, end))
        through = events[taken - 1].seq if more else end
        if not text:
            return MemoryConsolidated(through, summary, Usage(0, 0), 0.0)

        most, endpoint = document_room(order.room), order.setup.endpoint
        assert endpoint
        memory = await asyncio.to_thread(read_memory, order.files)
        prompt = Prompt(
            endpoint,
            order.setup.spec,
            EpochStarted(*destination(endpoint), notes.INSTRUCTIONS, ()),
            order.chat.agent_id,
        )
        prompt.append(Said(self._keyring.mask(notes.question(clipped(memory, most), clipped(summary, most), text))))
        answer, reply, cost = await self._models.call(prompt)
        try:
            if reply.stop != "end":  # repaired, it would pass for whole
                raise ValueError("the model's answer was cut off or refused")
            noted = await asyncio.to_thread(notes.read_notes, self._keyring.mask(answer))
            async with self._lock(order):
                await asyncio.to_thread(_write, order, memory, noted, events[0], through)
        except ValueError as error:
            return MemoryFailed(one_line(str(error), 500), reply.usage, cost)
        return MemoryConsolidated(through, noted.summary, reply.usage, cost)

    def _lock(self, order: Order) -> asyncio.Lock:
        return self._writing.setdefault(order.files.data_dir, asyncio.Lock())


def _transcript(events: list[Logged], most: int) -> tuple[str, int]:
    """The text of the first events, and how many that is."""
    passages: list[str] = []
    left = most
    for event in events:
        passage = clipped(transcript.passage(event.fact), most)
        if (left := left - len(passage)) < 0 and any(passages):
            break
        passages.append(passage)
    return "\n\n".join(filter(None, passages)), len(passages)


def _write(order: Order, memory: str, noted: notes.Notes, first: Logged, through: int) -> None:
    forgotten = "".join(f" Forgotten: {line}" for line in noted.forget)
    source = f"chat {order.chat.name}, events {first.seq}-{through}"
    add_history(order.files, _dated(order, first.time), source, noted.history + forgotten)
    update_memory(order.files, memory, noted.remember, noted.forget)


def _dated(order: Order, moment: float) -> str:
    return datetime.fromtimestamp(moment, zone_for(order.setup)).strftime("[%Y-%m-%d %H:%M]")
