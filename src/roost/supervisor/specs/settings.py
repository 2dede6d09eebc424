"""Works out an agent's setup from the config, its creator's environment and the fields that were given."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.blueprints.applying import with_given
from roost.builtin.extensions import check_extensions
from roost.config.config import Config
from roost.config.profiles import command_for, scope_of
from roost.core import environ as variables
from roost.core import models
from roost.core.errors import RoostError
from roost.core.resolved_spec import Grant, ResolvedSpec
from roost.core.spec import BUILTIN_FIELDS, DOCKER_FIELDS, WORKTREE_FIELDS, Spec, change, container_fields, with_paths
from roost.credentials.aws import in_region
from roost.credentials.keys import FOR_MCP, Keyring
from roost.home.agent.skills import check_skills
from roost.home.files import load_config, read_prompt
from roost.home.isolation.mounts import check_isolation, trusted_path
from roost.home.layout import Home
from roost.home.profiles import load_profiles
from roost.providers.catalog import Catalog
from roost.providers.prices import Prices, program_key
from roost.supervisor.specs import classes
from roost.supervisor.specs.templates import Templates
from roost.system import extras

Environ = Mapping[str, str]

_CREATORS_HELD = 256
_BY_SNAPSHOT = "move it with `roost snapshot` and `roost restore --runtime`"
# A child works in its parent's directory, under its parent's check and budget.
_NOT_FOR_CHILDREN = ("data_dir", "worktree", *WORKTREE_FIELDS, "check", "budget_usd")
_INHERITED_BY_PROGRAMS = (
    *("group", "dir", "max_time", "max_wait", "approval", "allow", "env", "secrets", "idle_timeout"),
    *("runtime", "mounts"),
)


class Settings:
    templates: Templates

    def __init__(self, home: Home, config: Config, environ: Environ, keyring: Keyring) -> None:
        self.config = config
        # Stands in for the environment of a caller that sends none.
        self.environ = {name: value for name, value in environ.items() if name != "ROOST_GROUP"}
        self._home = home
        self.keyring = keyring
        # The newest value of every variable that a client has shown. Never for keys, which belong with their URL.
        self.offered: dict[str, str] = {}
        self._creators: dict[str, Environ] = {}  # of the newest agents, for a child that needs another key
        self._config_version = _version_of(home.config)
        self.on_config: list[Callable[[], None]] = []
        self.prices = Prices(Catalog(home.catalog), lambda: self.config)
        self.profiles = load_profiles(home)
        self._take_keys(environ)

    async def reload(self) -> None:
        self._config_version, self.config, self.profiles = await asyncio.to_thread(
            lambda: (_version_of(self._home.config), load_config(self._home), load_profiles(self._home))
        )
        for listener in self.on_config:
            listener()

    async def refresh(self) -> None:
        """Cheap while the config is unchanged. A broken one must not keep anyone from their agents."""
        if await asyncio.to_thread(_version_of, self._home.config) != self._config_version:
            with contextlib.suppress(RoostError):
                await self.reload()

    async def take_keys(self, environ: Environ) -> None:
        with contextlib.suppress(RoostError):
            await self.reload()
        self._take_keys(environ)

    def is_capped(self, spec: Spec) -> bool:
        caps = spec.budget_usd, self.config.group(spec.group).budget_usd, self.config.daily_budget_usd
        return any(cap is not None for cap in caps)

    def variable(self, setup: ResolvedSpec, name: str) -> str | None:
        """For an MCP config: the spec's value, else the creator's, else that of the last client to have one."""
        if (plain := (setup.environ | setup.spec.env).get(name)) is not None:
            return plain
        grant = next((grant for grant in setup.grants if grant.variable == name), None)
        if name in self.offered and not (grant and self.keyring.secret_for(grant)):
            self.keyring.add(name, FOR_MCP, self.offered[name])
            return self.offered[name]
        return self.keyring.secret_for(grant or Grant(name, FOR_MCP, ""))

    async def learn_project(self, fields: Mapping[str, Any], environ: Environ | None) -> None:
        """For an agent that is yet to be made from these fields, which may be wrong."""
        directory, base = fields.get("dir") or self.config.defaults.dir, fields.get("base")
        if isinstance(directory, str) and os.path.isabs(directory) and directory.isprintable():
            spec = Spec(dir=await asyncio.to_thread(os.path.realpath, directory), base=str(base) if base else None)
            await self.keyring.learn_project(ResolvedSpec(spec, None, variables.for_commands(environ or self.environ)))

    async def new_setup(self, agent_id: str, fields: Mapping[str, Any], environ: Environ | None) -> ResolvedSpec:
        given = {name: value for name, value in fields.items() if value is not None}
        group = (environ or {}).get("ROOST_GROUP")
        return await self._templated(agent_id, None, {"group": group, **given} if group else given, environ)

    async def child_setup(
        self, agent_id: str, parent_id: str, parent: ResolvedSpec, fields: Mapping[str, Any]
    ) -> ResolvedSpec:
        """Its parent's, so that it has no right that its parent lacks. Its memory is its own."""
        environ = {**self._creators.get(parent_id, self.environ), **parent.environ}
        fields = {**dict.fromkeys(_NOT_FOR_CHILDREN), **fields}
        if fields.get("kind") == "builtin" == parent.spec.kind:
            setup = await self._derive(agent_id, replace(parent, tree=None), fields, environ)
            setup = replace(setup, blueprint=parent.blueprint and with_given(parent.blueprint, fields))
        else:
            inherited = {name: getattr(parent.spec, name) for name in _INHERITED_BY_PROGRAMS}
            if parent.spec.isolated:  # so that it has a network only if its parent has
                inherited["network"] = parent.spec.has_network
                inherited |= {name: getattr(parent.spec, name) for name in container_fields(parent.spec.runtime)}
            # Not `dir`, which would be resolved afresh, and may hold a link of the parent's making by now.
            applied = await self.templates.for_child(
                parent, {**inherited, **fields, "dir": parent.root or parent.spec.dir}
            )
            setup = replace(await self._derive(agent_id, None, applied.fields, environ), blueprint=applied.pinned)
            grants = () if parent.spec.isolated else setup.grants  # its parent could read a key, and has none
            setup = replace(setup, spec=replace(setup.spec, dir=parent.spec.dir), grants=grants)
        setup = replace(setup, root=parent.root, engine=parent.engine)
        return replace(
            setup, parents_data=parent.parents_data or self._home.files(parent_id, parent.spec.data_dir).data_dir
        )

    async def changed_setup(
        self, agent_id: str, old: ResolvedSpec, fields: Mapping[str, Any], environ: Environ | None
    ) -> ResolvedSpec:
        for name in fields.keys() & {"worktree", "base", "branch", "copy", *(["dir"] if old.tree else ())}:
            raise RoostError(
                "invalid_input", f"{name}: an agent's worktree is settled when it is created; create another"
            )
        setup = replace(
            await self._templated(agent_id, old, fields, environ), tree=old.tree, parents_data=old.parents_data
        )
        if old.tree and setup.spec.isolated != old.spec.isolated:
            raise RoostError(
                "invalid_input", f"runtime: an agent with a worktree cannot enter or leave isolation; {_BY_SNAPSHOT}"
            )
        if setup.spec.has_volume and (setup.root != old.root or not old.spec.has_volume):
            self._check_can_move(agent_id, old, setup)
        if old.parents_data and old.spec.has_volume and not setup.spec.has_volume:
            raise RoostError("invalid_input", f"runtime: a child works on its parent's volume; {_BY_SNAPSHOT}")
        await self.check_isolation(agent_id, setup)
        return setup

    def _check_can_move(self, agent_id: str, old: ResolvedSpec, setup: ResolvedSpec) -> None:
        """Only a directory of the agent's own goes to a volume."""
        if old.spec.has_volume:
            raise RoostError("invalid_input", "dir: its workspace is on its volume, and stays there; create another")
        if os.path.dirname(setup.root or "") != self._home.agent_dir(agent_id):
            raise RoostError("invalid_input", f"runtime: a pod cannot work in {setup.spec.dir}; {_BY_SNAPSHOT}")

    async def check_isolation(self, agent_id: str, setup: ResolvedSpec) -> None:
        if setup.spec.isolated:
            await asyncio.to_thread(check_isolation, self._home, agent_id, setup)

    async def _templated(
        self, agent_id: str, old: ResolvedSpec | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> ResolvedSpec:
        applied = await self.templates.apply(old, fields)
        setup = await self._derive(agent_id, old, applied.fields, environ)
        return await self.templates.equip(setup, applied.pinned, fields, self.environ if environ is None else environ)

    async def _derive(
        self, agent_id: str, old: ResolvedSpec | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> ResolvedSpec:
        await self.reload()
        environ = self.environ if environ is None else environ
        self._take_keys(environ)
        spec = change(old.spec if old else self.config.defaults, fields)
        if old and spec.kind != old.spec.kind:
            raise RoostError("invalid_input", f"an agent's kind cannot change from {old.spec.kind}; create another")
        setup, wanted = await asyncio.to_thread(self._settle, agent_id, spec, old, fields, environ)
        if setup.endpoint:
            grants = old.grants if old and "mcp_config" not in fields else self._grant(wanted, environ)
            setup = replace(setup, grants=grants)
        await self.keyring.learn_project(setup)
        encoded = msgspec.json.encode(setup.spec).decode()
        if self.keyring.mask(encoded) != encoded:
            which = f" ({origin})" if (origin := self.keyring.origin_of(encoded)) else ""
            raise RoostError(
                "invalid_input", f"the spec holds a provider key or a secret{which}, and specs are stored; take it out"
            )
        if not old or fields.keys() & {"budget_usd", "group", "model", "program"}:
            setup = await self._checked_for_caps(setup)
        self._creators.setdefault(agent_id, environ)
        if len(self._creators) > _CREATORS_HELD:
            del self._creators[next(iter(self._creators))]
        return setup

    async def _checked_for_caps(self, setup: ResolvedSpec) -> ResolvedSpec:
        """A cap that cannot be enforced is refused."""
        spec = setup.spec
        if spec.program and spec.kind != "python":
            profile = self.profiles.get(command_for(spec.program, spec.kind, self.profiles)[1] or "")
            price = await self.prices.of_program(spec.program, None)
            metered = spec.kind == "acp" or (profile and (profile.log or profile.hooks)) or (price and price.is_free)
            setup = replace(setup, metered=bool(metered))
        if self.is_capped(spec) and not (await self.prices.of(setup.endpoint) if setup.endpoint else setup.metered):
            raise unpriced(setup)
        return setup

    def _take_keys(self, environ: Environ) -> None:
        self.offered |= environ
        self.keyring.take_from(environ, {**self.config.providers, **self.config.web.keyed})
        for profile in self.profiles.values():
            plain, secrets = profile.granted(environ)
            for variable, secret in secrets.items():
                self.keyring.add(variable, scope_of(plain), secret)

    def _settle(
        self, agent_id: str, spec: Spec, old: ResolvedSpec | None, fields: Mapping[str, Any], environ: Environ
    ) -> tuple[ResolvedSpec, set[str]]:
        """The part that reads files. Also gives the variables that the agent's MCP servers need."""
        setup = (self._builtin if spec.kind == "builtin" else self._hosted)(spec, old, fields, environ)
        spec = self._with_real_paths(agent_id, setup.spec, fields, new=not old)
        _check_enforceable(spec, fields)
        root = old.root if old and old.root and "dir" not in fields else spec.dir
        for_runtime = variables.for_cluster if spec.runtime == "kubernetes" else variables.for_engine
        engine = old.engine if old and "runtime" not in fields else for_runtime(environ)
        setup = replace(
            setup, spec=spec, root=root if spec.isolated else None, engine=engine if spec.in_container else {}
        )
        # What it has planted stays where it is when its spec changes.
        setup = replace(setup, host_path=old.host_path if old else None)
        if spec.isolated:
            setup = replace(setup, host_path=trusted_path(setup))
        if not setup.endpoint:
            return setup, set()
        if not old or spec.skills != old.spec.skills:
            check_skills(spec.skills)
        files = self._home.files(agent_id, spec.data_dir)
        return setup, check_extensions(self._home, files, spec, old.spec if old else None)

    def _grant(self, variables: set[str], environ: Environ) -> tuple[Grant, ...]:
        given = sorted(name for name in variables if environ.get(name))
        for name in given:
            self.keyring.add(name, FOR_MCP, environ[name])
        return tuple(Grant(name, FOR_MCP, models.key_id(environ[name])) for name in given)

    def _builtin(
        self, spec: Spec, old: ResolvedSpec | None, fields: Mapping[str, Any], environ: Environ
    ) -> ResolvedSpec:
        if fields.get("program"):
            raise RoostError("invalid_input", "program needs another kind; use --terminal, --acp or --python")
        if fields.get("system_prompt") and not old and "system_prompt_file" not in fields:
            spec = replace(spec, system_prompt_file=None)  # the config's file is only a default
        if old and old.endpoint and "model" not in fields:
            moved = "aws_region" in fields or "aws_profile" in fields
            endpoint = in_region(old.endpoint, spec, environ, old.endpoint) if moved else old.endpoint
            return replace(old, spec=spec, endpoint=endpoint)
        inherited = old.environ if old else variables.for_commands(environ)
        model, endpoint = self.endpoint_for(fields.get("model"), spec, environ, old.endpoint if old else None)
        return ResolvedSpec(replace(spec, model=model), endpoint, inherited)

    def endpoint_for(
        self, model: str | None, spec: Spec, environ: Environ, old: models.Endpoint | None = None
    ) -> tuple[str, models.Endpoint]:
        """The model that is named, or else the default, and where its calls go. Blocks."""
        chosen = model or environ.get("ROOST_MODEL") or self.config.defaults.model
        model = chosen or models.default_model(self.config.providers, self._with_stored_keys(environ))
        endpoint = models.resolve(model, self.config.providers, environ, old)
        return model, in_region(endpoint, spec, environ, old)

    def _with_stored_keys(self, environ: Environ) -> Environ:
        """Only where the environment has no key of its own."""
        providers = [provider for provider in self.config.providers.values() if provider.default_model]
        if any(provider.key_in(environ) for provider in providers):
            return environ
        stored = (self.keyring.stored(name, one.url_for(environ)) for one in providers for name in one.key_variables)
        return {key.variable: key.secret for key in stored if key and key.variable}

    def _hosted(
        self, spec: Spec, old: ResolvedSpec | None, fields: Mapping[str, Any], environ: Environ
    ) -> ResolvedSpec:
        for name in BUILTIN_FIELDS:
            if fields.get(name) is not None:
                raise RoostError("invalid_input", f"{name} is only for built-in agents; use the program's own flags")
        if spec.approval == "readonly":
            raise RoostError(
                "invalid_input", "Roost cannot keep another program read-only; use the program's own flags for that"
            )
        if not old:  # the config's defaults for these were meant for the built-in agent
            spec = change(spec, {**dict.fromkeys(BUILTIN_FIELDS), "model": fields.get("model")})
        if spec.kind == "python":
            is_new = not old or "program" in fields
            spec = classes.checked(spec, is_new_program=is_new)
            return (
                replace(old, spec=spec)
                if old and not is_new
                else ResolvedSpec(spec, None, variables.for_classes(environ))
            )
        profile = self.profiles.get(command_for(spec.program or "", spec.kind, self.profiles)[1] or "")
        if spec.model and not (profile and profile.model_args and spec.kind == "terminal"):
            raise RoostError("invalid_input", "Roost cannot choose this program's model; use its own flags or config")
        if fields.get("team"):
            extras.require("mcp", "a team")
        if fields.get("team") and spec.kind == "terminal" and not (profile and profile.team_args):
            raise RoostError("invalid_input", "team: this program's profile has no team_args; add them, or use --acp")
        if old and "program" not in fields:
            return replace(old, spec=spec)
        plain, secrets = profile.granted(environ) if profile else ({}, {})
        grants = (
            Grant(variable, scope_of(plain), models.key_id(secret)) for variable, secret in sorted(secrets.items())
        )
        return ResolvedSpec(spec, None, variables.for_programs(environ) | plain, tuple(grants))

    def _with_real_paths(self, agent_id: str, spec: Spec, fields: Mapping[str, Any], *, new: bool) -> Spec:
        for name, value in fields.items():
            with_paths({name: value}, partial(_check_absolute, name))
        if spec.system_prompt_file and (new or "system_prompt_file" in fields):
            read_prompt(spec.system_prompt_file)
        if spec.data_dir and "data_dir" in fields:
            if os.path.lexists(spec.data_dir) and not os.path.isdir(spec.data_dir):
                raise RoostError("invalid_input", f"data_dir: {spec.data_dir[:500]} is not a directory; name another")
            spec = replace(spec, data_dir=os.path.realpath(spec.data_dir))
        if spec.dir is None and spec.worktree is True:
            raise RoostError("invalid_input", "worktree: give dir too, a directory in the repository")
        if spec.dir is None:
            spec = replace(spec, worktree=False)
            return replace(spec, dir=self._home.files(agent_id, spec.data_dir).workspace)
        if "dir" not in fields:
            return spec
        if not os.path.isdir(spec.dir):
            problem = "is not a directory" if os.path.exists(spec.dir) else "does not exist"
            raise RoostError("invalid_input", f"the directory {spec.dir[:500]} {problem}; create it, or name another")
        return replace(spec, dir=os.path.realpath(spec.dir))


def unpriced(setup: ResolvedSpec) -> RoostError:
    program = setup.spec.program
    name = program_key(program) if program else setup.spec.model
    fix = f'put [prices."{name}"] in config.toml, with input and output in USD per million tokens (0 if it is free)'
    if setup.spec.kind == "python":
        fix = f"have it call self.spent() for each message, with 0 if that is free; or {fix}"
    if not setup.metered:
        fix = (
            f'it reports no usage, so lift the cap; or, if it is free, give [prices."{name}"] an input and output of 0'
        )
    return RoostError("invalid_input", f"a cap on spending cannot hold while the cost of {name} is unknown; {fix}")


def _check_enforceable(spec: Spec, fields: Mapping[str, Any]) -> None:
    if spec.runtime == "kubernetes" and fields.get("max_processes") is not None:
        raise RoostError("invalid_input", "max_processes cannot be set for one pod; use the kubelet's podPidsLimit")
    for name in DOCKER_FIELDS if not spec.in_container else ():
        if fields.get(name) is not None:
            raise RoostError("invalid_input", f"{name} is for a container; add --runtime docker")
    if not spec.isolated and (fields.get("network") is False or fields.get("mounts")):
        raise RoostError("invalid_input", "network and mounts are for isolation; add --runtime sandbox or docker")


def _version_of(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_mtime_ns, found.st_size


def _check_absolute(field: str, path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise RoostError("invalid_input", f"{field}: {path[:200]!r} must be an absolute path")
    return path
