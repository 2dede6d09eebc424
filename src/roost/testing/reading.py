"""Reads a request in any of the formats, and refuses a history that a real server would."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from typing import Any

from roost.testing.script import ModelRequest

Json = dict[str, Any]
Item = tuple[str, str, str]  # user, assistant, call or result; a call's id; text

_STAMP = re.compile(r"\n\n\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d [^\n]* · chat [^\n]*\]$")
_IMAGES_LABEL = re.compile(r"(\[Images from tool call [^\n]*\])+")


def read_request(api: str, headers: Mapping[str, str], body: Json, model: str) -> ModelRequest:
    """Parse a request. Raises ValueError unless every tool call is followed by exactly one result."""
    prompt, step, previous = "", 0, "user"
    results: list[str] = []
    unanswered: list[str] = []
    for kind, call_id, text in {"openai-chat": _chat, "openai-responses": _responses}.get(api, _anthropic)(body):
        if kind == "user" and previous == "result" and not unanswered and _IMAGES_LABEL.fullmatch(text):
            continue
        begins_reply = kind in ("assistant", "call") and previous in ("user", "result")
        if unanswered and (kind == "user" or begins_reply):
            break
        if kind == "user":
            prompt, step, results = _STAMP.sub("", text), 0, []
        elif kind == "call":
            if call_id in unanswered or not call_id:
                raise ValueError(f"the tool call id {call_id!r} is missing or repeated")
            unanswered.append(call_id)
        elif kind == "result":
            if call_id not in unanswered:
                raise ValueError(f"the tool result {call_id!r} answers no call")
            unanswered.remove(call_id)
            results.append(text)
        if begins_reply:
            step += 1
        previous = kind
    if unanswered:
        raise ValueError(f"the tool call {unanswered[0]!r} has no result")
    return ModelRequest(api, headers, body, prompt, step, results, list(_images(_history(body))), _system(body), model)


def _history(body: Json) -> list[Json]:
    history = body["messages"] if "messages" in body else body["input"]
    return [{"role": "user", "content": history}] if isinstance(history, str) else list(history)


def _system(body: Json) -> str:
    inside = (item.get("content") for item in _history(body) if item.get("role") in ("system", "developer"))
    return _text(body.get("system") or body.get("instructions") or next(inside, ""))


def _images(parts: list[Json]) -> Iterator[bytes]:
    """Yield the bytes of each inline image. One that is given only by its URL is left out."""
    for part in parts:
        match part:
            case {"type": "image", "source": {"data": data}}:
                yield b64decode(data, validate=True)
            case {"image_url": {"url": str(url)} | str(url)} if url.startswith("data:"):
                yield b64decode(url.partition(";base64,")[2], validate=True)
            case {"content": list(inner)} | {"output": list(inner)}:
                yield from _images(inner)


def _chat(body: Json) -> Iterator[Item]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield "result", message["tool_call_id"], _text(message["content"])
        elif message["role"] in ("user", "assistant"):
            yield message["role"], "", _text(message.get("content"))
            yield from (("call", call["id"], "") for call in message.get("tool_calls") or ())


def _responses(body: Json) -> Iterator[Item]:
    for item in _history(body):
        if item.get("type") == "function_call":
            yield "call", item["call_id"], ""
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], _text(item["output"])
        elif item.get("role") in ("user", "assistant"):
            yield item["role"], "", _text(item["content"])


def _anthropic(body: Json) -> Iterator[Item]:
    for message in body["messages"]:
        content = message["content"]
        if message["role"] == "user" and isinstance(content, list) and {one["type"] for one in content} == {"image"}:
            yield "user", "", ""
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                yield "call", block["id"], ""
            elif block["type"] == "tool_result":
                if block.get("is_error") and any(_images([block])):
                    raise ValueError("all content must be type `text` if `is_error` is true")
                yield "result", block["tool_use_id"], _text(block.get("content"))
            elif block["type"] == "text" and message["role"] != "system":
                if not block["text"].strip():
                    raise ValueError("text blocks must not be blank")
                yield message["role"], "", block["text"]


def _text(content: str | list[Json] | None) -> str:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""
