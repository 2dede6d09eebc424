"""Starts Codex so that a key given to it stays in its memory.

Told to authenticate, it would save the key as the user's login, which from then on outranks the key of every agent. The
setting against that has to be on Codex's command line, which its adapter lets us reach only through CODEX_PATH. It also
hides the user's own login, so it is used only after Codex has asked for one.
"""

import shlex

from acp import schema

from roost.link.hosting import Open
from roost.link.worker_config import LAUNCHER_SUFFIX
from roost.system.disk import write_whole

_ADAPTER = "codex-acp"
_SETTINGS = (
    *("-c", 'cli_auth_credentials_store="ephemeral"'),
    *("-c", "features.shell_snapshot=false"),  # as in its profile, which misses the thread that makes up a title
)
_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")


def is_codex(offer: schema.InitializeResponse) -> bool:
    return bool(offer.agent_info and offer.agent_info.name.endswith(_ADAPTER))


def can_keep_key_in_memory(offer: schema.InitializeResponse, opening: Open) -> bool:
    """Zed's earlier adapter has no CODEX_PATH."""
    is_current = offer.agent_info and offer.agent_info.name == f"@agentclientprotocol/{_ADAPTER}"
    return bool(is_current and any(opening.env.get(name, "").strip() for name in _KEYS))


def keeping_key_in_memory(opening: Open, env: dict[str, str]) -> dict[str, str]:
    """Writes a launcher, and gives the adapter's environment with it. Blocks, and raises OSError."""
    named = [index for index, word in enumerate(opening.argv) if _ADAPTER in word]
    adapter = opening.argv[: named[-1] + 1] if named else opening.argv  # `cli` has to be its first argument
    command = shlex.join([*adapter, "cli", *_SETTINGS])
    script = f'#!/bin/sh\nCODEX_PATH={shlex.quote(env.get("CODEX_PATH", ""))}\nexec {command} "$@"\n'
    launcher = opening.socket + LAUNCHER_SUFFIX
    write_whole(launcher, script.encode(errors="surrogateescape"), synced=False, mode=0o700)
    return env | {"CODEX_PATH": launcher}
