"""A turn's conversation, kept level with the log: nothing enters it before it is on disk."""

import asyncio
import os
from typing import Self

from roost.builtin.conversation import KINDS, Conversation
from roost.builtin.epoch import epoch_for, is_for
from roost.builtin.extensions import Survey
from roost.builtin.services import Services
from roost.core.approval import Places
from roost.core.driver import Turn
from roost.core.events import EpochStarted, Fact, MessageWarned
from roost.home.kept import Kept
from roost.home.skills import find_skills
from roost.providers.prompt import Prompt


class Journal:
    def __init__(self, turn: Turn, history: list[Fact], services: Services, survey: Survey) -> None:
        """Blocks: a long history takes a while to fold and encode."""
        self.turn = turn
        self.files = files = services.home.files(turn.agent_id, turn.setup.spec.data_dir)
        kept_files = Kept(files.kept)
        skills = find_skills([services.home.skills, files.skills, *turn.setup.spec.skills], kept_files)
        self.warnings = (*survey.warnings, *kept_files.warnings)
        readable = (files.outputs, *(os.path.dirname(skill.path) for skill in skills))
        self.places = Places(turn.setup.spec.dir or "", services.home.path, readable)
        self._conversation = Conversation()
        for fact in history:
            self._conversation.apply(fact)
        self.progress = self._conversation.turn
        stored = self._conversation.epoch
        assert turn.setup.endpoint
        # Once a turn is under way, only a change of model ends its epoch.
        kept = stored if stored and self.progress.steps and is_for(stored, turn.setup.endpoint) else None
        self.epoch: EpochStarted = kept or epoch_for(turn.setup, survey, skills)
        self._new_epoch = self.epoch != stored
        if self._new_epoch:
            self._conversation.apply(self.epoch)
        self._prompt = Prompt(turn.setup.endpoint, turn.setup.spec, self.epoch, cache_key=turn.agent_id)
        self._encoded = 0
        self.prompt()

    @classmethod
    async def open(cls, turn: Turn, services: Services) -> Self:
        survey = await services.extensions.survey(turn)
        journal = await asyncio.to_thread(cls, turn, await turn.history(KINDS), services, survey)
        if journal.warnings:
            await turn.record(MessageWarned(tuple(map(services.keyring.mask, journal.warnings))))
        if journal._new_epoch:
            await turn.record(journal.epoch)
        return journal

    async def record(self, *facts: Fact) -> None:
        await self.turn.record(*facts)
        for fact in facts:
            self._conversation.apply(fact)

    def prompt(self) -> Prompt:
        for entry in self._conversation.entries[self._encoded :]:
            self._prompt.append(entry)
        self._encoded = len(self._conversation.entries)
        return self._prompt
