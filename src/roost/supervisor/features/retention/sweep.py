"""One pass of retention. Each agent is checked on its own, and once more in the commit that removes or erases it."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from roost.config.config import Config
from roost.config.retention import Pruned, Rules, Spared
from roost.core.errors import RoostError
from roost.home.agent import leftovers
from roost.home.layout import Home
from roost.store.ledger import Ledger
from roost.store.queries import Queries
from roost.store.retention import Aging
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.features.callers.paths import copies_in
from roost.supervisor.features.retention.liveness import Liveness
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.trash import Trash
from roost.supervisor.work.only_copies import OnlyCopies
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers

_Check = Callable[[Queries], AgentRow]  # raises a conflict unless the agent may go

_COPY_GRACE_S = 3600  # a copy is made before the agent that has it is committed
_FOLD_BATCH = 50


class Sweep:
    """Applies the retention rules to the home once."""

    def __init__(
        self,
        home: Home,
        store: Store,
        config: Config,
        agents: Agents,
        trash: Trash,
        workers: Workers,
        worktrees: Worktrees,
        only_copies: OnlyCopies,
        rules: Rules,
        dry_run: bool,
    ) -> None:
        self._home = home
        self._store = store
        self._agents = agents
        self._trash = trash
        self._worktrees = worktrees
        self._only_copies = only_copies
        self._rules = rules
        self._liveness = Liveness(home, config, workers)
        self._began = time.time()
        self._result = Pruned(dry_run)
        self._gone: set[str] = set()
        self._spared: dict[str, Spared] = {}

    async def run(self) -> Pruned:
        """Apply each rule. The trash comes first, so that no agent is removed and erased in one pass."""
        rules = self._rules
        if rules.trash is not None:
            await self._for_each_expired(rules.trash, self._erase, in_trash=True)
            await self._delete_copies(self._began - max(rules.trash, _COPY_GRACE_S))
            await self._fold_ledger()
        if rules.outputs is not None:
            await self._delete_outputs(self._began - rules.outputs)
        if rules.agents is not None:
            await self._for_each_expired(rules.agents, self._remove, in_trash=False)
        self._result.spared = list(self._spared.values())[::-1]
        return self._result

    async def _for_each_expired(
        self, age: float, act: Callable[[AgentRow, _Check], Awaitable[None]], *, in_trash: bool
    ) -> None:
        before = self._began - age
        for agent_id, name, is_in_trash in await self._store.read(lambda db: Aging(db).quiet_since(before)):
            if is_in_trash == in_trash:
                with self._sparing(agent_id, name):
                    check = partial(self._check_expired, agent_id=agent_id, before=before)
                    await self._check_no_work(agent := await self._store.read(check))
                    await act(agent, check)
                    self._gone.add(agent_id)

    @contextlib.contextmanager
    def _sparing(self, agent_id: str, name: str) -> Iterator[None]:
        """Spare the agent if anything fails, as when its repository has been moved, and record why."""
        try:
            yield
        except RoostError as error:
            if error.code in ("disk_full", "damaged_database"):
                raise
            self._spared[agent_id] = Spared(name, error.message)

    def _check_expired(self, db: Queries, agent_id: str, before: float, *, is_leaving: bool = True) -> AgentRow:
        if not (Aging(db).is_quiet_since(before, agent_id) and (agent := db.agent(agent_id))):
            raise RoostError("conflict", "it has just been used")
        # In a real pass the database knows who has left, and who has come back since.
        gone = self._gone if self._result.dry_run else ()
        if why := self._liveness.why_unfinished(db, agent) or (
            is_leaving and self._liveness.why_needed(db, agent, gone)
        ):
            raise RoostError("conflict", why)
        return agent

    async def _check_no_work(self, agent: AgentRow) -> None:
        """Refuse an agent with unmerged work or an only copy. It saves nothing, so a dry run changes nothing."""
        if found := await self._only_copies.known(agent):
            raise RoostError("conflict", f"erasing would take {' and '.join(found)}")
        if not ((tree := agent.resolved.tree) and agent.work):
            return
        # Looking into a private clone takes its worker, so that is left until it is to be erased.
        may_look = not tree.private and await asyncio.to_thread(os.path.lexists, tree.path)
        has_work = bool(agent.work.files)
        if not has_work and may_look:
            has_work = bool((await self._worktrees.diff(agent, patch=False, against=agent.work.commit)).files)
        if has_work:
            raise RoostError("conflict", f"its work on {tree.branch} has not been merged")

    async def _remove(self, agent: AgentRow, check: _Check) -> None:
        if not self._result.dry_run:
            await self._agents.remove(lambda db: [check(db)])
        self._result.trashed.append(agent.name)

    async def _erase(self, agent: AgentRow, check: _Check) -> None:
        if not self._result.dry_run:
            await self._only_copies.check_none(agent)
            await self._trash.purge(agent.id, check=check)
        self._result.erased.append(agent.name)

    async def _delete_outputs(self, before: float) -> None:
        for agent_id, name, _ in await self._store.read(lambda db: Aging(db).quiet_since(before)):
            old = await asyncio.to_thread(leftovers.old_outputs, self._home.files(agent_id, None), before)
            if old and agent_id not in self._gone:
                with self._sparing(agent_id, name):
                    await self._store.read(
                        partial(self._check_expired, agent_id=agent_id, before=before, is_leaving=False)
                    )
                    await self._delete(old, before)

    async def _delete_copies(self, before: float) -> None:
        directory = copies_in(self._home)
        if not await asyncio.to_thread(os.path.isdir, directory):
            return
        mark = f"/{os.path.basename(directory)}/"
        specs = await self._store.read(lambda db: Aging(db).setups_with(mark))
        in_use = {folder for resolved in specs for folder in re.findall(rf"{mark}(\w+)(?=/)", resolved)}
        old = await asyncio.to_thread(leftovers.old_copies, directory, before, in_use)
        await self._delete(old, before)
        if self._result.dry_run:
            return
        for path in old:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.rmdir, os.path.dirname(path))

    async def _delete(self, paths: list[str], before: float) -> None:
        sizes = await asyncio.to_thread(leftovers.delete, paths, before, dry_run=self._result.dry_run)
        self._result.files += len(sizes)
        self._result.bytes += sum(sizes)

    async def _fold_ledger(self) -> None:
        erased = [] if self._result.dry_run else await self._store.read(lambda db: Ledger(db).erased())
        while erased:
            some, erased = erased[:_FOLD_BATCH], erased[_FOLD_BATCH:]
            await self._store.write(lambda db: Ledger(db).fold(some))  # noqa: B023
