"""The errors that real servers give for some well-formed requests, in their own words.

Models are told apart by name.
"""

import re
from collections.abc import Iterator
from typing import Any

from roost.testing.script import HttpError, ModelRequest

Json = dict[str, Any]

_TAKES_NO_TEMPERATURE = r"claude-(opus-4-[78]|(opus|sonnet|haiku|fable)-5)"


def refusal_of(request: ModelRequest) -> HttpError | None:
    by_api = {"openai-chat": _chat, "openai-responses": _responses}.get(request.api, _anthropic)
    return next(_schemas(request.body), None) or next(by_api(request), None)


def _schemas(body: Json) -> Iterator[HttpError]:
    for node in _nodes(body.get("tools")):
        if node.get("type") == "array" and isinstance(node.get("items"), list):
            yield HttpError(400, "Invalid schema for function: it must match JSON Schema draft 2020-12")


def _chat(request: ModelRequest) -> Iterator[HttpError]:
    body, messages = request.body, request.body["messages"]
    if request.model.startswith("gemini"):
        for node in _nodes(body.get("tools")):
            if isinstance(node.get("enum"), list) and "type" not in node:
                yield HttpError(400, "parameters.enum: only allowed for STRING type")
    if re.match(r"o\d", request.model) and "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        yield HttpError(400, message, "unsupported_parameter", fields={"param": "max_tokens"})
    if re.match(r"(mi|magi|dev|code)stral", request.model):
        extras = [["body", name] for name in ("stream_options", "max_completion_tokens") if name in body]
        extras += [["body", "messages", "reasoning_content"] for one in messages if "reasoning_content" in one]
        for place in extras:
            detail = {"type": "extra_forbidden", "loc": place, "msg": "Extra inputs are not permitted"}
            yield HttpError(422, fields={"message": {"detail": [detail]}})
        for call in (call for message in messages for call in message.get("tool_calls") or ()):
            if not re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]):
                yield HttpError(400, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")


def _responses(request: ModelRequest) -> Iterator[HttpError]:
    if request.model.startswith("gpt-4") and "reasoning.encrypted_content" in (request.body.get("include") or ()):
        yield HttpError(400, "Encrypted content is not supported with this model.", fields={"param": "include"})
    if request.model.startswith("gpt-4") and (request.body.get("reasoning") or {}).get("effort"):
        message = "Unsupported parameter: 'reasoning.effort' is not supported with this model."
        yield HttpError(400, message, "unsupported_parameter", fields={"param": "reasoning.effort"})


def _anthropic(request: ModelRequest) -> Iterator[HttpError]:
    body = request.body
    if body.get("temperature", 1) != 1 and re.search(_TAKES_NO_TEMPERATURE, request.model):
        yield HttpError(400, "`temperature` is deprecated for this model.")
    if "claude-haiku-4-5" in request.model:
        if (body.get("thinking") or {}).get("type") == "adaptive":
            yield HttpError(400, "adaptive thinking is not supported on this model")
        if "effort" in (body.get("output_config") or {}):
            yield HttpError(400, "This model does not support the effort parameter.")
    if "claude-3-haiku" in request.model and body.get("max_tokens", 0) > 4096:
        limit = f"4096, which is the maximum allowed number of output tokens for {request.model}"
        yield HttpError(400, f"max_tokens: {body['max_tokens']} > {limit}")


def _nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _nodes(inner)
