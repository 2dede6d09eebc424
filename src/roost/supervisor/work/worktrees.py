"""Agents' worktrees: made before the agent is committed, undone if it never is, and released when it is erased."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from roost.config.repo_config import FILE_NAME
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import fields_where
from roost.core.trees import Diff, Tree
from roost.home.isolation.exposure import check_unexposed
from roost.home.isolation.mounts import check_showable
from roost.home.layout import Home, file_error
from roost.home.ownership import agents_in
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.turns import TurnRows
from roost.supervisor.specs.defaults import A_PERSON, Origin
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.work.ports import WorktreePorts
from roost.supervisor.workers.jobs import SideJobs
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.background import to_the_end

if TYPE_CHECKING:
    from roost.workspaces.checkpoints.site import AgentSite, Stores
    from roost.workspaces.merging import MergeBuilder
    from roost.workspaces.transfer import GitWorker
    from roost.workspaces.workspaces import Workspaces

log = logging.getLogger(__name__)


class PendingWorktree(NamedTuple):
    """A new agent whose files are ready, and which has yet to be committed to the store."""

    id: str
    resolved: ResolvedSpec
    warnings: tuple[str, ...] = ()


class Worktrees:
    """Runs git for agents: on the host, or in the agent's worker if it is isolated."""

    def __init__(
        self,
        home: Home,
        store: Store,
        environments: ClientEnvironments,
        resolver: SpecResolver,
        workers: Workers,
        provisioner: Provisioner,
    ) -> None:
        self.side_jobs = SideJobs(home, store, workers, provisioner)
        self._home = home
        self._store = store
        self._environments = environments
        self._resolver = resolver
        self._provisioner = provisioner
        self._ports = WorktreePorts()

    @cached_property
    def git(self) -> "Workspaces":
        from roost.workspaces.workspaces import Workspaces

        return Workspaces()

    @cached_property
    def checkpoints(self) -> "Stores":
        return self.git.checkpoints(self._home.checkpoints)

    async def site(
        self, agent_id: str, resolved: ResolvedSpec, root: str | None = None, *, is_new: bool = False
    ) -> "AgentSite":
        """Returns the means to save and restore an agent's files. `root` is that of the checkpoints to work with.

        The host itself may handle the files of an isolated agent that `is_new`, and so has yet to run.
        """
        from roost.workspaces.checkpoints.site import AgentSite
        from roost.workspaces.requests import Site

        tree, directory, has_repository = resolved.tree, resolved.spec.dir or "", True
        worker = None if is_new else self.side_jobs.git_worker(agent_id, resolved)
        if tree or resolved.spec.isolated:
            top = tree.path if tree else resolved.root or directory
        elif holds(own := self._home.files(agent_id, None).workspace, root or directory):
            top = root or own
        else:
            try:
                await self.check_trusted(root or directory)
                top = root or await self.git.top_of(directory, self._home.path, resolved.host_environ)
            except RoostError:
                top, has_repository = root or directory, False
        if top == self._home.path:
            raise RoostError("invalid_input", f"{top} is Roost's own home; give the agent another directory")
        if root not in (None, top):
            raise RoostError("conflict", f"it no longer works in {root}")
        site = Site(top, directory, tree, self._home.path, has_repository)
        return AgentSite(self.checkpoints, agent_id, site, resolved.host_environ, worker)

    @contextlib.asynccontextmanager
    async def draft(
        self, name: str, fields: Mapping[str, Any], environ: Environ | None, origin: Origin = A_PERSON
    ) -> AsyncIterator[PendingWorktree]:
        """Resolves a new agent's spec and makes its files. They are deleted unless the block commits the agent."""
        agent_id = new_id("a")
        resolved = await self._resolver.new(agent_id, fields, environ, origin)
        spec = resolved.spec
        assert spec.dir
        must_move = not spec.runtime_traits.shares_disk and spec.dir != self._home.files(agent_id, None).workspace
        is_the_users = spec.dir != self._home.files(agent_id, spec.data_dir).workspace
        # A pod cannot work in place. A clone is the next best thing, since its commits can come back.
        wanted = spec.worktree or (must_move and is_the_users and fields.get("worktree") is not False)
        if wanted:
            await self.check_trusted(spec.dir)
        in_a_worktree = spec.worktree is True or (
            wanted and await self.git.in_repository(spec.dir, resolved.host_environ)
        )
        if not in_a_worktree:
            for field in fields_where(needs="worktree"):
                if fields.get(field):
                    raise RoostError("invalid_input", f"{field} is for a worktree; add --worktree, in a git repository")
            resolved = replace(resolved, spec=replace(spec, worktree=False))
        if not (in_a_worktree or must_move):
            await self._resolver.check_isolation(agent_id, resolved)
            yield PendingWorktree(agent_id, resolved)
            return
        try:
            await asyncio.to_thread(self._mark_pending, agent_id)
        except OSError as error:
            raise file_error(error, "make a worktree", "run `roost doctor`") from None
        try:
            if in_a_worktree:
                pending = await self._with_worktree(agent_id, name, resolved, origin)
            else:
                pending = await self._with_a_copy(agent_id, resolved)
            await self._resolver.check_isolation(agent_id, pending.resolved)
            yield pending
        finally:
            await self._clean_up_pending(agent_id, resolved.host_environ)

    @contextlib.asynccontextmanager
    async def provisional(self, agent_id: str) -> AsyncIterator[str]:
        """Makes an agent's directory, which stays only if the block commits the agent."""
        try:
            await to_the_end(asyncio.to_thread(self._mark_pending, agent_id))
            await to_the_end(asyncio.to_thread(os.makedirs, self._home.agent_dir(agent_id), exist_ok=True))
            yield self._home.agent_dir(agent_id)
        finally:
            await to_the_end(self._clean_up_pending(agent_id, self._environments.default))

    async def sweep(self) -> None:
        """Deletes the worktrees of agents that a crash kept from being committed."""
        for agent_id in await asyncio.to_thread(agents_in, self._home.run, ".draft-agent"):
            await self._clean_up_pending(agent_id, self._environments.default)

    async def erase(self, agent: AgentRow) -> None:
        """Deletes the agent's directory, read-only folders included, and releases its worktree and checkpoints."""
        own = agent.resolved.tree.path if agent.resolved.tree else agent.resolved.spec.dir or ""
        for root in {own, *await self._store.read(lambda db: TurnRows(db).roots(agent.id))}:
            await self.checkpoints.release(root, agent.resolved.host_environ, agent.id)
        if agent.resolved.tree:
            await self.git.release(agent.resolved.tree, agent.resolved.host_environ)
        await self.git.delete(self._home.agent_dir(agent.id))

    async def diff(self, agent: AgentRow, *, patch: bool, against: str | None = None) -> Diff:
        """Returns the diff of the agent's files as they are now, saved or not."""
        resolved, worker = agent.resolved, self.side_jobs.git_worker(agent.id, agent.resolved)
        if not (worker or resolved.tree):
            await self.check_trusted(resolved.spec.dir or "")
        where = resolved.tree or resolved.spec.dir or ""
        return await self.git.diff(where, resolved.host_environ, patch=patch, against=against, worker=worker)

    async def save(self, agent: AgentRow, message: str) -> str:
        tree, environ, worker = self._site_of(agent)
        return await self.git.save(tree, message, environ, worker=worker)

    async def prepare(self, agent_id: str, resolved: ResolvedSpec, *, for_setup: bool = False) -> None:
        if resolved.tree:
            worker = self.side_jobs.git_worker(agent_id, resolved)
            await self.git.prepare(resolved.tree, resolved.host_environ, for_setup=for_setup, worker=worker)

    async def take_in(self, agent: AgentRow, commit: str, *, leave_conflicts: bool) -> list[str]:
        tree, environ, worker = self._site_of(agent)
        return await self.git.take_in(tree, commit, environ, leave_conflicts=leave_conflicts, worker=worker)

    async def preview(self, agent: AgentRow, into: str | None = None) -> "MergeBuilder":
        tree, environ, worker = self._site_of(agent)
        return await self.git.preview(tree, environ, into=into, worker=worker)

    def merging(self, agent: AgentRow, into: str | None) -> AbstractAsyncContextManager["MergeBuilder"]:
        tree, environ, worker = self._site_of(agent)
        return self.git.merging(tree, environ, into=into, worker=worker)

    async def committed_head(self, agent: AgentRow) -> str:
        """Returns the commit that the agent is on, fetched into the user's repository. Its files are left alone."""
        tree, environ, worker = self._site_of(agent)
        return await self.git.head(tree, environ, worker=worker)

    async def copy_back(self, agent: AgentRow) -> None:
        """Updates this machine's copy of the agent's files, and of the ancestor's whose workspace it uses."""
        if agent.resolved.spec.runtime_traits.shares_disk:
            return
        for agent_id in {agent.id, self._owner_of(agent.resolved.root or "") or agent.id}:
            holder = await self._store.read(partial(Queries.agent, agent_id=agent_id))
            if holder and not holder.resolved.spec.runtime_traits.shares_disk:
                async with self.side_jobs.awake(agent_id):
                    await self._provisioner.storage_of(holder.resolved).pull(holder)

    def _site_of(self, agent: AgentRow) -> tuple[Tree, Mapping[str, str], "GitWorker | None"]:
        resolved = agent.resolved
        assert resolved.tree
        return resolved.tree, resolved.host_environ, self.side_jobs.git_worker(agent.id, resolved)

    async def check_trusted(self, directory: str) -> None:
        """Refuses a directory in which git on the host would use configuration that an isolated agent wrote."""
        owner = self._owner_of(directory)
        if owner and (agent := await self._store.read(lambda db: db.agent(owner))) and agent.resolved.spec.isolated:
            fix = "use your own checkout, with --after to start from its work"
            raise RoostError("invalid_input", f"git is not run in the files of the isolated agent {agent.name}; {fix}")
        await asyncio.to_thread(check_unexposed, self._home, directory)

    def _owner_of(self, path: str) -> str | None:
        """Returns the id of the agent whose directory in the home contains the path."""
        inside = path.removeprefix(self._home.agent_dir(""))
        return inside.partition("/")[0] if inside != path else None

    async def _with_worktree(self, agent_id: str, name: str, resolved: ResolvedSpec, origin: Origin) -> PendingWorktree:
        spec = resolved.spec
        tree, warnings = await self.git.create(
            spec.dir or "",
            self._home.files(agent_id, None).worktree,
            branch=spec.branch or f"roost/{name}",
            unique=not spec.branch,
            base=spec.base,
            copy=spec.copy,
            private=spec.isolated,
            environ=resolved.host_environ,
            unneeded=(FILE_NAME, origin.file or FILE_NAME),
        )
        tree = replace(tree, port=await self._store.read(self._ports.take))
        if not spec.worktree:
            warnings.insert(0, f"a pod cannot work in {spec.dir}, so it has a clone; `roost merge` takes its work")
        spec = replace(spec, worktree=True, dir=str(Path(tree.path, tree.subdir)))
        return PendingWorktree(
            agent_id,
            replace(resolved, spec=spec, tree=tree, root=tree.path if spec.isolated else None),
            tuple(warnings),
        )

    async def _with_a_copy(self, agent_id: str, resolved: ResolvedSpec) -> PendingWorktree:
        from roost.home.isolation.volumes import copy_in
        from roost.workspaces.git import explained

        source, workspace = resolved.spec.dir or "", self._home.files(agent_id, None).workspace

        def copy() -> bool:
            os.makedirs(self._home.agent_dir(agent_id), exist_ok=True)
            if not os.path.isdir(source):  # it would have been made in its data directory
                os.mkdir(workspace)
                return False
            check_showable(self._home, resolved, source)
            copy_in(source, workspace)
            return True

        with explained():
            copied = await to_the_end(asyncio.to_thread(copy))
        notice = f"a pod cannot work in {source}, so it has a copy; `roost snapshot` gives you its files"
        resolved = replace(resolved, spec=replace(resolved.spec, dir=workspace), root=workspace)
        return PendingWorktree(agent_id, resolved, (notice,) if copied else ())

    async def _clean_up_pending(self, agent_id: str, environ: Environ) -> None:
        """Deletes a new agent's files if it was never committed, and in any case removes its marker."""
        try:
            if not await self._store.read(lambda db: db.agent(agent_id)):
                files = self._home.files(agent_id, None)
                await self.git.discard(files.worktree, environ)
                for root in (files.worktree, files.workspace):  # a fork has checkpoints from the start
                    await self.checkpoints.release(root, environ, agent_id)
                await self.git.delete(self._home.agent_dir(agent_id))
            await asyncio.to_thread(self._mark(agent_id).unlink, missing_ok=True)
        except (RoostError, OSError) as error:  # the mark stays, for the next start
            log.warning("the unused worktree of %s is still there: %s", agent_id, error)

    def _mark_pending(self, agent_id: str) -> None:
        self._mark(agent_id).touch()
        with contextlib.suppress(FileExistsError), open(f"{self._home.agents}/.gitignore", "x") as file:
            file.write("*\n")  # the home may be inside the repository

    def _mark(self, agent_id: str) -> Path:
        return Path(self._home.draft_mark(agent_id))
