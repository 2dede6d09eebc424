"""An MCP tool's result as text and images."""

import base64
import json

from mcp_types import CallToolResult, ContentBlock, TextResourceContents

from roost.core.images import media_type_of
from roost.worker.extensions.outcome import Outcome


def outcome_of(result: CallToolResult) -> Outcome:
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and all(block.type != "text" for block in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(part if isinstance(part, str) else f"[{media_type_of(part)}]" for part in parts)
    return Outcome(not result.is_error, text, tuple(part for part in parts if isinstance(part, bytes)))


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
