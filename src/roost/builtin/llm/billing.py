"""Works out the cost of one attempt at a model call: its reported usage, or else an estimate that errs high."""

import time
from typing import Any

from msgspec.structs import replace

from roost.core.events import UsageReported
from roost.core.models import Price, Usage
from roost.core.names import new_id
from roost.providers.prompt import Prompt
from roost.providers.transport import Attempt
from roost.providers.wire import ModelReply

# Output that never arrived: reasoning that the provider keeps to itself, and what was on its way.
_UNSEEN_TOKENS = 256
_UNSEEN_TOKENS_PER_S = 150


class Bill:
    """The usage and cost of one attempt at a model call."""

    def __init__(self, prompt: Prompt, price: Price | None, max_usage: Usage, *, is_limited: bool) -> None:
        """`max_usage` bounds the call. Its output part is a guess, unless the request `is_limited` to that."""
        self.id = new_id("b")
        self.attempt = Attempt(prompt)
        self.reply: ModelReply | None = None  # once it is whole
        self._model = f"{prompt.endpoint.provider}:{prompt.endpoint.model}"
        self._price = price
        self._max_usage = max_usage
        self._is_limited = is_limited

    @property
    def costs_money(self) -> bool:
        """False if the price is unknown."""
        return self._price is not None and not self._price.is_free

    def at_most(self) -> UsageReported:
        return self._estimate(self._max_usage, input_is_known=False)

    def spent(self) -> UsageReported:
        """The usage and cost so far."""
        reader, price = self.attempt.reader, self._price
        if self.attempt.sent_at is None:
            return UsageReported(self._model, Usage(0, 0), 0.0, call_id=self.id)
        reported = self.reply.usage if self.reply else reader.usage()
        is_complete = self.reply is not None or reader.usage_is_final
        if is_complete and reader.cost_usd is not None:
            return UsageReported(self._model, reported, reader.cost_usd, call_id=self.id)
        if (reported and is_complete) or (price and price.is_free) or (self.reply and not price):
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
        assert self.reply
        spent = self.spent()
        return {"usage": self.reply.usage, "cost_usd": spent.cost_usd, "estimated": spent.estimated, "call_id": self.id}

    def _estimate(self, usage: Usage, *, input_is_known: bool) -> UsageReported:
        cost = None
        if price := self._price:
            cost = price.of(usage) if input_is_known else price.most_for(usage.input_tokens, usage.output_tokens)
        return UsageReported(self._model, usage, cost, estimated=True, call_id=self.id)
