"""The built-in agent's loop. Each pass looks at what the log says has happened, and does the next thing."""

from roost.builtin.calls import GIVE_UP_AT_REPEATS, ToolCallRunner
from roost.builtin.compaction import Compactor
from roost.builtin.fallback import ModelChoice
from roost.builtin.journal import Journal
from roost.builtin.progress import Progress
from roost.builtin.services import Services
from roost.builtin.step import after_failure, take_step
from roost.core.driver import Head, Turn, TurnOutcome
from roost.core.events import MessageBlocked, MessageEnded
from roost.core.spec import Spec
from roost.core.state import Hold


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
        if progress.pending and (main := turn.resolved.endpoint) and not keyring.holds_key_for(main):
            # A result may hold the key, and could not be masked. The worker keeps it meanwhile.
            return MessageBlocked("authentication", keyring.explain_missing_key(main))
        choice = ModelChoice(journal, compactor) if turn.resolved.fallbacks else None
        while not (ending := _ending(progress, turn.resolved.spec.max_steps)):
            if progress.pending:
                if request := await calls.run_next():
                    return request
                continue
            journal.apply(await turn.take_steering())
            if choice:
                if outcome := await choice.take_step():
                    return outcome
            elif failure := await take_step(journal, compactor):
                return after_failure(failure, journal.endpoint, journal)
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
    may_be_empty = progress.quiet or progress.told_last is not None  # what it told may have been only files
    if reply and not reply.calls and reply.stop == "end" and (reply.text or may_be_empty):
        return MessageEnded("ok", reply.text or progress.told_last or "")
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
