"""Reads the settings of a nanobot that carry over, and lists the rest of its config and files. It all blocks."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from roost.core import limits, timing
from roost.core.credential_detection import secrets_of
from roost.core.errors import RoostError
from roost.core.models import PROVIDERS
from roost.supervisor.features.nanobot import documents
from roost.supervisor.features.nanobot.source import Folder, Report, Source, Table, list_at, table_at, value_at

_LISTED_NAMES = 30
_PROVIDER_NAMES = {"azureopenai": "azure"}  # the others are Roost's, once they are folded
_READ = (*documents.IN_THE_WORKSPACE, documents.MEMORY, documents.HISTORY, documents.OLD_HISTORY, "skills", "cron")
_READ_IN_THE_HOME = ("config.json", "pairing.json", "cron", "workspace")


class Settings(NamedTuple):
    """What carries over to the spec."""

    heartbeat: float | None
    zone: str | None
    owner_chat: str | None


def read_settings(source: Source, agent: str, report: Report) -> Settings:
    return Settings(_heartbeat(source.config), _zone(source.defaults, report), _owner_chat(source, agent, report))


def keys_in(value: object, name: str = "") -> Iterator[str]:
    """Yields the credentials in a config."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys_in(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from keys_in(inner)
    elif isinstance(value, str):
        yield from secrets_of(name, value)


def list_the_rest(source: Source, agent: str, report: Report) -> None:
    for name, given in table_at(source.config, "providers").items():
        if value_at(given, "apiKey") or value_at(given, "apiBase"):
            report.leave(f"provider {name}", _provider_advice(name, given))
    if source.config:
        preset = table_at(table_at(source.config, "modelPresets").get(str(value_at(source.defaults, "modelPreset"))))
        if model := preset.get("model") or source.defaults.get("model"):
            report.leave(f"model {model}", f"choose one with `roost set {agent} --model PROVIDER:MODEL`")
        for name in _channels(source.config):
            is_built_in = name in ("telegram", "slack")
            advice = f"connect it with `roost notify add {name}`" if is_built_in else "Roost needs a plug-in for it"
            report.leave(f"channel {name}", advice)
        asks = "Roost asks before it runs a command, and has its own settings for tools and models"
        report.leave("the rest of config.json", f"{asks}; see `roost set --help`")
    folders = [(source.workspace, _READ), *([(source.home, _READ_IN_THE_HOME)] if source.home else [])]
    if any(folder.has("sessions") for folder, _ in folders):
        report.leave("sessions", "conversations start afresh; what nanobot had summarised of them is in the history")
    for folder, read in folders:
        if names := [name for name in _entries(folder) if name not in (*read, "sessions")]:
            more = f" and {len(names) - _LISTED_NAMES} more" if len(names) > _LISTED_NAMES else ""
            advice = f"other files in {folder.path}; copy those that it needs to `roost path {agent}`"
            report.leave(", ".join(names[:_LISTED_NAMES]) + more, advice)


def _entries(folder: Folder) -> list[str]:
    names: list[str] = []
    with contextlib.suppress(ValueError):  # a link that leads out has been reported for the files behind it
        names += (name for name in folder.names_in() if name != "memory" and not name.startswith(".git"))
        names += (f"memory/{name}" for name in folder.names_in("memory") if not name.startswith("."))
    return names


def _provider_advice(name: str, given: Table) -> str:
    folded = name.replace("_", "").lower()
    provider = PROVIDERS.get(folded := _PROVIDER_NAMES.get(folded, folded))
    if not provider or value_at(given, "apiBase"):
        return f"keys and addresses are not copied; describe it under [providers.{folded}] in config.toml"
    if not provider.api_key_env:
        return f"Roost knows it; write its models as {folded}:MODEL"
    return f"keys are not copied; if Roost lacks this one, run `roost secret set {provider.api_key_env}`"


def _heartbeat(config: Table) -> float | None:
    given = table_at(config, "gateway", "heartbeat")
    with contextlib.suppress(msgspec.ValidationError):  # nanobot takes "900" and "false" too
        if not msgspec.convert(given.get("enabled", True), bool, strict=False):
            return 0
        if 1 <= (interval := msgspec.convert(value_at(given, "intervalS"), float, strict=False)) <= limits.DURATION_S:
            return interval
    return None


def _zone(defaults: Table, report: Report) -> str | None:
    """In the mode `auto`, nanobot follows the machine's zone, as Roost does when it is given none."""
    if not (zone := defaults.get("timezone")) or value_at(defaults, "timezoneMode") == "auto":
        return None
    try:
        timing.zone(str(zone))
    except RoostError as error:
        report.leave("time zone", error.message)
        return None
    return str(zone)


def _channels(config: Table) -> dict[str, Table]:
    """The chat services that are on. `websocket` is nanobot's own web page."""
    channels = table_at(config, "channels")
    return {name: one for name, one in channels.items() if value_at(one, "enabled") and name != "websocket"}


def _owner_chat(source: Source, agent: str, report: Report) -> str | None:
    """Returns the private Telegram chat of the only person who could talk to nanobot, if there is one such."""
    if not (source.home and (channels := _channels(source.config))):
        return None
    try:
        paired = table_at(source.home.table("pairing.json"), "approved")
    except RoostError:  # so who else was let in is not known
        paired = dict.fromkeys(channels, ["*"])  # noqa: RUF024
    people: set[str] = set()
    for name, channel in channels.items():
        listed = (*list_at(channel, "allowFrom"), *list_at(paired, name))
        people |= {f"{name}:{str(person).partition('|')[0]}" for person in listed or "*"}
    if len(people) == 1 and re.fullmatch(r"telegram:[0-9]{1,30}", only := people.pop()):
        return only
    why = "nanobot showed one memory to everyone, but Roost shows it and USER.md only to the chat main"
    report.leave("memory in chat apps", f"{why}; add your own chat with `roost set {agent} --owner-chats telegram:ID`")
    return None
