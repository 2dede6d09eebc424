"""The [notify] and [channels] tables of config.toml. Each table is an *outlet*."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from roost.core.errors import RoostError, suggest
from roost.core.models import check_url
from roost.core.names import check_name
from roost.core.parsing import check_keys, parse
from roost.core.secrets import PASSWORD

Cause = Literal["needs_person", "waiting", "finished", "failed", "cap", "scheduled"]

CHAT_ID = r"-?[A-Za-z0-9]{1,30}"
_NAME = r"[A-Za-z0-9][\w-]{0,29}"
_KEYS_WITH_DEFAULTS = ("base_url", "token_env", "app_token_env")


class ChannelType(NamedTuple):
    """The traits of one chat service: a row of `CHANNEL_TYPES`, or what a plug-in's entry point names."""

    # Its implementation of `Channel`, as "module:Class". It is imported on first use.
    factory: str
    # The defaults of its [channels] table: base_url, token_env and, if it needs a second token, app_token_env.
    defaults: Mapping[str, str]
    # A regular expression for the id of a user, and an example as it is written in TOML.
    sender_pattern: str
    sender_example: str
    # How the ids of users and of chats begin, if a post cannot be addressed to a user's id.
    user_prefixes: tuple[str, ...] = ()
    chat_prefixes: tuple[str, ...] = ()
    # What `roost notify add` asks for, by token_env and app_token_env.
    token_descriptions: Mapping[str, str] = {}
    # A link that opens a chat with {bot}, ready to send {code}.
    pairing_link: str = ""


CHANNEL_TYPES = {
    "telegram": ChannelType(
        "roost.channels.telegram:Telegram",
        {"base_url": "https://api.telegram.org", "token_env": "TELEGRAM_BOT_TOKEN"},
        sender_pattern=r"\d{1,20}",
        sender_example="123456789",
        token_descriptions={"token_env": "Bot token, from @BotFather"},
        pairing_link="https://t.me/{bot}?start={code}",
    ),
    "slack": ChannelType(
        "roost.channels.slack:Slack",
        {"base_url": "https://slack.com/api", "token_env": "SLACK_BOT_TOKEN", "app_token_env": "SLACK_APP_TOKEN"},
        sender_pattern=r"[UW][A-Z0-9]{1,30}",
        sender_example='"U012AB3CD"',
        user_prefixes=("U", "W"),
        chat_prefixes=("D", "C"),
        token_descriptions={"token_env": "Bot token (xoxb-...)", "app_token_env": "App-level token (xapp-...)"},
    ),
}


class TargetType(NamedTuple):
    """The traits of one kind of notification target."""

    # The function that delivers a `Notification`, as "module:function". A chat has none, since its channel posts to it.
    notifier: str | None
    # The keys that its [notify] table must have, and those that it may.
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    # A regular expression that its url must match, and what to advise if it does not.
    url_pattern: str = ""
    url_advice: str = ""
    # It uses the system's own notifications, which macOS shows only with the user's permission.
    uses_desktop: bool = False
    # The extra that it needs.
    extra: Literal["notify"] | None = None


TARGET_TYPES = {
    "desktop": TargetType("roost.channels.notifiers:desktop", optional=("path",), uses_desktop=True),
    "ntfy": TargetType(
        "roost.channels.notifiers:ntfy",
        required=("url",),
        optional=("token_env",),
        url_pattern=r"\w+://.+/[\w-]{1,64}",
        url_advice="end it with the topic, as in https://ntfy.sh/TOPIC",
    ),
    "webhook": TargetType("roost.channels.notifiers:webhook", required=("url", "token_env")),
    "command": TargetType("roost.channels.notifiers:command", required=("command",), optional=("path",)),
    "apprise": TargetType("roost.channels.notifiers:apprise", required=("url_env",), extra="notify"),
    "chat": TargetType(None, required=("chat",)),
}


class Target(msgspec.Struct, frozen=True):
    """One [notify.NAME] table: where notifications go, and which ones."""

    kind: str  # `desktop`, `ntfy`, `webhook`, `command`, `apprise` or `chat`; by default the table's name
    on: tuple[str, ...] = ("needs_person", "waiting", "finished", "failed", "cap")  # the causes; `scheduled` is one too
    group: str | None = None  # only for the agents of this group
    url: str = ""  # of an ntfy topic or a webhook
    token_env: str = ""  # the secret or variable that signs a webhook, or opens a protected topic
    command: str = ""  # run with `sh`
    path: str = ""  # where `desktop` and `command` look for programs, beside the system's directories
    chat: str = ""  # `CHANNEL:CHAT_ID`; it implies the kind
    url_env: str = ""  # the secret or variable with an Apprise URL

    @property
    def variable(self) -> str:
        """The name of the secret that it needs, if any."""
        return self.token_env or self.url_env


class ChannelConfig(msgspec.Struct, frozen=True):
    """One [channels.NAME] table: a bot on a chat service, and who may use it."""

    kind: str  # `telegram`, `slack` or a plug-in's; by default the table's name
    base_url: str  # by default the service's own
    token_env: str  # the secret or variable with the bot's token; by default `TELEGRAM_BOT_TOKEN` or `SLACK_BOT_TOKEN`
    app_token_env: str = ""  # the same for Slack's app-level token; by default `SLACK_APP_TOKEN`
    allow: tuple[str | int, ...] = ()  # the ids of the people who are served
    agent: str | None = None  # the built-in agent that answers every chat
    blueprint: str | None = None  # instead of `agent`: each chat gets an agent of its own from this
    params: dict[str, Any] = {}  # for that blueprint
    progress: bool = True  # whether to post a long turn's latest tool calls, and to show "typing" on Telegram


def parse_channel(name: str, row: Mapping[str, Any]) -> ChannelConfig:
    """Parse a channel's table. A plug-in's is `completed` only later, so a missing one cannot break the config."""
    if not re.fullmatch(_NAME, kind := _kind(name, row), re.ASCII):
        raise RoostError("invalid_input", f"kind: set it to {', '.join(CHANNEL_TYPES)} or the kind of a plug-in")
    channel = parse({"base_url": "", "token_env": "", **row, "kind": kind}, ChannelConfig)
    if "base_url" in row:
        check_url(channel.base_url, "base_url")
    if "token_env" in row:
        _check_variable("token_env", channel.token_env)
    if channel.app_token_env:
        _check_variable("app_token_env", channel.app_token_env)
    if channel.agent and channel.blueprint:
        raise RoostError("invalid_input", "it has both agent and blueprint; keep one")
    if channel.params and not channel.blueprint:
        raise RoostError("invalid_input", "params are for a blueprint; name one, or take them out")
    if channel.agent is not None:
        check_name(channel.agent)
    channel = msgspec.structs.replace(channel, allow=tuple(map(str, channel.allow)))
    return completed(channel, CHANNEL_TYPES[kind]) if kind in CHANNEL_TYPES else channel


def completed(channel: ChannelConfig, traits: ChannelType) -> ChannelConfig:
    """Fill in the defaults of a channel's kind, and check what depends on the kind."""
    keys = {key: getattr(channel, key) or traits.defaults.get(key, "") for key in _KEYS_WITH_DEFAULTS}
    if not keys["base_url"]:
        raise RoostError("invalid_input", f"a channel of the kind {channel.kind} needs base_url; give its server's")
    if not all(re.fullmatch(traits.sender_pattern, str(sender), re.ASCII) for sender in channel.allow):
        problem = f"allow: list user ids such as {traits.sender_example}, since names can change"
        raise RoostError("invalid_input", f"{problem}; `roost notify add {channel.kind}` adds a person for you")
    return msgspec.structs.replace(channel, **keys | {"base_url": keys["base_url"].rstrip("/")})


def parse_target(name: str, row: Mapping[str, Any], channels: Mapping[str, ChannelConfig]) -> Target:
    if (kind := _kind(name, {"kind": "chat", **row} if "chat" in row else row)) not in TARGET_TYPES:
        raise RoostError("invalid_input", f"kind: set it to one of {', '.join(TARGET_TYPES)}")
    traits = TARGET_TYPES[kind]
    check_keys(row, ("kind", "on", "group", *traits.required, *traits.optional))
    target = parse({**row, "kind": kind}, Target)
    for key in traits.required:
        if not row.get(key, "").strip():
            raise RoostError("invalid_input", f"a target of the kind {kind} needs {key}; add it")
    causes = get_args(Cause)
    if unknown := set(target.on) - set(causes):
        cause = unknown.pop()
        advice = suggest(cause, causes, f"choose from {', '.join(causes)}")
        raise RoostError("invalid_input", f"on: there is no cause {cause[:40]!r}; {advice}")
    if target.url:
        check_url(target.url, "url")
    if traits.url_pattern and not re.fullmatch(traits.url_pattern, target.url, re.ASCII):
        raise RoostError("invalid_input", f"url: {traits.url_advice}")
    if target.variable:
        _check_variable("url_env" if target.url_env else "token_env", target.variable)
    if "\0" in target.command + target.path:
        raise RoostError("invalid_input", "command and path cannot hold a NUL; take it out")
    if target.chat:
        _check_chat(target.chat, channels)
    return target


def _check_chat(address: str, channels: Mapping[str, ChannelConfig]) -> None:
    channel, _, chat = address.partition(":")
    if not (channel in channels and re.fullmatch(CHAT_ID, chat)):
        raise RoostError("invalid_input", 'chat: write "CHANNEL:CHAT_ID", where [channels.CHANNEL] is in this file')
    traits = CHANNEL_TYPES.get(channels[channel].kind)
    if traits and chat.startswith(traits.user_prefixes):
        fix = f"give the id of a conversation, which begins with {' or '.join(traits.chat_prefixes)}"
        raise RoostError("invalid_input", f"chat: that is a user; {fix}")


def _kind(name: str, row: Mapping[str, Any]) -> str:
    """Check an outlet's name and return its kind, which defaults to that name."""
    if not re.fullmatch(_NAME, name, re.ASCII):
        raise RoostError("invalid_input", "its name must be 1 to 30 letters, digits, '_' or '-'")
    return str(row.get("kind", name)).lower()


def _check_variable(key: str, name: str) -> None:
    """Check the name of a token's variable. The error does not repeat it, since it may be the token itself."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,199}", name) or name == PASSWORD:
        fix = "give the name, in capitals, of a variable or a stored secret; a token never goes in this file"
        raise RoostError("invalid_input", f"{key}: {fix}")
