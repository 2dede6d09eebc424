"""Estimates the input of a program's request, erring high, from the counts that were reported for its last ones."""

import re
from collections import Counter, deque
from typing import NamedTuple

import msgspec
from msgspec import Raw

from roost.core.models import Usage
from roost.providers.passthrough.request import ProgramRequest

_REMEMBERED = 8  # a CLI's subagents and side requests come between the calls of one conversation
_TOOL_PREAMBLE_TOKENS = 1500  # providers add instructions of their own to a request with tools
_IMAGE_TOKENS = 10_000
_STORED_INPUT_TOKENS = 200_000  # for input that the provider keeps, when no call has shown its size
# An inline PNG, JPEG, GIF or WebP. Its quotes are not escaped, so it is not part of a text.
_IMAGE = re.compile(rb'"(?:data|url|image_url)": ?"(?:data:image/\w+;base64,)?(?:iVBOR|/9j/|R0lGOD|UklGR)[^"]*')
_decode_list = msgspec.json.Decoder(list[Raw]).decode


class Parts(NamedTuple):
    """A request as its messages, tools and other fields, each of which is known by its hash."""

    model: str
    hashes: Counter[int]
    tokens: dict[int, int]  # the most for each: one a byte

    @classmethod
    def of(cls, request: ProgramRequest) -> "Parts":
        parts = cls(request.model, Counter(), {})
        for field in request.fields.values():
            for part in map(bytes, _items(field)):
                parts.hashes[known_as := hash(part)] += 1
                parts.tokens[known_as] = _most_tokens(part)
        return parts

    def tokens_beyond(self, earlier: Counter[int]) -> int:
        return sum(self.tokens[part] * times for part, times in (self.hashes - earlier).items())


class InputEstimator:
    """Bounds a request by an earlier one's reported count, plus a token for each byte that the earlier one lacked."""

    def __init__(self) -> None:
        self._counted: deque[tuple[str, Counter[int], Usage]] = deque(maxlen=_REMEMBERED)

    def estimate(self, request: ProgramRequest, parts: Parts) -> int:
        earlier = [(hashes, usage) for model, hashes, usage in self._counted if model == parts.model]
        afresh = parts.tokens_beyond(Counter()) + (_TOOL_PREAMBLE_TOKENS if "tools" in request.fields else 0)
        if request.has_stored_input:
            sizes = (usage.input_tokens + usage.output_tokens for _, usage in earlier)
            return afresh + max(sizes, default=_STORED_INPUT_TOKENS)
        return min([afresh, *(usage.input_tokens + parts.tokens_beyond(hashes) for hashes, usage in earlier)])

    def learn(self, parts: Parts, usage: Usage) -> None:
        if usage.input_tokens:
            self._counted.append((parts.model, parts.hashes, usage))


def _items(field: Raw) -> list[Raw]:
    return _decode_list(field) if memoryview(field)[:1].tobytes() == b"[" else [field]


def _most_tokens(part: bytes) -> int:
    if len(part) < _IMAGE_TOKENS:
        return len(part)
    return len(part) - sum(max(0, len(image[0]) - _IMAGE_TOKENS) for image in _IMAGE.finditer(part))
