"""Works out which of a program's keys the gateway can keep from it, and to which server each belongs."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from roost.config.profiles import Profile
from roost.core import models
from roost.core.errors import BlockedError
from roost.core.headers import SHORTEST_KEY
from roost.core.models import Endpoint, Provider
from roost.core.resolved_spec import Grant, ResolvedSpec
from roost.credentials.keys import Key, Keyring
from roost.link.tunnel_frames import GATEWAY_TOKEN, GATEWAY_URL, KeyRoute
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.secrets import Secrets

# Google's SDKs read this. It is not the provider's `base_url_env`, since the built-in agent speaks another format.
_SDK_URL_VARIABLES = {"gemini": "GOOGLE_GEMINI_BASE_URL"}


class _Grant(NamedTuple):
    """The variables in which one agent would get one provider's key, and those that name that provider's URL."""

    name: str
    provider: Provider
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...]


class Upstream(NamedTuple):
    """Where the gateway sends a program's calls to one provider."""

    endpoint: Endpoint  # with no model yet
    keys: list[Key]  # in the order in which to try them


class KeyRoutes:
    """Puts a token and the gateway's URL in place of each provider key of a hosted agent."""

    def __init__(self, source: ConfigSource, keyring: Keyring, secrets: Secrets) -> None:
        self._source = source
        self._keyring = keyring
        self._secrets = secrets

    def has_any(self, resolved: ResolvedSpec) -> bool:
        return any(self._grants(resolved))

    def routed_grants(self, resolved: ResolvedSpec) -> tuple[Grant, ...]:
        routed = {variable for grant in self._grants(resolved) for variable in grant.key_variables}
        return tuple(grant for grant in resolved.grants if grant.variable in routed)

    def hide_keys(self, resolved: ResolvedSpec, env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, KeyRoute]]:
        """Returns the variables without their keys, and the routes that replace those. Raises BlockedError."""
        hidden, routes, given = dict(env), {}, resolved.environ | resolved.spec.env
        for grant in self._grants(resolved):
            if not (variables := [variable for variable in grant.key_variables if variable in env]):
                continue
            url, upstream = f"{GATEWAY_URL}/{grant.name}", self._upstream(resolved, grant, variables[0]).endpoint
            for key in (env[variable] for variable in variables):  # it may be in a header or a config as well
                hidden = {name: _without(key, value) for name, value in hidden.items()}
            hidden |= dict.fromkeys(variables, GATEWAY_TOKEN) | dict.fromkeys(grant.url_variables, url)
            before = {name: given.get(name) for name in grant.url_variables}
            routes[grant.name] = KeyRoute(url, upstream.base_url, tuple(variables), before)
        if routes:
            direct = ",".join(filter(None, (hidden.get("no_proxy") or hidden.get("NO_PROXY"), "127.0.0.1")))
            hidden |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(dict.fromkeys(direct.split(","))))
        return hidden, routes

    def upstream(self, resolved: ResolvedSpec, provider: str, *, as_bearer: bool) -> Upstream | None:
        """Returns None if the agent has no key of this provider. Raises BlockedError if the key is not at hand."""
        if not (grant := next((grant for grant in self._grants(resolved) if grant.name == provider), None)):
            return None
        has_a_token = as_bearer and grant.provider.token_env in grant.key_variables
        return self._upstream(resolved, grant, (has_a_token and grant.provider.token_env) or grant.key_variables[0])

    def _grants(self, resolved: ResolvedSpec) -> Iterator[_Grant]:
        spec = resolved.spec
        held = {*(grant.variable for grant in resolved.grants if grant.variable not in spec.env), *spec.secrets}
        if not (held and spec.kind_traits.runs_in_worker):
            return
        aliases, given = (self._source.profile_for(spec) or Profile()).aliases, resolved.environ | spec.env

        def with_aliases(names: list[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys([*names, *(alias for alias, name in aliases.items() if name in names)]))

        for name, provider in self._source.config.providers.items():
            variables = tuple(variable for variable in with_aliases(provider.key_variables) if variable in held)
            # A CLI with its own variable for the URL has no default server.
            lacks_a_url = any(aliases[alias] == provider.base_url_env and alias not in given for alias in aliases)
            if variables and not lacks_a_url and provider.api != "bedrock":  # whose calls are signed
                held -= set(variables)
                yield _Grant(name, provider, variables, with_aliases(_url_variables(name, provider)))

    def _upstream(self, resolved: ResolvedSpec, grant: _Grant, variable: str) -> Upstream:
        is_stored = variable in resolved.spec.secrets
        inherited = None if is_stored else next(each for each in resolved.grants if each.variable == variable)
        if not (secret := self._keyring.secret_for(inherited) if inherited else self._secrets.stored(variable)):
            fix = f"`roost secret set {variable}`, or unlock it" if is_stored else f"export {variable}, then `roost up`"
            raise BlockedError(f"no key for {grant.name}; {fix}", "authentication")
        url = self._server(resolved, grant, variable, secret, inherited)
        provider = replace(grant.provider, api_key_env=variable, base_url_env=grant.url_variables[0])
        environ = resolved.environ | {variable: secret, grant.url_variables[0]: url}
        endpoint = models.resolve(f"{grant.name}:-", {grant.name: provider}, environ)
        # A profile's grant is for any key that is held for that server, as a built-in agent's is.
        keys = [key for key in self._keyring.keys_for(endpoint) if inherited or key.secret == secret]
        if endpoint.header_variables and not keys:
            raise BlockedError(self._keyring.explain_missing_key(endpoint), "authentication")
        return Upstream(endpoint, keys if any(key.secret == secret for key in keys) else [Key(secret, variable), *keys])

    def _server(
        self, resolved: ResolvedSpec, grant: _Grant, variable: str, secret: str, inherited: Grant | None
    ) -> str:
        """Returns the base URL that the key came with. The agent's variables only choose, if there are several."""
        own = self._keyring.servers_of(variable, secret)
        default, creators = grant.provider.url_for({}), _url_in(resolved.environ, grant)
        if creators and inherited and (inherited.key_id == models.key_id(secret) or creators in inherited.scope):
            own.append(creators)
        own = own or [default]
        wanted = _url_in(resolved.spec.env, grant) or creators
        if wanted and wanted not in own:
            again = "run `roost up`" if inherited else f"run `roost secret set {variable}` again"
            fix = f"to use it there, export {grant.provider.base_url_env or grant.url_variables[0]} and {again}"
            raise BlockedError(f"{variable} is a key for {own[0]}, and not for {wanted}; {fix}", "authentication")
        return wanted or (default if default in own else own[0])


def _url_variables(name: str, provider: Provider) -> list[str]:
    """Returns the provider's own variable, and the two spellings that SDKs derive from the name of its key."""
    prefix = re.sub(r"(_API)?_(KEY|TOKEN)$", "", provider.key_variables[0])
    return list(
        filter(None, (provider.base_url_env, _SDK_URL_VARIABLES.get(name), f"{prefix}_BASE_URL", f"{prefix}_API_BASE"))
    )


def _url_in(variables: Mapping[str, str], grant: _Grant) -> str | None:
    named = next((name for name in grant.url_variables if variables.get(name, "").strip()), None)
    return replace(grant.provider, base_url_env=named).url_for(variables) if named else None


def _without(key: str, value: str) -> str:
    return value.replace(key, GATEWAY_TOKEN) if len(key) >= SHORTEST_KEY else value
