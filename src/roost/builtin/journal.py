"""Keeps a turn's conversation in step with the log: nothing stays in it unless it is on disk."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Sequence
from typing import Self

from msgspec.structs import replace

from roost.builtin.conversation import KINDS, Conversation
from roost.builtin.epoch import epoch_for, is_for
from roost.builtin.extensions import DiscoveredTools
from roost.builtin.prompt_inputs import places_of, read_prompt_inputs
from roost.builtin.services import Services
from roost.core.approval import Places
from roost.core.driver import Logged, Turn
from roost.core.events import ChatCompacted, EpochStarted, EventData, MessageWarned
from roost.core.models import Endpoint
from roost.credentials.masking import mask_warnings
from roost.providers.prompt import Prompt

_THREAD_THRESHOLD = 32  # events to replay, or lines to encode


class Journal:
    """Records a turn's events, applies them to its conversation, and builds the prompt from that."""

    def __init__(self, turn: Turn, services: Services, history: list[Logged]) -> None:
        """Blocks: a long history takes a while to replay."""
        assert turn.resolved.endpoint
        self.turn = turn
        self.services = services
        self.files = services.home.files_for_chat(turn.agent_id, turn.resolved, turn.chat.name)
        self.conversation = Conversation()
        for logged in history:
            self.conversation.apply(logged)
        self.progress = self.conversation.turn
        epoch = None if self.progress.command else self.conversation.epoch
        last_used = (one for one in (turn.resolved.endpoint, *turn.resolved.fallbacks) if epoch and is_for(epoch, one))
        self._use(next(last_used, turn.resolved.endpoint))
        self._unwritten: tuple[EpochStarted, ...] = ()  # the epoch of a model that is being tried
        self._discovered: DiscoveredTools | None = None
        self._places: Places | None = None
        self._prompt: Prompt | None = None
        self._encoded = 0

    @classmethod
    async def open(cls, turn: Turn, services: Services) -> Self:
        history = await turn.chat.recent(KINDS)
        if len(history) > _THREAD_THRESHOLD:
            return await asyncio.to_thread(cls, turn, services, history)
        return cls(turn, services, history)

    @property
    def epoch(self) -> EpochStarted:
        assert self.conversation.epoch
        return self.conversation.epoch

    @property
    def is_on_a_fallback(self) -> bool:
        return self.endpoint is not self.turn.resolved.endpoint

    @property
    def epoch_is_current(self) -> bool:
        """Once a turn is under way, only a change of model, or compaction, ends its epoch."""
        epoch = self.conversation.epoch
        return bool(epoch and self.progress.reply and is_for(epoch, self.endpoint))

    async def renew_epoch(self, compacted: ChatCompacted | None = None) -> None:
        """Rereads the agent's files, and begins a new epoch if they, the spec or a compaction call for one."""
        is_first_read = self._discovered is None
        epoch, warnings = await self._read_epoch(compacted or self.conversation.compacted)
        events: list[EventData] = []
        if compacted:
            events = [compacted, epoch]
        elif epoch != self.conversation.epoch:
            events = [epoch]
        if events:
            self._prompt = None
        if is_first_read and warnings:
            events.append(MessageWarned(warnings))
        if events:
            await self.record(*events)

    @contextlib.asynccontextmanager
    async def trying(self, endpoint: Endpoint) -> AsyncIterator[None]:
        """Turns to one of the agent's models, and back again unless the block records something.

        So a model that is still down leaves no epoch in the log, and costs the one in use no reasoning and no cache.
        """
        earlier, state = self.endpoint, (self.conversation, self._prompt, self._encoded)
        self._use(endpoint)
        if not is_for(self.epoch, endpoint):
            epoch, _ = await self._read_epoch(self.conversation.compacted)
            self.conversation = copy.copy(self.conversation)
            self.conversation.lines = list(self.conversation.lines)
            self.conversation.apply(Logged(0, 0, epoch))
            self._unwritten, self._prompt = (epoch,), None
        try:
            yield
        finally:
            if self._unwritten:
                self._use(earlier)
                self._unwritten, (self.conversation, self._prompt, self._encoded) = (), state

    def _use(self, endpoint: Endpoint) -> None:
        """Sets `endpoint`, and `resolved` to the turn's spec as it applies to that model."""
        self.endpoint, self.resolved = endpoint, self.turn.resolved
        if self.is_on_a_fallback:
            spec = replace(self.resolved.spec, model=endpoint.name, context_window=None)  # that is the main model's
            self.resolved = replace(self.resolved, spec=spec, endpoint=endpoint)

    async def _read_epoch(self, compacted: ChatCompacted) -> tuple[EpochStarted, tuple[str, ...]]:
        """Builds an epoch from the agent's files as they are now, and returns it with the warnings about them."""
        resolved, mask = self.resolved, self.services.redactor.mask
        if self._discovered is None:
            self._discovered = await self.services.extensions.discover(self.turn, self.conversation.turn_began)
        discovered = self._discovered
        inputs = await asyncio.to_thread(
            read_prompt_inputs, self.services.home, self.files, resolved, self.turn.chat.name
        )
        epoch, cuts = epoch_for(resolved, self.files, inputs, discovered, compacted)
        await self.services.redactor.learn_project(resolved)
        unmasked = epoch.system_prompt
        epoch = replace(epoch, system_prompt=mask(epoch.system_prompt))
        masked = mask_warnings("its prompt or memory", epoch.system_prompt) if epoch.system_prompt != unmasked else []
        memory_warnings = self.services.memory.warnings(self.turn.chat)
        warnings = (*discovered.warnings, *inputs.warnings, *cuts, *memory_warnings, *masked)
        return epoch, tuple(map(mask, warnings))

    async def places(self) -> Places:
        if not self._places:
            self._places = await asyncio.to_thread(places_of, self.services.home, self.files, self.turn.resolved.spec)
        return self._places

    async def record(self, *events: EventData) -> None:
        self.apply(await self.turn.record(*self._unwritten, *events))
        self._unwritten = ()

    def apply(self, committed: Sequence[Logged]) -> None:
        for logged in committed:
            self.conversation.apply(logged)

    async def prompt(self) -> Prompt:
        if not self._prompt:
            self._prompt = Prompt(self.endpoint, self.resolved.spec, self.epoch, cache_key=self.turn.agent_id)
            self._encoded = 0
        prompt, new = self._prompt, self.conversation.lines[self._encoded :]

        def encode() -> None:
            for line in new:
                prompt.append(line.to_send())

        if len(new) > _THREAD_THRESHOLD or any(line.has_images for line in new):
            await asyncio.to_thread(encode)
        else:
            encode()
        self._encoded += len(new)
        return prompt
