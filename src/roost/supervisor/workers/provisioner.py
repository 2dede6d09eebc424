"""Prepares what an agent's worker is given: its config, and the environment of its commands."""

import asyncio
from collections.abc import Sequence
from pkgutil import resolve_name

from roost.config.profiles import command_for
from roost.core import environ
from roost.core.checkouts import pointed_at
from roost.core.errors import BlockedError, RoostError
from roost.core.hosts import HostList
from roost.core.logins import SavedLogin
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.core.trees import Tree
from roost.home.agent.packages import blueprint_variables
from roost.home.files import ensure_directory
from roost.home.isolation.logins import saved_login
from roost.home.isolation.mounts import check_isolation, prepare_home
from roost.home.layout import Home, file_error
from roost.link.tunnel_frames import HOST_PORTS_VARIABLE, PROXY_URL, PROXY_VARIABLE
from roost.link.worker_config import WorkerConfig
from roost.runtimes.handle import Handle
from roost.runtimes.runtime import Progress
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.key_routes import KeyRoutes
from roost.supervisor.specs.secrets import Secrets
from roost.supervisor.specs.templates import Templates
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.storage import AgentStorage


class Provisioner:
    """Builds workers' configs and environments, and chooses each agent's storage."""

    def __init__(
        self,
        home: Home,
        store: Store,
        source: ConfigSource,
        environments: ClientEnvironments,
        templates: Templates,
        secrets: Secrets,
        routes: KeyRoutes,
        workers: Workers,
    ) -> None:
        self._home = home
        self._store = store
        self._source = source
        self._environments = environments
        self._templates = templates
        self._secrets = secrets
        self._routes = routes
        self._workers = workers
        self._storages: dict[str, AgentStorage] = {}
        self._preparing = asyncio.Lock()

    def storage_of(self, resolved: ResolvedSpec) -> AgentStorage:
        name = resolved.spec.runtime_traits.storage
        if name not in self._storages:
            self._storages[name] = resolve_name(name)(self._home, self._store, self._source, self._workers, self.plan)
        return self._storages[name]

    async def release(self, removed: Sequence[AgentRow]) -> dict[str, str]:
        """Calls `AgentStorage.release` for removed agents of any runtime."""
        problems: dict[str, str] = {}
        for storage in dict.fromkeys(self.storage_of(agent.resolved) for agent in removed):
            its_agents = [agent for agent in removed if self.storage_of(agent.resolved) is storage]
            problems |= await storage.release(its_agents)
        return problems

    async def worker(
        self,
        agent_id: str,
        resolved: ResolvedSpec,
        worker_config: WorkerConfig,
        owner: str | None = None,
        progress: Progress = lambda _: None,
    ) -> Handle:
        return await self.storage_of(resolved).worker(agent_id, resolved, worker_config, owner, progress)

    async def environment(self, agent_id: str, resolved: ResolvedSpec, checkout: str | None = None) -> dict[str, str]:
        """Returns the variables for commands, pointed at `checkout` or else at the worktree that the agent works in."""
        env = await self.plain_environment(agent_id, resolved)
        if not (tree := resolved.tree or await self._tree_around(resolved)):
            return env
        env = {"ROOST_PORT": str(tree.port), **env} if tree.port else env
        return pointed_at(checkout or tree.path, tree.checkout, env, home=self._home.agents)

    async def _tree_around(self, resolved: ResolvedSpec) -> Tree | None:
        """Returns the worktree of the ancestor in which a child works, if it does."""
        directory = resolved.spec.dir or ""
        owner = directory.removeprefix(self._home.agent_dir("")).partition("/")[0]
        if not holds(self._home.files(owner, None).worktree, directory):
            return None
        agent = await self._store.read(lambda db: db.agent(owner))
        return agent.resolved.tree if agent else None

    async def plain_environment(self, agent_id: str, resolved: ResolvedSpec) -> dict[str, str]:
        """Returns the variables for what runs unasked and must not load the agent's work: git, tools, MCP servers."""
        spec, inherited = resolved.spec, resolved.environ
        if spec.isolated:
            inherited = environ.for_isolation(inherited, own_system=spec.runtime_traits.own_system)
            inherited["HOME"] = self._home.files(agent_id, None).home
        inherited = inherited | blueprint_variables(self._home, resolved) | _proxy_variables(spec)
        if not spec.secrets:
            return inherited | spec.env
        env = inherited | spec.env | await self._secrets.granted(resolved)
        return self._routes.hide_keys(resolved, env)[0] if spec.isolated else env

    async def ready(self, resolved: ResolvedSpec) -> None:
        """Makes sure that the blueprint's files are intact and its requirements installed. Raises BlockedError."""
        await self._templates.ready(resolved, self._environments.default)

    async def plan(self, agent_id: str, resolved: ResolvedSpec) -> WorkerConfig:
        """Returns the config for the agent's worker, after preparing the files that it needs."""
        await self.ready(resolved)
        if worker_config := self.plain_plan(agent_id, resolved):
            return worker_config
        try:
            async with self._preparing:
                return await asyncio.to_thread(self._isolated_config, agent_id, resolved, self.storage_of(resolved))
        except OSError as error:
            raise file_error(error, "prepare the agent's isolation", "run `roost doctor`") from None

    def plain_plan(self, agent_id: str, resolved: ResolvedSpec) -> WorkerConfig | None:
        """Returns the worker's config without I/O, or None for an isolated agent, whose config depends on the disk."""
        if (spec := resolved.spec).isolated:
            return None
        return WorkerConfig(runtime=spec.runtime, idle_seconds=spec.idle_timeout, outputs=self._home.outputs(agent_id))

    def login_profile(self, resolved: ResolvedSpec) -> str | None:
        """Returns the NAME for which `roost login NAME` serves this agent, if any."""
        name = self._program_of(resolved)[1] if resolved.spec.isolated else None
        return name if name and self._source.profiles[name].login.files else None

    async def login(self, agent_id: str, resolved: ResolvedSpec) -> SavedLogin | None:
        if not (name := self.login_profile(resolved)):
            return None
        login = self._source.profiles[name].login
        return await asyncio.to_thread(saved_login, self._home, name, login, agent_id, resolved.root or "")

    def _isolated_config(self, agent_id: str, resolved: ResolvedSpec, storage: AgentStorage) -> WorkerConfig:
        program, profile = self._program_of(resolved)
        ensure_directory(self._home, agent_id, resolved.spec)
        prepare_home(self._home, self._home.files(agent_id, None), profile, resolved.root or "")
        try:
            check_isolation(self._home, agent_id, resolved)  # again, since files may have moved
            return storage.isolated_config(agent_id, resolved, program)
        except RoostError as error:
            raise BlockedError(error.message) from None

    def _program_of(self, resolved: ResolvedSpec) -> tuple[str | None, str | None]:
        """Returns the executable that an isolated agent is shown, and the profile whose login it gets."""
        spec = resolved.spec
        if not (spec.program and spec.kind_traits.program == "command"):
            return None, None
        (program, *_), profile = command_for(spec.program, spec.kind, self._source.profiles)
        if not resolved.parents_data:
            return program, profile
        # Its parent chose the program, and must not gain access to a file or a login that way.
        return (program if profile and "/" not in program else None), None


def _proxy_variables(spec: Spec) -> dict[str, str]:
    """Returns the variables that lead programs to the supervisor's proxy. The agent's own loopback stays direct."""
    if not spec.uses_proxy:
        return {}
    variables = {"http_proxy": PROXY_URL, "https_proxy": PROXY_URL, "no_proxy": "localhost,127.0.0.1,::1"}
    variables |= {name.upper(): value for name, value in variables.items()} | {
        "NODE_USE_ENV_PROXY": "1",
        PROXY_VARIABLE: PROXY_URL,
    }
    if ports := HostList(spec.allow_hosts).loopback_ports:
        variables[HOST_PORTS_VARIABLE] = ",".join(map(str, ports))
    return variables
