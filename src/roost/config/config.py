"""Parses config.toml: defaults for new agents, caps, providers and prices."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import msgspec

from roost.config.api import ApiConfig
from roost.config.containers import DockerConfig, KubernetesConfig, parse_kubernetes
from roost.config.outlets import ChannelConfig, Target, parse_channel, parse_target
from roost.config.retention import Rules, parse_retention
from roost.config.transcription import TranscriptionConfig, parse_transcription
from roost.config.web import WebConfig, parse_web
from roost.core import headers
from roost.core.errors import RoostError
from roost.core.models import PROVIDERS, Dollars, Price, Provider, check_url
from roost.core.parsing import check_keys, parse
from roost.core.policy import SetBy
from roost.core.spec import Count, Spec, change, fields_set_by


class Group(msgspec.Struct, frozen=True):
    """One [groups.NAME] table: the caps that a group of agents shares."""

    max_running: Count | None = None  # turns at once in the group
    budget_usd: Dollars | None = None  # the most that the group may spend in its period, or else ever
    period: Literal["day", "week", "month"] | None = None  # from local midnight; a week begins on Monday


class Config(msgspec.Struct, frozen=True):
    """The whole of config.toml, parsed and checked."""

    max_running: Count = 16  # turns at once in the fleet
    daily_budget_usd: Dollars | None = None  # the most that the fleet may spend in a day, from local midnight
    api: ApiConfig = msgspec.field(default_factory=ApiConfig)
    registries: tuple[str, ...] = ()  # folders and git URLs in which blueprints are looked up
    docker: DockerConfig = msgspec.field(default_factory=DockerConfig)
    kubernetes: KubernetesConfig = msgspec.field(default_factory=KubernetesConfig)
    groups: dict[str, Group] = {}
    defaults: Spec = msgspec.field(default_factory=Spec)
    names_runtime: bool = False  # so `defaults.runtime` is a choice, even if it is process
    providers: dict[str, Provider] = msgspec.field(default_factory=lambda: dict(PROVIDERS))
    prices: dict[str, Price] = {}
    web: WebConfig = msgspec.field(default_factory=WebConfig)
    transcription: TranscriptionConfig = msgspec.field(default_factory=TranscriptionConfig)
    notify: dict[str, Target] = {}
    channels: dict[str, ChannelConfig] = {}
    retention: Rules = msgspec.field(default_factory=Rules)

    def group(self, name: str | None) -> Group:
        return self.groups.get(name or "", _NO_CAPS)

    def is_capped(self, spec: Spec) -> bool:
        """Whether an agent is under a spending cap of its own, its group's or the day's."""
        caps = spec.budget_usd, self.group(spec.group).budget_usd, self.daily_budget_usd
        return any(cap is not None for cap in caps)


_NO_CAPS = Group()
_FLEET_KEYS = ("max_running", "daily_budget_usd", "registries")
_TABLES = (
    *("api", "docker", "kubernetes", "groups", "providers", "prices"),
    *("web", "transcription", "notify", "channels", "retention"),
)
_SPEC_KEYS = fields_set_by(SetBy.CONFIG)


def parse_config(table: Mapping[str, Any]) -> Config:
    check_keys(table, (*_SPEC_KEYS, *_FLEET_KEYS, *_TABLES))
    config = parse({key: table[key] for key in table.keys() & _FLEET_KEYS}, Config)
    config = msgspec.structs.replace(config, names_runtime="runtime" in table)
    for name, row in _tables(table, "providers"):
        with _in_section(f"[providers.{name}]"):
            _check_case(name, PROVIDERS)
            built_in = msgspec.structs.asdict(PROVIDERS[name]) if name in PROVIDERS else {}
            if "api" in row:
                built_in.pop("quirks", None)  # they belong to the built-in provider's wire format
            if "api_key_env" in row:
                built_in.pop("token_env", None)  # the row is for another account, or another server
            config.providers[name] = provider = parse({**built_in, **row}, Provider)
            if provider.base_url or not provider.base_url_env:
                check_url(provider.url_for({}), "base_url")
            headers.check(provider.headers)
    for name, row in _tables(table, "groups"):
        with _in_section(f"[groups.{name}]"):
            config.groups[name] = parse(row, Group)
    for model, row in _tables(table, "prices"):
        with _in_section(f'[prices."{model}"]'):
            _check_case(model.partition(":")[0], config.providers)
            config.prices[model] = parse(row, Price)
    for name, row in _tables(table, "channels"):
        with _in_section(f"[channels.{name}]"):
            config.channels[name] = parse_channel(name, row)
    for name, row in _tables(table, "notify"):
        with _in_section(f"[notify.{name}]"):
            config.notify[name] = parse_target(name, row, config.channels)
    defaults = change(Spec(), {key: value for key, value in table.items() if key in _SPEC_KEYS})
    with _in_section("[api]"):
        if not isinstance(api := table.get("api", {}), dict):
            raise RoostError("invalid_input", "it must be a table")
        config = msgspec.structs.replace(config, api=parse(api, ApiConfig))
        config.api.check()
    with _in_section("[web]"):
        web = parse_web(table.get("web", {}))
    if "transcription" in table:
        with _in_section("[transcription]"):
            transcription = parse_transcription(table["transcription"], config.providers)
            config = msgspec.structs.replace(config, transcription=transcription)
    with _in_section("[retention]"):
        config = msgspec.structs.replace(config, retention=parse_retention(table.get("retention", {})))
    with _in_section("[kubernetes]"):
        config = msgspec.structs.replace(config, kubernetes=parse_kubernetes(table.get("kubernetes", {})))
    with _in_section("[docker]"):
        if not isinstance(docker := table.get("docker", {}), dict):
            raise RoostError("invalid_input", "it must be a table")
        return msgspec.structs.replace(config, defaults=defaults, web=web, docker=parse(docker, DockerConfig))


def _tables(table: Mapping[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    rows = table.get(key, {})
    if not isinstance(rows, dict) or not all(isinstance(row, dict) for row in rows.values()):
        raise RoostError("invalid_input", f'{key} must hold only tables, each headed [{key}."NAME"]')
    return list(rows.items())


def _check_case(provider: str, known: Collection[str]) -> None:
    """Refuse a known provider in the wrong case. Its table would be ignored, and calls would use the defaults."""
    if provider not in known and provider.lower() in known:
        raise RoostError("invalid_input", f"write {provider.lower()!r} in lower case")


@contextmanager
def _in_section(section: str) -> Iterator[None]:
    try:
        yield
    except RoostError as error:
        raise RoostError(error.code, f"in {section}, {error}") from None
