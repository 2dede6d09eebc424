"""Model calls. Every attempt is held to the caps above it and counted, however it ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from itertools import count
from typing import Any, NamedTuple

from roost.builtin.billing import Bill
from roost.core.background import Background
from roost.core.driver import CallLog, OverBudget, Payer, Purse
from roost.core.models import Endpoint, Usage
from roost.core.setup import Setup
from roost.providers.anthropic import DEFAULT_MAX_TOKENS
from roost.providers.failure import Failure
from roost.providers.gateway import Gateway
from roost.providers.prices import Prices
from roost.providers.prompt import Prompt
from roost.providers.wire import Reply

_CAPPED_MAX_TOKENS = 16_000  # a call with no bound on its output could not be held to a cap


class Ask(NamedTuple):
    payer: Payer
    setup: Setup
    prompt: Prompt
    most_tokens: int  # of its input


class Answer(NamedTuple):
    text: str
    reply: Reply
    spent: dict[str, Any]  # the fields that every event of spending has
    cut_by_cap: OverBudget | None


class Watcher:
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
    def __init__(self, gateway: Gateway, prices: Prices, purse: Purse, log: CallLog) -> None:
        self._gateway = gateway
        self._prices = prices
        self._purse = purse
        self._log = log
        self._lookups = Background()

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
    async def call(self, ask: Ask, watcher: Watcher | None = None) -> AsyncIterator[Answer]:
        """Commit what was spent before leaving.

        Raises OverBudget, ServiceDown, or a Failure that retrying here and now cannot cure.
        """
        endpoint, watcher = ask.prompt.endpoint, watcher or Watcher()
        for retries in count():
            while delay := self._gateway.delay_before(endpoint):  # another agent may extend it meanwhile
                with watcher.waiting(f"a rate limit at {endpoint.base_url}"):
                    await asyncio.sleep(delay)
            is_probe = watcher.admit()
            async with self._billed(ask, watcher) as (bill, short):
                try:
                    text, bill.reply = await self._gateway.attempt(ask.prompt, bill.attempt, watcher.text)
                except Failure as raised:
                    failure = raised
                else:
                    yield Answer(text, bill.reply, bill.fields(), short if bill.reply.stop == "length" else None)
                    return
            pause = None if is_probe else self._gateway.delay_after(endpoint, failure, retries)
            if pause is None:
                if failure.kind == "network" and not self._log.has_answered(endpoint.base_url):
                    failure.kind = "unreachable"
                raise failure
            await watcher.retrying(failure.message, pause)
            with watcher.waiting(f"a retry after: {failure.message}"):
                await asyncio.sleep(pause)

    @asynccontextmanager
    async def _billed(self, ask: Ask, watcher: Watcher) -> AsyncIterator[tuple[Bill, OverBudget | None]]:
        """Around one attempt. Its reservation is given back only once its cost is on disk."""
        endpoint, payer = ask.prompt.endpoint, ask.payer
        limit = ask.setup.spec.max_tokens or (DEFAULT_MAX_TOKENS if endpoint.api in ("anthropic", "bedrock") else None)
        most = limit or _CAPPED_MAX_TOKENS
        price = await self._prices.of(endpoint)
        async with self._purse.reserve(payer.agent_id, ask.setup, ask.most_tokens, most, watcher.waiting) as allowance:
            if allowance:
                ask.prompt.limit_output(most := allowance.max_tokens)
            bill = Bill(ask.prompt, price, Usage(ask.most_tokens, most), is_limited=bool(limit or allowance))
            committed = False
            try:
                if bill.costs_money:
                    await self._log.open(payer, bill.at_most())
                yield bill, allowance.short if allowance else None
                committed = bill.reply is not None
            finally:
                if bill.attempt.was_answered:
                    self._log.note_answer(endpoint.base_url)
                if not committed and (bill.costs_money or bill.attempt.sent_at):
                    await self._log.settle(payer, bill.spent())
