"""Builds the body of a model request incrementally."""

import msgspec

from roost.core.events import EpochStarted
from roost.core.models import Api, Endpoint
from roost.core.spec import Spec
from roost.providers.adjustments import STORED_REASONING, Adjustments
from roost.providers.anthropic import Anthropic
from roost.providers.bedrock import Bedrock
from roost.providers.openai_chat import OpenAIChat
from roost.providers.openai_responses import OpenAIResponses
from roost.providers.wire import AssistantEntry, Entry, Json, ToolResultsEntry, UserEntry, Wire

_WIRES: dict[Api, type[Wire]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
    "bedrock": Bedrock,
}


class Prompt:
    """An append-only request body. Each entry is encoded once, so a long history adds little to a step's time."""

    def __init__(self, endpoint: Endpoint, spec: Spec, epoch: EpochStarted, cache_key: str) -> None:
        self.endpoint = endpoint
        self.epoch = epoch
        self.entries: list[Entry] = []
        self.has_images = self.has_reasoning = False
        self.adjustments = Adjustments()
        self._spec, self._cache_key = spec, cache_key
        self._buffer = bytearray(self._envelope())  # the JSON so far, without the closing `]}`
        self._envelope_size = len(self._buffer)
        self._last: tuple[int, Json] | None = None  # where the last item starts, and that item

    def append(self, entry: Entry) -> None:
        if isinstance(entry, UserEntry):
            self.has_images |= bool(entry.images)
        elif isinstance(entry, ToolResultsEntry):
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
        return len(self._buffer)

    def adjust(self, adjustments: Adjustments, max_tokens: int | None) -> None:
        if (adjustments, max_tokens) == (self.adjustments, self._spec.max_tokens):
            return
        changes_history = STORED_REASONING in (adjustments.without ^ self.adjustments.without)
        self.adjustments, self._spec = adjustments, msgspec.structs.replace(self._spec, max_tokens=max_tokens)
        envelope = self._envelope()
        self._buffer[: self._envelope_size] = envelope
        if self._last:
            start, item = self._last
            self._last = start + len(envelope) - self._envelope_size, item
        self._envelope_size = len(envelope)
        if changes_history:
            del self._buffer[self._envelope_size :]
            for entry in self.entries:
                self._encode(entry)

    def body(self) -> bytes:
        if self._last and (marked := self.wire.as_last(self._last[1])):
            return b"".join((self._buffer[: self._last[0]], msgspec.json.encode(marked), b"]}"))
        return b"".join((self._buffer, b"]}"))

    def _encode(self, entry: Entry) -> None:
        if STORED_REASONING in self.adjustments.without and isinstance(entry, AssistantEntry):
            entry = AssistantEntry(entry.text, entry.calls)
        for item in self.wire.encode(entry):
            if not self._buffer.endswith(b"["):
                self._buffer += b","
            self._last = len(self._buffer), item
            self._buffer += msgspec.json.encode(item)

    def _envelope(self) -> bytes:
        self.wire = _WIRES[self.endpoint.api](self.endpoint, self._spec, self.adjustments)
        envelope = self.wire.envelope(self.epoch, self._cache_key)
        for refused in self.adjustments.without:
            envelope.pop(refused, None)
        # The history goes last, and its array is left open.
        envelope[self.wire.history_field] = envelope.pop(self.wire.history_field, [])
        return msgspec.json.encode(envelope)[:-2]
