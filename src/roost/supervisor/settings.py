"""Works out an agent's setup from the config, its creator's environment and the fields that were given."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from roost.core import environ as variables
from roost.core import models
from roost.core.config import Config
from roost.core.errors import RoostError
from roost.core.events import Setup
from roost.core.spec import PATH_FIELDS, Spec, change
from roost.home.files import load_config, read_prompt
from roost.home.layout import Home
from roost.providers.keys import Keyring

Environ = Mapping[str, str]


class Settings:
    def __init__(self, home: Home, config: Config, environ: Environ, keyring: Keyring) -> None:
        self.config = config
        # Stands in for the environment of a caller that sends none.
        self.environ = {name: value for name, value in environ.items() if name != "ROOST_GROUP"}
        self._home = home
        self._keyring = keyring
        keyring.take_from(environ, config.providers)

    async def reload(self) -> None:
        self.config = await asyncio.to_thread(load_config, self._home)

    async def take_keys(self, environ: Environ) -> None:
        with contextlib.suppress(RoostError):  # a broken config must not keep anyone from their agents
            await self.reload()
        self._keyring.take_from(environ, self.config.providers)

    def price_of(self, endpoint: models.Endpoint) -> models.Price | None:
        return self.config.prices.get(f"{endpoint.provider}:{endpoint.model}")

    async def new_setup(self, agent_id: str, fields: Mapping[str, Any], environ: Environ | None) -> Setup:
        given = {name: value for name, value in fields.items() if value is not None}
        group = (environ or {}).get("ROOST_GROUP")
        return await self.changed_setup(agent_id, None, {"group": group, **given} if group else given, environ)

    async def changed_setup(
        self, agent_id: str, old: Setup | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> Setup:
        await self.reload()
        environ = self.environ if environ is None else environ
        self._keyring.take_from(environ, self.config.providers)
        spec = change(old.spec if old else self.config.defaults, fields)
        if fields.get("system_prompt") and not old and "system_prompt_file" not in fields:
            spec = msgspec.structs.replace(spec, system_prompt_file=None)  # the config's file is only a default
        if old and "model" not in fields:
            endpoint = old.endpoint
        else:
            model = fields.get("model") or environ.get("ROOST_MODEL") or self.config.defaults.model
            model = model or models.default_model(self.config.providers, environ)
            endpoint = models.resolve(model, self.config.providers, environ, old.endpoint if old else None)
            spec = msgspec.structs.replace(spec, model=model)
        spec = await asyncio.to_thread(self._with_real_paths, agent_id, spec, fields, new=not old)
        encoded = msgspec.json.encode(spec).decode()
        if self._keyring.mask(encoded) != encoded:
            raise RoostError("invalid_input", "the spec holds a provider key, and specs are stored; take it out")
        return Setup(spec, endpoint, old.environ if old else variables.for_commands(environ))

    def _with_real_paths(self, agent_id: str, spec: Spec, fields: Mapping[str, Any], *, new: bool) -> Spec:
        for name in PATH_FIELDS:
            if fields.get(name) is not None and not (os.path.isabs(fields[name]) and "\0" not in fields[name]):
                raise RoostError("invalid_input", f"{name}: {fields[name][:200]!r} must be an absolute path")
        if spec.system_prompt_file and (new or "system_prompt_file" in fields):
            read_prompt(spec.system_prompt_file)
        if spec.dir is None:
            return msgspec.structs.replace(spec, dir=self._home.own_workspace(agent_id))
        if "dir" not in fields:
            return spec
        if not os.path.isdir(spec.dir):
            problem = "is not a directory" if os.path.exists(spec.dir) else "does not exist"
            raise RoostError("invalid_input", f"the directory {spec.dir[:500]} {problem}; create it, or name another")
        return msgspec.structs.replace(spec, dir=os.path.realpath(spec.dir))
