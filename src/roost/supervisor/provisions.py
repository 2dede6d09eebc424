"""What an agent's worker is given: the plan that it starts under, and the variables of its commands."""

import asyncio
import os

from roost.core import environ
from roost.core.errors import Obstacle, RoostError
from roost.core.events import Setup
from roost.core.plans import Container, Plan
from roost.core.profiles import command_for
from roost.home.enclosure import check_enclosure, furnish, mounts_for, writable_places
from roost.home.exposure import record_exposure
from roost.home.files import ensure_directory
from roost.home.layout import Home, file_error
from roost.supervisor.secrets import Secrets
from roost.supervisor.settings import Settings


class Provisions:
    def __init__(self, home: Home, settings: Settings, secrets: Secrets) -> None:
        self._home = home
        self._settings = settings
        self._secrets = secrets
        self._furnishing = asyncio.Lock()

    async def environment(self, agent_id: str, setup: Setup) -> dict[str, str]:
        spec, inherited = setup.spec, setup.environ
        if spec.isolated:
            inherited = environ.for_isolation(inherited, own_system=spec.runtime == "docker")
            inherited["HOME"] = self._home.files(agent_id, None).home
        return inherited | spec.env | (await self._secrets.granted(setup) if spec.secrets else {})

    async def plan(self, agent_id: str, setup: Setup) -> Plan:
        spec = setup.spec
        if not spec.isolated:
            return Plan(runtime=spec.runtime, idle_seconds=spec.idle_timeout, outputs=self._home.outputs(agent_id))
        try:
            async with self._furnishing:
                return await asyncio.to_thread(self._isolation, agent_id, setup)
        except OSError as error:
            raise file_error(error, "prepare the agent's isolation", "run `roost doctor`") from None

    def _isolation(self, agent_id: str, setup: Setup) -> Plan:
        spec, files = setup.spec, self._home.files(agent_id, None)
        argv, profile = (
            command_for(spec.program, spec.kind, self._settings.profiles)
            if spec.program and spec.kind != "python"
            else ([None], None)
        )
        if setup.parents_data:  # its parent chose the program, and is to gain neither a file nor a login by that
            argv, profile = argv if profile and "/" not in (argv[0] or "") else [None], None
        ensure_directory(self._home, agent_id, spec)
        furnish(self._home, files, profile, setup.root or "")
        try:
            check_enclosure(self._home, agent_id, setup)  # again, since files may have moved
            mounts = mounts_for(self._home, agent_id, setup)
        except RoostError as error:
            raise Obstacle(error.message) from None
        # A clone needs no mark, since its agent cannot leave isolation.
        record_exposure(self._home, [place for place in writable_places(setup) if place != files.worktree], mounts)
        return Plan(
            runtime=spec.runtime,
            idle_seconds=spec.idle_timeout,
            outputs=f"{files.home}/.roost/outputs",  # not the host's, which it could fill with links
            home=files.home,
            mounts=tuple(mounts),
            hidden=(self._home.path, os.path.realpath(setup.environ.get("HOME") or "/nonexistent")),
            network=spec.has_network,
            path=setup.host_path or "",
            program=argv[0],
            container=self._container(setup) if spec.runtime == "docker" else None,
            files=tuple(os.stat(mount.source).st_ino for mount in mounts),
        )

    def _container(self, setup: Setup) -> Container:
        spec = setup.spec
        return Container(
            image=spec.image,
            memory_limit=spec.memory_limit.lower(),
            cpus=spec.cpus,
            max_processes=spec.max_processes,
            config=self._settings.config.docker,
            environ={"PATH": setup.host_path or "", "HOME": setup.environ.get("HOME", "/"), **setup.engine},
        )
