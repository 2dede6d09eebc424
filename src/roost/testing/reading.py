"""Reads a request in any of the three formats, and refuses a history that a real server would."""

from collections.abc import Iterator, Mapping
from typing import Any

from roost.testing.script import ModelRequest

Json = dict[str, Any]
Item = tuple[str, str, str]  # user, assistant, call or result; a call's id; text


def read_request(api: str, headers: Mapping[str, str], body: Json) -> ModelRequest:
    """Raises ValueError unless every call is followed by exactly one result."""
    prompt, step, previous = "", 0, "user"
    results: list[str] = []
    unanswered: list[str] = []
    for kind, call_id, text in {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}[api](
        body
    ):
        begins_reply = kind in ("assistant", "call") and previous in ("user", "result")
        if unanswered and (kind == "user" or begins_reply):
            break
        if kind == "user":
            prompt, step, results = text, 0, []
        elif kind == "call":
            if call_id in unanswered or not call_id:
                raise ValueError(f"the tool call id {call_id!r} is missing or repeated")
            unanswered.append(call_id)
        elif kind == "result":
            if call_id not in unanswered:
                raise ValueError(f"the tool result {call_id!r} answers no call")
            unanswered.remove(call_id)
            results.append(text)
        step += begins_reply
        previous = kind
    if unanswered:
        raise ValueError(f"the tool call {unanswered[0]!r} has no result")
    return ModelRequest(api, headers, body, prompt, step, results)


def _chat(body: Json) -> Iterator[Item]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield "result", message["tool_call_id"], _text(message["content"])
        elif message["role"] in ("user", "assistant"):
            yield message["role"], "", _text(message.get("content"))
            yield from (("call", call["id"], "") for call in message.get("tool_calls") or ())


def _responses(body: Json) -> Iterator[Item]:
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], ""
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], _text(item["output"])
        elif item.get("role") in ("user", "assistant"):
            yield item["role"], "", _text(item["content"])


def _anthropic(body: Json) -> Iterator[Item]:
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                yield "call", block["id"], ""
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], _text(block.get("content"))
            elif block["type"] == "text" and message["role"] != "system":
                if not block["text"].strip():
                    raise ValueError("text blocks must not be blank")
                yield message["role"], "", block["text"]


def _text(content: str | list[Json] | None) -> str:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""
