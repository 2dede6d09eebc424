"""Reads the model and the limits in a program's request, and holds it to an output limit."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.models import Endpoint
from roost.providers.adjustments import Adjustments
from roost.providers.passthrough.paths import Target

_Count = Annotated[int, Meta(le=10**9)]
_Name = Annotated[str, Meta(min_length=1, max_length=200)]
_Object = dict[str, Any]
# The first is the usual name. Google reads every field in two spellings.
_LIMIT_NAMES = {
    "anthropic": ("max_tokens",),
    "openai-responses": ("max_output_tokens",),
    "openai-chat": ("max_tokens", "max_completion_tokens"),
    "gemini": ("maxOutputTokens", "max_output_tokens"),
}
_GEMINI_SETTINGS = ("generationConfig", "generation_config")
_REPLY_COUNTS = ("n", "candidateCount", "candidate_count")
_STORED_INPUT = ("previous_response_id", "conversation", "prompt", "cachedContent", "cached_content")
# Each would have the provider bill for something that the reply does not report, or that another model did.
_UNCOUNTABLE = ("background", "models")
# With these, the provider adds input of a size that nobody knows beforehand.
_HOSTED_TOOL = re.compile(rb'"type": ?"(web_|file_search|mcp|code_)|"(google_?[sS]earch|url_?[cC]ontext)"')
_LINKED_INPUT = re.compile(rb'"file_?(id|[uU]r[il])": ?"')
_decode = msgspec.json.Decoder(dict[str, Raw]).decode


class ProgramRequest:
    """The body of a billed call. Only the fields that bear on its cost are parsed; the rest stay bytes."""

    def __init__(self, target: Target, body: bytes) -> None:
        """Raises RoostError if it is malformed."""
        assert target.format
        limits.check_marks(body)
        try:
            self.fields = _decode(body)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise RoostError("invalid_input", f"the request's body must be a JSON object ({error})") from None
        self.body = body
        self.format = target.format
        self.model: str = target.model or self._field("model", _Name) or ""
        if not (self.model.strip() and self.model.isprintable()):
            raise RoostError("invalid_input", "model: the request must name one")
        self.streams = target.streams or bool(self._field("stream", bool))
        self._settings = self._read_settings()
        given = {name: self._setting(name) for name in _LIMIT_NAMES[self.format]}
        self._limits = {name: limit for name, limit in given.items() if limit}
        self.max_output = max(self._limits.values(), default=None)  # of each reply
        self.replies = max(self._setting(name) or 1 for name in _REPLY_COUNTS)
        self.has_stored_input = any(self._is_set(name) for name in _STORED_INPUT)
        self.fetches_input = bool(_HOSTED_TOOL.search(self.fields.get("tools", b"")) or _LINKED_INPUT.search(body))
        self.uncountable = next((name for name in _UNCOUNTABLE if self._is_set(name)), None)
        thinking = self._field("thinking", _Object) if self.format == "anthropic" else None
        budget = (thinking or {}).get("budget_tokens")
        self.min_output = budget + 1 if type(budget) is int else 1  # below this, the provider would refuse it
        self._stream_options = self._field("stream_options", _Object) or {}

    def limited(self, limit: int, endpoint: Endpoint, adjustments: Adjustments) -> bytes:
        """Returns the body with its output limit set or lowered, and asking for usage. Nothing else changes."""
        changes: _Object = {name: min(given, limit) for name, given in self._limits.items()}
        if not changes:
            is_renamed = ("max_completion_tokens" in endpoint.quirks) != adjustments.limit_renamed
            changes = {_LIMIT_NAMES[self.format][is_renamed and self.format == "openai-chat"]: limit}
        fields: _Object = dict(self.fields)
        if self.format == "gemini":
            fields.pop(_GEMINI_SETTINGS[1], None)
            changes = {_GEMINI_SETTINGS[0]: self._settings | changes}
        refuses_options = "no_stream_options" in endpoint.quirks or "stream_options" in adjustments.without
        if self.format == "openai-chat" and self.streams and not refuses_options:
            changes["stream_options"] = self._stream_options | {"include_usage": True}
        # Encoded afresh even if nothing changed, or a repeated key could mean one thing here and another there.
        return msgspec.json.encode(fields | changes)

    def _read_settings(self) -> _Object:
        if self.format != "gemini":
            return {name: self._field(name, object) for name in (*_LIMIT_NAMES[self.format], "n")}
        camel, snake = (self._field(name, _Object) or {} for name in _GEMINI_SETTINGS)
        return snake | camel

    def _setting(self, name: str) -> int | None:
        """Returns a count, or None for one that is missing. Some servers take 0 or -1 for "no limit"."""
        try:
            count: int | None = msgspec.convert(self._settings.get(name), _Count | None, strict=False)
        except msgspec.ValidationError as error:
            raise RoostError("invalid_input", f"{name}: {error}") from None
        if count is not None and count <= 0:
            del self._settings[name]
            self.fields.pop(name, None)
        return count if count and count > 0 else None

    def _field(self, name: str, shape: Any) -> Any:
        try:
            return msgspec.json.decode(self.fields.get(name, b"null"), type=shape | None)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise RoostError("invalid_input", f"{name}: {error}") from None

    def _is_set(self, name: str) -> bool:
        return name in self.fields and bytes(self.fields[name]) not in (b"null", b"false")
