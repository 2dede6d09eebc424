"""Runs an agent's check on a commit, in a fresh checkout, with the agent's own worker and isolation."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from roost.core.driver import WorkerGone
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.jobs import masked_output, shell_job
from roost.supervisor.workers.provisioner import Provisioner

if TYPE_CHECKING:
    from roost.workspaces.merging import MergeBuilder


class Ran(NamedTuple):
    """The outcome of a command, with its output redacted."""

    ok: bool
    output: str


class Checkout(NamedTuple):
    """A temporary checkout in which an agent's worker can run commands."""

    resolved: ResolvedSpec
    run: Callable[[str, str, Mapping[str, str]], Awaitable[Ran]]  # takes a command, a subfolder and extra variables

    async def failure(self) -> str | None:
        """Runs `setup` and then `check`. Returns the command that failed with its output, or None."""
        assert self.resolved.tree
        for command in filter(None, (self.resolved.spec.setup, self.resolved.spec.check)):
            if not (result := await self.run(command, self.resolved.tree.subdir, {})).ok:
                return f"$ {command}\n{result.output}"
        return None


class FreshChecks:
    """Makes temporary checkouts of an agent's commits, and runs its check in them."""

    def __init__(self, home: Home, redactor: Redactor, worktrees: Worktrees, provisioner: Provisioner) -> None:
        self._home = home
        self._redactor = redactor
        self._worktrees = worktrees
        self._provisioner = provisioner

    @asynccontextmanager
    async def checkout(self, agent_id: str, resolved: ResolvedSpec, commit: str) -> AsyncIterator[Checkout]:
        async def run(command: str, folder: str, variables: Mapping[str, str]) -> Ran:
            env = await self._provisioner.environment(agent_id, resolved, top) | dict(variables)
            return await self._run(agent_id, resolved, command, os.path.join(top, folder), env)

        assert resolved.tree
        side_jobs, scratch_dir = self._worktrees.side_jobs, self._home.files(agent_id, None).merging
        worker = side_jobs.git_worker(agent_id, resolved)
        async with (
            side_jobs.awake(agent_id),
            self._worktrees.git.fresh_checkout(
                resolved.tree, scratch_dir, commit, resolved.host_environ, worker=worker
            ) as top,
        ):
            yield Checkout(resolved, run)

    async def in_workspace(self, agent_id: str, resolved: ResolvedSpec) -> Ran:
        """Runs the check where a turn would run it."""
        env = await self._provisioner.environment(agent_id, resolved)
        return await self._run(agent_id, resolved, resolved.spec.check or "", resolved.spec.dir or "", env)

    async def _run(
        self, agent_id: str, resolved: ResolvedSpec, command: str, directory: str, env: dict[str, str]
    ) -> Ran:
        job = shell_job(new_id("j"), new_id("merge"), env, command, directory, resolved.spec.check_timeout)
        try:
            result = await self._worktrees.side_jobs.run(agent_id, resolved, job)
        except WorkerGone:
            raise RoostError("unavailable", "the agent's worker ended during the check; try again") from None
        await self._redactor.learn_project(resolved)
        return Ran(result.ok, await masked_output(result, self._redactor, self._home.outputs(agent_id)))

    async def weakened(
        self, agent_id: str, resolved: ResolvedSpec, merge: "MergeBuilder", base: str, commit: str
    ) -> list[str]:
        """Returns the check's own files that a passing commit has changed, if it fails with the base's versions."""
        from roost.workspaces.weakening import find_baseline

        assert resolved.tree and resolved.spec.check
        check, subdir = resolved.spec.check, resolved.tree.subdir
        suspect = await find_baseline(merge.git, merge.copies, base, commit, check, subdir)
        if not suspect:
            return []
        for with_the_old_files in suspect.commits:
            async with self.checkout(agent_id, resolved, with_the_old_files) as checkout:
                if not await checkout.failure():
                    return []
        return suspect.files
