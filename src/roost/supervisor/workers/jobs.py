"""Jobs that the supervisor itself creates, or cleans up after."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from roost.core.driver import WorkerGone
from roost.core.errors import RoostError
from roost.core.events import CommandFinished, CommandStarted, ModelReplied, ToolFinished, ToolStarted
from roost.core.jobs import GIT_JOB, Job, Result, output_file
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import one_line
from roost.core.tools import Exec
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner

if TYPE_CHECKING:
    from roost.workspaces.transfer import GitWorker

_GIT_TIME_LIMIT_S = 900


def shell_job(job_id: str, owner: str, env: dict[str, str], command: str, directory: str, timeout: float) -> Job:
    return Job(job_id, owner, Exec.name, {"command": command}, directory, env, timeout)


async def masked_output(result: Result, redactor: Redactor, outputs: str) -> str:
    """Returns a job's output, redacted. If the output was stored in a file, that is redacted too."""
    if result.stored:
        with contextlib.suppress(OSError, ValueError):
            await asyncio.to_thread(redactor.mask_file, output_file(outputs, result.id))
    return redactor.mask(result.output)


async def discard_uncollected(home: Home, store: Store, message_id: str) -> None:
    """Deletes the long outputs that a message never collected, and so never redacted. Its jobs must be gone."""

    def uncollected(db: Queries) -> list[str]:
        if not (message := db.message(message_id)):
            return []
        match next(db.data_backwards(message, (CommandStarted, CommandFinished)), None):
            case CommandStarted(job=job):
                return [output_file(home.outputs(message.agent_id), job)]
        if message.kind_traits.runs_in_worker:
            return []
        started, finished = set(), set()
        for event in db.data_backwards(message, (ModelReplied, ToolStarted, ToolFinished)):
            match event:
                case ToolStarted(call):
                    started.add(call)
                case ToolFinished(call):
                    finished.add(call)
                case _:
                    break
        return [output_file(home.outputs(message.agent_id), call) for call in started - finished]

    for path in await store.read(uncollected):
        with contextlib.suppress(OSError):
            await asyncio.to_thread(os.unlink, path)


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
                worker_config = await self._provisioner.plan(agent_id, resolved)
                worker = await self._provisioner.worker(agent_id, resolved, worker_config)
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
            writable = resolved
            if writes and spec.approval == "readonly":
                # Even a read-only agent must get its dependencies' work. Its next turn replaces this writable
                # worker, and the git config in its home is ignored.
                writable = replace(resolved, spec=replace(spec, approval="ask"))
                env["GIT_CONFIG_GLOBAL"] = "/dev/null"
            job = Job(
                new_id("j"), new_id("git"), GIT_JOB, {"folders": [incoming, outgoing]}, "/", env, _GIT_TIME_LIMIT_S
            )
            try:
                async with self.awake(agent_id), storage.exchanging(agent_id, resolved, incoming, outgoing):
                    result = await self.run(agent_id, writable, job)
                    if not result.ok:
                        detail = one_line(result.output[-500:], 500)
                        raise RoostError("unavailable", f"git could not be run in the agent's worker: {detail}")
            except WorkerGone:
                raise RoostError("unavailable", "the agent's worker ended while git ran in it; try again") from None

        files = self._home.files(agent_id, None)
        return GitWorker(files.home, files.outputs, run, partial(storage.delete, agent_id, resolved))
