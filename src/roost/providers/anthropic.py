"""The Anthropic Messages API."""

from base64 import b64encode
from collections import defaultdict
from typing import ClassVar

import msgspec

from roost.core.events import EpochStarted, Stop
from roost.core.images import Image
from roost.core.models import Usage
from roost.providers.failure import ModelError, cut_short, from_error
from roost.providers.wire import (
    CACHE,
    AssistantEntry,
    Entry,
    Json,
    ModelReply,
    RawCall,
    StreamReader,
    ToolResultsEntry,
    UserEntry,
    Wire,
    arguments_object,
    content_of,
    labelled_images,
    without_none,
)

_VERSION = "2026-10-21"
_LAST_VERSION_WITH_TEMPERATURE = "2023-06-01"
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "end"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "pause_turn": "pause",
    "refusal": "refusal",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Anthropic(Wire):
    """The wire format of the Messages API."""

    path = "/v1/messages"
    history_field: ClassVar[str] = "messages"
    default_max_tokens: ClassVar[int] = 32_000

    def headers(self, key: str) -> dict[str, str]:
        has_temperature = self._spec.temperature is not None and "temperature" not in self._adjustments.without
        version = _LAST_VERSION_WITH_TEMPERATURE if has_temperature else _VERSION
        return without_none(**{"anthropic-version": version, "x-api-key": key or None})

    def envelope(self, epoch: EpochStarted, cache_key: str) -> Json:
        effort = self._spec.reasoning_effort
        cache = None if "cache_control" in self._adjustments.without else CACHE
        tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in epoch.tools]
        return without_none(
            model=self._endpoint.model,
            stream=True,
            max_tokens=self._spec.max_tokens or self.default_max_tokens,
            temperature=self._spec.temperature,
            thinking={"type": "adaptive"} if effort else None,
            output_config={"effort": effort} if effort else None,
            # One breakpoint that an agent's chats share, and one that follows the end of this conversation.
            system=[without_none(type="text", text=epoch.system_prompt, cache_control=cache)],
            cache_control=cache,
            tools=tools or None,
        )

    def encode(self, entry: Entry) -> list[Json]:
        match entry:
            case UserEntry(text, images):
                return [{"role": "user", "content": content_of(text, images, _image)}]
            case ToolResultsEntry(answers):
                results = [
                    {
                        "type": "tool_result",
                        "tool_use_id": one.wire_id,
                        "content": content_of(one.text, one.images if one.ok else (), _image),
                        "is_error": not one.ok,
                    }
                    for one in answers
                ]
                failed = (one for one in answers if not one.ok)  # such a result may hold only text
                return [{"role": "user", "content": [*results, *labelled_images(failed, _image)]}]
            case AssistantEntry(text, calls, blocks):
                uses = (
                    {
                        "type": "tool_use",
                        "id": call.wire_id,
                        "name": call.name,
                        "input": arguments_object(call.arguments),
                    }
                    for call in calls
                )
                if blocks:
                    content = [next(uses) if block["type"] == "tool_use" else block for block in blocks]
                else:
                    content = [*([{"type": "text", "text": text}] if text else []), *uses]
                return [{"role": "assistant", "content": content}] if content else []

    def reader(self) -> "MessagesReader":
        return MessagesReader()


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": b64encode(image.data).decode()}
    return {"type": "image", "source": source}


class MessagesReader(StreamReader):
    """Assembles one streamed reply."""

    def __init__(self) -> None:
        self.done = self.usage_is_final = False
        self.written = 0
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._stop_reason = ""
        self._usage: Json = {}

    def feed(self, data: bytes) -> str:
        if data.strip() == b"[DONE]":
            return ""
        event = msgspec.json.decode(data, type=Json)
        match event.get("type", "error"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self.written += len(str(block))
                return str(block.get("text") or "")
            case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                piece = str(event["delta"][field])
                self._pieces[event["index"], field].append(piece)
                self.written += len(piece)
                return piece if field == "text" else ""
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._count(event.get("usage"))
                self.usage_is_final = bool(self._stop_reason and event.get("usage"))
            case "message_stop":
                self.done = True
            case "error":
                raise from_error(event)
        return ""

    def finish(self) -> ModelReply:
        if not (self.done and self._stop_reason):
            raise cut_short()
        if self._stop_reason not in _STOPS:
            raise ModelError("broken_reply", f"the reply ended with stop reason {self._stop_reason[:80]!r}")
        for (index, field), pieces in self._pieces.items():
            self._blocks[index][field] = (self._blocks[index].get(field) or "") + "".join(pieces)
        calls = [
            RawCall(
                block.get("id") or "",
                block["name"],
                block.get("partial_json") or msgspec.json.encode(block.get("input") or {}).decode(),
            )
            for block in self._blocks.values()
            if block["type"] == "tool_use"
        ]
        return ModelReply(calls, _STOPS[self._stop_reason], self.usage(), self._to_replay())

    def _to_replay(self) -> list[Json] | None:
        """Signed thinking must go back unchanged and in its place. Without any, the text and calls suffice."""
        kept: list[Json] = []
        for block in self._blocks.values():
            if block["type"] == "tool_use":
                kept.append({"type": "tool_use"})
            elif block["type"] == "text" and block.get("text", "").strip():
                kept.append({"type": "text", "text": block["text"]})
            elif block["type"] == "redacted_thinking" or (block["type"] == "thinking" and block.get("signature")):
                kept.append(block)
        while kept and "thinking" in kept[-1]["type"]:  # a message may not end on thinking
            kept.pop()
        return kept if any("thinking" in block["type"] for block in kept) else None

    def _count(self, usage: Json | None) -> None:
        self._usage |= without_none(**(usage or {}))  # the figures are running totals

    def usage(self) -> Usage | None:
        if not self._usage:
            return None
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, output, read, written = (int(self._usage.get(name, 0)) for name in names)
        return Usage(fresh + read + written, output, read, written)
