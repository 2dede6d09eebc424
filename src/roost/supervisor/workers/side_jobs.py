"""Jobs that belong to no turn: the check of a merge, and git for an isolated agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from roost.core.driver import WorkerGone
from roost.core.errors import RoostError
from roost.core.jobs import GIT_JOB, Job, Result
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import one_line
from roost.home.layout import Home
from roost.store.store import Store
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner

if TYPE_CHECKING:
    from roost.workspaces.transfer import GitWorker

_GIT_TIME_LIMIT_S = 900


class SideJobs:
    """Runs jobs that belong to no turn in an agent's worker: the check of a merge, and git for an isolated agent."""

    def __init__(self, home: Home, store: Store, workers: Workers, provisioner: Provisioner) -> None:
        self._home = home
        self._store = store
        self._workers = workers
        self._provisioner = provisioner
        self._under_way: list[str] = []

    @contextlib.asynccontextmanager
    async def awake(self, agent_id: str) -> AsyncIterator[None]:
        """Keeps the agent's worker up. After the last such block a halted agent loses it, a removed one its volume."""
        self._under_way.append(agent_id)
        try:
            with self._workers.kept_awake(agent_id):
                yield
        finally:
            self._under_way.remove(agent_id)
            agent = await self._store.read(lambda db: db.agent(agent_id))
            is_halted = not agent or agent.halted
            if is_halted and agent_id not in self._under_way and self._workers.runtime_of(agent_id):
                await asyncio.shield(self._workers.stop(agent_id, "its agent was stopped"))
                is_cancelled = (task := asyncio.current_task()) and task.cancelling()
                if agent and agent.removed_at and not is_cancelled:
                    await self._provisioner.release([agent])  # if skipped, the next supervisor does it

    async def run(self, agent_id: str, resolved: ResolvedSpec, job: Job) -> Result:
        """Runs a job in the agent's worker, or raises WorkerGone. Cancelling the call ends the job."""
        async with self.awake(agent_id):
            try:
                plan = await self._provisioner.plan(agent_id, resolved)
                worker = await self._provisioner.worker(agent_id, resolved, plan)
                result = await worker.run(job)
                worker.acknowledge(job.id)
                return result
            finally:
                await asyncio.shield(self._workers.drop_jobs(agent_id, job.message))

    def git_worker(self, agent_id: str, resolved: ResolvedSpec) -> "GitWorker | None":
        """Returns the means to run git in an isolated agent's worker, or None if git may run on the host."""
        from roost.workspaces.transfer import GitWorker

        if not resolved.spec.isolated:
            return None
        storage = self._provisioner.storage_of(resolved)

        async def run(incoming: str, outgoing: str, writes: bool) -> None:
            spec = resolved.spec
            without_secrets = replace(resolved, spec=replace(spec, secrets=(), env={}))
            env = await self._provisioner.plain_environment(agent_id, without_secrets)
            able = resolved
            if writes and spec.approval == "readonly":
                # Even a read-only agent must get its dependencies' work. Its next turn replaces this writable
                # worker, and the git config in its home is ignored.
                able = replace(resolved, spec=replace(spec, approval="ask"))
                env["GIT_CONFIG_GLOBAL"] = "/dev/null"
            job = Job(
                new_id("j"), new_id("git"), GIT_JOB, {"folders": [incoming, outgoing]}, "/", env, _GIT_TIME_LIMIT_S
            )
            try:
                async with self.awake(agent_id), storage.exchanging(agent_id, resolved, incoming, outgoing):
                    result = await self.run(agent_id, able, job)
                    if not result.ok:
                        said = one_line(result.output[-500:], 500)
                        raise RoostError("unavailable", f"git could not be run in the agent's worker: {said}")
            except WorkerGone:
                raise RoostError("unavailable", "the agent's worker ended while git ran in it; try again") from None

        files = self._home.files(agent_id, None)
        return GitWorker(files.home, files.outputs, run, partial(storage.delete, agent_id, resolved))
