"""Model calls, each within the caps above it and with what it cost."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from roost.core.background import Background
from roost.core.driver import OverBudget, Purse
from roost.core.models import Endpoint
from roost.core.setup import Setup
from roost.providers.anthropic import DEFAULT_MAX_TOKENS
from roost.providers.gateway import Gateway, Watcher
from roost.providers.prices import Prices
from roost.providers.prompt import Prompt
from roost.providers.wire import Reply

_CAPPED_MAX_TOKENS = 16_000  # a call with no bound on its output could not be held to a cap


class Ask(NamedTuple):
    agent_id: str
    setup: Setup
    prompt: Prompt
    most_tokens: int  # of its input


class Answer(NamedTuple):
    text: str
    reply: Reply
    spent: dict[str, Any]  # the fields that every event of spending has
    cut_by_cap: OverBudget | None


class _Unwatched:
    def text(self, offset: int, text: str) -> None:
        """Nobody is waiting to read it."""

    async def retrying(self, error: str, delay: float) -> None:
        """Nor to hear of this."""


class Models:
    def __init__(self, gateway: Gateway, prices: Prices, purse: Purse) -> None:
        self._gateway = gateway
        self._prices = prices
        self._purse = purse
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
        """Commit what was spent before leaving. Raises Failure or OverBudget."""
        endpoint = ask.prompt.endpoint
        if not self._prices.at_hand(endpoint):
            self._lookups.start(self._prices.of(endpoint))  # while the model thinks
        usual = DEFAULT_MAX_TOKENS if endpoint.api in ("anthropic", "bedrock") else _CAPPED_MAX_TOKENS
        wanted = ask.setup.spec.max_tokens or usual
        async with self._purse.reserve(ask.agent_id, ask.setup, ask.most_tokens, wanted) as allowance:
            if allowance:
                ask.prompt.limit_output(allowance.max_tokens)
            text, reply = await self._gateway.call(ask.prompt, watcher or _Unwatched())
            price = await self._prices.of(endpoint)
            cost = price.cost_of(reply.usage) if price else None
            spent = {"usage": reply.usage, "cost_usd": cost, "reserved_usd": allowance.usd if allowance else 0.0}
            yield Answer(text, reply, spent, allowance.short if allowance and reply.stop == "length" else None)
