"""The built-in agent's loop. Each pass looks at what the log says has happened, and does the next thing."""

import time

from roost.builtin.calls import GIVE_UP_AT_REPEATS, ToolCallRunner
from roost.builtin.compaction import Compactor
from roost.builtin.journal import Journal
from roost.builtin.progress import Progress
from roost.builtin.services import Services
from roost.builtin.step import take_step
from roost.core.driver import Head, Turn, TurnOutcome
from roost.core.events import MessageBlocked, MessageEnded
from roost.core.failures import Outage, cause_of
from roost.core.models import Endpoint
from roost.core.spec import Spec
from roost.core.state import Hold
from roost.providers.failure import ModelError, Truncated


class BuiltinDriver:
    """The driver of the built-in agent, whose turns run in the supervisor."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def close(self) -> None:
        await self._services.memory.close()
        await self._services.models.close()
        await self._services.web.close()

    def blocked_on(self, head: Head) -> Hold | None:
        return Hold(head.blocked, head.blocked_on or "", "login") if self.must_wait(head) else None

    def must_wait(self, head: Head) -> bool:
        endpoint = head.resolved.endpoint if head.lacks_key else None
        return endpoint is not None and not self._services.keyring.key_for(endpoint)

    async def prepare(self, head: Head) -> bool:
        return True

    def reads_prose(self, agent_id: str, spec: Spec) -> bool:
        return True

    def halt(self, agent_id: str) -> None:
        self._services.memory.halt(agent_id)

    async def run(self, turn: Turn) -> TurnOutcome:
        journal = await Journal.open(turn, self._services)
        progress, keyring = journal.progress, self._services.keyring
        calls, compactor = ToolCallRunner(journal), Compactor(journal)
        if progress.command:
            return await compactor.start_new_chat()
        if not journal.epoch_is_current:
            await compactor.begin_turn()
        if progress.pending and not keyring.holds_key_for(journal.endpoint):
            # A result may hold the key, and could not be masked. The worker keeps it meanwhile.
            return MessageBlocked("authentication", keyring.explain_missing_key(journal.endpoint))
        while not (ending := _ending(progress, turn.resolved.spec.max_steps)):
            if progress.pending:
                if request := await calls.run_next():
                    return request
                continue
            journal.apply(await turn.take_steering())
            await compactor.before_step()
            try:
                await take_step(journal)
            except ModelError as failure:
                if not await _shrink_request(failure, compactor):
                    return _after_failure(failure, journal.endpoint, progress)
        await compactor.after_turn()
        return ending


def _ending(progress: Progress, max_steps: int) -> MessageEnded | None:
    reply, partial = progress.reply, progress.last_text
    if progress.gave_up:  # `endings` adds the reason
        return MessageEnded("failed", partial, cause="gave_up")
    if reply and reply.stop == "refusal":
        return MessageEnded("failed", partial, "the model or its content filter refused to go on")
    if progress.pending:
        return None
    if reply and not reply.calls and reply.stop == "end" and (text := reply.text or progress.told_last):
        return MessageEnded("ok", text)
    if progress.empty_replies > 1:
        return MessageEnded("failed", partial, "the model gave an empty reply twice; send 'go on', or try another")
    if reply and not reply.calls and reply.cut_reason:
        return MessageEnded("limit", partial, f"the server cut the reply short ({reply.cut_reason}); send 'go on'")
    if reply and not reply.calls and reply.stop == "length":
        return MessageEnded("limit", partial, "the reply was cut off at the model's output limit; raise max_tokens")
    if progress.max_repeats >= GIVE_UP_AT_REPEATS:
        return MessageEnded("limit", partial, f"the model repeated one call {GIVE_UP_AT_REPEATS} times with one result")
    if progress.steps >= max_steps:
        return MessageEnded("limit", partial, f"reached max_steps ({max_steps}); raise it, or send 'go on'")
    return None


async def _shrink_request(failure: ModelError, compactor: Compactor) -> bool:
    if failure.kind == "image":
        return await compactor.drop_images(f"the model refused an image ({failure.message})")
    if failure.kind == "reasoning":
        return await compactor.drop_reasoning(f"the server refused it ({failure.message})")
    if isinstance(failure, Truncated):
        return await compactor.after_truncation(failure)
    return failure.kind == "overflow" and await compactor.after_overflow(failure)


def _after_failure(failure: ModelError, endpoint: Endpoint, progress: Progress) -> TurnOutcome:
    partial, model = progress.last_text, f"{endpoint.provider}:{endpoint.model}"
    if failure.kind == "login":  # the keyring knows when another key arrives, so nothing has to probe
        return MessageBlocked("authentication", failure.message)
    if cause := cause_of(failure.kind):
        until = time.time() + failure.retry_after if failure.retry_after else None
        return MessageEnded("failed", partial, failure.message, outage=Outage(cause, until))
    if failure.kind == "overflow":
        advice = "it cannot be made smaller, so shorten the system prompt, give it fewer tools, or take a larger model"
        return MessageEnded("limit", partial, f"{model}: {failure.message}; {advice}")
    return MessageEnded("failed", partial, f"{model}: {failure.message}")
