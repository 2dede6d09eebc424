"""One pass of retention. Each agent is checked on its own, and once more in the commit that removes or erases it."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from itertools import chain

from roost.config.config import Config
from roost.config.retention import Rules
from roost.core.errors import RoostError
from roost.core.views import Pruned, Spared
from roost.home.agent import leftovers
from roost.home.layout import Home
from roost.store.ledger import Ledger
from roost.store.queries import Queries
from roost.store.retention import Aging
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.features.callers.paths import copies_in
from roost.supervisor.features.outbound.origins import channel_of
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.trash import Trash
from roost.supervisor.hosted.restarts import will_restart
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
            await self._trash.scrub()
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
            await self._trash.purge(agent.id, check=check, scrub=False)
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
        specs = await self._store.read(lambda db: Aging(db).specs_containing(mark))
        in_use = {folder for spec_json in specs for folder in re.findall(rf"{mark}(\w+)(?=/)", spec_json)}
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


class Liveness:
    """Decides whether an agent is finished: nothing of its own is open, and nothing else counts on it."""

    def __init__(self, home: Home, config: Config, workers: Workers) -> None:
        self._home = home
        self._config = config
        self._workers = workers

    def why_unfinished(self, db: Queries, agent: AgentRow) -> str | None:
        """Say why an agent is not finished, or return None."""
        return next(chain(self._own_reasons(db, agent), self._others_reasons(db, agent)), None)

    def why_needed(self, db: Queries, agent: AgentRow, gone: Collection[str]) -> str | None:
        """Say why a finished agent is still needed, or return None. The agents in `gone` count as removed."""
        # A child that is restored spends under the caps of its ancestors, so they outlast it in the trash.
        children = Aging(db).children(agent.id) if agent.removed_at else {c.id: c.name for c in db.children(agent.id)}
        users = db.users_of(self._home.agent_dir(agent.id), besides=agent.id)
        reasons = {user.id: f"{user.name} works in its directory" for user in users}
        reasons |= {child_id: f"its child {name} stays" for child_id, name in children.items()}
        return next((why for other_id, why in reasons.items() if other_id not in gone), None)

    def _own_reasons(self, db: Queries, agent: AgentRow) -> Iterator[str]:
        if any(not request.is_for_a_host for request in db.open_requests_of(agent.id)):
            yield "it waits for an answer"
        if db.count_open(agent.id):
            yield "it has an open message"
        if self._workers.may_be_up(agent.id):
            yield "its worker is up"
        if Aging(db).has_posts_waiting(agent.id):
            yield "a post about it has not been delivered"
        if agent.removed_at:
            return
        if db.schedules(agent.id):
            yield "it has a schedule"
        if will_restart(agent) or Aging(db).is_due_to_start(agent.id):
            yield "its program is to be started"
        if channel := channel_of(agent.name, self._config):
            yield f"it answers the channel {channel}"
        if not (agent.outcome or agent.exited):
            yield "it has had nothing to do yet"

    def _others_reasons(self, db: Queries, agent: AgentRow) -> Iterator[str]:
        if Aging(db).has_open_dependants(agent.id):
            yield "an open message comes after one of its own"
        if agent.parent_id and self._is_at_work(db, agent.parent_id):
            yield f"its parent {agent.parent} is at work"
        for child_id, name in Aging(db).children(agent.id).items():
            if self._is_at_work(db, child_id):
                yield f"its child {name} is at work"

    def _is_at_work(self, db: Queries, agent_id: str) -> bool:
        return bool(db.count_open(agent_id)) or self._workers.may_be_up(agent_id)
