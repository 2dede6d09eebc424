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

from roost.builtin.conversation import Conversation
from roost.builtin.epoch import known_context_size, size_settings
from roost.builtin.journal import Journal
from roost.builtin.llm.lines import WEIGHT_PER_TOKEN, Line, max_document_chars, weight_of_tools
from roost.builtin.memory.consolidation import ConsolidationRequest
from roost.builtin.memory.transcript import digest_of
from roost.core.errors import RoostError
from roost.core.events import ChatCompacted, MessageEnded, MessageWarned, ModelRetried, PlanSet
from roost.core.text import clipped
from roost.providers.adjustments import names_the_limit
from roost.providers.failure import ModelError, Truncated
from roost.providers.wire import UserEntry

_DEFAULT_CONTEXT_SIZE = 128_000  # tokens
_LOOKUP_THRESHOLD = 4096  # tokens; a smaller chat need not look up its model's context size
# Shares of the room that the system prompt and the tools leave.
_NEARLY_FULL = 0.7
_FULL = 0.9
_KEPT = 0.45  # the most that a cut keeps
_MIN_FREE_TOKENS = 250
_MIN_CLIP_CHARS = 200


class Compactor:
    """Decides when a turn consolidates, drops or shortens old lines of its chat."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._memory = journal.services.memory
        self._learned_sizes: dict[str | None, int] = {}  # by model: from a refusal, and not yet in the log

    @property
    def _chat(self) -> Conversation:
        return self._journal.conversation

    @property
    def _learned_size(self) -> int | None:
        return self._learned_sizes.get(self._journal.resolved.spec.model)

    async def begin_turn(self) -> None:
        await self._journal.renew_epoch(None if self._journal.progress.pending else self._pending_compaction())

    async def before_step(self) -> None:
        if self._fills(_NEARLY_FULL):
            await self._drop_consolidated()
        if self._known_context_size() and self._fills(_FULL):  # some servers silently cut long requests
            await self._make_it_fit()
        elif self._fills(_NEARLY_FULL):
            self._consolidate(self._cut_by_size())

    async def after_turn(self) -> None:
        if self._due():
            self._chat.consolidated = await self._journal.turn.chat.consolidated() or self._chat.consolidated
            self._consolidate(self._due())

    async def after_overflow(self, failure: ModelError) -> bool:
        """Shrinks the chat after a request was too long. Returns whether there is a smaller one to try."""
        size = failure.context_size
        output = self._journal.resolved.spec.max_tokens or 0  # some servers count the reply's room too
        needed = self._chat.fixed_weight if output else weight_of_tools(self._journal.epoch.tools)
        has_no_room = size and size - output <= needed // WEIGHT_PER_TOKEN
        if has_no_room and self._journal.is_on_a_fallback:  # the chat is not cut for a model that will be skipped
            return False
        if has_no_room and output:
            raise RoostError("invalid_input", f"max_tokens ({output}) leaves no room in the model's context; lower it")
        if size and not output and names_the_limit(failure.refusal):
            output = min((await self._journal.prompt()).max_tokens or 0, size // 2)
        return await self._shrink_to(size - output if size else None)

    async def _shrink_to(self, context_size: int | None) -> bool:
        refused = self._chat.fixed_weight + self._chat.weight
        self._learned_sizes[self._journal.resolved.spec.model] = min(
            filter(None, (context_size, self._known_context_size(), int(self._chat.tokens * _FULL)))
        )
        await self._make_it_fit()
        if self._chat.fixed_weight + self._chat.weight < refused:
            return True
        if self._chat.compacted.room:  # the chat's size was not the cause, so the learned size was wrong
            await self._journal.renew_epoch(replace(self._compacted(), room=None))
        return False

    async def drop_images(self, why: str) -> bool:
        """Returns whether there were any images to drop."""
        if not any(line.has_images for line in self._chat.lines):
            return False
        await self._journal.renew_epoch(self._compacted(drop_images=True))
        await self._journal.record(MessageWarned((f"it goes on without its images: {why}",)))
        return True

    async def drop_reasoning(self, why: str) -> bool:
        """Returns whether there was any reasoning to drop. A new epoch leaves it out."""
        if not (await self._journal.prompt()).has_reasoning:
            return False
        await self._journal.renew_epoch(self._compacted())
        await self._journal.record(MessageWarned((f"it goes on without its earlier reasoning: {why}",)))
        return True

    async def after_truncation(self, failure: Truncated) -> bool:
        """Like `after_overflow`, but the server cut the request silently, and its reply has been streamed."""
        advice = "then tell Roost its size with `roost set NAME --context-window`"
        await self._journal.record(ModelRetried(failure.message, 0), MessageWarned((f"{failure.message}; {advice}",)))
        return await self._shrink_to(failure.context_size)

    async def start_new_chat(self) -> MessageEnded:
        now = self._chat.turn_began
        reply, remembers = "Started afresh.", self._journal.resolved.spec.memory != "off"
        if remembers:
            await self._consolidate_and_wait(now, force=True)
        if remembers and self._chat.consolidated.through < now:
            if dropped := self._unconsolidated(now):
                await self._memory.save_excerpt(self._request(now), digest_of(dropped))
            reply += " Memory could not be updated yet: HISTORY.md has an excerpt, and Roost will try again."
        no_plan = [PlanSet(())] if self._chat.plan else []
        await self._journal.record(*no_plan, ChatCompacted(after=now, since=now, began=now))
        return MessageEnded("ok", reply)

    def _due(self) -> int | None:
        """The event through which the chat should be consolidated, if it should."""
        if self._fills(_NEARLY_FULL):
            return self._cut_by_size()
        spec, through = self._journal.resolved.spec, self._chat.consolidated.through
        messages = [
            line for line in self._chat.lines if line.role in ("opening", "steering", "reply") and line.seq > through
        ]
        if len(messages) > spec.memory_window:
            newer = messages[-max(1, spec.memory_window // 2) :]
            return next((line.seq for line in newer if line.role == "opening"), newer[-1].turn) - 1
        return self._chat.compacted.after if self._chat.compacted.after > through else None

    def _cut_by_size(self) -> int:
        """The last event to leave out. Whole turns go first; the steps of the last only if that is not enough."""
        lines = self._chat.lines
        allowed = min(self._chat.weight // 2, self._free_tokens() * _KEPT * WEIGHT_PER_TOKEN)
        from_here, weight = {}, 0
        for index in reversed(range(len(lines))):
            weight += lines[index].weight
            from_here[index] = weight
        cuts = [i for i in self._chat.cuts() if lines[i].role == "opening" or lines[i].turn == lines[-1].turn]
        chosen = next((index for index in cuts if from_here[index] <= allowed), cuts[-1] if cuts else None)
        return lines[chosen].seq - 1 if chosen else self._chat.compacted.after

    async def _make_it_fit(self) -> None:
        cut = self._cut_by_size()
        await self._consolidate_and_wait(cut, force=False)
        if dropped := self._unconsolidated(cut):
            await self._memory.save_excerpt(self._request(cut), digest_of(dropped))
        compacted = self._dropping(max(cut, self._consolidated_cut()))
        if compacted != self._unchanged():
            await self._journal.renew_epoch(compacted)
        if self._fills(_FULL):
            await self._clip()

    async def _clip(self) -> None:
        """Shortens the longest texts, for when one message or step is too large by itself."""
        lines, outputs = self._chat.lines, self._journal.files.outputs
        sizes = [len(text) for line in lines for text in line.texts]
        allowed = self._free_tokens() * _NEARLY_FULL * WEIGHT_PER_TOKEN * sum(sizes) / max(1, self._chat.weight)
        allowed = min(allowed, sum(sizes) * _NEARLY_FULL)
        max_chars = max(sizes, default=0)
        while max_chars > _MIN_CLIP_CHARS and sum(min(size, max_chars) for size in sizes) > allowed:
            max_chars = max(_MIN_CLIP_CHARS, int(max_chars * 0.8))
        if not any(size > max_chars + _MIN_CLIP_CHARS for size in sizes):
            await self.drop_images("the context is too small for them")
            return
        too_long = [line for line in lines if isinstance(line.entry, UserEntry) and len(line.entry.text) > max_chars]
        await asyncio.to_thread(_save_originals, too_long, outputs)
        await self._journal.renew_epoch(self._compacted(clip=max_chars, originals=outputs))
        if any(line.turn == self._chat.turn_began for line in too_long):
            warning = "the message does not fit the model's context; it saw both ends, and where to read the rest"
            await self._journal.record(MessageWarned((warning,)))

    def _consolidate(self, through: int | None) -> None:
        if through and through > self._chat.consolidated.through:
            self._memory.begin(self._request(through))

    async def _consolidate_and_wait(self, through: int, *, force: bool) -> None:
        self._journal.turn.activity = "consolidating its memory"
        await self._memory.run_and_wait(self._request(through), force=force)
        self._chat.consolidated = await self._journal.turn.chat.consolidated() or self._chat.consolidated

    async def _drop_consolidated(self) -> None:
        self._chat.consolidated = await self._journal.turn.chat.consolidated() or self._chat.consolidated
        if compacted := self._pending_compaction():
            await self._journal.renew_epoch(compacted)

    def _pending_compaction(self) -> ChatCompacted | None:
        """The compaction, if any, that follows from consolidations finished since the last one."""
        compacted = self._dropping(self._consolidated_cut())
        return compacted if compacted != self._unchanged() else None

    def _consolidated_cut(self) -> int:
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
            digest = "\n".join(filter(None, (old.digest, digest_of(self._unconsolidated(after)))))
        digest, plan = clipped(digest, max_document_chars(None)), self._chat.plan if after > old.after else old.plan
        return self._compacted(after=after, since=since, summary=summary, digest=digest, plan=plan)

    def _unconsolidated(self, through: int) -> list[Line]:
        after = max(self._chat.consolidated.through, self._chat.compacted.after)
        return [line for line in self._chat.lines if after < line.seq <= through]

    def _unchanged(self) -> ChatCompacted:
        return replace(self._chat.compacted, clip=None, originals="", drop_images=False)

    def _compacted(self, **changes: Any) -> ChatCompacted:
        learned = (
            {"room": self._learned_size, "learned_for": size_settings(self._journal.resolved.spec)}
            if self._learned_size
            else {}
        )
        return replace(self._unchanged(), **learned, **changes)

    def _request(self, through: int) -> ConsolidationRequest:
        journal, began, size = self._journal, self._chat.compacted.began, self._context_size()
        return ConsolidationRequest(journal.turn.chat, journal.resolved, journal.files, through, began, size)

    def _fills(self, share: float) -> bool:
        return self._chat.tokens - self._chat.fixed_weight // WEIGHT_PER_TOKEN > share * self._free_tokens()

    def _free_tokens(self) -> int:
        return max(_MIN_FREE_TOKENS, self._context_size() - self._chat.fixed_weight // WEIGHT_PER_TOKEN)

    def _context_size(self) -> int:
        if stated := self._known_context_size():
            return stated
        if self._chat.tokens <= _LOOKUP_THRESHOLD:
            return _DEFAULT_CONTEXT_SIZE
        return self._journal.services.models.context_window(self._journal.endpoint) or _DEFAULT_CONTEXT_SIZE

    def _known_context_size(self) -> int | None:
        return self._learned_size or known_context_size(self._journal.resolved, self._chat.compacted)


def _save_originals(lines: Sequence[Line], directory: str) -> None:
    for line in lines:
        # One that is there already is the original; this text may have been clipped before.
        with contextlib.suppress(OSError):
            os.makedirs(directory, exist_ok=True)
            with open(line.original_in(directory), "x", encoding="utf-8") as file:
                file.write(line.texts[0])
