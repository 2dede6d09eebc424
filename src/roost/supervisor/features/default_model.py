"""Sets up the default model: proves it and its key with a call, and only then stores them."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from roost.core import models, secrets
from roost.core.credential_detection import is_ordinary
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.models import Provider
from roost.core.views import Finding, ProviderInfo
from roost.credentials.keys import Keyring
from roost.home.config_edits import edit_config
from roost.home.layout import Home
from roost.supervisor.features.model_check import ModelCheck
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.secrets import Secrets
from roost.system import extras

if TYPE_CHECKING:
    from tomlkit import TOMLDocument


class DefaultModel:
    """Stores a model so that it works in a shell where nothing is exported."""

    def __init__(
        self,
        home: Home,
        source: ConfigSource,
        environments: ClientEnvironments,
        keyring: Keyring,
        secrets: Secrets,
        check: ModelCheck,
    ) -> None:
        self._home = home
        self._source = source
        self._environments = environments
        self._keyring = keyring
        self._secrets = secrets
        self._check = check

    async def providers(self, environ: Environ | None) -> list[ProviderInfo]:
        await self._source.reload()
        environ = self._environments.or_default(environ)
        return [
            ProviderInfo(
                name=name, base_url=one.url_for(environ), key_variable=one.api_key_env, default_model=one.default_model
            )
            for name, one in self._source.config.providers.items()
            if one.api != "bedrock"  # a key alone is not enough for it
        ]

    async def set(
        self, model: str, key: str | None, base_url: str | None, password: str | None, environ: Environ | None
    ) -> list[Finding]:
        """Raises RoostError, having stored nothing, if the check finds a problem."""
        await self._source.reload()
        name, providers = model.partition(":")[0], self._source.config.providers
        environ = dict(self._environments.or_default(environ))
        if provider := providers.get(name):
            if provider.api == "bedrock":
                fix = "export its credentials, and set model and aws_region in config.toml"
                raise RoostError("invalid_input", f"{name} needs more than a key; {fix}")
            if key is not None:
                environ[_variable_for(key := key.strip(), name, provider)] = key
            providers = {name: _at(base_url, name, provider, environ)}
        endpoint = models.resolve(model, providers, environ)
        assert provider
        # An address from a variable is stored too, since the key is good only there.
        moved_to = endpoint.base_url if endpoint.base_url != provider.url_for({}) else None
        if moved_to and provider.headers:
            fix = f"change base_url under [providers.{name}] yourself"
            raise RoostError("invalid_input", f"the headers of {name} would go to another server; {fix}")
        edit = partial(edit_config, self._home, partial(_write, model, moved_to))
        await asyncio.to_thread(edit, dry_run=True)

        self._keyring.take_from(environ, providers)
        findings = await self._check.run_at(model, endpoint)
        if key and (refusal := self._keyring.refusal_of_creators_key(endpoint)):
            raise RoostError("invalid_input", f"{endpoint.base_url} refused the key ({refusal}); nothing was stored")
        if problem := next((finding for finding in findings if finding.status == "problem"), None):
            raise RoostError("invalid_input", f"{problem.detail}; nothing was stored")
        if key and provider.api_key_env:
            await self._secrets.set(provider.api_key_env, key, password, environ)
        await asyncio.to_thread(edit)
        await self._source.reload()
        return findings


def _variable_for(key: str, name: str, provider: Provider) -> str:
    """Returns the variable of the provider's key, if this one could be stored in it."""
    if not provider.api_key_env:
        raise RoostError("invalid_input", f"{name} takes no key; leave it out, or set api_key_env for it")
    extras.require("secrets", "storing a key")
    secrets.check_value(key)
    # Even a refused key is masked from then on, which must not happen to a word that was typed at the wrong prompt.
    if not (key.isascii() and key.isprintable()) or " " in key or (is_ordinary(key) and secrets.spellings(key)):
        raise RoostError("invalid_input", "that does not look like a key; paste the key and nothing else")
    return provider.api_key_env


def _at(base_url: str | None, name: str, provider: Provider, environ: dict[str, str]) -> Provider:
    """Returns the provider at this address. If a variable can hold that, it is put in `environ` instead."""
    if not base_url or (base_url := base_url.strip()) == provider.url_for(environ):
        return provider
    models.check_url(base_url, "the address")
    if variable := provider.base_url_env:
        if environ.get(variable):
            raise RoostError("invalid_input", f"{variable} names another address; unset it, or leave out base_url")
        environ[variable] = base_url
        return provider
    if provider.api_key_env:
        raise RoostError("invalid_input", f"{name} has an address; to change it, set base_url under [providers.{name}]")
    return replace(provider, base_url=base_url)


def _write(model: str, base_url: str | None, config: "TOMLDocument") -> None:
    config["model"] = model
    if base_url:
        config.setdefault("providers", {}).setdefault(model.partition(":")[0], {})["base_url"] = base_url
