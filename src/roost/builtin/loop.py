"""The loop. Each pass looks at what the log says has happened, and does the one next thing."""

import time

from roost.builtin.calls import GIVE_UP_AT_REPEATS, Calls
from roost.builtin.conversation import Progress
from roost.builtin.journal import Journal
from roost.builtin.model import ask_model
from roost.builtin.services import Services
from roost.core.driver import Rest, Turn
from roost.core.events import MessageBlocked, MessageEnded
from roost.providers.failure import Failure


class BuiltinDriver:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._gateway = services.gateway
        self._keyring = services.keyring
        self._price_of = services.price_of

    async def close(self) -> None:
        await self._services.gateway.close()
        await self._services.web.close()

    async def run(self, turn: Turn) -> Rest:
        journal = await Journal.open(turn, self._services)
        calls = Calls(journal, self._services)
        progress = journal.progress
        endpoint = journal.prompt().endpoint
        price = self._price_of(endpoint)
        if progress.pending and not self._keyring.holds_key_for(endpoint):
            # A result may hold the key, and could not be masked. The worker keeps it meanwhile.
            return MessageBlocked("authentication", self._keyring.why_none(endpoint))
        while True:
            if ending := _ending(progress, turn.setup.spec.max_steps):
                return ending
            if progress.pending:
                if request := await calls.run_next():
                    return request
                continue
            try:
                await journal.record(await ask_model(journal, self._gateway, price))
            except Failure as failure:
                return _after_failure(failure, progress)


def _ending(progress: Progress, max_steps: int) -> MessageEnded | None:
    reply, partial = progress.reply, progress.last_text
    if reply and reply.stop == "refusal":
        return MessageEnded("failed", partial, "the model or its content filter refused to go on")
    if not reply or progress.pending:
        return None
    if not reply.calls and reply.stop == "end" and reply.text:
        return MessageEnded("ok", reply.text)
    if progress.empty_replies > 1:
        return MessageEnded("failed", partial, "the model gave an empty reply twice; send 'go on', or try another")
    if not reply.calls and reply.stop == "length":
        return MessageEnded("limit", partial, "the reply was cut off at the model's output limit; raise max_tokens")
    if progress.most_repeats >= GIVE_UP_AT_REPEATS:
        return MessageEnded("limit", partial, f"the model repeated one call {GIVE_UP_AT_REPEATS} times with one result")
    if progress.steps >= max_steps:
        return MessageEnded("limit", partial, f"reached max_steps ({max_steps}); raise it, or send 'go on'")
    return None


def _after_failure(failure: Failure, progress: Progress) -> Rest:
    if failure.kind == "authentication":
        return MessageBlocked("authentication", failure.message)
    if failure.kind == "rate_limit":
        return MessageBlocked("external_wait", failure.message, time.time() + (failure.retry_after or 0))
    return MessageEnded("limit" if failure.kind == "overflow" else "failed", progress.last_text, failure.message)
