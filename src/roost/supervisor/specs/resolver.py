"""Works out an agent's resolved spec from the config, its creator's environment and the fields that were given."""

import asyncio
import os

import msgspec
from msgspec.structs import replace

from roost.blueprints.applying import Applied, with_given
from roost.builtin.extensions import check_extensions
from roost.core import environ as variables
from roost.core import models
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import POLICIES, Spec, change, fields_where, with_implied
from roost.credentials.aws import in_region
from roost.credentials.keys import Keyring
from roost.home.agent.skills import check_skills
from roost.home.isolation.mounts import check_isolation
from roost.home.layout import Home
from roost.providers.prices import Prices
from roost.supervisor.specs import rules
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.defaults import GIVEN, Defaults, Origin, sources_of
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.key_routes import KeyRoutes
from roost.supervisor.specs.repo_configs import RepoConfigs
from roost.supervisor.specs.rules import Fields
from roost.supervisor.specs.templates import Templates


class SpecResolver:
    """Resolves the spec of a new agent, of a child, and of an agent that is being changed."""

    def __init__(
        self,
        home: Home,
        source: ConfigSource,
        repos: RepoConfigs,
        environments: ClientEnvironments,
        keyring: Keyring,
        templates: Templates,
        prices: Prices,
        routes: KeyRoutes,
    ) -> None:
        self._home = home
        self._source = source
        self._repos = repos
        self._environments = environments
        self._keyring = keyring
        self._redactor = keyring.redactor
        self._templates = templates
        self._prices = prices
        self._routes = routes

    async def new(self, agent_id: str, fields: Fields, environ: Environ | None, origin: Origin) -> ResolvedSpec:
        given = with_implied({name: value for name, value in fields.items() if value is not None})
        sources = dict.fromkeys(given, origin.name)
        if "group" not in given and (group := (environ or {}).get("ROOST_GROUP")):
            given["group"], sources["group"] = group, "$ROOST_GROUP"
        await self._source.reload()
        defaults = Defaults(self._source.config.defaults, await self.of_the_repo(given), origin)
        applied = await self._templates.apply(None, given)
        wanted, spec = applied.fields, change(defaults.spec, applied.fields)
        sources = defaults.sources | dict.fromkeys(wanted, "its blueprint") | sources
        if not wanted.get("model") and (chosen := defaults.model_for(spec)):
            wanted["model"], sources["model"] = chosen
        elif not wanted.get("model") and self._environments.or_default(environ).get("ROOST_MODEL"):
            sources["model"] = "$ROOST_MODEL"
        if "runtime" not in wanted:  # a file that closes the network must not be taken to have done so
            rules.check_enforceable(spec, {name: defaults.of_files.get(name) for name in ("network", "allow_hosts")})
        resolved = await self._derive(agent_id, None, wanted, environ, defaults.spec, is_capped=origin.is_capped)
        resolved = replace(resolved, sources=sources_of(resolved.spec, sources), run=origin.run)
        return await self._installed(resolved, applied, given, environ)

    async def of_the_repo(self, fields: Fields) -> Fields:
        """Returns what roost.toml sets for a new agent that is given these fields."""
        return await self._repos.fields_for(fields["dir"]) if isinstance(fields.get("dir"), str) else {}

    async def child(self, agent_id: str, parent_id: str, parent: ResolvedSpec, fields: Fields) -> ResolvedSpec:
        """Resolves a child's spec from its parent's, so it has no right that the parent lacks. Memory is not shared."""
        environ = {**self._environments.of_creator(parent_id), **parent.environ}
        await self._source.reload()
        fields = {**dict.fromkeys(fields_where(inherited_by="none")), **fields}
        if fields.get("kind") == parent.spec.kind and not parent.spec.kind_traits.runs_in_worker:
            resolved = await self._derive(agent_id, replace(parent, tree=None), fields, environ, parent.spec)
            resolved = replace(resolved, blueprint=parent.blueprint and with_given(parent.blueprint, fields))
        else:
            resolved = await self._child_of_another_kind(agent_id, parent, fields, environ)
        parents_data = parent.parents_data or self._home.files(parent_id, parent.spec.data_dir).data_dir
        resolved = replace(resolved, root=parent.root, engine=parent.engine, parents_data=parents_data)
        plain = Spec()
        set_so = {name: "its parent" for name in POLICIES if getattr(resolved.spec, name) != getattr(plain, name)}
        return replace(resolved, sources=set_so, run=parent.run, applied=None, race=None, attempts=())

    async def changed(
        self, agent_id: str, old: ResolvedSpec, fields: Fields, environ: Environ | None, source: str = GIVEN
    ) -> ResolvedSpec:
        fixed = {"worktree", "base", "branch", "copy", *(["dir"] if old.tree else ())}
        if refused := fields.keys() & fixed:
            problem = "an agent's worktree is settled when it is created; create another"
            raise RoostError("invalid_input", f"{min(refused)}: {problem}")
        await self._source.reload()
        applied = await self._templates.apply(old, given := with_implied(fields))
        resolved = await self._derive(agent_id, old, applied.fields, environ, old.spec)
        resolved = await self._installed(resolved, applied, fields, environ)
        sources = old.sources | dict.fromkeys(applied.fields, "its blueprint") | dict.fromkeys(given, source)
        resolved = replace(resolved, tree=old.tree, parents_data=old.parents_data, run=old.run, applied=old.applied)
        resolved = replace(resolved, sources=sources_of(resolved.spec, sources), race=old.race, attempts=old.attempts)
        rules.check_runtime_change(old, resolved, self._home.agent_dir(agent_id))
        await self.check_isolation(agent_id, resolved)
        return resolved

    async def check_isolation(self, agent_id: str, resolved: ResolvedSpec) -> None:
        if resolved.spec.isolated:
            await asyncio.to_thread(check_isolation, self._home, agent_id, resolved)

    async def learn_project(self, fields: Fields, environ: Environ | None) -> None:
        """Learns the secrets in the .env files of an agent that is yet to be made. The fields are not checked yet."""
        directory, base = fields.get("dir") or self._source.config.defaults.dir, fields.get("base")
        if isinstance(directory, str) and os.path.isabs(directory) and directory.isprintable():
            spec = Spec(dir=await asyncio.to_thread(os.path.realpath, directory), base=str(base) if base else None)
            await self._redactor.learn_project(
                ResolvedSpec(spec, None, variables.for_commands(environ or self._environments.default))
            )

    def endpoint_for(
        self, model: str | None, spec: Spec, environ: Environ, old: models.Endpoint | None = None
    ) -> tuple[str, models.Endpoint]:
        """Returns the model that is named, or else the default, and where its calls go. Blocks."""
        chosen = model or environ.get("ROOST_MODEL") or self._source.config.defaults.model
        model = chosen or models.default_model(self._source.config.providers, self._with_stored_keys(environ))
        endpoint = models.resolve(model, self._source.config.providers, environ, old)
        return model, in_region(endpoint, spec, environ, old)

    async def _child_of_another_kind(
        self, agent_id: str, parent: ResolvedSpec, fields: Fields, environ: Environ
    ) -> ResolvedSpec:
        """Resolves a child that is hosted or has a hosted parent. It inherits only the fields common to all kinds."""
        inherited = {name: getattr(parent.spec, name) for name in fields_where(inherited_by="all")}
        if parent.spec.isolated:  # so that it has a network only if its parent has
            inherited["network"] = parent.spec.has_network
            inherited |= {name: getattr(parent.spec, name) for name in parent.spec.runtime_traits.limits}
        else:  # the config may have given it some, which meant nothing
            inherited |= dict.fromkeys(fields_where(needs="isolation"))
        # Not `dir`, which would be resolved afresh, and in which the parent may have planted a symlink by now.
        applied = await self._templates.for_child(
            parent, {**inherited, **fields, "dir": parent.root or parent.spec.dir}
        )
        resolved = await self._derive(agent_id, None, applied.fields, environ, self._source.config.defaults)
        # An isolated parent could read what its child holds, so the child gets only the keys that stay outside.
        grants = self._routes.routed_grants(resolved) if parent.spec.isolated else resolved.grants
        return replace(
            resolved, spec=replace(resolved.spec, dir=parent.spec.dir), grants=grants, blueprint=applied.pinned
        )

    async def _installed(
        self, resolved: ResolvedSpec, applied: Applied, fields: Fields, environ: Environ | None
    ) -> ResolvedSpec:
        return await self._templates.pin_and_install(
            resolved, applied.pinned, fields, self._environments.or_default(environ)
        )

    async def _derive(
        self,
        agent_id: str,
        old: ResolvedSpec | None,
        fields: Fields,
        environ: Environ | None,
        beneath: Spec,
        *,
        is_capped: bool = False,
    ) -> ResolvedSpec:
        """Resolves `fields` on top of an existing spec or the defaults, and checks the result."""
        environ = self._environments.or_default(environ)
        self._environments.take_keys(environ)
        spec = change(beneath, fields)
        if old and spec.kind != old.spec.kind:
            raise RoostError("invalid_input", f"an agent's kind cannot change from {old.spec.kind}; create another")
        resolved, mcp_variables = await asyncio.to_thread(self._resolve, agent_id, spec, old, fields, environ)
        if not spec.kind_traits.runs_in_worker:
            if old and "mcp_config" not in fields:
                resolved = replace(resolved, grants=old.grants)
            else:
                resolved = replace(resolved, grants=self._environments.grant_for_mcp(mcp_variables, environ))
        await self._check_holds_no_secret(resolved)
        fallbacks = (replace(one, lacked_key=not self._keyring.holds_key_for(one)) for one in resolved.fallbacks)
        resolved = replace(resolved, fallbacks=tuple(fallbacks))
        if not old or fields.keys() & {"budget_usd", "group", "model", "fallback", "program"}:
            resolved = await self._checked_for_caps(resolved, is_capped=is_capped)
        self._environments.remember_creator(agent_id, environ)
        return resolved

    async def _check_holds_no_secret(self, resolved: ResolvedSpec) -> None:
        await self._redactor.learn_project(resolved)
        encoded = msgspec.json.encode(resolved.spec).decode()
        if self._redactor.mask(encoded) != encoded:
            which = f" ({origin})" if (origin := self._redactor.origin_of(encoded)) else ""
            raise RoostError(
                "invalid_input", f"the spec holds a provider key or a secret{which}, and specs are stored; take it out"
            )

    async def _checked_for_caps(self, resolved: ResolvedSpec, *, is_capped: bool) -> ResolvedSpec:
        """Notes whether its cost can be seen, and refuses a cap that could not be enforced."""
        spec, kind = resolved.spec, resolved.spec.kind_traits
        if spec.program and kind.program == "command":
            profile, price = self._source.profile_for(spec), await self._prices.of_program(spec.program, None)
            reports_usage = not kind.has_screen or (profile and (profile.log or profile.hooks))
            is_metered = reports_usage or self._routes.has_any(resolved) or (price and price.is_free)
            resolved = replace(resolved, metered=bool(is_metered))
        if is_capped or self._source.config.is_capped(spec):
            cost_is_known = await self._prices.of(resolved.endpoint) if resolved.endpoint else resolved.metered
            if not cost_is_known:
                raise rules.unpriced(resolved)
            for fallback in resolved.fallbacks:
                if not await self._prices.of(fallback):
                    raise rules.unpriced(replace(resolved, endpoint=fallback))
        return resolved

    def _resolve(
        self, agent_id: str, spec: Spec, old: ResolvedSpec | None, fields: Fields, environ: Environ
    ) -> tuple[ResolvedSpec, set[str]]:
        """Does the part of resolving that reads files. Also returns the variables that the MCP servers need."""
        resolved = self._for_its_kind(spec, old, fields, environ)
        spec = rules.with_real_paths(self._home, agent_id, resolved.spec, fields, is_new=not old)
        resolved = rules.with_runtime(replace(resolved, spec=spec), old, fields, environ)
        if spec.kind_traits.runs_in_worker:
            return resolved, set()
        if not old or spec.skills != old.spec.skills:
            check_skills(spec.skills)
        files = self._home.files(agent_id, spec.data_dir)
        return resolved, check_extensions(self._home, files, spec, old.spec if old else None)

    def _for_its_kind(self, spec: Spec, old: ResolvedSpec | None, fields: Fields, environ: Environ) -> ResolvedSpec:
        if not spec.kind_traits.runs_in_worker:
            return self._builtin(spec, old, fields, environ)
        spec = rules.for_hosted(spec, fields, is_new=not old)
        if spec.kind_traits.program == "class":
            return rules.resolve_class(spec, old, fields, environ)
        return rules.resolve_command(spec, old, fields, environ, self._source.profile_for(spec))

    def _builtin(self, spec: Spec, old: ResolvedSpec | None, fields: Fields, environ: Environ) -> ResolvedSpec:
        if fields.get("program"):
            raise RoostError("invalid_input", "program needs another kind; use --terminal, --acp or --python")
        if fields.get("system_prompt") and not old and "system_prompt_file" not in fields:
            spec = replace(spec, system_prompt_file=None)  # the config's file is only a default
        moved = "aws_region" in fields or "aws_profile" in fields
        if old and "fallback" not in fields:
            fallbacks = tuple(in_region(one, spec, environ, one) if moved else one for one in old.fallbacks)
        else:
            fallbacks = tuple(self._fallback(model, spec, old, environ) for model in spec.fallback)
        if old and old.endpoint and "model" not in fields:
            endpoint = in_region(old.endpoint, spec, environ, old.endpoint) if moved else old.endpoint
            return replace(old, spec=spec, endpoint=endpoint, fallbacks=fallbacks)
        inherited = old.environ if old else variables.for_commands(environ)
        model, endpoint = self.endpoint_for(fields.get("model"), spec, environ, old.endpoint if old else None)
        return ResolvedSpec(replace(spec, model=model, program=None), endpoint, inherited, fallbacks=fallbacks)

    def _fallback(self, model: str, spec: Spec, old: ResolvedSpec | None, environ: Environ) -> models.Endpoint:
        """Like the main model, it stays at the server at which the agent already reaches its provider."""
        earlier = (*old.fallbacks, old.endpoint) if old else ()
        previous = next((one for one in earlier if one and model.startswith(f"{one.provider}:")), None)
        try:
            endpoint = models.resolve(model, self._source.config.providers, environ, previous)
            return in_region(endpoint, spec, environ, previous)
        except RoostError as error:
            raise RoostError(error.code, f"fallback: {error.message}") from None

    def _with_stored_keys(self, environ: Environ) -> Environ:
        """Returns the environment if it has a provider's key, and otherwise the stored keys in the same form."""
        providers = [provider for provider in self._source.config.providers.values() if provider.default_model]
        if any(provider.key_in(environ) for provider in providers):
            return environ
        stored = (self._keyring.stored(name, one.url_for(environ)) for one in providers for name in one.key_variables)
        return {key.variable: key.secret for key in stored if key and key.variable}
