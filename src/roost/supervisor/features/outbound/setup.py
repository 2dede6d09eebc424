"""Adds channels and targets for `roost notify add`. It stores a token only once the service has accepted it."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from roost.channels.protocol import ChannelAccess, DeliveryError
from roost.config.outlets import TARGET_TYPES, ChannelConfig, ChannelType, completed, parse_channel, parse_target
from roost.core.assistant import ASSISTANT, ASSISTANT_BLUEPRINT
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.models import NO_MODEL
from roost.core.outlet_setup import OutletNeeds, Pairing, TokenNeed
from roost.core.secrets import PASSWORD, check_value
from roost.core.views import Outlet
from roost.home.config_edits import edit_config
from roost.home.layout import Home
from roost.store.store import Store
from roost.supervisor.features.outbound import tables
from roost.supervisor.features.outbound.inbound import binding_problem
from roost.supervisor.features.outbound.pairings import Invitation
from roost.supervisor.features.outbound.tokens import OutletTokens
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.log import lookup
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.secrets import Secrets
from roost.system import extras

if TYPE_CHECKING:
    from roost.supervisor.features.outbound.manager import OutletManager

_TOKEN_DESCRIPTIONS = {"token_env": "Bot token", "app_token_env": "App token"}


class OutletSetup:
    """Checks and stores an outlet's tokens, and then writes its table or begins a pairing."""

    def __init__(
        self,
        manager: "OutletManager",
        home: Home,
        store: Store,
        source: ConfigSource,
        tokens: OutletTokens,
        secrets: Secrets,
        agents: Agents,
    ) -> None:
        self._manager = manager
        self._home = home
        self._store = store
        self._source = source
        self._tokens = tokens
        self._secrets = secrets
        self._agents = agents

    async def needs(self, kind: str, name: str | None, base_url: str | None) -> OutletNeeds:
        kind = kind.lower()
        if kind in TARGET_TYPES:
            variable = self._target_keys(kind, name or kind, None).get("url_env")
            wanted = {variable: f"{kind.title()} URL"} if variable else {}
        else:
            traits = (await self._manager.kinds.load(kind)).traits
            channel = self._channel(kind, traits, name or kind, base_url)[1]
            described = {**_TOKEN_DESCRIPTIONS, **traits.token_descriptions}
            wanted = {getattr(channel, key): described[key] for key in _TOKEN_DESCRIPTIONS if getattr(channel, key)}
        tokens = [TokenNeed(variable=v, description=text, is_set=self._tokens.is_set(v)) for v, text in wanted.items()]
        if missing := [token.variable for token in tokens if not token.is_set]:
            _require_store(missing)  # before anyone has typed a value
        return OutletNeeds(is_channel=kind not in TARGET_TYPES, tokens=tokens)

    async def add_target(
        self,
        kind: str,
        name: str | None,
        given: Mapping[str, str],
        causes: tuple[str, ...] | None,
        password: str | None,
        environ: Environ | None,
    ) -> Outlet:
        """Send a test, and add the target if that works."""
        keys = self._target_keys(kind.lower(), name := name or kind.lower(), causes)
        target = parse_target(name, keys, {})
        change = partial(tables.put, table="notify", name=name, keys=keys)
        await asyncio.to_thread(edit_config, self._home, change, dry_run=True)
        try:
            values = await self._values([target.variable], given, password)
            await self._manager.try_target(name, target, values.get(target.variable, ""))
        except DeliveryError as error:
            raise self._refusal(name, error, [target.variable], given) from None
        warnings = await self._keep(values, password, environ)
        await asyncio.to_thread(edit_config, self._home, change)
        await self._source.reload()
        outlet = next(outlet for outlet in await self._manager.outlets_now() if outlet.name == f"notify.{name}")
        return replace(outlet, state="ok", error=None, notes=[*outlet.notes, *warnings])

    async def add_channel(
        self,
        kind_name: str,
        name: str | None,
        given: Mapping[str, str],
        *,
        base_url: str | None,
        agent: str | bool | None,
        owner: bool | None,
        causes: tuple[str, ...] | None,
        password: str | None,
        environ: Environ | None,
    ) -> Pairing:
        """Check all that can be checked beforehand, and begin a pairing. The config changes only when that succeeds."""
        kind = await self._manager.kinds.load(kind_name := kind_name.lower())
        keys, channel = self._channel(kind_name, kind.traits, name := name or kind_name, base_url)
        if (bound := self._binding(name, channel, agent)) != channel.agent:
            keys["agent"] = bound
        parse_target(name, {"kind": "desktop", "on": causes or ()}, {})  # which checks the causes
        invitation = Invitation(name not in self._source.config.channels, keys, owner, causes)
        change = partial(tables.put, table="channels", name=name, keys=keys)
        await asyncio.to_thread(edit_config, self._home, change, dry_run=True)
        must_create = await self._check_agent(replace(channel, agent=bound))
        variables = [channel.token_env, channel.app_token_env]
        try:
            values = await self._values(variables, given, password)
            access = ChannelAccess(kind_name, channel.base_url, *(values.get(variable, "") for variable in variables))
            bot = await self._manager.try_channel(name, kind, access)
        except DeliveryError as error:
            raise self._refusal(name, error, variables, given) from None
        warnings = await self._keep(values, password, environ)
        if must_create:  # now and not later, since it needs the caller's variables and may be refused
            warnings += await self._create_assistant(environ)
        pairing = await self._manager.pairings.begin(name, bound, invitation)
        link = kind.traits.pairing_link.format(bot=bot, code=pairing.code) if re.fullmatch(r"[\w.-]+", bot) else ""
        return replace(pairing, bot=bot or None, link=link or None, warnings=tuple(warnings))

    def _target_keys(self, kind: str, name: str, causes: tuple[str, ...] | None) -> dict[str, Any]:
        """Return a target's table. One that exists keeps its variable and causes."""
        if kind not in TARGET_TYPES or set(TARGET_TYPES[kind].required) - {"url_env"}:
            raise RoostError("invalid_input", f"a target of the kind {kind[:40]!r} can only be added in config.toml")
        if extra := TARGET_TYPES[kind].extra:
            extras.require(extra, f"a target of the kind {kind}")
        old = self._source.config.notify.get(name)
        _check_same_kind(f"notify.{name}", old.kind if old else kind, kind)
        keys: dict[str, Any] = {} if name == kind else {"kind": kind}
        if TARGET_TYPES[kind].required:
            keys["url_env"] = old.url_env if old else _variable_for(name, kind, f"{kind.upper()}_URL")
        if causes or not old:
            keys["on"] = list(causes or tables.CAUSES)
        parse_target(name, keys, {})
        return keys

    def _channel(
        self, kind: str, traits: ChannelType, name: str, base_url: str | None
    ) -> tuple[dict[str, Any], ChannelConfig]:
        """Return the keys that a channel's table has yet to get, and the channel as it then is."""
        if old := self._source.config.channels.get(name):
            _check_same_kind(f"channels.{name}", old.kind, kind)
            old = completed(old, traits)
            if base_url and base_url.rstrip("/") != old.base_url:  # its token and its people belong to that server
                raise RoostError("conflict", f"channels.{name} is on another server; give the new one a --name")
            return {}, old
        keys: dict[str, Any] = {"base_url": base_url} if base_url else {}
        if name != kind:
            defaults = {key: traits.defaults[key] for key in _TOKEN_DESCRIPTIONS if key in traits.defaults}
            keys = {"kind": kind, **keys, **{key: _variable_for(name, kind, usual) for key, usual in defaults.items()}}
        channel = completed(parse_channel(name, keys), traits)
        for other, config in self._source.config.channels.items():
            if channel.token_env and config.token_env == channel.token_env:  # storing a token would replace that one's
                fix = f"give --name {other} to pair someone with it, or another name for another bot"
                raise RoostError("conflict", f"channels.{other} uses {channel.token_env} already; {fix}")
        return keys, channel

    def _binding(self, name: str, channel: ChannelConfig, agent: str | bool | None) -> str | None:
        """Return the agent that a channel is to have. Unless one is asked for, a channel in use stays as it is."""
        if channel.blueprint and agent is not None:
            raise RoostError("conflict", f"channels.{name} is bound to a blueprint; take that out of config.toml first")
        if agent is None and (channel.agent or channel.blueprint or channel.allow):
            return channel.agent
        return ASSISTANT if agent is None or agent is True else agent or None

    async def _check_agent(self, channel: ChannelConfig) -> bool:
        """Refuse an agent that cannot answer a channel. Returns whether it is the assistant, and has yet to be made."""
        if not (name := channel.agent):
            return False
        if name == ASSISTANT and not await self._store.read(lambda db: db.agent_named(name)):
            return True
        if problem := binding_problem(channel, await self._store.read(lambda db: lookup.agent(db, name))):
            raise RoostError("invalid_input", problem)
        return False

    async def _create_assistant(self, environ: Environ | None) -> list[str]:
        """Create the assistant, and return its warnings."""
        try:
            created = await self._agents.create(
                ASSISTANT, {"blueprint": ASSISTANT_BLUEPRINT, "worktree": False}, environ
            )
        except RoostError as error:
            if not error.message.startswith(NO_MODEL):
                raise RoostError(error.code, f"the assistant cannot be made: {error.message}") from None
            fix = "run `roost chat` once to choose one, or give --agent NAME or --no-agent"  # there is no --model here
            raise RoostError(error.code, f"{NO_MODEL}, so the assistant cannot be made; {fix}") from None
        return list(created.warnings)

    async def _values(self, variables: list[str], given: Mapping[str, str], password: str | None) -> dict[str, str]:
        """Return the value of each variable: as it was given, else as it is set. Raises DeliveryError."""
        variables = list(filter(None, variables))
        if given.keys() - variables:  # not repeated, since it may be a token in the wrong place
            raise RoostError("invalid_input", f"tokens: it takes {' and '.join(variables) or 'none'}")
        if given:
            _require_store(list(given))
        for value in given.values():
            check_value(value)
        if any(self._tokens.is_locked(variable) for variable in variables):
            await self._secrets.unlock(password)
        return {v: self._tokens.accept(v, given[v]) if v in given else self._tokens.get(v) for v in variables}

    async def _keep(self, values: Mapping[str, str], password: str | None, environ: Environ | None) -> list[str]:
        """Store tokens as secrets. Returns warnings about when they will be gone or locked."""
        if not (new := {name: value for name, value in values.items() if self._secrets.stored(name) != value}):
            return []
        names = " and ".join(new)
        if not extras.has("secrets"):
            fix = f"For that, run this command again once you have the secret store; {extras.advice('secrets')}"
            return [f"{names} came from the environment, and will not survive a reboot. {fix}"]
        stored = [await self._secrets.set(name, value, password, environ) for name, value in new.items()]
        if stored[0].kept_in == "file":
            return [f"{names} will be locked after a reboot, until you run `roost secret unlock` or set {PASSWORD}"]
        return []

    def _refusal(self, name: str, error: DeliveryError, variables: list[str], given: Mapping[str, str]) -> RoostError:
        problem = f"{name} was not set up: {self._tokens.describe(error)}"
        if held := [variable for variable in variables if variable not in given and self._tokens.is_set(variable)]:
            problem += f". It used the {' and '.join(held)} that Roost has, which `roost secret set` replaces"
        return RoostError("unavailable", problem)


def _require_store(variables: list[str]) -> None:
    try:
        extras.require("secrets", "storing a token")
    except RoostError as error:
        other_way = f"to go on at once, export {' and '.join(variables)}, which Roost keeps only until it stops."
        raise RoostError(error.code, f"{other_way} Otherwise, {error}") from None


def _check_same_kind(outlet: str, has: str, wanted: str) -> None:
    if has != wanted:
        raise RoostError("conflict", f"{outlet} is of the kind {has}; give the new one another --name")


def _variable_for(name: str, kind: str, usual: str) -> str:
    """Name a token's variable. An outlet with a name of its own gets its own, so that two of a kind can differ."""
    return usual if name == kind else f"{usual}_{name.upper().replace('-', '_')}"
