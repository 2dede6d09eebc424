"""Adapters that end a failed turn with `end_turn`, and send their own remarks as if the model had written them."""

import re
from typing import Any

from acp import schema

_PI_NOTICE = re.compile(
    r"Retrying( \(attempt \d+/\d+, waiting \d+s\))?\.\.\.|Retry finished, resuming\."
    r"|Context nearing limit, running automatic compaction\.\.\.|Automatic compaction finished; [^\n]*"
)


def greeting_of(created: schema.NewSessionResponse) -> object:
    """The banner that pi sends soon after."""
    return _dig(created.field_meta, "piAcp", "startupInfo")


def is_notice(chunk: schema.AgentMessageChunk, text: str) -> bool:
    return not chunk.message_id and bool(_PI_NOTICE.fullmatch(text))


def has_failed(update: schema.SessionInfoUpdate) -> bool | None:
    """Codex's only sign that the text which follows is an error. None if the update is about something else."""
    status = _dig(update.field_meta, "codex", "threadStatus", "type")
    return {"systemError": True, "active": False}.get(status) if isinstance(status, str) else None


def _dig(value: Any, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
