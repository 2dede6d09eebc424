"""What an agent's worker is given: the plan that it starts under, and the variables of its commands."""

import asyncio
import os
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from roost.config.profiles import command_for
from roost.core import environ
from roost.core.checkouts import pointed_at
from roost.core.errors import BlockedError, RoostError
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.trees import Tree
from roost.home.agent.packages import blueprint_variables
from roost.home.files import ensure_directory
from roost.home.isolation.exposure import record_exposure
from roost.home.isolation.mounts import check_isolation, container_for, mounts_for, prepare_home, writable_places
from roost.home.layout import Home, file_error
from roost.link.worker_config import ParentMount, Pod, WorkerConfig
from roost.runtimes.handle import Handle
from roost.runtimes.runtime import Progress
from roost.store.store import Store
from roost.supervisor.specs.secrets import Secrets
from roost.supervisor.specs.settings import Settings
from roost.supervisor.workers.pool import Workers

if TYPE_CHECKING:
    from roost.supervisor.workers.volumes.volumes import Volumes


class Provisioner:
    def __init__(self, home: Home, store: Store, settings: Settings, secrets: Secrets, workers: Workers) -> None:
        self._home = home
        self._store = store
        self._settings = settings
        self._secrets = secrets
        self._workers = workers
        self._furnishing = asyncio.Lock()

    @cached_property
    def volumes(self) -> "Volumes":
        from roost.supervisor.workers.volumes.volumes import Volumes

        return Volumes(self._home, self._store, self._workers, self.plan)

    async def worker(
        self,
        agent_id: str,
        setup: ResolvedSpec,
        plan: WorkerConfig,
        owner: str | None = None,
        progress: Progress = lambda _: None,
    ) -> Handle:
        if setup.spec.has_volume:
            return await self.volumes.worker(agent_id, setup, plan, owner, progress)
        return await self._workers.get(agent_id, plan, owner, progress)

    async def environment(self, agent_id: str, setup: ResolvedSpec, checkout: str | None = None) -> dict[str, str]:
        """For commands, which are to use the files of `checkout`: by default, the worktree that the agent works in."""
        env = await self.plain_environment(agent_id, setup)
        if not (tree := setup.tree or await self._tree_around(setup)):
            return env
        return pointed_at(checkout or tree.path, tree.checkout, env, home=self._home.agents)

    async def _tree_around(self, setup: ResolvedSpec) -> Tree | None:
        """A child works in the worktree of an ancestor."""
        owner = (directory := setup.spec.dir or "").removeprefix(self._home.agent_dir("")).partition("/")[0]
        if not holds(self._home.files(owner, None).worktree, directory):
            return None
        agent = await self._store.read(lambda db: db.agent(owner))
        return agent.setup.tree if agent else None

    async def plain_environment(self, agent_id: str, setup: ResolvedSpec) -> dict[str, str]:
        """For what is run unasked, and so must not load the agent's work: git, Python tools and MCP servers."""
        spec, inherited = setup.spec, setup.environ
        if spec.isolated:
            inherited = environ.for_isolation(inherited, own_system=spec.in_container)
            inherited["HOME"] = self._home.files(agent_id, None).home
        inherited = inherited | blueprint_variables(self._home, setup)
        return inherited | spec.env | (await self._secrets.granted(setup) if spec.secrets else {})

    async def ready(self, setup: ResolvedSpec) -> None:
        """Its blueprint's files are whole, and its requirements installed. Raises Obstacle."""
        await self._settings.templates.ready(setup, self._settings.environ)

    async def plan(self, agent_id: str, setup: ResolvedSpec, *, bare: bool = False) -> WorkerConfig:
        """A `bare` one shows a pod nothing but its volume, so that no missing file can keep that from being read."""
        if bare:
            return self._in_a_pod(agent_id, setup)
        await self.ready(setup)
        if plan := self.plain_plan(agent_id, setup):
            return plan
        try:
            async with self._furnishing:
                return await asyncio.to_thread(self._isolation, agent_id, setup)
        except OSError as error:
            raise file_error(error, "prepare the agent's isolation", "run `roost doctor`") from None

    def plain_plan(self, agent_id: str, setup: ResolvedSpec) -> WorkerConfig | None:
        """None for an isolated agent, whose plan depends on what is on disk."""
        if (spec := setup.spec).isolated:
            return None
        return WorkerConfig(runtime=spec.runtime, idle_seconds=spec.idle_timeout, outputs=self._home.outputs(agent_id))

    def _isolation(self, agent_id: str, setup: ResolvedSpec) -> WorkerConfig:
        spec, files = setup.spec, self._home.files(agent_id, None)
        argv, profile = (
            command_for(spec.program, spec.kind, self._settings.profiles)
            if spec.program and spec.kind != "python"
            else ([None], None)
        )
        if setup.parents_data:  # its parent chose the program, and is to gain neither a file nor a login by that
            argv, profile = argv if profile and "/" not in (argv[0] or "") else [None], None
        ensure_directory(self._home, agent_id, spec)
        prepare_home(self._home, files, profile, setup.root or "")
        try:
            check_isolation(self._home, agent_id, setup)  # again, since files may have moved
            if spec.has_volume:
                return self._furnished_pod(agent_id, setup)
            mounts = mounts_for(self._home, agent_id, setup)
        except RoostError as error:
            raise BlockedError(error.message) from None
        # A clone needs no mark, since its agent cannot leave isolation.
        record_exposure(self._home, [place for place in writable_places(setup) if place != files.worktree], mounts)
        return WorkerConfig(
            runtime=spec.runtime,
            idle_seconds=spec.idle_timeout,
            outputs=files.own_outputs,
            home=files.home,
            mounts=tuple(mounts),
            hidden=(self._home.path, os.path.realpath(setup.environ.get("HOME") or "/nonexistent")),
            network=spec.has_network,
            path=setup.host_path or "",
            program=argv[0],
            container=container_for(setup, self._settings.config.docker) if spec.runtime == "docker" else None,
            files=tuple(os.stat(mount.source).st_ino for mount in mounts),
        )

    def _furnished_pod(self, agent_id: str, setup: ResolvedSpec) -> WorkerConfig:
        from roost.home.isolation.volumes import Volume, copies_for, scratch_for

        volume, copies = Volume(self._home, agent_id, setup), copies_for(self._home, agent_id, setup)
        if not (setup.tree or volume.borrowed):  # its files may come back with a repository of its making
            record_exposure(self._home, writable_places(setup), ())
        plan = self._in_a_pod(agent_id, setup, scratch_for(volume, copies, self._home.skills), volume.borrowed)
        return replace(plan, mounts=tuple(copies))

    def _in_a_pod(
        self, agent_id: str, setup: ResolvedSpec, scratch: tuple[str, ...] = (), borrowed: ParentMount | None = None
    ) -> WorkerConfig:
        spec, files = setup.spec, self._home.files(agent_id, None)
        return WorkerConfig(
            runtime=spec.runtime,
            idle_seconds=spec.idle_timeout,
            outputs=files.own_outputs,
            home=files.home,
            network=spec.has_network,
            pod=Pod.of(setup, self._settings.config.kubernetes, self._home.agent_dir(agent_id), scratch, borrowed),
        )
