"""The OpenAI Chat Completions API, with the quirks of the many compatible servers."""

import math
from collections import defaultdict
from typing import Any, ClassVar

import msgspec

from roost.core.events import EpochStarted, Stop
from roost.core.images import Image
from roost.core.models import Usage
from roost.providers.failure import ModelError, cut_short, from_error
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
    labelled_images,
    marked_for_cache,
    output_tokens,
    without_none,
)

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence"), "end"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal"), "refusal"),
}
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class OpenAIChat(Wire):
    """The wire format of Chat Completions."""

    path = "/chat/completions"
    history_field: ClassVar[str] = "messages"

    def envelope(self, epoch: EpochStarted, cache_key: str) -> Json:
        quirks = self._endpoint.quirks
        takes_new_name = ("max_completion_tokens" in quirks) != self._adjustments.limit_renamed
        cap = "max_completion_tokens" if takes_new_name else "max_tokens"
        system = {"role": "system", "content": epoch.system_prompt}
        return without_none(
            model=self._endpoint.model,
            stream=True,
            stream_options=None if "no_stream_options" in quirks else {"include_usage": True},
            temperature=self._spec.temperature,
            reasoning_effort=self._spec.reasoning_effort,
            tools=[{"type": "function", "function": tool} for tool in epoch.tools] or None,
            messages=[self.as_last(system) or system],
            **{cap: self._spec.max_tokens},
        )

    def encode(self, entry: Entry) -> list[Json]:
        match entry:
            case UserEntry(text, images):
                return [{"role": "user", "content": content_of(text, images, _image)}]
            case ToolResultsEntry(answers):
                results = [{"role": "tool", "tool_call_id": one.wire_id, "content": one.text} for one in answers]
                shown = labelled_images(answers, _image)  # a tool message may hold only text
                return [*results, {"role": "user", "content": shown}] if shown else results
            case AssistantEntry():
                return [self._assistant(entry)]

    def reader(self) -> "ChatReader":
        return ChatReader(self._spec.max_tokens, reports_cost="reports_cost" in self._endpoint.quirks)

    def as_last(self, item: Json) -> Json | None:
        is_needed = "claude_cache_control" in self._endpoint.quirks and "claude" in self._endpoint.model
        if is_needed and item["content"] and "cache_control" not in self._adjustments.without:
            return marked_for_cache(item)
        return None

    def _assistant(self, reply: AssistantEntry) -> Json:
        quirks = self._endpoint.quirks
        message = {"role": "assistant", "content": reply.text or None, **(reply.opaque or {})}
        extras = message.pop("extra_content", None) or [None] * len(reply.calls)
        if "thought_signatures" in quirks and extras and not any(extras):
            extras = [_NO_SIGNATURE, *extras[1:]]
        if "always_reasoning_content" in quirks:
            message.setdefault("reasoning_content", "")
        if reply.calls:
            message["tool_calls"] = [
                without_none(
                    id=call.wire_id,
                    type="function",
                    function={"name": call.name, "arguments": arguments_text(call.arguments)},
                    extra_content=extra,
                )
                for call, extra in zip(reply.calls, extras, strict=True)
            ]
        return message


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(msgspec.Struct):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None  # only a sign of progress, since it is never sent back
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: Json | None = None
    cost: Any = None
    cost_details: Any = None
    is_byok: Any = None

    def charged(self) -> float | None:
        """With the user's own key at the upstream provider, `cost` is only the router's fee."""
        parts = [self.cost]
        if self.is_byok is True:
            parts.append((self.cost_details or {}).get("upstream_inference_cost"))
        return float(sum(parts)) if all(type(one) in (int, float) and 0 <= one < math.inf for one in parts) else None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk | list[Json]).decode


class ChatReader(StreamReader):
    """Assembles one streamed reply."""

    def __init__(self, max_tokens: int | None, *, reports_cost: bool) -> None:
        self._max_tokens = max_tokens
        self._reports_cost = reports_cost
        self.done = self.usage_is_final = False
        self.written = 0
        self._calls: list[RawCall] = []
        self._at_index: dict[int, int] = {}
        self._arguments: dict[int, list[str]] = defaultdict(list)
        self._named_again: set[int] = set()
        self._extras: dict[int, Any] = {}
        self._reasoning: list[str] = []
        self._details: list[Json] = []
        self._finish_reason = ""
        self._refused = self._has_text = False
        self._usage: Usage | None = None

    def feed(self, data: bytes) -> str:
        if data.strip() == b"[DONE]":
            self.done = True
            return ""
        chunk = _decode(data)
        if isinstance(chunk, list):  # how Gemini wraps an error
            raise from_error(chunk)
        choice = chunk.choices[0] if chunk.choices else _Choice()
        self._finish_reason = choice.finish_reason or self._finish_reason
        if (usage := chunk.usage or choice.usage) and usage.prompt_tokens is not None:
            details = usage.prompt_tokens_details or {}
            read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
            output = output_tokens(usage.completion_tokens or 0, usage.prompt_tokens, usage.total_tokens)
            self._usage = Usage(usage.prompt_tokens, output, read, written)
            self.cost_usd = usage.charged() if self._reports_cost else None
            self.usage_is_final = bool(self._finish_reason or not chunk.choices)  # some send it with every chunk
        if error := chunk.error or choice.error:
            raise from_error(error)
        text = self._add(choice.delta) if choice.delta else ""
        self.written += len(text)
        self._has_text |= bool(text.strip())
        return text

    def usage(self) -> Usage | None:
        return self._usage

    def finish(self) -> ModelReply:
        if (stop := _STOPS.get(self._finish_reason.lower() or self._implied_reason())) is None:
            raise ModelError("broken_reply", f"the reply ended with finish reason {self._finish_reason[:80]!r}")
        for position, call in enumerate(self._calls):
            call.arguments = "".join(self._arguments[position])
        opaque = without_none(
            reasoning_content="".join(self._reasoning) or None,
            reasoning_details=self._details or None,
            extra_content=[self._extras.get(position) for position in range(len(self._calls))]
            if self._extras
            else None,
        )
        stop = "refusal" if self._refused else stop
        return ModelReply(self._calls, stop, self._usage, opaque or None, stop_is_implied=not self._finish_reason)

    def _implied_reason(self) -> str:
        """Some servers end a whole reply with [DONE] alone. Some gateways add that to a stream that broke, too."""
        if not self.done:
            raise cut_short()
        if self._usage and self._max_tokens and self._usage.output_tokens >= self._max_tokens:
            return "length"
        calls_are_complete = all(_is_complete_json(self._arguments[position]) for position in range(len(self._calls)))
        if not (calls_are_complete and (self._has_text or self._calls)):
            raise cut_short()
        return "stop"

    def _add(self, delta: _Delta) -> str:
        if delta.reasoning_content:
            self._reasoning.append(delta.reasoning_content)
        if thought := delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self.written += len(str(thought))
        for detail in delta.reasoning_details or ():
            self._add_detail(detail)
        for part in delta.tool_calls or ():
            self._add_to_call(part)
        self._refused |= bool(delta.refusal)
        if isinstance(delta.content, list):
            self.written += sum(len(str(part.get("thinking") or "")) for part in delta.content)
            return "".join(part["text"] for part in delta.content if part.get("type") == "text")
        return delta.content or delta.refusal or ""

    def _add_to_call(self, part: _CallDelta) -> None:
        function = part.function or _Function()
        self.written += len(function.name or "") + len(str(function.arguments or ""))
        position = self._continued_call(part, function)
        if position is None:
            position = len(self._calls)
            self._calls.append(RawCall())
        if part.index is not None:
            self._at_index[part.index] = position
        call = self._calls[position]
        call.wire_id = call.wire_id or part.id or ""
        if function.name and function.name != call.name:
            call.name += function.name
        if isinstance(function.arguments, dict):
            self._arguments[position].append(msgspec.json.encode(function.arguments).decode())
        elif function.arguments:
            self._arguments[position].append(function.arguments)
        if part.extra_content:
            self._extras[position] = part.extra_content

    def _continued_call(self, part: _CallDelta, function: _Function) -> int | None:
        """Servers omit indexes, repeat them, omit ids and repeat those too, so every sign of a new call counts."""
        position = len(self._calls) - 1 if part.index is None else self._at_index.get(part.index, -1)
        if position < 0:
            return None
        if part.id and self._calls[position].wire_id not in ("", part.id):
            return next(
                (at for at, call in enumerate(self._calls) if call.wire_id == part.id and not function.name), None
            )
        if (function.name or position in self._named_again) and _is_complete_json(self._arguments[position]):
            function.name = function.name or self._calls[position].name
            if function.arguments or function.name != self._calls[position].name:
                return None
            self._named_again.add(position)  # a mere echo, unless more arguments follow
        return position

    def _add_detail(self, detail: Json) -> None:
        """A reasoning block streams in pieces and is signed as a whole, so it must be replayed as one."""
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")))
        last = self._details[-1] if self._details else {}
        if field and not last.get("signature") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            self._details.append(detail)


def _is_complete_json(pieces: list[str]) -> bool:
    """Some servers name the function in every delta, and parsing all the pieces each time would be quadratic."""
    if not next((piece for piece in map(str.rstrip, reversed(pieces)) if piece), "").endswith("}"):
        return False
    try:
        msgspec.json.decode("".join(pieces))
    except msgspec.DecodeError:
        return False
    return True
