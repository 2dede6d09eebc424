"""One pass over the home. Each agent is judged on its own, and once more in the commit that removes or erases it."""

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
from roost.supervisor.work.only_copies import OnlyCopies
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers

Judge = Callable[[Queries], AgentRow]  # raises a conflict unless the agent may go

_COPY_GRACE_S = 3600  # a copy is made before the agent that has it is committed
_FOLDED_AT_ONCE = 50


class Sweep:
    def __init__(
        self,
        home: Home,
        store: Store,
        config: Config,
        agents: Agents,
        workers: Workers,
        worktrees: Worktrees,
        only_copies: OnlyCopies,
        rules: Rules,
        dry_run: bool,
    ) -> None:
        self._home = home
        self._store = store
        self._agents = agents
        self._worktrees = worktrees
        self._only_copies = only_copies
        self._rules = rules
        self._liveness = Liveness(home, config, workers)
        self._began = time.time()
        self._done = Pruned(dry_run)
        self._gone: set[str] = set()
        self._spared: dict[str, Spared] = {}

    async def run(self) -> Pruned:
        """The trash comes first, so that no agent is removed and erased in one pass."""
        rules = self._rules
        if rules.trash is not None:
            await self._each(rules.trash, self._erase, in_trash=True)
            await self._delete_copies(self._began - max(rules.trash, _COPY_GRACE_S))
            await self._fold_ledger()
        if rules.outputs is not None:
            await self._delete_outputs(self._began - rules.outputs)
        if rules.agents is not None:
            await self._each(rules.agents, self._remove, in_trash=False)
        self._done.spared = list(self._spared.values())[::-1]
        return self._done

    async def _each(self, age: float, act: Callable[[AgentRow, Judge], Awaitable[None]], *, in_trash: bool) -> None:
        before = self._began - age
        for agent_id, name, is_in_trash in await self._store.read(lambda db: Aging(db).quiet_since(before)):
            if is_in_trash == in_trash:
                with self._sparing(agent_id, name):
                    judge = partial(self._judge, agent_id=agent_id, before=before)
                    await self._check_no_work(agent := await self._store.read(judge))
                    await act(agent, judge)
                    self._gone.add(agent_id)

    @contextlib.contextmanager
    def _sparing(self, agent_id: str, name: str) -> Iterator[None]:
        """In any doubt, such as a repository that has been moved, the agent stays."""
        try:
            yield
        except RoostError as error:
            if error.code in ("disk_full", "damaged_database"):
                raise
            self._spared[agent_id] = Spared(name, error.message)

    def _judge(self, db: Queries, agent_id: str, before: float, *, is_leaving: bool = True) -> AgentRow:
        if not (Aging(db).is_quiet_since(before, agent_id) and (agent := db.agent(agent_id))):
            raise RoostError("conflict", "it has just been used")
        # In a real pass the database knows who has left, and who has come back since.
        gone = self._gone if self._done.dry_run else ()
        if why := self._liveness.of(db, agent) or (is_leaving and self._liveness.need_for(db, agent, gone)):
            raise RoostError("conflict", why)
        return agent

    async def _check_no_work(self, agent: AgentRow) -> None:
        """It saves nothing, so that a dry run changes nothing."""
        if found := await self._only_copies.known(agent):
            raise RoostError("conflict", f"erasing would take {' and '.join(found)}")
        if not ((tree := agent.resolved.tree) and agent.work):
            return
        # Looking into a private clone takes its worker, so that is left until it is to be erased.
        may_look = not tree.private and await asyncio.to_thread(os.path.lexists, tree.path)
        if agent.work.files or (
            may_look and (await self._worktrees.diff(agent, patch=False, against=agent.work.commit)).files
        ):
            raise RoostError("conflict", f"its work on {tree.branch} has not been merged")

    async def _remove(self, agent: AgentRow, judge: Judge) -> None:
        if not self._done.dry_run:
            await self._agents.remove(lambda db: [judge(db)])
        self._done.trashed.append(agent.name)

    async def _erase(self, agent: AgentRow, judge: Judge) -> None:
        if not self._done.dry_run:
            await self._only_copies.check_none(agent)
            await self._agents.purge(agent.id, check=judge)
        self._done.erased.append(agent.name)

    async def _delete_outputs(self, before: float) -> None:
        for agent_id, name, _ in await self._store.read(lambda db: Aging(db).quiet_since(before)):
            old = await asyncio.to_thread(leftovers.old_outputs, self._home.files(agent_id, None), before)
            if old and agent_id not in self._gone:
                with self._sparing(agent_id, name):
                    await self._store.read(partial(self._judge, agent_id=agent_id, before=before, is_leaving=False))
                    await self._delete(old, before)

    async def _delete_copies(self, before: float) -> None:
        directory = copies_in(self._home)
        if not await asyncio.to_thread(os.path.isdir, directory):
            return
        mark = f"/{os.path.basename(directory)}/"
        setups = await self._store.read(lambda db: Aging(db).setups_with(mark))
        in_use = {folder for resolved in setups for folder in re.findall(rf"{mark}(\w+)(?=/)", resolved)}
        await self._delete(old := await asyncio.to_thread(leftovers.old_copies, directory, before, in_use), before)
        for path in () if self._done.dry_run else old:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.rmdir, os.path.dirname(path))

    async def _delete(self, paths: list[str], before: float) -> None:
        sizes = await asyncio.to_thread(leftovers.delete, paths, before, dry_run=self._done.dry_run)
        self._done.files += len(sizes)
        self._done.bytes += sum(sizes)

    async def _fold_ledger(self) -> None:
        erased = [] if self._done.dry_run else await self._store.read(lambda db: Ledger(db).erased())
        while erased:
            some, erased = erased[:_FOLDED_AT_ONCE], erased[_FOLDED_AT_ONCE:]
            await self._store.write(lambda db: Ledger(db).fold(some))  # noqa: B023
