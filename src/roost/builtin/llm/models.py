"""Makes model calls. Every attempt is held to the spending caps and counted, however it ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, NamedTuple

from roost.builtin.llm.refusals import Refusals, next_try, with_room_for_input
from roost.core.driver import Allowance, CallLog, OverBudget, Payer, SpendLimiter
from roost.core.models import Endpoint, Usage
from roost.core.resolved_spec import ResolvedSpec
from roost.providers import truncation
from roost.providers.adjustments import Adjustments, names_the_limit
from roost.providers.billing import CAPPED_MAX_TOKENS, Bill
from roost.providers.client import ModelClient
from roost.providers.failure import ModelError, Truncated
from roost.providers.prices import Prices
from roost.providers.prompt import Prompt
from roost.providers.transport import Attempt
from roost.providers.wire import ModelReply, StreamReader
from roost.system.background import Background


class ModelCall(NamedTuple):
    """A request to a model, and who pays for it."""

    payer: Payer
    resolved: ResolvedSpec
    prompt: Prompt
    max_input_tokens: int
    last_count: truncation.LastCount | None = None


class ModelResponse(NamedTuple):
    """A model's reply, with its cost and warnings."""

    text: str
    reply: ModelReply
    spent: dict[str, Any]  # the fields that every event of spending has
    cut_by_cap: OverBudget | None
    warnings: list[str]


class CallObserver:
    """Receives the progress of a model call. The defaults do nothing, which suits a background call."""

    def admit(self) -> bool:
        """Called before each attempt; see `Turn.admit`."""
        return False

    def waiting(self, what: str) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def text(self, offset: int, text: str) -> None:
        """Receives a piece of the reply."""

    async def retrying(self, error: str, delay: float) -> None:
        """Called before a retry. The text received so far is to be discarded."""


def destination(endpoint: Endpoint) -> tuple[str, str]:
    """The model and server, as an epoch records them."""
    return endpoint.name, f"{endpoint.api} at {endpoint.base_url}"


class Models:
    """Calls models, with retries, adjustments after a refusal, and billing."""

    def __init__(self, client: ModelClient, prices: Prices, limiter: SpendLimiter, log: CallLog) -> None:
        self._client = client
        self._prices = prices
        self._limiter = limiter
        self._log = log
        self._lookups = Background()
        self._refusals = Refusals()
        self._cut_at: dict[Payer, int] = {}  # the server's count, for those whose last request it cut

    async def close(self) -> None:
        await self._lookups.cancel()
        await self._client.close()

    def context_window(self, endpoint: Endpoint) -> int | None:
        """Does not wait: the first answer for a model is None, and starts a lookup."""
        if listing := self._prices.catalog.known(endpoint):
            return listing.context_window
        self._lookups.start(self._prices.catalog.lookup(endpoint))
        return None

    @asynccontextmanager
    async def call(self, request: ModelCall, observer: CallObserver | None = None) -> AsyncIterator[ModelResponse]:
        """Calls the model. The caller must commit what was spent before leaving the block.

        Raises OverBudget, ServiceDown, or a ModelError that an immediate retry cannot fix.
        """
        observer = observer or CallObserver()
        prompt, spec, endpoint = request.prompt, request.resolved.spec, request.prompt.endpoint
        adjustments = self._refusals.known(endpoint, spec)
        retries = 0
        while True:
            while delay := self._client.delay_before(endpoint):  # another agent may extend it meanwhile
                with observer.waiting(f"a rate limit at {endpoint.base_url}"):
                    await asyncio.sleep(delay)
            is_probe = observer.admit()
            async with self._billed(request, adjustments, observer) as (attempt, bill, allowance):
                try:
                    text, reply = await self._client.attempt(prompt, attempt, observer.text)
                    await self._check_all_was_read(request, reply)
                except ModelError as raised:
                    failure = raised
                else:
                    bill.is_whole = True
                    cut_by_cap = (
                        allowance.short if allowance and reply.stop == "length" and not reply.cut_reason else None
                    )
                    warnings = self._refusals.accepted(request.payer.agent_id, prompt, spec)
                    yield ModelResponse(text, reply, bill.fields(), cut_by_cap, warnings)
                    bill.is_logged = True
                    return
            if not attempt.reader.written and (adjusted := self._adjusted(request, failure, allowance)):
                adjustments = adjusted
                continue
            if allowance and failure.kind == "fatal" and names_the_limit(failure.refusal):
                failure.message += "; a spending cap cannot hold without an output limit"
            pause = None if is_probe else self._client.delay_after(endpoint, failure, retries)
            if pause is None:
                if failure.kind == "network" and not self._log.has_answered(endpoint.base_url):
                    failure.kind = "unreachable"
                raise failure
            retries += 1
            await observer.retrying(failure.message, pause)
            with observer.waiting(f"a retry after: {failure.message}"):
                await asyncio.sleep(pause)

    def _adjusted(self, request: ModelCall, failure: ModelError, allowance: Allowance | None) -> Adjustments | None:
        """How to try again at once, if the failure is a refusal that allows it."""
        match failure.kind:
            case "fatal":
                return next_try(request.prompt, failure.refusal, is_capped=allowance is not None)
            case "overflow" if not request.resolved.spec.max_tokens:
                return with_room_for_input(request.prompt, failure)
            case "reasoning":
                return self._refusals.after_reasoning(request.payer.agent_id, request.prompt)
        return None

    async def _check_all_was_read(self, request: ModelCall, reply: ModelReply) -> None:
        cut_before = self._cut_at.pop(request.payer, None)
        if not reply.usage:
            return
        read = truncation.tokens_read(reply.usage)
        # The same count for a shorter request shows the same cut.
        if read == cut_before or await truncation.was_truncated(request.prompt, reply.usage, request.last_count):
            self._cut_at[request.payer] = read
            raise Truncated(read, truncation.context_size(read, request.last_count))

    @asynccontextmanager
    async def _billed(
        self, request: ModelCall, adjustments: Adjustments, observer: CallObserver
    ) -> AsyncIterator[tuple[Attempt[StreamReader], Bill, Allowance | None]]:
        """Wraps one attempt. Its reservation is released only once its cost is on disk."""
        endpoint, payer = request.prompt.endpoint, request.payer
        wanted = request.resolved.spec.max_tokens or request.prompt.wire.default_max_tokens
        max_output = wanted or CAPPED_MAX_TOKENS
        max_output = min(max_output, adjustments.ceiling or max_output)
        price = await self._prices.of(endpoint)
        async with self._limiter.reserve(
            payer.agent_id,
            request.resolved,
            price,
            request.max_input_tokens,
            max_output,
            observer.waiting,
            payer.message_id,
        ) as allowance:
            if allowance:
                max_output = allowance.max_tokens
            limit = max_output if allowance else adjustments.limit(wanted)
            request.prompt.adjust(adjustments, limit)
            attempt, most = Attempt(request.prompt.wire.reader()), Usage(request.max_input_tokens, max_output)
            bill = Bill(endpoint, attempt, price, most, is_limited=limit is not None)
            async with bill.counted(self._log, payer):
                yield attempt, bill, allowance
