"""Waits for a pod, and starts over if the agent's image or size changes, since the old ones may be why it waits."""

import asyncio
import contextlib

from msgspec.structs import replace

from roost.core.resolved_spec import ResolvedSpec
from roost.link.worker_config import Pod, WorkerConfig
from roost.runtimes.handle import Handle
from roost.runtimes.runtime import Progress
from roost.store.store import Store
from roost.supervisor.workers.pool import Workers


class PodWaits:
    """The waits for pods that are in progress."""

    def __init__(self, store: Store, workers: Workers) -> None:
        self._store = store
        self._workers = workers
        self._waits: dict[asyncio.Timeout, tuple[str, WorkerConfig]] = {}

    async def get(
        self, agent_id: str, worker_config: WorkerConfig, owner: str | None, progress: Progress
    ) -> tuple[Handle, WorkerConfig]:
        """Returns a worker, and the config that it was requested with. A running worker that suits the turn is kept."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as wait:
                    try:
                        self._waits[wait] = agent_id, worker_config
                        if not self._workers.runs_under(agent_id, worker_config):
                            worker_config = await self._up_to_date(agent_id, worker_config)
                            self._waits[wait] = agent_id, worker_config
                        return await self._workers.get(agent_id, worker_config, owner, progress), worker_config
                    finally:
                        del self._waits[wait]

    def on_change(self, agent_id: str, resolved: ResolvedSpec) -> None:
        """Restarts the agent's waits for a pod whose settings are now out of date."""
        for wait, (waiting_agent, worker_config) in self._waits.items():
            if (
                waiting_agent == agent_id
                and not wait.expired()
                and _with_pod_settings(resolved, worker_config) is not worker_config
            ):
                wait.reschedule(0)

    async def _up_to_date(self, agent_id: str, worker_config: WorkerConfig) -> WorkerConfig:
        agent = await self._store.read(lambda db: db.agent(agent_id))
        return _with_pod_settings(agent.resolved, worker_config) if agent else worker_config


def _with_pod_settings(resolved: ResolvedSpec, worker_config: WorkerConfig) -> WorkerConfig:
    """Returns the config with the pod settings of `resolved`. If none differs, it is the very same object."""
    if resolved.spec.runtime != worker_config.runtime:
        return worker_config
    old = worker_config.pod
    assert old
    new = Pod.of(resolved, old.config, old.volume, old.scratch, old.borrowed)
    return worker_config if new == old else replace(worker_config, pod=new)
