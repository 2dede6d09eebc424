"""The [notify] and [channels] tables of config.toml, and what the API says of them. Each table is an *outlet*."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec

from roost.core.errors import RoostError, suggest
from roost.core.models import check_url
from roost.core.names import check_name
from roost.core.parsing import check_keys, parse
from roost.core.secrets import PASSWORD

Cause = Literal["needs_person", "waiting", "finished", "failed", "cap", "scheduled"]

CHAT_ID = r"-?[A-Za-z0-9]{1,30}"
# For each kind of target, the keys that it must have and those that it may.
_TARGET_KEYS = {
    "desktop": ((), ("path",)),
    "ntfy": (("url",), ("token_env",)),
    "webhook": (("url", "token_env"), ()),
    "command": (("command",), ("path",)),
    "chat": (("chat",), ()),
}
_CHANNEL_DEFAULTS = {
    "telegram": {"base_url": "https://api.telegram.org", "token_env": "TELEGRAM_BOT_TOKEN"},
    "slack": {"base_url": "https://slack.com/api", "token_env": "SLACK_BOT_TOKEN", "app_token_env": "SLACK_APP_TOKEN"},
}
_SENDER_IDS = {"telegram": (r"\d{1,20}", "123456789"), "slack": (r"[UW][A-Z0-9]{1,30}", '"U012AB3CD"')}


class Target(msgspec.Struct, frozen=True):
    kind: str  # `desktop`, `ntfy`, `webhook`, `command` or `chat`; by default the table's name
    on: tuple[str, ...] = ("needs_person", "waiting", "finished", "failed", "cap")  # the causes; `scheduled` is one too
    group: str | None = None  # only for the agents of this group
    url: str = ""  # of an ntfy topic or a webhook
    token_env: str = ""  # the secret or variable that signs a webhook, or opens a protected topic
    command: str = ""  # run with `sh`
    path: str = ""  # where `desktop` and `command` look for programs, beside the system's directories
    chat: str = ""  # `CHANNEL:CHAT_ID`; it implies the kind


class ChannelConfig(msgspec.Struct, frozen=True):
    kind: str  # `telegram` or `slack`; by default the table's name
    base_url: str  # by default the service's own
    token_env: str  # the secret or variable with the bot's token; by default `TELEGRAM_BOT_TOKEN` or `SLACK_BOT_TOKEN`
    app_token_env: str = ""  # the same for Slack's app-level token; by default `SLACK_APP_TOKEN`
    allow: tuple[str | int, ...] = ()  # the ids of the people who are served
    agent: str | None = None  # the built-in agent that answers every chat
    blueprint: str | None = None  # instead of `agent`: each chat gets an agent of its own from this
    params: dict[str, Any] = {}  # for that blueprint
    progress: bool = True  # whether to post a long turn's latest tool calls, and to show "typing" on Telegram


class Outlet(msgspec.Struct, frozen=True, kw_only=True):
    """A notification target or a chat channel, and how it is doing."""

    name: str  # its heading in config.toml
    kind: str
    state: str  # untried, ok or failing; a channel may also be connecting
    error: str | None
    notes: list[str]
    waiting: int
    failed: int  # posts that were given up, of those that the outbox still remembers
    last_sent: float | None


class Outgoing(msgspec.Struct, frozen=True, kw_only=True):
    """A post in the outbox."""

    id: int
    outlet: str
    chat: str | None
    state: str  # waiting, sent, failed (given up) or dropped (no longer wanted)
    attempts: int
    error: str | None
    created_at: float
    text: str  # its beginning


def parse_channel(name: str, row: Mapping[str, Any]) -> ChannelConfig:
    kind = _kind(name, row, _CHANNEL_DEFAULTS)
    channel = parse({**_CHANNEL_DEFAULTS[kind], **row, "kind": kind}, ChannelConfig)
    check_url(channel.base_url, "base_url")
    _check_variables(channel, "token_env", *["app_token_env"] * (kind == "slack"))
    pattern, example = _SENDER_IDS[kind]
    if not all(re.fullmatch(pattern, str(sender), re.ASCII) for sender in channel.allow):
        fix = "`roost notify` shows the id of the last stranger who wrote"
        raise RoostError("invalid_input", f"allow: list user ids such as {example}, since names can change; {fix}")
    if channel.agent and channel.blueprint:
        raise RoostError("invalid_input", "it has both agent and blueprint; keep one")
    if channel.params and not channel.blueprint:
        raise RoostError("invalid_input", "params are for a blueprint; name one, or take them out")
    if channel.agent is not None:
        check_name(channel.agent)
    return msgspec.structs.replace(channel, base_url=channel.base_url.rstrip("/"), allow=tuple(map(str, channel.allow)))


def parse_target(name: str, row: Mapping[str, Any], channels: Mapping[str, ChannelConfig]) -> Target:
    kind = _kind(name, {"kind": "chat", **row} if "chat" in row else row, _TARGET_KEYS)
    needed, optional = _TARGET_KEYS[kind]
    check_keys(row, ("kind", "on", "group", *needed, *optional))
    target = parse({**row, "kind": kind}, Target)
    for key in needed:
        if not row.get(key, "").strip():
            raise RoostError("invalid_input", f"a target of the kind {kind} needs {key}; add it")
    for cause in set(target.on) - set(causes := get_args(Cause)):
        advice = suggest(cause, causes, f"choose from {', '.join(causes)}")
        raise RoostError("invalid_input", f"on: there is no cause {cause[:40]!r}; {advice}")
    if target.url:
        check_url(target.url, "url")
    if kind == "ntfy" and not re.fullmatch(r"\w+://.+/[\w-]{1,64}", target.url, re.ASCII):
        raise RoostError("invalid_input", "url: end it with the topic, as in https://ntfy.sh/TOPIC")
    if target.token_env:
        _check_variables(target, "token_env")
    if "\0" in target.command + target.path:
        raise RoostError("invalid_input", "command and path cannot hold a NUL; take it out")
    channel, _, chat = target.chat.partition(":")
    if kind == "chat" and not (channel in channels and re.fullmatch(CHAT_ID, chat)):
        raise RoostError("invalid_input", 'chat: write "CHANNEL:CHAT_ID", where [channels.CHANNEL] is in this file')
    if kind == "chat" and channels[channel].kind == "slack" and chat[0] in "UW":
        raise RoostError(
            "invalid_input", "chat: that is a user; give the id of a conversation, which begins with D or C"
        )
    return target


def _kind(name: str, row: Mapping[str, Any], kinds: Mapping[str, object]) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,29}", name, re.ASCII):
        raise RoostError("invalid_input", "its name must be 1 to 30 letters, digits, '_' or '-'")
    if (kind := str(row.get("kind", name)).lower()) not in kinds:
        raise RoostError("invalid_input", f"kind: set it to one of {', '.join(kinds)}")
    return kind


def _check_variables(outlet: Target | ChannelConfig, *keys: str) -> None:
    """A bad name is not repeated, since it may be the token itself."""
    for key in keys:
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,199}", name := getattr(outlet, key)) or name == PASSWORD:
            fix = "give the name, in capitals, of a variable or a stored secret; a token never goes in this file"
            raise RoostError("invalid_input", f"{key}: {fix}")
