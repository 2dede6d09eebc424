"""Workarounds for particular ACP adapters.

Some end a failed turn with `end_turn`, some send their own remarks as if the model had written them, and Codex would
save a key that it is given.
"""

import re
import shlex
from collections.abc import Callable
from typing import Any

from acp import schema

from roost.link.hosting import Open
from roost.link.worker_config import LAUNCHER_SUFFIX
from roost.system.disk import write_whole

_PI_NOTICE = re.compile(
    r"Retrying( \(attempt \d+/\d+, waiting \d+s\))?\.\.\.|Retry finished, resuming\."
    r"|Context nearing limit, running automatic compaction\.\.\.|Automatic compaction finished; [^\n]*"
)
_CODEX_ADAPTER = "codex-acp"
_CODEX_SETTINGS = (
    *("-c", 'cli_auth_credentials_store="ephemeral"'),
    *("-c", "features.shell_snapshot=false"),  # as in its profile, which misses the thread that makes up a title
)
_CODEX_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")


class RestartNeeded(Exception):
    """The agent must be started a second time, with the environment that `adjust_env` returns.

    `adjust_env` may block and raise OSError.
    """

    def __init__(self, adjust_env: Callable[[Open, dict[str, str]], dict[str, str]]) -> None:
        self.adjust_env = adjust_env


def check_key_login(init_response: schema.InitializeResponse, open_frame: Open, *, restarted: bool) -> str | None:
    """Return why the agent must not be told to authenticate with a key, or None if it may. Raises RestartNeeded."""
    adapter = init_response.agent_info.name if init_response.agent_info else ""
    if restarted or not adapter.endswith(_CODEX_ADAPTER):
        return None
    has_codex_path = adapter == f"@agentclientprotocol/{_CODEX_ADAPTER}"  # Zed's earlier adapter has not
    if has_codex_path and any(open_frame.env.get(name, "").strip() for name in _CODEX_KEYS):
        raise RestartNeeded(_keep_codex_key_in_memory)
    return "a key needs OPENAI_API_KEY or CODEX_API_KEY, and the adapter @agentclientprotocol/codex-acp"


def _keep_codex_key_in_memory(open_frame: Open, env: dict[str, str]) -> dict[str, str]:
    """Write a launcher that stops Codex from saving its key, and return the adapter's environment with it.

    Codex would save the key as the user's login, which from then on outranks the key of every agent. The setting
    against that has to be on Codex's command line, which its adapter lets us reach only through CODEX_PATH. The setting
    also hides the user's own login, so it is used only after Codex has asked for one.
    """
    named = [index for index, word in enumerate(open_frame.argv) if _CODEX_ADAPTER in word]
    adapter = open_frame.argv[: named[-1] + 1] if named else open_frame.argv  # `cli` has to be its first argument
    command = shlex.join([*adapter, "cli", *_CODEX_SETTINGS])
    script = f'#!/bin/sh\nCODEX_PATH={shlex.quote(env.get("CODEX_PATH", ""))}\nexec {command} "$@"\n'
    launcher = open_frame.socket + LAUNCHER_SUFFIX
    write_whole(launcher, script.encode(errors="surrogateescape"), synced=False, mode=0o700)
    return env | {"CODEX_PATH": launcher}


def hides_failures(open_frame: Open) -> bool:
    """Whether the agent shows a failed model call only by ending its turn with no final text, as pi does."""
    return open_frame.profile == "pi"


def greeting_of(created: schema.NewSessionResponse) -> object:
    """Return the banner that pi is about to send as if it were a reply, if any."""
    return _dig(created.field_meta, "piAcp", "startupInfo")


def is_notice(chunk: schema.AgentMessageChunk, text: str) -> bool:
    """Whether the text is pi's own notice about a retry or a compaction."""
    return not chunk.message_id and bool(_PI_NOTICE.fullmatch(text))


def has_failed(update: schema.SessionInfoUpdate) -> bool | None:
    """Whether Codex marks the text that follows as an error. None if the update is about something else."""
    status = _dig(update.field_meta, "codex", "threadStatus", "type")
    return {"systemError": True, "active": False}.get(status) if isinstance(status, str) else None


def _dig(value: Any, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
