"""A request body that only grows. Each entry is encoded once, so a step costs little more with a long history."""

import msgspec

from roost.core.events import EpochStarted
from roost.core.models import Api, Endpoint
from roost.core.spec import Spec
from roost.providers.adjustments import STORED_REASONING, Adjustments
from roost.providers.anthropic import Anthropic
from roost.providers.bedrock import Bedrock
from roost.providers.openai_chat import OpenAIChat
from roost.providers.openai_responses import OpenAIResponses
from roost.providers.wire import Answered, Entry, Json, Replied, Said, Wire

_WIRES: dict[Api, type[Wire]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
    "bedrock": Bedrock,
}


class Prompt:
    def __init__(self, endpoint: Endpoint, spec: Spec, epoch: EpochStarted, cache_key: str) -> None:
        self.endpoint = endpoint
        self.epoch = epoch
        self.entries: list[Entry] = []
        self.has_images = self.has_reasoning = False
        self.adjustments = Adjustments()
        self._spec, self._cache_key = spec, cache_key
        self._open = bytearray(self._envelope())
        self._envelope_size = len(self._open)
        self._last: tuple[int, Json] | None = None  # the last item, and where it starts

    def append(self, entry: Entry) -> None:
        if isinstance(entry, Said):
            self.has_images |= bool(entry.images)
        elif isinstance(entry, Answered):
            self.has_images |= any(one.images for one in entry.answers)
        else:
            self.has_reasoning |= bool(entry.opaque)
        self.entries.append(entry)
        self._encode(entry)

    @property
    def max_tokens(self) -> int | None:
        return self._spec.max_tokens

    @property
    def size(self) -> int:
        return len(self._open)

    def adjust(self, adjustments: Adjustments, max_tokens: int | None) -> None:
        if (adjustments, max_tokens) == (self.adjustments, self._spec.max_tokens):
            return
        changes_history = STORED_REASONING in adjustments.without ^ self.adjustments.without
        self.adjustments, self._spec = adjustments, msgspec.structs.replace(self._spec, max_tokens=max_tokens)
        self._open[: self._envelope_size] = envelope = self._envelope()
        self._last = self._last and (self._last[0] + len(envelope) - self._envelope_size, self._last[1])
        self._envelope_size = len(envelope)
        if changes_history:
            del self._open[self._envelope_size :]
            for entry in self.entries:
                self._encode(entry)

    def body(self) -> bytes:
        if self._last and (marked := self.wire.as_last(self._last[1])):
            return b"".join((self._open[: self._last[0]], msgspec.json.encode(marked), b"]}"))
        return b"".join((self._open, b"]}"))

    def _encode(self, entry: Entry) -> None:
        if STORED_REASONING in self.adjustments.without and isinstance(entry, Replied):
            entry = Replied(entry.text, entry.calls)
        for item in self.wire.encode(entry):
            if not self._open.endswith(b"["):
                self._open += b","
            self._last = len(self._open), item
            self._open += msgspec.json.encode(item)

    def _envelope(self) -> bytes:
        self.wire = _WIRES[self.endpoint.api](self.endpoint, self._spec, self.adjustments)
        envelope = self.wire.envelope(self.epoch, self._cache_key)
        for refused in self.adjustments.without:
            envelope.pop(refused, None)
        # The history goes last, and its array is left open.
        envelope[self.wire.history_field] = envelope.pop(self.wire.history_field, [])
        return msgspec.json.encode(envelope)[:-2]
