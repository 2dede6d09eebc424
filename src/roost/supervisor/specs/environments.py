"""The environment variables that clients have sent, from which agents get their keys and settings."""

import contextlib

from roost.config.profiles import scope_of
from roost.core import models
from roost.core.environ import Environ, for_downloads
from roost.core.errors import RoostError
from roost.core.resolved_spec import Grant, ResolvedSpec
from roost.credentials import forges
from roost.credentials.keys import FOR_MCP, Keyring
from roost.supervisor.specs.config_source import ConfigSource

_MAX_CREATORS = 256


class ClientEnvironments:
    """Remembers clients' variables in memory, and puts the keys among them in the keyring."""

    def __init__(self, source: ConfigSource, keyring: Keyring, environ: Environ) -> None:
        # The environment of a client that sends none.
        self.default = {name: value for name, value in environ.items() if name != "ROOST_GROUP"}
        # The newest value of every variable that a client has sent. Never use it for keys, which belong with their URL.
        self.offered: dict[str, str] = {}
        self._source = source
        self._keyring = keyring
        self._creators: dict[str, Environ] = {}  # of the newest agents, in case a child needs another key
        self.take_keys(environ)

    def or_default(self, environ: Environ | None) -> Environ:
        return self.default if environ is None else environ

    def network(self, environ: Environ | None = None) -> dict[str, str]:
        """Returns the variables that name proxies and certificate authorities: a caller's, or else the newest."""
        source = self.offered if environ is None else environ
        return for_downloads(source) | {
            name: source[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in source
        }

    async def offer(self, environ: Environ) -> None:
        """Takes a client's keys, also for a provider that has only just been added to the config."""
        with contextlib.suppress(RoostError):
            await self._source.reload()
        self.take_keys(environ)

    def take_keys(self, environ: Environ) -> None:
        config = self._source.config
        self.offered |= environ
        self._keyring.take_from(environ, {**config.providers, **config.web.keyed})
        for token in forges.tokens_in(environ):
            self._keyring.add(*token)
        for profile in self._source.profiles.values():
            plain, secrets = profile.granted(environ)
            for variable, secret in secrets.items():
                self._keyring.add(variable, scope_of(plain), secret)

    def remember_creator(self, agent_id: str, environ: Environ) -> None:
        self._creators.setdefault(agent_id, environ)
        if len(self._creators) > _MAX_CREATORS:
            del self._creators[next(iter(self._creators))]

    def of_creator(self, agent_id: str) -> Environ:
        return self._creators.get(agent_id, self.default)

    def grant_for_mcp(self, names: set[str], environ: Environ) -> tuple[Grant, ...]:
        """Keeps the values of the variables that an MCP config names, and returns grants to store in their place."""
        given = sorted(name for name in names if environ.get(name))
        for name in given:
            self._keyring.add(name, FOR_MCP, environ[name])
        return tuple(Grant(name, FOR_MCP, models.key_id(environ[name])) for name in given)

    def mcp_variable(self, resolved: ResolvedSpec, name: str) -> str | None:
        """Returns a variable for an MCP server: from the spec, else the creator, else the last client to have it."""
        if (plain := (resolved.environ | resolved.spec.env).get(name)) is not None:
            return plain
        grant = next((grant for grant in resolved.grants if grant.variable == name), None)
        if name in self.offered and not (grant and self._keyring.secret_for(grant)):
            self._keyring.add(name, FOR_MCP, self.offered[name])
            return self.offered[name]
        return self._keyring.secret_for(grant or Grant(name, FOR_MCP, ""))
