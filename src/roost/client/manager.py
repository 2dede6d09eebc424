"""MultiAgentManager, a chainable interface to one fleet. It keeps no state that the fleet could contradict."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from roost.client.blocking import Fleet
from roost.client.fleet import AsyncFleet
from roost.client.projects import (
    IN_A_CALLBACK,
    AgentAlias,
    ComponentOverrides,
    Overrides,
    Project,
    ProjectNotFoundError,
    Refused,
    config_of,
    refusal,
    refusals,
    spec_fields,
    split,
)
from roost.core import runtimes
from roost.core.blueprints import BlueprintInfo
from roost.core.errors import RoostError
from roost.core.public_id import PublicId
from roost.core.secrets import PASSWORD
from roost.core.views import AgentInfo
from roost.home.layout import Home

if TYPE_CHECKING:
    from roost.client.failures import Callback, FailureWatcher

Path = str | os.PathLike[str]
AgentState = dict[str, Any]

_RUNTIMES = {"async": "task", "threaded": "thread", "multiprocess": "process"}


class StartStatus(NamedTuple):
    """What `start_manager` loaded: each project with its agents, and the exception for each that failed."""

    all_loaded: bool
    loaded: dict[PublicId, list[AgentState]]
    failed: list[tuple[PublicId, list[AgentState], Exception]]


class MultiAgentManager:
    """Runs many agents from projects, which are blueprints, in a fleet whose home is `working_dir`.

    `registry_path` is a folder, a git URL, or several. Bad input raises a ValueError, and changes nothing.
    """

    def __init__(
        self,
        working_dir: Path,
        mode: Literal["async", "threaded", "multiprocess"] = "async",
        registry_path: Path | Sequence[Path] | None = None,
        auto_add_remove_project: bool = False,
        password: str | None = None,
        *,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        if mode not in _RUNTIMES:
            raise Refused("invalid_input", f"mode: {mode!r} is not one of {', '.join(_RUNTIMES)}")
        self._home = Home(working_dir)
        self.working_dir = self._home.path
        self._runtime = _RUNTIMES[mode]
        self._registries = [registry_path] if isinstance(registry_path, str | os.PathLike) else registry_path or ()
        self._auto = auto_add_remove_project
        self._password = password
        self._environ = {**(os.environ if environ is None else environ), **({PASSWORD: password} if password else {})}
        self._callbacks: list[Callback] = []
        self._failures: FailureWatcher | None = None
        self._status: StartStatus | None = None
        self._is_running = False
        self._stopping = threading.Lock()
        self.fleet = Fleet(self.working_dir, environ=self._environ)
        """The underlying client, for messages, requests, secrets and everything else."""

    def __enter__(self) -> Self:
        return self.start_manager()

    def __exit__(self, *_: object) -> None:
        """Stop the agents and the supervisor, and keep the agents for the next start."""
        self.stop_manager(save=True)

    def start_manager(self, local: bool = False, remote: bool = False) -> Self:
        """Start the supervisor, and load the projects and agents in `working_dir`.

        `local` and `remote` say where a damaged project is fetched again from, as for `add_project`.
        """
        if self._is_running:
            return self
        was_up = self.fleet.status()
        try:
            with refusals():
                last_seq = self.fleet.up().last_seq
                if self._password:
                    self.fleet.unlock(self._password)
                self._status = self._load(local, remote)
        except RoostError:
            if not was_up and not self._home_has_workers():
                self.fleet.down()
            raise
        self._is_running = True
        self._follow_failures(last_seq)
        return self

    def stop_manager(self, cleanup: bool = True, save: bool = False) -> Self:
        """Stop every agent and the supervisor. With `cleanup` and no `save`, agents and projects go to the trash."""
        # A thread that is already stopping the manager waits for the callbacks, so a callback must not wait for it.
        if self._stopping.acquire(blocking=not IN_A_CALLBACK.get()):
            try:
                if self._is_running:
                    self._stop(to_the_trash=cleanup and not save)
            finally:
                self._stopping.release()
        return self

    @property
    def is_running(self) -> bool:
        """Whether the manager has been started and not yet stopped."""
        return self._is_running

    @property
    def last_start_status(self) -> StartStatus:
        """What the last `start_manager` loaded, and what it could not."""
        if not self._status:
            raise Refused("conflict", "the manager has not been started; call start_manager()")
        return self._status

    @property
    def dict_state(self) -> dict[str, list[Any]]:
        """The loaded projects' ids and their agents' configs, as plain data."""
        projects = self._projects()
        agents = [_state_of(agent, projects[agent.spec["blueprint"]]) for agent in self._agents(projects)]
        return {"projects": list(projects), "agents": agents}

    @property
    def data_dir(self) -> str:
        """The directory that holds the agents' own directories."""
        return self._home.agent_dir("").rstrip("/")

    def get_data_dir_of_agent(self, agent_name: str) -> str:
        """Return the directory with an agent's memory, skills and tools."""
        return self._agent(agent_name).data_dir or ""

    def add_error_callback(self, error_callback: "Callback") -> Self:
        """Have `error_callback(agent_name, exception)` called, on another thread, for each failure from now on."""
        if not callable(error_callback):
            raise Refused("invalid_input", "an error callback is a function of an agent's name and an exception")
        self._callbacks.append(error_callback)
        if self._is_running and not (self._failures or self._stopping.locked()):
            self._follow_failures(self.fleet.up().last_seq)
        return self

    @property
    def projects(self) -> dict[PublicId, Project]:
        """The loaded projects, by id."""
        return {project.public_id: project for project in map(Project.of, self._projects().values())}

    def list_projects(self) -> list[PublicId]:
        """List the ids of the loaded projects."""
        return list(self.projects)

    def add_project(
        self, public_id: PublicId | str, local: bool = False, remote: bool = False, restore: bool = False
    ) -> Self:
        """Fetch a project from the registries, and add it.

        Folders are searched before git; `local` searches only folders, and `remote` only git. `restore` prefers the
        files that `remove_project` kept.
        """
        wanted = _id(public_id)
        with self._calling(of_a_project=True):
            if (known := self._added(wanted)) and not (known.problem or restore):
                raise Refused("conflict", f"the project {known.id} has been added already")
            self._fetch(wanted, local, remote, restore)
        return self

    def remove_project(self, public_id: PublicId | str, keep_files: bool = False) -> Self:
        """Remove a project that has no agents. With `keep_files`, `add_project(restore=True)` can bring it back."""
        with self._calling(of_a_project=True):
            self.fleet.remove_blueprint(self._project(public_id).id, keep_files=keep_files)
        return self

    def add_agent(
        self,
        public_id: PublicId | str,
        agent_name: str | None = None,
        agent_overrides: Overrides | None = None,
        component_overrides: ComponentOverrides | None = None,
        local: bool = False,
        remote: bool = False,
        restore: bool = False,
    ) -> Self:
        """Add a stopped agent, by default under its project's name. `agent_overrides` are params and spec fields."""
        wanted = _id(public_id)
        with self._calling(of_a_project=True):
            auto_added = self._auto and not self._added(wanted)
            project = self._fetch(wanted, local, remote, restore) if auto_added else self._project(wanted)
            try:
                isolates = runtimes.traits_of(project.spec.get("runtime")).isolated
                fields = {} if isolates else {"runtime": self._runtime}
                fields |= spec_fields(project, agent_overrides, component_overrides)
                name = wanted.name if agent_name is None else agent_name
                self.fleet.create(name, stopped=True, blueprint=project.id, **fields)
            except RoostError:
                if auto_added:
                    self.fleet.remove_blueprint(project.id, keep_files=restore)
                raise
        return self

    def add_agent_with_config(
        self, public_id: PublicId | str, config: Sequence[Overrides] | Overrides, agent_name: str | None = None
    ) -> Self:
        """Add a stopped agent from a `config`: its own overrides, then its components', as in `dict_state`."""
        own, *theirs = [config] if isinstance(config, Mapping) else (config or [{}])
        return self.add_agent(public_id, agent_name, own, theirs)

    def get_agent_overridables(self, agent_name: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return an agent's params and those of each component, at their defaults unless they are overridden."""
        project = self._project_of(self._agent(agent_name))
        with refusals():
            return split({param.key: param.value for param in self.fleet.overridables(agent_name)}, project.components)

    def set_agent_overrides(
        self,
        agent_name: str,
        agent_overrides: Overrides | None = None,
        component_overrides: ComponentOverrides | None = None,
    ) -> Self:
        """Change an agent's overrides, from its next start or message on. None resets one to its default."""
        project = self._project_of(self._agent(agent_name))
        with refusals():
            self.fleet.update(agent_name, **spec_fields(project, agent_overrides, component_overrides))
        return self

    def get_agent_alias(self, agent_name: str) -> AgentAlias:
        """Return an agent's name, project, data directory and config."""
        agent = self._agent(agent_name)
        project = self._project_of(agent)
        return AgentAlias(agent.name, Project.of(project), agent.data_dir or "", config_of(agent, project.components))

    def list_agents(self, running_only: bool = False) -> list[str]:
        """List the names of the loaded projects' agents, without their children."""
        return [agent.name for agent in self._agents(self._projects()) if _runs(agent) or not running_only]

    def list_agents_info(self) -> list[dict[str, Any]]:
        """List each agent as a dict of `public_id`, `agent_name` and `is_running`."""
        return [
            {"public_id": agent.spec["blueprint"], "agent_name": agent.name, "is_running": _runs(agent)}
            for agent in self._agents(self._projects())
        ]

    def remove_agent(self, agent_name: str, skip_project_auto_remove: bool = False) -> Self:
        """Move a stopped agent to the trash, with its children."""
        if _runs(agent := self._agent(agent_name)):
            raise Refused("conflict", f"{agent.name} is running; stop it first")
        with refusals():
            family = [agent.name]
            for other in self.fleet.agents():  # oldest first, so parents ahead of their children
                if other.parent in family:
                    family.append(other.name)
            self.fleet.batch("remove", family)
            if self._auto and not skip_project_auto_remove:
                project = self._added(_id(agent.spec["blueprint"]))
                if project and not project.agents:
                    self.fleet.remove_blueprint(project.id)
        return self

    def start_agent(self, agent_name: str) -> Self:
        """Start one stopped agent, as `start_agents` does."""
        return self.start_agents([agent_name])

    def start_agents(self, agent_names: Iterable[str]) -> Self:
        """Start stopped agents, and return once their `setup` is over. A failure in it goes to the error callbacks."""
        for agent in (agents := self._named(agent_names)):
            if _runs(agent):
                raise Refused("conflict", f"{agent.name} is already started")
        return self._batch("start", [agent.name for agent in agents])

    def start_all_agents(self) -> Self:
        """Start every agent that is not running."""
        return self._batch("start", [agent.name for agent in self._agents(self._projects()) if not _runs(agent)])

    def stop_agent(self, agent_name: str) -> Self:
        """Stop one running agent, as `stop_agents` does."""
        return self.stop_agents([agent_name])

    def stop_agents(self, agent_names: Iterable[str]) -> Self:
        """Stop agents, and return once their `teardown` is over. Raises RoostError for one that will not stop."""
        for agent in (agents := self._named(agent_names)):
            if agent.stopped and not _runs(agent):
                raise Refused("conflict", f"{agent.name} is not running")
        return self._batch("stop", [agent.name for agent in agents])

    def stop_all_agents(self) -> Self:
        """Stop every agent in the fleet, children included."""
        with self._calling():
            return self._batch("stop", [agent.name for agent in self.fleet.agents() if not agent.stopped])

    def _stop(self, *, to_the_trash: bool) -> None:
        try:
            with contextlib.suppress(RoostError):  # code that will not stop is reported, and ends with the supervisor
                self.stop_all_agents()
            if failures := self._failures:
                self._failures = None
                failures.close()
            if to_the_trash:
                self.fleet.batch("remove", [agent.name for agent in self.fleet.agents()])
                for blueprint in self.fleet.blueprints():
                    if blueprint.added:
                        self.fleet.remove_blueprint(blueprint.id, keep_files=True)
        finally:
            try:
                self.fleet.down()
            finally:
                self._is_running = False  # only now, or a program that waits for this would exit halfway

    def _load(self, local: bool, remote: bool) -> StartStatus:
        status, agents = StartStatus(True, {}, []), self.fleet.agents()
        for project in self.fleet.blueprints():
            own_agents = [agent for agent in agents if agent.spec["blueprint"] == project.id and not agent.parent]
            if not (project.added or own_agents):
                continue
            states = [_state_of(agent, project) for agent in own_agents]
            try:
                self._make_ready(project, own_agents, local, remote)
                status.loaded[_id(project.id)] = states
            except RoostError as error:
                status.failed.append((_id(project.id), states, refusal(error)))
        return status._replace(all_loaded=not status.failed)

    def _make_ready(self, project: BlueprintInfo, agents: list[AgentInfo], local: bool, remote: bool) -> None:
        """Fetch a damaged project again, and move its stopped, unisolated agents to the mode's runtime."""
        if project.problem:
            try:
                self._fetch(_id(project.id), local, remote, False)
            except RoostError as error:
                raise RoostError(
                    "invalid_blueprint", f"{project.problem}. Fetching it again failed: {error}"
                ) from error
        for agent in agents:
            if agent.stopped and agent.runtime != self._runtime and not runtimes.traits_of(agent.runtime).isolated:
                self.fleet.update(agent.name, runtime=self._runtime)

    def _fetch(self, public_id: PublicId, local: bool, remote: bool, restore: bool) -> BlueprintInfo:
        return self.fleet.add_blueprint(
            public_id, local=local, remote=remote, restore=restore, registries=self._registries
        )

    def _follow_failures(self, after: int) -> None:
        if self._callbacks:
            from roost.client.failures import FailureWatcher

            self._failures = FailureWatcher(AsyncFleet(self.working_dir, environ=self._environ), self._callbacks, after)

    def _home_has_workers(self) -> bool:
        """Whether any worker is up. A failed start must not end agents that outlived their supervisor."""
        return bool((status := self.fleet.status()) and status.workers)

    @contextlib.contextmanager
    def _calling(self, *, of_a_project: bool = False) -> Iterator[None]:
        """Require a running manager, and turn errors about bad input into `Refused`."""
        if not self._is_running:  # the fleet would start a supervisor by itself
            raise Refused("conflict", "the manager is not running; call start_manager()")
        with refusals(of_a_project=of_a_project):
            yield

    def _batch(self, action: Literal["start", "stop"], names: Sequence[str]) -> Self:
        if action == "start" and self._stopping.locked():
            raise Refused("conflict", "the manager is stopping")
        with self._calling():
            self.fleet.batch(action, list(names))
        return self

    def _projects(self) -> dict[str, BlueprintInfo]:
        """Return the loaded projects by id. A broken one counts only while it has an agent running."""
        listed = self.fleet.blueprints() if self._is_running else []
        broken = {agent for project in listed if project.problem for agent in project.agents}
        running = {agent.name for agent in self.fleet.agents() if _runs(agent)} if broken else set()
        return {p.id: p for p in listed if p.added and (not p.problem or running.intersection(p.agents))}

    def _agents(self, projects: Mapping[str, BlueprintInfo]) -> list[AgentInfo]:
        listed = self.fleet.agents() if projects else []
        return [agent for agent in listed if agent.spec["blueprint"] in projects and not agent.parent]

    def _added(self, wanted: PublicId) -> BlueprintInfo | None:
        """Return the highest version among the added projects that `wanted` covers."""
        added = {_id(project.id): project for project in self.fleet.blueprints() if project.added}
        return added[max(fitting)] if (fitting := list(filter(wanted.covers, added))) else None

    def _project(self, public_id: PublicId | str) -> BlueprintInfo:
        if project := self._added(_id(public_id)):
            return project
        raise ProjectNotFoundError("not_found", f"the project {public_id} has not been added; call add_project()")

    def _project_of(self, agent: AgentInfo) -> BlueprintInfo:
        with refusals(of_a_project=True):
            return self.fleet.blueprint(agent.spec["blueprint"])

    def _agent(self, name: str) -> AgentInfo:
        if not isinstance(name, str):
            raise Refused("invalid_input", f"an agent's name is a str, not {type(name).__name__}")
        with self._calling():
            if not (agent := self.fleet.agent(name)).spec["blueprint"]:
                raise Refused("invalid_input", f"{agent.name} has no project; reach it through `fleet`")
            return agent

    def _named(self, given: Iterable[str]) -> list[AgentInfo]:
        if isinstance(given, str):
            raise Refused("invalid_input", f"give a list of names, such as [{given!r}]")
        names = list(given)
        with self._calling():
            known = {agent.name: agent for agent in self.fleet.agents()} if len(names) > 1 else {}
        return [known.get(name) or self._agent(name) for name in names]


def _id(public_id: PublicId | str) -> PublicId:
    return public_id if isinstance(public_id, PublicId) else PublicId.from_str(public_id)


def _runs(agent: AgentInfo) -> bool:
    """Whether an agent counts as running. One that is asleep does, since a message would wake it."""
    return agent.state != "exited"


def _state_of(agent: AgentInfo, project: BlueprintInfo) -> AgentState:
    return {"public_id": project.id, "agent_name": agent.name, "config": config_of(agent, project.components)}
