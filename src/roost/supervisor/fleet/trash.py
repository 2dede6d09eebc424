"""The trash: listing, restoring and erasing the agents that have been removed."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Protocol

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.names import check_name
from roost.core.views import AgentInfo, Emptied, Spared, Trashed
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.races import keep_winner
from roost.store.retention import Aging
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.fleet.agents import SAVE_WAIT_S, Agents
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.log import lookup, races
from roost.supervisor.log.due import DueWork
from roost.supervisor.specs.templates import Templates
from roost.supervisor.work.only_copies import OnlyCopies
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.background import Background

log = logging.getLogger(__name__)


class Copies(Protocol):
    """Holds copies of agents' events, outside the log."""

    async def erase(self, agent_id: str) -> None:
        """Drop an agent's. Their traces go soon, even after a crash."""

    async def scrub(self) -> None:
        """Remove the traces now. That takes as long for one agent as for many."""


class Trash:
    """Holds removed agents until they are restored or erased. `Agents.remove` puts them there."""

    def __init__(
        self,
        home: Home,
        store: Store,
        templates: Templates,
        workers: Workers,
        statuses: Statuses,
        agents: Agents,
        worktrees: Worktrees,
        provisioner: Provisioner,
        due: DueWork,
        only_copies: OnlyCopies,
        copies: Copies,
    ) -> None:
        self._copies = copies
        self._home = home
        self._store = store
        self._templates = templates
        self._workers = workers
        self._statuses = statuses
        self._agents = agents
        self._worktrees = worktrees
        self._provisioner = provisioner
        self._due = due
        self._only_copies = only_copies
        self._lock = asyncio.Lock()  # or an agent could be restored while its volume is being erased
        self._background = Background()

    async def resume(self) -> None:
        """Finish what a crash or an outage interrupted: saving a removed agent's volume, or erasing an agent."""

        async def release_volumes() -> None:
            for problem in (await self._provisioner.release(removed)).values():
                log.warning("%s", problem)

        removed, erasing = await self._store.read(lambda db: (db.removed_from_pods(), Aging(db).being_erased()))
        for agent_id in erasing:
            self._background.start(self._finish_erasing(agent_id, scrub=True))
        if removed:
            self._background.start(release_volumes())

    async def close(self) -> None:
        await self._background.cancel()

    async def listing(self) -> list[Trashed]:
        agents = await self._store.read(Queries.trash)
        return [_trashed(agent, await self._only_copies.known(agent)) for agent in agents]

    async def empty(self) -> Emptied:
        """Erase all but the agents with an only copy. Newest first: one may work in an older one's directory."""
        emptied = Emptied([], [])
        for agent in reversed(await self._store.read(Queries.trash)):
            try:
                await self._due.finished([agent.id])
                await self._only_copies.check_none(await self._store.read(partial(_in_trash, which=agent.id)))
            except RoostError as error:
                emptied.spared.append(Spared(agent.name, error.message))
            else:
                emptied.erased.append(await self.purge(agent.id, scrub=False))
        await self.scrub()
        return emptied

    async def restore(self, which: str, name: str | None) -> AgentInfo:
        if name is not None:
            check_name(name)

        def restore(db: Transaction) -> AgentRecords:
            agent = _in_trash(db, which)
            lookup.check_free(db, name or agent.name, "restore this one under another name, with --name")
            db.emit(Subject(agent.id, name or agent.name), e.AgentRestored(name or agent.name))
            if agent.resolved.tree:
                db.emit(lookup.agent(db, name or agent.name), e.SaveDue())
            return AgentRecords.of_id(db, agent.id)

        async with self._lock:
            records = await self._store.write(restore)
        await self._due.finished([records.agent.id], SAVE_WAIT_S)
        if records.agent.kind_traits.has_main and not records.agent.exited:  # or it would seem idle
            return (await self._agents.start_programs([records]))[0]
        return self._statuses.info(records)

    async def purge(
        self, which: str, check: Callable[[Queries], object] = lambda _: None, *, scrub: bool = True
    ) -> Trashed:
        """Erase an agent from the trash, with its files in the home. A directory that a user supplied stays.

        `check` may refuse, in the commit after which there is no way back. To erase many, leave `scrub` for the end.
        """

        def erasable(db: Queries, which: str) -> AgentRow:
            agent = _in_trash(db, which)
            check(db)
            if users := db.users_of(self._home.agent_dir(agent.id), besides=agent.id):
                raise RoostError("conflict", f"{users[0].name} works in the directory of {agent.name}; remove it first")
            if awaited := db.awaited_work(agent.id):
                names = ", ".join(message.agent for message in db.dependants(awaited[0].id))
                problem = f"{names} has yet to start from the work of {agent.name}"
                raise RoostError("conflict", f"{problem}; wait, or cancel it")
            return agent

        def begin(db: Transaction) -> None:
            now = erasable(db, agent.id)
            if races.has_won(db, now.id):
                keep_winner(db, now)
            Aging(db).begin_erasing(now.id)

        async with self._lock, contextlib.AsyncExitStack() as stack:
            agent = await self._store.read(lambda db: _in_trash(db, which))
            await self._due.finished([agent.id], SAVE_WAIT_S)
            agent = await self._store.read(lambda db: erasable(db, which))
            only_copies = await self._only_copies.known(agent)
            # A save that is under way would claim a new volume.
            await stack.enter_async_context(self._provisioner.storage_of(agent.resolved).locked(agent.id))
            try:
                await self._workers.release_volume(agent.id)
            except RoostError as error:
                fix = f"If that cluster is gone for good, delete {self._home.volumes}/{agent.id}.json"
                raise RoostError(error.code, f"{agent.name} stays, with its volume: {error}. {fix}") from None
            await self._store.write(begin)
        finishing = self._background.start(self._finish_erasing(agent.id, scrub=scrub))
        await asyncio.shield(finishing)  # even if the caller leaves
        if await asyncio.to_thread(os.path.lexists, directory := self._home.agent_dir(agent.id)):
            raise RoostError("unavailable", f"cannot delete {directory}; the agent is erased, so delete that by hand")
        return _trashed(agent, only_copies)

    async def scrub(self) -> None:
        """Remove the last traces of the agents that have been erased."""
        await self._copies.scrub()

    async def _finish_erasing(self, agent_id: str, *, scrub: bool) -> None:
        """Delete an agent's files and rows. Its own row goes last, so that this resumes after a crash."""
        if agent := await self._store.read(lambda db: db.agent(agent_id)):
            await self._worktrees.erase(agent)
            await self._copies.erase(agent_id)
            if scrub:
                await self.scrub()
            while await self._store.write(lambda db: Aging(db).erase_more(agent_id)):
                pass
            await self._templates.release(agent.resolved)


def _in_trash(db: Queries, which: str) -> AgentRow:
    if agent := db.in_trash(which):
        return agent
    raise RoostError("not_found", f"there is no {which[:80]!r} in the trash; `roost trash` lists what is")


def _trashed(agent: AgentRow, only_copies: list[str]) -> Trashed:
    tree = agent.resolved.tree if agent.work and agent.work.files else None
    branch = tree.branch if tree else None
    return Trashed(agent.id, agent.name, agent.resolved.spec.dir, agent.removed_at or 0.0, branch, only_copies)
