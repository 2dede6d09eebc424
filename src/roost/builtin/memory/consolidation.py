"""Turns a range of a chat's events into memory, reading the log in parts that each fit a request.

Each part is committed only once the files are on disk. So a consolidation that fails or is interrupted loses nothing:
the next one covers its part as well.
"""

import asyncio
import time
from datetime import datetime
from typing import Any, NamedTuple

from roost.builtin.llm.lines import WEIGHT_PER_TOKEN, max_document_chars, weight_of
from roost.builtin.llm.models import ModelCall, Models, destination
from roost.builtin.memory import notes, transcript
from roost.builtin.memory.files import add_history, change_between, read_memory, update_memory
from roost.core.driver import Chat, OverBudget, Payer
from roost.core.errors import RoostError
from roost.core.events import EpochStarted, MemoryChange, MemoryConsolidated, MemoryEdited, MemoryFailed
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import clipped, one_line
from roost.credentials.redactor import Redactor
from roost.home.layout import AgentFiles
from roost.providers.failure import ModelError
from roost.providers.prompt import Prompt
from roost.providers.wire import UserEntry
from roost.system.time_zone import zone_for

_TRANSCRIPT_SHARE = 0.5  # of the context
_MIN_CONTEXT_SIZE = 500  # tokens
_EXCERPT_CHARS = 32_000
_TRIAL_PASSAGE = "USER: Good morning.\n\nAGENT: Good morning!"


class ConsolidationRequest(NamedTuple):
    """Which chat to consolidate, and how far."""

    chat: Chat
    resolved: ResolvedSpec
    files: AgentFiles
    through: int  # the last event to account for
    began: int  # the last /new, which no summary reaches across
    context_size: int  # in tokens


class _Part(NamedTuple):
    passages: list[str]
    source: str
    time: float
    through: int


class ConsolidationError(Exception):
    """A consolidation failed, and the failure has been committed."""


class _RefusedError(ConsolidationError):
    """The model or its server refused, perhaps because of what the part contains."""


class Consolidation:
    """One run that updates the memory files from a chat."""

    def __init__(
        self, request: ConsolidationRequest, models: Models, redactor: Redactor, files_lock: asyncio.Lock
    ) -> None:
        self._request = request
        self._context_size = request.context_size
        self._models = models
        self._redactor = redactor
        self._files_lock = files_lock
        self._done = MemoryConsolidated(0, "")
        self._has_files = request.resolved.spec.memory != "off"  # or else only the summary is kept

    async def run(self, *, skip_refused: bool) -> None:
        """With `skip_refused`, a passage that the model refuses is found by halving, and saved as an excerpt."""
        self._done = await self._request.chat.consolidated() or self._done
        max_passages: int | None = None
        while self._done.through < self._request.through:
            part = await self._next_part(max_passages)
            try:
                await self._consolidate(part)
                max_passages = None
            except _RefusedError:
                if not skip_refused:
                    raise
                if max_passages is None or max_passages == 1:  # check that the model does not refuse everything
                    await self._consolidate(part._replace(passages=[_TRIAL_PASSAGE]), trial=True)
                if max_passages == 1:
                    await self.save_excerpt(part.source, f"Not consolidated: {part.passages[0]}")
                    await self._commit(MemoryConsolidated(part.through, self._summary))
                    max_passages = None
                else:
                    max_passages = max(1, len(part.passages) // 2)

    async def save_excerpt(self, source: str, excerpt: str) -> None:
        """Adds an excerpt to HISTORY.md without calling the model. Raises ConsolidationError."""
        if not self._has_files:
            return
        heading, text = self._heading(time.time()), clipped(excerpt, _EXCERPT_CHARS)
        try:
            async with self._files_lock:
                history = await asyncio.to_thread(add_history, self._request.files, heading, source, text)
        except ValueError as error:
            raise await self._failed(ConsolidationError, error) from None
        await self._request.chat.record(MemoryEdited(MemoryChange(history=history)))

    @property
    def _summary(self) -> str:
        return "" if self._done.through == self._request.began else self._done.summary

    async def _next_part(self, max_passages: int | None) -> _Part:
        request, after = self._request, self._done.through
        end = min(request.through, request.began) if after < request.began else request.through
        events = await request.chat.page(transcript.KINDS, after, end)
        weight = int(self._context_size * _TRANSCRIPT_SHARE * WEIGHT_PER_TOKEN)
        passages, taken = await asyncio.to_thread(transcript.passages, events, weight, max_passages)
        more = taken < len(events) or bool(events and await request.chat.page(transcript.KINDS, events[-1].seq, end))
        through = events[taken - 1].seq if more else end
        source = f"chat {request.chat.name}, events {after + 1}-{through}"
        return _Part(passages, source, events[0].time if events else 0, through)

    async def _consolidate(self, part: _Part, *, trial: bool = False) -> None:
        if not part.passages or (not self._has_files and part.through <= self._request.began):
            await self._commit(MemoryConsolidated(part.through, self._summary))
            return
        try:
            memory = await asyncio.to_thread(read_memory, self._request.files) if self._has_files else ""
            shown = clipped(memory, max_document_chars(self._context_size))
            async with self._models.call(self._model_call(shown, part)) as response:
                try:
                    noted = await asyncio.to_thread(
                        notes.read_notes, self._redactor.mask(response.text), response.reply.stop
                    )
                except ValueError as error:
                    raise await self._failed(_RefusedError, error, **response.spent) from None
                if trial:
                    await self._commit(MemoryConsolidated(self._done.through, self._done.summary, **response.spent))
                    return
                try:
                    async with self._files_lock:
                        change = await asyncio.to_thread(self._write, part, memory, shown, noted)
                except ValueError as error:
                    raise await self._failed(ConsolidationError, error, **response.spent) from None
                await self._commit(MemoryConsolidated(part.through, noted.summary, change=change, **response.spent))
        except ModelError as failure:
            if failure.kind != "overflow" or self._context_size <= _MIN_CONTEXT_SIZE:
                kind = _RefusedError if failure.kind in ("fatal", "too_large") else ConsolidationError
                raise await self._failed(kind, failure) from None
            # The next part will be smaller.
            self._context_size = min(self._context_size // 2, failure.context_size or self._context_size)
        except (ValueError, OverBudget, RoostError) as error:
            raise await self._failed(ConsolidationError, error) from None

    def _model_call(self, memory: str, part: _Part) -> ModelCall:
        resolved, agent_id = self._request.resolved, self._request.chat.agent_id
        assert resolved.endpoint
        summary = clipped(self._summary, max_document_chars(self._context_size))
        question = self._redactor.mask(notes.question(memory, summary, "\n\n".join(part.passages)))
        epoch = EpochStarted(*destination(resolved.endpoint), notes.INSTRUCTIONS, ())
        prompt = Prompt(resolved.endpoint, resolved.spec, epoch, agent_id)
        prompt.append(UserEntry(question))
        return ModelCall(
            Payer(agent_id, self._request.chat.name, None), resolved, prompt, weight_of(notes.INSTRUCTIONS + question)
        )

    def _write(self, part: _Part, memory: str, shown: str, noted: notes.Notes) -> MemoryChange | None:
        if not self._has_files:
            return None
        files, forgotten = self._request.files, "".join(f" Forgotten: {line}" for line in noted.forget)
        history = add_history(files, self._heading(part.time), part.source, noted.history + forgotten)
        before = read_memory(files)
        update_memory(files, memory, shown, noted.remember, noted.forget)
        return change_between(before, read_memory(files), history)

    async def _commit(self, done: MemoryConsolidated) -> None:
        await self._request.chat.record(done)
        self._done = done

    async def _failed(self, kind: type[ConsolidationError], error: Exception, **spent: Any) -> ConsolidationError:
        failed = MemoryFailed(one_line(str(error), 500), **spent)
        await self._request.chat.record(failed)
        return kind(failed.error)

    def _heading(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, zone_for(self._request.resolved)).strftime("[%Y-%m-%d %H:%M]")
