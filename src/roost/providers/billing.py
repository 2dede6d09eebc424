"""Works out the cost of one attempt at a model call: its reported usage, or else an estimate that errs high."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from roost.core.driver import CallLog, Payer
from roost.core.events import UsageReported
from roost.core.models import Endpoint, Price, Usage
from roost.core.names import new_id
from roost.providers.transport import Attempt
from roost.providers.wire import UsageReader

CAPPED_MAX_TOKENS = 16_000  # a call with no bound on its output could not be held to a cap

# Output that never arrived: reasoning that the provider keeps to itself, and what was on its way.
_UNSEEN_TOKENS = 256
_UNSEEN_TOKENS_PER_S = 150


class Bill:
    """The usage and cost of one attempt at a model call."""

    def __init__(
        self,
        endpoint: Endpoint,
        attempt: Attempt[UsageReader],
        price: Price | None,
        max_usage: Usage,
        *,
        is_limited: bool,
    ) -> None:
        """`max_usage` bounds the call. Its output part is a guess, unless the request `is_limited` to that."""
        self.id = new_id("b")
        self.attempt = attempt
        self.is_whole = False  # the reply is
        self.is_logged = False  # its caller has committed the cost, along with the reply
        self._server = endpoint.base_url
        self._model = endpoint.name
        self._price = price
        self._max_usage = max_usage
        self._is_limited = is_limited

    @property
    def costs_money(self) -> bool:
        """False if the price is unknown."""
        return self._price is not None and not self._price.is_free

    @asynccontextmanager
    async def counted(self, log: CallLog, payer: Payer) -> AsyncIterator[None]:
        """Wraps the attempt, which is counted however it ends, even by a crash. It returns once that is on disk."""
        try:
            if self.costs_money:
                await log.open(payer, self.at_most())
            yield
        finally:
            if self.attempt.was_answered:
                log.note_answer(self._server)
            if not self.is_logged and (self.costs_money or self.attempt.sent_at):
                await log.settle(payer, replace(self.spent(), whole=self.is_whole))

    def at_most(self) -> UsageReported:
        return self._estimate(self._max_usage, input_is_known=False)

    def spent(self) -> UsageReported:
        """The usage and cost so far."""
        spent, reader = self._spent_on_tokens(), self.attempt.reader
        if reader.searches and self._price and spent.cost_usd and reader.cost_usd is None:
            return replace(spent, cost_usd=spent.cost_usd + reader.searches * self._price.per_search)
        return spent

    def _spent_on_tokens(self) -> UsageReported:
        reader, price = self.attempt.reader, self._price
        if self.attempt.sent_at is None:
            return UsageReported(self._model, Usage(0, 0), 0.0, call_id=self.id)
        reported = reader.usage()
        is_complete = self.is_whole or reader.usage_is_final
        if is_complete and reader.cost_usd is not None:
            return UsageReported(self._model, reported, reader.cost_usd, call_id=self.id)
        if (reported and is_complete) or (price and price.is_free) or (self.is_whole and not price):
            usage = reported if is_complete else reported or Usage(0, 0)
            return UsageReported(self._model, usage, price.cost_of(usage) if price else None, call_id=self.id)
        unseen = _UNSEEN_TOKENS + int(_UNSEEN_TOKENS_PER_S * (time.monotonic() - self.attempt.sent_at))
        max_output = self._max_usage.output_tokens + (0 if self._is_limited else reader.written)
        output = min(reader.written + unseen, max_output)  # a character is rarely more than a token
        if reported and reported.input_tokens:
            return self._estimate(
                replace(reported, output_tokens=max(output, reported.output_tokens)), input_is_known=True
            )
        return self._estimate(replace(self._max_usage, output_tokens=output), input_is_known=False)

    def fields(self) -> dict[str, Any]:
        """The cost fields of the reply's event. Only reported tokens go there, since they measure the chat."""
        spent, usage = self.spent(), self.attempt.reader.usage()
        return {"usage": usage, "cost_usd": spent.cost_usd, "estimated": spent.estimated, "call_id": self.id}

    def _estimate(self, usage: Usage, *, input_is_known: bool) -> UsageReported:
        cost = None
        if price := self._price:
            cost = price.of(usage) if input_is_known else price.most_for(usage.input_tokens, usage.output_tokens)
        return UsageReported(self._model, usage, cost, estimated=True, call_id=self.id)
