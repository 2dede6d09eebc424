"""Writes a scripted reply as each format's events. It shares no code with the adapters that it is used to test."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from roost.testing.script import HttpError, Reply

Json = dict[str, Any]


class Stream(NamedTuple):
    """The events of one reply, split so that a test can pause or cut it just before its end."""

    content: list[Json]
    ending: list[Json]  # a client that has not seen these has not seen a whole reply


def stream_of(api: str, reply: Reply, model: str, serial: int) -> Stream:
    return {"openai-chat": _chat, "openai-responses": _responses}.get(api, _anthropic)(reply, model, serial)


def error_body(api: str, error: HttpError) -> Json:
    kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
    kind = kinds.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    if api == "bedrock":
        return {"message": error.message}
    fields = {"type": kind, "message": error.message, **error.fields}
    if api == "anthropic":
        return {"type": "error", "error": fields | ({"details": {"error_code": error.code}} if error.code else {})}
    return {"error": {**fields, "code": error.code}}


def overflow(api: str, tokens: int, context_size: int) -> HttpError:
    """Return the error that this API gives for a request that exceeds the context."""
    if api == "bedrock":
        return HttpError(400, "Input is too long for requested model.")
    if api == "anthropic":
        return HttpError(400, f"prompt is too long: {tokens} tokens > {context_size} maximum")
    message = (
        "Your input exceeds the context window of this model."
        if api == "openai-responses"
        else f"This model's maximum context length is {context_size} tokens. "
        f"However, your messages resulted in {tokens} tokens."
    )
    return HttpError(400, message, "context_length_exceeded")


def error_event(api: str, sequence_number: int) -> Json:
    if api == "openai-responses":
        return {"type": "error", "sequence_number": sequence_number, "code": "server_error", "message": "overloaded"}
    return error_body(api, HttpError(529, "overloaded"))


def _pieces(text: str) -> list[str]:
    size = max(1, len(text) // 400)  # words to a piece
    return re.findall(rf"(?:\S+\s*|\s+){{1,{size}}}", text)


def _calls(reply: Reply, serial: int) -> Iterator[tuple[str, str, list[str]]]:
    for index, call in enumerate(reply.calls):
        arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        yield f"call_{serial}_{index}", call.name, [arguments[:5], arguments[5:]]


def _chat(reply: Reply, model: str, serial: int) -> Stream:
    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    base = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 0, "model": model}
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(reply.thinking)]
    deltas += [{"content": piece} for piece in _pieces(reply.text)]
    for index, (call_id, name, pieces) in enumerate(_calls(reply, serial)):
        call_id = f"c{serial:06}{index:02}" if "stral" in model else call_id  # Mistral takes back only its own kind
        first_piece = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        deltas.append({"tool_calls": [first_piece]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    reason = {"end": "tool_calls" if reply.calls else "stop", "length": "length", "refusal": "content_filter"}
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }
    return Stream(list(map(chunk, deltas)), [chunk({}, reason[reply.stop]), {**base, "choices": [], "usage": usage}])


def _responses(reply: Reply, model: str, serial: int) -> Stream:
    def add(kind: str, **fields: Any) -> None:
        events.append({"type": f"response.{kind}", "sequence_number": len(events), **fields})

    def begin(item: Json) -> Json:
        add("output_item.added", output_index=len(items), item=item)
        return {"item_id": item["id"], "output_index": len(items)}

    def end(item: Json) -> None:
        add("output_item.done", output_index=len(items), item=item)
        items.append(item)

    events: list[Json] = []
    items: list[Json] = []
    response: Json = {"id": f"resp_{serial}", "object": "response", "created_at": 0, "model": model, "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "in_progress"}
    add("created", response=response)
    if reply.thinking:
        reasoning = {"type": "reasoning", "id": f"rs_{serial}", "summary": []}
        begin(reasoning)
        end({**reasoning, "encrypted_content": f"encrypted:{reply.thinking}"})
    if reply.text:
        message = {"type": "message", "id": f"msg_{serial}", "role": "assistant"}
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        place = begin({**message, "status": "in_progress", "content": []}) | {"content_index": 0}
        add("content_part.added", part={**part, "text": ""}, **place)
        for piece in _pieces(reply.text):
            add("output_text.delta", delta=piece, logprobs=[], **place)
        add("output_text.done", text=reply.text, logprobs=[], **place)
        add("content_part.done", part=part, **place)
        end({**message, "status": "completed", "content": [part]})
    for call, (call_id, name, pieces) in zip(reply.calls, _calls(reply, serial), strict=True):
        function = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        function |= {"namespace": call.namespace} if call.namespace else {}
        place = begin({**function, "arguments": "", "status": "in_progress"})
        for piece in pieces:
            add("function_call_arguments.delta", delta=piece, **place)
        add("function_call_arguments.done", arguments="".join(pieces), **place)
        end({**function, "arguments": "".join(pieces), "status": "completed"})
    reason = {"end": None, "length": "max_output_tokens", "refusal": "content_filter"}[reply.stop]
    status = "incomplete" if reason else "completed"
    usage = {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    details = {"reason": reason} if reason else None
    add(status, response=response | {"status": status, "output": items, "usage": usage, "incomplete_details": details})
    return Stream(events[:-1], events[-1:])


def _anthropic(reply: Reply, model: str, serial: int) -> Stream:
    blocks: list[tuple[Json, list[Json]]] = []
    if reply.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(reply.thinking)]
        signature = {"type": "signature_delta", "signature": f"signed:{reply.thinking}"}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(reply.text)]))
    for call_id, name, pieces in _calls(reply, serial):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": model, "content": []}
    events: list[Json] = [{"type": "message_start", "message": {**message, "usage": usage}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = {"end": "tool_use" if reply.calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
    last = {
        "type": "message_delta",
        "delta": {"stop_reason": reason[reply.stop]},
        "usage": {"output_tokens": reply.output_tokens},
    }
    return Stream(events, [last, {"type": "message_stop"}])
