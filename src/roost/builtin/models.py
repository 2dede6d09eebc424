"""Model calls. Every attempt is held to the caps above it and counted, however it ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, NamedTuple

from roost.builtin.billing import Bill
from roost.builtin.refusals import Refusals, next_try, with_room_for_input
from roost.core.driver import Allowance, CallLog, OverBudget, Payer, SpendLimiter
from roost.core.models import Endpoint, Usage
from roost.core.resolved_spec import ResolvedSpec
from roost.providers import truncation
from roost.providers.adjustments import Adjustments, names_the_limit
from roost.providers.client import ModelClient
from roost.providers.failure import ModelError, Truncated
from roost.providers.prices import Prices
from roost.providers.prompt import Prompt
from roost.providers.wire import ModelReply
from roost.system.background import Background

_CAPPED_MAX_TOKENS = 16_000  # a call with no bound on its output could not be held to a cap


class ModelCall(NamedTuple):
    payer: Payer
    resolved: ResolvedSpec
    prompt: Prompt
    most_tokens: int  # of its input
    last_count: truncation.LastCount | None = None


class ModelResponse(NamedTuple):
    text: str
    reply: ModelReply
    spent: dict[str, Any]  # the fields that every event of spending has
    cut_by_cap: OverBudget | None
    warnings: list[str]


class CallObserver:
    """Whoever waits for a call. As it stands, it suits one that runs in the background."""

    def admit(self) -> bool:
        """As `Turn.admit`, before each attempt."""
        return False

    def waiting(self, what: str) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def text(self, offset: int, text: str) -> None:
        """A piece of the reply."""

    async def retrying(self, error: str, delay: float) -> None:
        """The text so far is void."""


class Models:
    def __init__(self, gateway: ModelClient, prices: Prices, limiter: SpendLimiter, log: CallLog) -> None:
        self._gateway = gateway
        self._prices = prices
        self._limiter = limiter
        self._log = log
        self._lookups = Background()
        self._refusals = Refusals()
        self._cut_at: dict[Payer, int] = {}  # the server's count, for those whose last request it cut

    async def close(self) -> None:
        await self._lookups.cancel()
        await self._gateway.close()

    def context_window(self, endpoint: Endpoint) -> int | None:
        """Does not wait: the first answer for a model is None, and starts a lookup."""
        if listing := self._prices.catalog.known(endpoint):
            return listing.context_window
        self._lookups.start(self._prices.catalog.lookup(endpoint))
        return None

    @asynccontextmanager
    async def call(self, ask: ModelCall, watcher: CallObserver | None = None) -> AsyncIterator[ModelResponse]:
        """Commit what was spent before leaving.

        Raises OverBudget, ServiceDown, or a Failure that retrying here and now cannot cure.
        """
        prompt, spec, watcher = ask.prompt, ask.resolved.spec, watcher or CallObserver()
        endpoint, adjustments, retries = prompt.endpoint, self._refusals.known(prompt.endpoint, spec), 0
        while True:
            while delay := self._gateway.delay_before(endpoint):  # another agent may extend it meanwhile
                with watcher.waiting(f"a rate limit at {endpoint.base_url}"):
                    await asyncio.sleep(delay)
            is_probe = watcher.admit()
            async with self._billed(ask, adjustments, watcher) as (bill, allowance):
                try:
                    text, reply = await self._gateway.attempt(prompt, bill.attempt, watcher.text)
                    await self._check_all_was_read(ask, reply)
                except ModelError as raised:
                    failure = raised
                else:
                    bill.reply = reply
                    short = allowance.short if allowance and reply.stop == "length" and not reply.cut_reason else None
                    warnings = self._refusals.accepted(ask.payer.agent_id, prompt, spec)
                    yield ModelResponse(text, reply, bill.fields(), short, warnings)
                    return
            if not bill.attempt.reader.written and (adjusted := self._adjusted(ask, failure, allowance)):
                adjustments = adjusted
                continue
            if allowance and failure.kind == "fatal" and names_the_limit(failure.refusal):
                failure.message += "; a spending cap cannot hold without an output limit"
            pause = None if is_probe else self._gateway.delay_after(endpoint, failure, retries)
            if pause is None:
                if failure.kind == "network" and not self._log.has_answered(endpoint.base_url):
                    failure.kind = "unreachable"
                raise failure
            retries += 1
            await watcher.retrying(failure.message, pause)
            with watcher.waiting(f"a retry after: {failure.message}"):
                await asyncio.sleep(pause)

    def _adjusted(self, ask: ModelCall, failure: ModelError, allowance: Allowance | None) -> Adjustments | None:
        """How to try again at once, if the failure is a refusal that allows it."""
        match failure.kind:
            case "fatal":
                return next_try(ask.prompt, failure.refusal, is_capped=allowance is not None)
            case "overflow" if not ask.resolved.spec.max_tokens:
                return with_room_for_input(ask.prompt, failure)
            case "reasoning":
                return self._refusals.after_reasoning(ask.payer.agent_id, ask.prompt)
        return None

    async def _check_all_was_read(self, ask: ModelCall, reply: ModelReply) -> None:
        cut_before = self._cut_at.pop(ask.payer, None)
        if not reply.usage:
            return
        read = truncation.tokens_read(reply.usage)
        # The same count for a shorter request shows the same cut.
        if read == cut_before or await truncation.was_truncated(ask.prompt, reply.usage, ask.last_count):
            self._cut_at[ask.payer] = read
            raise Truncated(read, truncation.context_size(read, ask.last_count))

    @asynccontextmanager
    async def _billed(
        self, ask: ModelCall, adjustments: Adjustments, watcher: CallObserver
    ) -> AsyncIterator[tuple[Bill, Allowance | None]]:
        """Around one attempt. Its reservation is given back only once its cost is on disk."""
        endpoint, payer = ask.prompt.endpoint, ask.payer
        wanted = ask.resolved.spec.max_tokens or ask.prompt.wire.default_max_tokens
        most = wanted or _CAPPED_MAX_TOKENS
        most = min(most, adjustments.ceiling or most)
        price = await self._prices.of(endpoint)
        async with self._limiter.reserve(
            payer.agent_id, ask.resolved, ask.most_tokens, most, watcher.waiting
        ) as allowance:
            if allowance:
                most = allowance.max_tokens
            ask.prompt.adjust(adjustments, limit := most if allowance else adjustments.limit(wanted))
            bill = Bill(ask.prompt, price, Usage(ask.most_tokens, most), is_limited=limit is not None)
            committed = False
            try:
                if bill.costs_money:
                    await self._log.open(payer, bill.at_most())
                yield bill, allowance
                committed = bill.reply is not None
            finally:
                if bill.attempt.was_answered:
                    self._log.note_answer(endpoint.base_url)
                if not committed and (bill.costs_money or bill.attempt.sent_at):
                    await self._log.settle(payer, bill.spent())
