"""Where an agent's files are. The rest of the supervisor does the same whether they are here or on a volume."""

import asyncio
import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

import msgspec

from roost.core.resolved_spec import ResolvedSpec
from roost.home.isolation.exposure import record_exposure
from roost.home.isolation.mounts import container_for, mounts_for, writable_places
from roost.home.layout import Home
from roost.link.worker_config import WorkerConfig
from roost.runtimes.handle import Handle
from roost.runtimes.runtime import Progress
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.workers.pool import Workers

ConfigMaker = Callable[[str, ResolvedSpec], Awaitable[WorkerConfig]]


class AgentStorage(ABC):
    """Keeps the files of agents where their workers can reach them. Each runtime names a subclass.

    The defaults are right for files that the supervisor and the worker both see.
    """

    def __init__(
        self, home: Home, store: Store, source: ConfigSource, workers: Workers, make_config: ConfigMaker
    ) -> None:
        self._home = home
        self._store = store
        self._source = source
        self._workers = workers
        self._make_config = make_config

    @abstractmethod
    def isolated_config(self, agent_id: str, resolved: ResolvedSpec, program: str | None) -> WorkerConfig:
        """What an isolated worker starts under, with all that it is to see. Blocks, and raises RoostError."""

    @abstractmethod
    async def delete(self, agent_id: str, resolved: ResolvedSpec, path: str) -> None:
        """Deletes a scratch folder among the agent's files."""

    async def worker(
        self, agent_id: str, resolved: ResolvedSpec, worker_config: WorkerConfig, owner: str | None, progress: Progress
    ) -> Handle:
        """The agent's worker, started if need be, once it has the agent's files. Raises BlockedError."""
        return await self._workers.get(agent_id, worker_config, owner, progress)

    async def push(self, agent_id: str, resolved: ResolvedSpec, handle: Handle) -> None:
        """Gives a running worker the files that have come since it started, such as attachments."""
        return

    async def pull(self, agent: AgentRow) -> None:
        """Brings this machine's copy of the agent's files up to date."""
        return

    async def refresh_instructions(self, agent_id: str, resolved: ResolvedSpec) -> None:
        """Brings this machine's copy of its AGENTS.md up to date, if that takes no new worker."""
        return

    def exchanging(
        self, agent_id: str, resolved: ResolvedSpec, to_worker: str, from_worker: str
    ) -> AbstractAsyncContextManager[None]:
        """Gives the worker the folder `to_worker` on entry, and takes the folder `from_worker` from it on exit."""
        return contextlib.nullcontext()

    def on_change(self, agent_id: str, resolved: ResolvedSpec) -> None:
        """The agent's spec has changed."""
        return

    def moving_out(self, agent: AgentRow) -> AbstractAsyncContextManager[None]:
        """Inside it, all of the agent's files are on this machine, so that it can change to another storage."""
        return contextlib.nullcontext()

    async def release(self, removed: Sequence[AgentRow]) -> dict[str, str]:
        """Brings the files of removed agents back, and frees what held them. Gives what went wrong, by agent."""
        return {}

    def locked(self, agent_id: str) -> AbstractAsyncContextManager[object]:
        """Inside it, the agent's files are not being sent or brought back."""
        return contextlib.nullcontext()

    async def only_copies(self, agent: AgentRow) -> list[str]:
        """What it holds of the agent's that is not on this machine, in words."""
        return []


class LocalStorage(AgentStorage):
    """Files on this machine, which an isolated worker sees through mounts."""

    def isolated_config(self, agent_id: str, resolved: ResolvedSpec, program: str | None) -> WorkerConfig:
        spec, files = resolved.spec, self._home.files(agent_id, None)
        mounts = mounts_for(self._home, agent_id, resolved)
        # A clone needs no mark, since its agent cannot leave isolation.
        record_exposure(self._home, [place for place in writable_places(resolved) if place != files.worktree], mounts)
        return WorkerConfig(
            runtime=spec.runtime,
            idle_seconds=spec.idle_timeout,
            outputs=files.own_outputs,
            home=files.home,
            mounts=tuple(mounts),
            hidden=(self._home.path, os.path.realpath(resolved.environ.get("HOME") or "/nonexistent")),
            network=spec.has_host_network,
            proxy=spec.uses_proxy or msgspec.UNSET,
            path=resolved.host_path or "",
            program=program,
            container=container_for(resolved, self._source.config.docker) if spec.runtime_traits.own_system else None,
            files=tuple(os.stat(mount.source).st_ino for mount in mounts),
        )

    async def delete(self, agent_id: str, resolved: ResolvedSpec, path: str) -> None:
        from roost.workspaces.places import delete_directory

        await asyncio.to_thread(delete_directory, path)
