"""Keeps a chat within its memory window and its model's context.

Consolidation runs in the background, and a turn drops old lines once memory accounts for them. Only when a request
cannot fit does the turn wait for it; and if that fails, lines are dropped all the same, to be consolidated later from
the log.
"""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from roost.builtin.epoch import document_room, sizing, stated_room
from roost.builtin.journal import Journal
from roost.builtin.lines import WEIGHT_PER_TOKEN, Line
from roost.builtin.memory.consolidation import ConsolidationRequest
from roost.builtin.memory.transcript import digest_of
from roost.core.errors import RoostError
from roost.core.events import ChatCompacted, MessageEnded, MessageWarned, ModelRetried
from roost.core.text import clipped
from roost.providers.adjustments import names_the_limit
from roost.providers.failure import ModelError, Truncated
from roost.providers.wire import UserEntry

_ASSUMED_ROOM = 128_000  # tokens
_SMALLEST_LISTED_ROOM = 4096  # under this size, a chat need not know its model's
# Shares of the room that the system prompt and the tools leave.
_CROWDED, _FULL, _KEPT = 0.7, 0.9, 0.45
_LEAST_FREE_TOKENS = 250
_SHORTEST_CLIP = 200


class Compactor:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._chat = journal.conversation
        self._memory = journal.services.memory
        self._resolved = journal.turn.resolved
        self._learned: int | None = None  # from a refusal, and not yet in the log

    async def begin_turn(self) -> None:
        await self._journal.renew_epoch(None if self._journal.progress.pending else self._adoption())

    async def before_step(self) -> None:
        if self._fills(_CROWDED):
            await self._catch_up()
        if self._stated_room() and self._fills(_FULL):  # some servers cut a long request without a word
            await self._make_it_fit()
        elif self._fills(_CROWDED):
            self._consolidate(self._cut_by_size())

    async def after_turn(self) -> None:
        if self._due():
            self._chat.consolidated = await self._journal.turn.chat.consolidated() or self._chat.consolidated
            self._consolidate(self._due())

    async def after_overflow(self, failure: ModelError) -> bool:
        """Whether there is a smaller request to try."""
        size, output = (
            failure.context_size,
            self._resolved.spec.max_tokens or 0,
        )  # some servers count the reply's room too
        if size and output and size - output <= self._chat.fixed_weight // WEIGHT_PER_TOKEN:
            raise RoostError("invalid_input", f"max_tokens ({output}) leaves no room in the model's context; lower it")
        if size and not output and names_the_limit(failure.refusal):
            output = min((await self._journal.prompt()).max_tokens or 0, size // 2)
        return await self._shrink_to(size and size - output)

    async def _shrink_to(self, context_size: int | None) -> bool:
        refused = self._chat.fixed_weight + self._chat.weight
        self._learned = min(filter(None, (context_size, self._stated_room(), int(self._chat.tokens * _FULL))))
        await self._make_it_fit()
        if self._chat.fixed_weight + self._chat.weight < refused:
            return True
        if self._chat.compacted.room:  # size was not the trouble, or not the chat's, so the lesson was false
            await self._journal.renew_epoch(replace(self._compacted(), room=None))
        return False

    async def drop_images(self, why: str) -> bool:
        """Whether there were any to go on without."""
        if not any(line.has_images for line in self._chat.lines):
            return False
        await self._journal.renew_epoch(self._compacted(drop_images=True))
        await self._journal.record(MessageWarned((f"it goes on without its images: {why}",)))
        return True

    async def drop_reasoning(self, why: str) -> bool:
        """Whether there was any to go on without. A new epoch leaves it out."""
        if not (await self._journal.prompt()).has_reasoning:
            return False
        await self._journal.renew_epoch(self._compacted())
        await self._journal.record(MessageWarned((f"it goes on without its earlier reasoning: {why}",)))
        return True

    async def after_truncation(self, failure: Truncated) -> bool:
        """As `after_overflow`. Nobody has been told of this one, and its reply has been streamed."""
        advice = "then tell Roost its size with `roost set NAME --context-window`"
        await self._journal.record(ModelRetried(failure.message, 0), MessageWarned((f"{failure.message}; {advice}",)))
        return await self._shrink_to(failure.context_size)

    async def start_afresh(self) -> MessageEnded:
        now = self._chat.turn_began
        await self._consolidate_and_wait(now, insist=True)
        reply = "Started afresh."
        if self._chat.consolidated.through < now:
            if forgotten := self._unremembered(now):
                await self._memory.set_aside(self._order(now), digest_of(forgotten))
            reply += " Memory could not be updated yet: HISTORY.md has an excerpt, and Roost will try again."
        await self._journal.record(ChatCompacted(after=now, since=now, began=now))
        return MessageEnded("ok", reply)

    def _due(self) -> int | None:
        """How far the chat should be consolidated, if it should."""
        if self._fills(_CROWDED):
            return self._cut_by_size()
        spec, through = self._resolved.spec, self._chat.consolidated.through
        said = [
            line for line in self._chat.lines if line.role in ("opening", "steering", "reply") and line.seq > through
        ]
        if len(said) > spec.memory_window:
            newer = said[-max(1, spec.memory_window // 2) :]
            return next((line.seq for line in newer if line.role == "opening"), newer[-1].turn) - 1
        return self._chat.compacted.after if self._chat.compacted.after > through else None

    def _cut_by_size(self) -> int:
        """The last event to leave out. Whole turns go first; the steps of the last only if that is not enough."""
        lines, allowed = self._chat.lines, min(self._chat.weight // 2, self._free() * _KEPT * WEIGHT_PER_TOKEN)
        from_here, weight = {}, 0
        for index in reversed(range(len(lines))):
            from_here[index] = weight = weight + lines[index].weight
        cuts = [i for i in self._chat.cuts() if lines[i].role == "opening" or lines[i].turn == lines[-1].turn]
        chosen = next((index for index in cuts if from_here[index] <= allowed), cuts[-1] if cuts else None)
        return lines[chosen].seq - 1 if chosen else self._chat.compacted.after

    async def _make_it_fit(self) -> None:
        await self._consolidate_and_wait(cut := self._cut_by_size(), insist=False)
        if forgotten := self._unremembered(cut):
            await self._memory.set_aside(self._order(cut), digest_of(forgotten))
        if (compacted := self._dropping(max(cut, self._remembered_cut()))) != self._unchanged():
            await self._journal.renew_epoch(compacted)
        if self._fills(_FULL):
            await self._clip()

    async def _clip(self) -> None:
        """One message, or one step, is too much by itself."""
        lines, outputs = self._chat.lines, self._journal.files.outputs
        sizes = [len(text) for line in lines for text in line.texts]
        allowed = self._free() * _CROWDED * WEIGHT_PER_TOKEN * sum(sizes) / max(1, self._chat.weight)
        allowed = min(allowed, sum(sizes) * _CROWDED)
        most = max(sizes, default=0)
        while most > _SHORTEST_CLIP and sum(min(size, most) for size in sizes) > allowed:
            most = max(_SHORTEST_CLIP, int(most * 0.8))
        if not any(size > most + _SHORTEST_CLIP for size in sizes):
            await self.drop_images("the context is too small for them")
            return
        too_long = [line for line in lines if isinstance(line.entry, UserEntry) and len(line.entry.text) > most]
        await asyncio.to_thread(_save_originals, too_long, outputs)
        await self._journal.renew_epoch(self._compacted(clip=most, originals=outputs))
        if any(line.turn == self._chat.turn_began for line in too_long):
            warning = "the message does not fit the model's context; it saw both ends, and where to read the rest"
            await self._journal.record(MessageWarned((warning,)))

    def _consolidate(self, through: int | None) -> None:
        if through and through > self._chat.consolidated.through:
            self._memory.begin(self._order(through))

    async def _consolidate_and_wait(self, through: int, *, insist: bool) -> None:
        self._journal.turn.activity = "consolidating its memory"
        await self._memory.see_through(self._order(through), insist=insist)
        self._chat.consolidated = await self._journal.turn.chat.consolidated() or self._chat.consolidated

    async def _catch_up(self) -> None:
        self._chat.consolidated = await self._journal.turn.chat.consolidated() or self._chat.consolidated
        if compacted := self._adoption():
            await self._journal.renew_epoch(compacted)

    def _adoption(self) -> ChatCompacted | None:
        """What follows from consolidations that have finished since the chat was last compacted."""
        compacted = self._dropping(self._remembered_cut())
        return compacted if compacted != self._unchanged() else None

    def _remembered_cut(self) -> int:
        cuts = (self._chat.lines[index].seq - 1 for index in self._chat.cuts())
        through = self._chat.consolidated.through
        return max((cut for cut in cuts if cut <= through), default=0) if through > self._chat.compacted.after else 0

    def _dropping(self, after: int) -> ChatCompacted:
        old, consolidated = self._chat.compacted, self._chat.consolidated
        after = max(after, old.after)
        since = next(line.turn for line in self._chat.lines if line.seq > after) if after > old.after else old.since
        summary = consolidated.summary if consolidated.through > old.began else ""
        digest = ""
        if consolidated.through < after:
            digest = "\n".join(filter(None, (old.digest, digest_of(self._unremembered(after)))))
        return self._compacted(after=after, since=since, summary=summary, digest=clipped(digest, document_room(None)))

    def _unremembered(self, through: int) -> list[Line]:
        after = max(self._chat.consolidated.through, self._chat.compacted.after)
        return [line for line in self._chat.lines if after < line.seq <= through]

    def _unchanged(self) -> ChatCompacted:
        return replace(self._chat.compacted, clip=None, originals="", drop_images=False)

    def _compacted(self, **changes: Any) -> ChatCompacted:
        lesson = {"room": self._learned, "learned_for": sizing(self._resolved.spec)} if self._learned else {}
        return replace(self._unchanged(), **lesson, **changes)

    def _order(self, through: int) -> ConsolidationRequest:
        journal = self._journal
        return ConsolidationRequest(
            journal.turn.chat, self._resolved, journal.files, through, self._chat.compacted.began, self._room()
        )

    def _fills(self, share: float) -> bool:
        return self._chat.tokens - self._chat.fixed_weight // WEIGHT_PER_TOKEN > share * self._free()

    def _free(self) -> int:
        return max(_LEAST_FREE_TOKENS, self._room() - self._chat.fixed_weight // WEIGHT_PER_TOKEN)

    def _room(self) -> int:
        if stated := self._stated_room():
            return stated
        is_large = self._chat.tokens > _SMALLEST_LISTED_ROOM
        return (is_large and self._journal.services.models.context_window(self._journal.endpoint)) or _ASSUMED_ROOM

    def _stated_room(self) -> int | None:
        return self._learned or stated_room(self._resolved, self._chat.compacted)


def _save_originals(lines: Sequence[Line], directory: str) -> None:
    for line in lines:
        # One that is there already is the original; this text may have been clipped before.
        with contextlib.suppress(OSError):
            os.makedirs(directory, exist_ok=True)
            with open(line.original_in(directory), "x", encoding="utf-8") as file:
                file.write(line.texts[0])
