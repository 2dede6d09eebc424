"""Reads the usage in a reply that is passing through, with the readers that the built-in agent uses."""

import contextlib
import re
from typing import Any

import msgspec
from msgspec.structs import astuple

from roost.core.models import Endpoint, Usage
from roost.providers import anthropic, openai_chat, openai_responses
from roost.providers.failure import ModelError, from_error
from roost.providers.passthrough.paths import Format
from roost.providers.transport import PARSE_ERRORS
from roost.providers.wire import Json, UsageReader, output_tokens
from roost.system.sse import EventParser

_MAX_TOKENS = 2**40  # the store has 64 bits
_MODEL = re.compile(rb'"model(?:Version)?": ?"([\w./:@-]{1,200})"')
# Anthropic counts them. The last event of a response lists them all. In a text, these quotes would be escaped.
_SEARCHES = {
    "anthropic": re.compile(rb'"web_search_requests": ?(\d{1,6})'),
    "openai-responses": re.compile(rb'"type": ?"web_search_call"'),
}
# How to make the last event of a stream out of a reply that came in one piece.
_AS_AN_EVENT = {
    "anthropic": b'{"type":"message_start","message":%s}',
    "openai-responses": b'{"type":"response.completed","response":%s}',
}


class Meter(UsageReader):
    """Takes a reply's bytes, and knows its usage so far. No input makes it raise."""

    def __init__(self, api: Format, endpoint: Endpoint) -> None:
        self.written = 0
        self.usage_is_final = False
        self.is_over = False  # nothing that follows can change the usage
        self.failure: ModelError | None = None  # which the server reported inside the stream
        self._api = api
        self._events = EventParser()
        self._reader: Any
        if api == "openai-chat":
            self._reader = openai_chat.ChatReader(None, reports_cost="reports_cost" in endpoint.quirks)
        else:
            readers = {"anthropic": anthropic.MessagesReader, "openai-responses": openai_responses.ResponsesReader}
            self._reader = readers.get(api, _GeminiReader)()

    @property
    def is_whole(self) -> bool:
        """Whether the reply reached its end, as far as its own bytes show."""
        return (self.is_over or self.usage_is_final) and not self.failure

    def feed(self, chunk: bytes) -> None:
        """Takes a piece of a stream of events."""
        for event in self._events.feed(chunk):
            self._take(event)

    def feed_whole(self, body: bytes) -> None:
        """Takes a reply that is one JSON value."""
        self._take(_AS_AN_EVENT.get(self._api, b"%s") % body)
        self.written, self.usage_is_final, self.is_over = len(body), self.usage() is not None, True

    def usage(self) -> Usage | None:
        with contextlib.suppress(*PARSE_ERRORS):
            usage: Usage | None = self._reader.usage()
            is_plausible = usage and all(0 <= count < _MAX_TOKENS for count in astuple(usage))
            if usage and is_plausible and usage.cache_read_tokens + usage.cache_write_tokens <= usage.input_tokens:
                return usage
        return None

    def _take(self, event: bytes) -> None:
        reader = self._reader
        if b"web_search" in event and (pattern := _SEARCHES.get(self._api)):
            found = pattern.findall(event)
            self.searches = max([self.searches, *(map(int, found) if pattern.groups else [len(found)])])
        try:
            reader.feed(event)
        except ModelError as failure:
            self.failure = failure
        except PARSE_ERRORS:
            self.written += len(event)  # it may have held output
        self.written = max(self.written, reader.written)
        self.usage_is_final, self.cost_usd, self.is_over = reader.usage_is_final, reader.cost_usd, reader.done


def model_in(reply: bytes) -> str | None:
    """Returns the model that the start of a reply names. A CLI's log may use this name, and not the request's."""
    return found[1].decode() if (found := _MODEL.search(reply, 0, 4096)) else None


class _GeminiReader(UsageReader):
    """Each chunk repeats the running totals, and only the end of the body says that no other follows."""

    def __init__(self) -> None:
        self.done = self.usage_is_final = False
        self.written = 0
        self._counts: Json = {}

    def feed(self, data: bytes) -> None:
        chunks = msgspec.json.decode(data, type=Json | list[Json])
        for chunk in chunks if isinstance(chunks, list) else [chunks]:
            if "error" in chunk:
                raise from_error(chunk)
            self._counts = chunk.get("usageMetadata") or self._counts
            for candidate in chunk.get("candidates") or ():
                self.written += len(str(candidate.get("content") or ""))
                self.usage_is_final |= bool(candidate.get("finishReason"))
            self.usage_is_final |= bool((chunk.get("promptFeedback") or {}).get("blockReason"))

    def usage(self) -> Usage | None:
        if "promptTokenCount" not in self._counts:
            return None
        names = ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent", "total")
        prompt, of_tools, written, thought, cached, total = (int(self._counts.get(f"{n}TokenCount", 0)) for n in names)
        return Usage(prompt + of_tools, output_tokens(written + thought, prompt + of_tools, total), cached)
