"""The OpenAI Responses API, used statelessly: every output item is stored here and sent back."""

from typing import ClassVar

import msgspec

from roost.core.events import EpochStarted, Stop
from roost.core.images import Image
from roost.core.models import Usage
from roost.providers.failure import cut_short, from_error
from roost.providers.wire import (
    AssistantEntry,
    Entry,
    Json,
    ModelReply,
    RawCall,
    StreamReader,
    ToolResultsEntry,
    UserEntry,
    Wire,
    arguments_text,
    content_of,
    data_url,
    output_tokens,
    without_none,
)


class OpenAIResponses(Wire):
    """The wire format of the Responses API."""

    path = "/responses"
    history_field: ClassVar[str] = "input"

    def envelope(self, epoch: EpochStarted, cache_key: str) -> Json:
        effort = self._spec.reasoning_effort
        tools = [{"type": "function", **msgspec.structs.asdict(tool), "strict": False} for tool in epoch.tools]
        return without_none(
            model=self._endpoint.model,
            stream=True,
            store=False,
            include=["reasoning.encrypted_content"],
            prompt_cache_key=cache_key,
            instructions=epoch.system_prompt,
            temperature=self._spec.temperature,
            max_output_tokens=self._spec.max_tokens,
            reasoning={"effort": effort} if effort else None,
            tools=tools or None,
        )

    def encode(self, entry: Entry) -> list[Json]:
        match entry:
            case UserEntry(text, images):
                return [{"role": "user", "content": content_of(text, images, _image, "input_text")}]
            case ToolResultsEntry(answers):
                return [
                    {
                        "type": "function_call_output",
                        "call_id": one.wire_id,
                        "output": content_of(one.text, one.images, _image, "input_text"),
                    }
                    for one in answers
                ]
            case AssistantEntry(text, calls, items):
                stated = (
                    {"call_id": call.wire_id, "name": call.name, "arguments": arguments_text(call.arguments)}
                    for call in calls
                )
                if items:
                    return [item | next(stated) if item["type"] == "function_call" else item for item in items]
                message: list[Json] = [{"role": "assistant", "content": text}] if text else []
                return message + [{"type": "function_call", **call} for call in stated]

    def reader(self) -> "ResponsesReader":
        return ResponsesReader()


def _image(image: Image) -> Json:
    return {"type": "input_image", "image_url": data_url(image), "detail": "auto"}


class ResponsesReader(StreamReader):
    """Assembles one streamed reply."""

    def __init__(self) -> None:
        self.done = self.usage_is_final = False
        self.written = 0
        self._items: list[Json] = []
        self._response: Json = {}
        self._text_of: str | None = None  # the item that text last came from

    def feed(self, data: bytes) -> str:
        if data.strip() == b"[DONE]":
            return ""
        event = msgspec.json.decode(data, type=Json)
        if delta := event.get("delta"):
            self.written += len(str(delta))
        elif "item" in event:
            self.written += 1
        match event.get("type", "error"):
            case "response.output_text.delta" | "response.refusal.delta":
                previous, self._text_of = self._text_of, event.get("item_id", "")
                return ("" if previous in (None, self._text_of) else "\n\n") + str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self.done = True
                self._end_with(event["response"])
                self._items = self._response.get("output") or self._items
                if self._text_of is None:
                    return "\n\n".join(part.get("text") or part.get("refusal") or "" for part in self._parts())
            case "response.failed":
                self._end_with(event["response"])
                raise from_error(event["response"].get("error"))
            case "error":
                raise from_error(event)
        return ""

    def finish(self) -> ModelReply:
        if not self.done:
            raise cut_short()
        calls = [
            RawCall(item.get("call_id") or "", item["name"], item.get("arguments") or "")
            for item in self._items
            if item["type"] == "function_call"
        ]
        # Reasoning is refused without the item that followed it, and useless without its encrypted content.
        items = [item for item in self._items if item["type"] != "reasoning" or item.get("encrypted_content")]
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        stop, cut_reason = self._stop()
        return ModelReply(calls, stop, self.usage(), items or None, cut_reason)

    def _end_with(self, response: Json) -> None:
        self._response, self.usage_is_final = response, bool(response.get("usage"))

    def _parts(self) -> list[Json]:
        return [part for item in self._items if item["type"] == "message" for part in item.get("content") or ()]

    def _stop(self) -> tuple[Stop, str | None]:
        if self._response.get("status") != "incomplete":
            return "refusal" if any(part["type"] == "refusal" for part in self._parts()) else "end", None
        match (self._response.get("incomplete_details") or {}).get("reason"):
            case "content_filter":
                return "refusal", None
            case "max_output_tokens":
                return "length", None
            case other:
                return "length", str(other or "no reason given")[:80]

    def usage(self) -> Usage | None:
        if not (usage := self._response.get("usage")):
            return None
        details = usage.get("input_tokens_details") or {}
        read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
        given = int(usage["input_tokens"])
        return Usage(given, output_tokens(int(usage["output_tokens"]), given, usage.get("total_tokens")), read, written)
