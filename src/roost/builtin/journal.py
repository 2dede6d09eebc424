"""A turn's conversation, kept level with the log: nothing enters it before it is on disk."""

import asyncio
from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from roost.builtin.conversation import KINDS, Conversation
from roost.builtin.epoch import epoch_for, is_for
from roost.builtin.extensions import Survey
from roost.builtin.prompt_inputs import places_of, read_briefing
from roost.builtin.services import Services
from roost.core.approval import Places
from roost.core.driver import Logged, Turn
from roost.core.events import ChatCompacted, EpochStarted, EventData, MessageWarned
from roost.credentials.masking import mask_warnings
from roost.providers.prompt import Prompt

_WORTH_A_THREAD = 32  # events to fold, or lines to encode


class Journal:
    def __init__(self, turn: Turn, services: Services, history: list[Logged]) -> None:
        """Blocks: a long history takes a while to fold."""
        assert turn.resolved.endpoint
        self.turn = turn
        self.services = services
        self.endpoint = turn.resolved.endpoint
        self.files = services.home.files(turn.agent_id, turn.resolved.spec.data_dir, turn.resolved.parents_data)
        self.conversation = Conversation()
        for logged in history:
            self.conversation.apply(logged)
        self.progress = self.conversation.turn
        self._survey: Survey | None = None
        self._places: Places | None = None
        self._prompt: Prompt | None = None
        self._encoded = 0

    @classmethod
    async def open(cls, turn: Turn, services: Services) -> Self:
        history = await turn.chat.recent(KINDS)
        if len(history) > _WORTH_A_THREAD:
            return await asyncio.to_thread(cls, turn, services, history)
        return cls(turn, services, history)

    @property
    def epoch(self) -> EpochStarted:
        assert self.conversation.epoch
        return self.conversation.epoch

    @property
    def epoch_holds(self) -> bool:
        """Once a turn is under way, only a change of model, or compaction, ends its epoch."""
        epoch = self.conversation.epoch
        return bool(epoch and self.progress.reply and is_for(epoch, self.endpoint))

    async def renew_epoch(self, compacted: ChatCompacted | None = None) -> None:
        """Read the agent's files again, and begin a new epoch if they, the spec or the compaction call for one."""
        resolved, mask = self.turn.resolved, self.services.redactor.mask
        first_look = self._survey is None
        self._survey = survey = self._survey or await self.services.extensions.survey(
            self.turn, self.conversation.turn_began
        )
        briefing = await asyncio.to_thread(read_briefing, self.services.home, self.files, resolved)
        epoch, cuts = epoch_for(resolved, self.files, briefing, survey, compacted or self.conversation.compacted)
        await self.services.redactor.learn_project(resolved)
        written, epoch = epoch.system_prompt, replace(epoch, system_prompt=mask(epoch.system_prompt))
        hidden = mask_warnings("its prompt or memory", epoch.system_prompt) if epoch.system_prompt != written else []
        events: list[EventData] = (
            [compacted, epoch] if compacted else [epoch] if epoch != self.conversation.epoch else []
        )
        if events:
            self._prompt = None
        trouble = self.services.memory.trouble(self.turn.chat)
        if first_look and (warnings := (*survey.warnings, *briefing.warnings, *cuts, *trouble, *hidden)):
            events.append(MessageWarned(tuple(map(mask, warnings))))
        if events:
            await self.record(*events)

    async def places(self) -> Places:
        if not self._places:
            self._places = await asyncio.to_thread(places_of, self.services.home, self.files, self.turn.resolved.spec)
        return self._places

    async def record(self, *events: EventData) -> None:
        self.follow(await self.turn.record(*events))

    def follow(self, committed: Sequence[Logged]) -> None:
        for logged in committed:
            self.conversation.apply(logged)

    async def prompt(self) -> Prompt:
        if not self._prompt:
            self._prompt = Prompt(self.endpoint, self.turn.resolved.spec, self.epoch, cache_key=self.turn.agent_id)
            self._encoded = 0
        prompt, new = self._prompt, self.conversation.lines[self._encoded :]

        def encode() -> None:
            for line in new:
                prompt.append(line.to_send())

        if len(new) > _WORTH_A_THREAD or any(line.has_images for line in new):
            await asyncio.to_thread(encode)
        else:
            encode()
        self._encoded += len(new)
        return prompt
