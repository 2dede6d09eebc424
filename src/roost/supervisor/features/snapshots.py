"""Saves an agent as one archive, and restores it. `roost.archives` does the work, and is imported on first use."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from roost.core import events as e
from roost.core.environ import Environ, for_commands
from roost.core.errors import RoostError
from roost.core.names import check_name, new_id
from roost.core.views import Restored, Snapshot
from roost.credentials.redactor import Redactor
from roost.home.layout import Home, file_error
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.log import lookup
from roost.supervisor.specs.blueprints import Blueprints
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.work.worktrees import Worktrees
from roost.system.background import to_the_end

if TYPE_CHECKING:
    from roost.archives.format import Manifest

_NAME_TAKEN = "restore this one under another name, with --name"


class Snapshots:
    """Writes and restores the snapshots of agents."""

    def __init__(
        self,
        home: Home,
        store: Store,
        environments: ClientEnvironments,
        resolver: SpecResolver,
        redactor: Redactor,
        worktrees: Worktrees,
        statuses: Statuses,
        blueprints: Blueprints,
    ) -> None:
        self._home = home
        self._store = store
        self._environments = environments
        self._resolver = resolver
        self._redactor = redactor
        self._worktrees = worktrees
        self._statuses = statuses
        self._blueprints = blueprints

    async def write(self, name: str, file: str) -> Snapshot:
        from roost.archives.masking import Masker
        from roost.archives.saving import Saving

        async def gather() -> str | None:
            async with self._worktrees.side_jobs.awake(agent.id):
                await self._worktrees.copy_back(agent)
                await self._redactor.learn_project(agent.resolved)  # a volume may have brought more
                return await self._worktrees.committed_head(agent) if agent.resolved.tree else None

        agent = await self._store.read(lambda db: lookup.agent(db, name))
        for secret, why in self._redactor.locked.items():
            raise RoostError("conflict", f"the secret {secret} could not be kept out of the snapshot, because {why}")
        await self._redactor.learn_project(agent.resolved)
        try:
            async with self._worktrees.provisional(new_id("a")) as scratch:
                saving = Saving(self._home, self._store, agent, Masker(self._redactor.mask), scratch)
                return await saving.write(file, gather)
        except OSError as error:
            raise file_error(error, f"write {file}", "name another file") from None

    async def restore(
        self, file: str, name: str | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> Restored:
        from roost.archives.format import Damaged
        from roost.archives.unpacking import unpack

        given = {field: value for field, value in fields.items() if value is not None}
        try:
            async with self._worktrees.provisional(new_id("a")) as unpacked:
                manifest = await to_the_end(asyncio.to_thread(unpack, file, unpacked))
                check_name(chosen := manifest.name if name is None else name)
                await self._store.read(lambda db: lookup.check_free(db, chosen, _NAME_TAKEN))
                return await to_the_end(self._create_agent(chosen, manifest, unpacked, given, environ))
        except Damaged as error:
            raise RoostError("invalid_input", f"{file} is refused: {error}; take the snapshot again") from None
        except OSError as error:
            raise file_error(error, f"restore {file}", "nothing was restored") from None

    async def _create_agent(
        self, name: str, manifest: "Manifest", unpacked: str, given: dict[str, Any], environ: Environ | None
    ) -> Restored:
        from roost.archives import format, restoring
        from roost.archives.history import Replayer
        from roost.archives.masking import Masker
        from roost.workspaces import portable

        def commit(db: Transaction) -> tuple[AgentRecords, dict[str, list[str]]]:
            lookup.check_free(db, name, _NAME_TAKEN)
            db.emit(agent := Subject(new.id, name), e.AgentCreated(resolved))
            replayer = Replayer(agent, home.outputs(new.id), Masker(self._redactor.mask))
            replayer.replay(db, f"{unpacked}/{format.EVENTS}")
            db.emit(agent, e.AgentStopped())
            for schedule in db.schedules(new.id):  # which also has the timer look at it
                db.emit(schedule, e.ScheduleMoved(schedule.id, schedule.next_run, schedule.paused))
            return AgentRecords.read(db, lookup.agent(db, name)), restoring.pending(db, new.id)

        home, notes = self._home, list(manifest.notes)
        fields, named = await asyncio.to_thread(restoring.fields_for, manifest, given, notes)
        await self._import_git_history(name, manifest, unpacked, fields, environ)
        async with contextlib.AsyncExitStack() as stack:
            if places := restoring.blueprint_folders(manifest, unpacked):
                fields["blueprint"] = await stack.enter_async_context(self._blueprints.brought(places, notes))
            new = await stack.enter_async_context(self._worktrees.draft(name, fields, environ))
            if not new.resolved.tree:  # a pending worktree cleans up after itself
                await stack.enter_async_context(self._worktrees.provisional(new.id))
            tree = new.resolved.tree
            encrypted = await portable.encrypted_files(tree, tree.base, new.resolved.host_environ) if tree else []
            resolved = await asyncio.to_thread(
                restoring.move_in, home, new.id, new.resolved, manifest, unpacked, encrypted
            )
            # Naming mcp_config has the variables of its servers granted, now that they are there.
            if not resolved.spec.kind_traits.runs_in_worker:
                named = {"mcp_config": resolved.spec.mcp_config} | restoring.located(named, home.agent_dir(new.id))
            resolved = await self._resolver.changed(new.id, resolved, named, environ)
            resolved = restoring.as_it_was_given(resolved, manifest, given)
            would_run, granted = await asyncio.to_thread(restoring.prospects, home, new.id, resolved)
            records, pending = await self._store.write(commit)
        return Restored(
            agent=self._statuses.info(records),
            would_run={kind: texts for kind, texts in (would_run | pending).items() if texts},
            granted={kind: texts for kind, texts in granted.items() if texts},
            notes=[*notes, *new.warnings],
        )

    async def _import_git_history(
        self, name: str, manifest: "Manifest", unpacked: str, fields: dict[str, Any], environ: Environ | None
    ) -> None:
        """Import a snapshot's git history: into the user's repository, or into a new one in the workspace."""
        from roost.archives import format
        from roost.workspaces import portable

        bundle, workspace = f"{unpacked}/{format.BUNDLE}", f"{unpacked}/{format.WORKSPACE}"
        for_git, head = for_commands(environ or self._environments.default), manifest.head
        if "dir" in fields:
            if not (head and fields["worktree"] and isinstance(fields["dir"], str)):
                why = "it is restored there as a worktree, which takes a snapshot with git history"
                raise RoostError("invalid_input", f"dir: {why}; leave out --dir for a workspace of its own")
            await portable.bring_into(fields["dir"], bundle, head, manifest.base or head, for_git)
            fields["base"] = head
        elif head:
            await asyncio.to_thread(os.makedirs, workspace, exist_ok=True)
            await portable.adopt(workspace, bundle, head, f"roost/{name}", for_git)
