"""One consolidation: a stretch of a chat, read from the log in parts that fit a request, becomes memory.

Each part is committed only once the files are on disk. So one that fails or is cut off loses nothing, and the next
takes its part as well.
"""

import asyncio
import time
from datetime import datetime
from typing import Any, NamedTuple

from roost.builtin.epoch import destination, document_room
from roost.builtin.lines import WEIGHT_PER_TOKEN, weight_of
from roost.builtin.memory import notes, transcript
from roost.builtin.memory.files import add_history, read_memory, update_memory
from roost.builtin.models import ModelCall, Models
from roost.core.driver import Chat, OverBudget, Payer
from roost.core.errors import RoostError
from roost.core.events import EpochStarted, MemoryConsolidated, MemoryFailed
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import clipped, one_line
from roost.credentials.redactor import Redactor
from roost.home.layout import AgentFiles
from roost.providers.failure import ModelError
from roost.providers.prompt import Prompt
from roost.providers.wire import UserEntry
from roost.system.time_zone import zone_for

_TRANSCRIPT_SHARE = 0.5  # of the context
_SMALLEST_ROOM = 500  # tokens
_EXCERPT_CHARS = 32_000
_HARMLESS = "USER: Good morning.\n\nAGENT: Good morning!"


class ConsolidationRequest(NamedTuple):
    chat: Chat
    resolved: ResolvedSpec
    files: AgentFiles
    through: int  # the last event to account for
    began: int  # the last /new, which no summary reaches across
    room: int  # the context size, in tokens


class _Part(NamedTuple):
    passages: list[str]
    source: str
    time: float
    through: int


class Unfinished(Exception):
    """The failure has been committed."""


class _Refused(Unfinished):
    """By the model or its server, so perhaps for what the part holds."""


class Consolidation:
    def __init__(
        self, order: ConsolidationRequest, models: Models, redactor: Redactor, files_lock: asyncio.Lock
    ) -> None:
        self._order = order
        self._room = order.room
        self._models = models
        self._redactor = redactor
        self._files_lock = files_lock
        self._done = MemoryConsolidated(0, "")

    async def run(self, *, stubborn: bool) -> None:
        """With `stubborn`, a passage that the model will not take is found by halving, and set aside."""
        self._done = await self._order.chat.consolidated() or self._done
        most: int | None = None
        while self._done.through < self._order.through:
            part = await self._next_part(most)
            try:
                await self._note(part)
                most = None
            except _Refused:
                if not stubborn:
                    raise
                if most is None or most == 1:
                    await self._note(part._replace(passages=[_HARMLESS]), trial=True)  # or it takes nothing at all
                if most == 1:
                    await self.set_aside(part.source, f"Not consolidated: {part.passages[0]}")
                    await self._commit(MemoryConsolidated(part.through, self._summary))
                most = None if most == 1 else max(1, len(part.passages) // 2)

    async def set_aside(self, source: str, excerpt: str) -> None:
        """Raises Unfinished."""
        heading, text = self._dated(time.time()), clipped(excerpt, _EXCERPT_CHARS)
        try:
            async with self._files_lock:
                await asyncio.to_thread(add_history, self._order.files, heading, source, text)
        except ValueError as error:
            raise await self._failed(Unfinished, error) from None

    @property
    def _summary(self) -> str:
        return "" if self._done.through == self._order.began else self._done.summary

    async def _next_part(self, most: int | None) -> _Part:
        order, after = self._order, self._done.through
        end = min(order.through, order.began) if after < order.began else order.through
        events = await order.chat.page(transcript.KINDS, after, end)
        weight = int(self._room * _TRANSCRIPT_SHARE * WEIGHT_PER_TOKEN)
        passages, taken = await asyncio.to_thread(transcript.passages, events, weight, most)
        more = taken < len(events) or bool(events and await order.chat.page(transcript.KINDS, events[-1].seq, end))
        through = events[taken - 1].seq if more else end
        return _Part(
            passages, f"chat {order.chat.name}, events {after + 1}-{through}", events[0].time if events else 0, through
        )

    async def _note(self, part: _Part, *, trial: bool = False) -> None:
        if not part.passages:
            await self._commit(MemoryConsolidated(part.through, self._summary))
            return
        try:
            memory = await asyncio.to_thread(read_memory, self._order.files)
            shown = clipped(memory, document_room(self._room))
            async with self._models.call(self._ask(shown, part)) as answer:
                try:
                    noted = await asyncio.to_thread(
                        notes.read_notes, self._redactor.mask(answer.text), answer.reply.stop
                    )
                except ValueError as error:
                    raise await self._failed(_Refused, error, **answer.spent) from None
                if trial:
                    await self._commit(MemoryConsolidated(self._done.through, self._done.summary, **answer.spent))
                    return
                try:
                    async with self._files_lock:
                        await asyncio.to_thread(self._write, part, memory, shown, noted)
                except ValueError as error:
                    raise await self._failed(Unfinished, error, **answer.spent) from None
                await self._commit(MemoryConsolidated(part.through, noted.summary, **answer.spent))
        except ModelError as failure:
            if failure.kind != "overflow" or self._room <= _SMALLEST_ROOM:
                raise await self._failed(
                    _Refused if failure.kind in ("fatal", "too_large") else Unfinished, failure
                ) from None
            self._room = min(self._room // 2, failure.context_size or self._room)  # so the next part is smaller
        except (ValueError, OverBudget, RoostError) as error:
            raise await self._failed(Unfinished, error) from None

    def _ask(self, memory: str, part: _Part) -> ModelCall:
        resolved, agent_id = self._order.resolved, self._order.chat.agent_id
        assert resolved.endpoint
        summary = clipped(self._summary, document_room(self._room))
        question = self._redactor.mask(notes.question(memory, summary, "\n\n".join(part.passages)))
        epoch = EpochStarted(*destination(resolved.endpoint), notes.INSTRUCTIONS, ())
        prompt = Prompt(resolved.endpoint, resolved.spec, epoch, agent_id)
        prompt.append(UserEntry(question))
        return ModelCall(
            Payer(agent_id, self._order.chat.name, None), resolved, prompt, weight_of(notes.INSTRUCTIONS + question)
        )

    def _write(self, part: _Part, memory: str, shown: str, noted: notes.Notes) -> None:
        forgotten = "".join(f" Forgotten: {line}" for line in noted.forget)
        add_history(self._order.files, self._dated(part.time), part.source, noted.history + forgotten)
        update_memory(self._order.files, memory, shown, noted.remember, noted.forget)

    async def _commit(self, done: MemoryConsolidated) -> None:
        await self._order.chat.record(done)
        self._done = done

    async def _failed(self, kind: type[Unfinished], error: Exception, **spent: Any) -> Unfinished:
        await self._order.chat.record(failed := MemoryFailed(one_line(str(error), 500), **spent))
        return kind(failed.error)

    def _dated(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, zone_for(self._order.resolved)).strftime("[%Y-%m-%d %H:%M]")
