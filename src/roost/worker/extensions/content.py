"""An MCP tool's result as text and images."""

import base64
import json
from typing import Any

from mcp_types import CallToolResult, ContentBlock, TextResourceContents

from roost.core.images import media_type_of
from roost.worker.extensions.outcome import Outcome


def outcome_of(result: CallToolResult) -> Outcome:
    """Convert an MCP tool's result to text and images."""
    parts = [_part(block) for block in result.content]
    texts = [block.text for block in result.content if block.type == "text"]
    if result.structured_content is not None and not _is_spelled_out(result.structured_content, texts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(part if isinstance(part, str) else f"[{media_type_of(part)}]" for part in parts)
    return Outcome(not result.is_error, text, tuple(part for part in parts if isinstance(part, bytes)))


def _is_spelled_out(data: Any, texts: list[str]) -> bool:
    """Whether the texts already repeat the structured content, as they do with most servers.

    The Python SDK wraps anything but an object in "result", and gives a list as one text for each item.
    """
    values = list(map(_value_of, texts))
    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    return bool(texts) and (data in values or inner in (*texts, *values, texts, values))


def _value_of(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: ContentBlock) -> str | bytes:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    if block.type != "resource":
        return _image(block.data, block.mime_type)
    if isinstance(block.resource, TextResourceContents):
        return f"[{block.resource.uri}]\n{block.resource.text}"
    return _image(block.resource.blob, block.resource.mime_type)


def _image(encoded: str, stated_type: str | None) -> str | bytes:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        data = b""
    return data if media_type_of(data) else f"[{stated_type or 'binary'} content that cannot be shown]"
