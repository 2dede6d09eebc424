"""Rewinds agents. The plan is committed before any file changes, so after a crash it is carried out to its end."""

import asyncio
import contextlib
from collections.abc import Callable
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from roost.builtin.memory.scheduler import ConsolidationScheduler
from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.names import check_label
from roost.core.text import printable
from roost.core.views import Rewind
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.races import messages_after
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.turns import TurnRows
from roost.store.work import Due, WorkRows
from roost.supervisor.features.checkpoints import memory
from roost.supervisor.features.checkpoints.history import History
from roost.supervisor.features.checkpoints.rewind_plans import RewindPlanner, RewindRequest
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.log import dependencies, endings, lookup
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import IDLE, Workers

_RETRY_S = 5.0
_ACTIVITY = (e.MessageQueued, e.AgentChanged, e.AgentRemoved, e.MergeDue, e.RewindDue)


class Rewinds:
    """Takes requests to rewind, and carries out the rewinds that are due."""

    def __init__(
        self,
        home: Home,
        store: Store,
        redactor: Redactor,
        due: DueWork,
        workers: Workers,
        worktrees: Worktrees,
        saves: Saves,
        statuses: Statuses,
        consolidations: ConsolidationScheduler,
        planner: RewindPlanner,
    ) -> None:
        self._home = home
        self._store = store
        self._redactor = redactor
        self._due = due
        self._workers = workers
        self._worktrees = worktrees
        self._saves = saves
        self._statuses = statuses
        self._consolidations = consolidations
        self._planner = planner
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by agent

    async def rewind(self, name: str, request: RewindRequest) -> Rewind:
        """Returns once it is done. A request with the key of an earlier one gets that one's result."""
        check_label("key", request.key)
        agent = await self._store.read(lambda db: lookup.agent(db, name))
        async with self._locks.setdefault(agent.id, asyncio.Lock()):
            seq = await self._store.read(lambda db: _due_with_key(db, agent.id, request.key))
            seq = seq or await self._begin(agent, request)
            await self._due.finished([agent.id])
            return await self._store.read(lambda db: _result(db, agent.id, seq))

    async def carry_out(self, due: Due) -> Callable[[Transaction], object]:
        """Performs a rewind that is due. Its result is committed first, and what must follow that is done after."""
        agent, plan, ended = await self._store.read(
            lambda db: (db.agent(due.agent_id), db.data_at(due.seq, e.RewindDue), _ending(db, due.agent_id, due.seq))
        )
        if not agent:
            return lambda db: None
        async with self._worktrees.side_jobs.awake(agent.id):
            ended = ended or await self._apply(agent, plan, due.seq)
            if plan.restore and agent.resolved.tree:
                await self._save(agent)
        if plan.session and not ended.error:  # a message may have started its program with the old conversation
            await self._workers.stop(agent.id, IDLE)
        return lambda db: None

    async def _begin(self, agent: AgentRow, request: RewindRequest) -> int:
        def check(db: Queries) -> None:
            _check_at_rest(db, lookup.agent(db, agent.name))

        def read(db: Queries) -> tuple[History, AgentRecords]:
            check(db)
            return (history := History.read(db, agent.name)), AgentRecords.read(db, history.agent)

        def begin(db: Transaction) -> int:
            if db.data_since(agent.id, history.now, _ACTIVITY):
                raise RoostError("conflict", f"{agent.name} went on meanwhile, so nothing was rewound; try again")
            return db.emit(history.agent, plan).seq

        await self._store.read(check)  # so that one at work is refused at once
        await self._due.finished([agent.id])
        await self._consolidations.settle(agent.id)
        history, records = await self._store.read(read)
        if (info := self._statuses.info(records)).state == "working" and agent.kind_traits.has_screen:
            raise RoostError(
                "conflict", f"{info.name} is at work in its terminal; `roost wait {info.name}`, or stop it"
            )
        async with self._worktrees.side_jobs.awake(agent.id):
            plan = await self._planner.plan(history, request)
            return await self._store.write(begin)

    async def _apply(self, agent: AgentRow, plan: e.RewindDue, seq: int) -> e.RewindEnded:
        events: list[e.EventData] = []
        try:
            if plan.session:
                await self._workers.stop(agent.id, IDLE)
            warnings = await self._restore(agent, plan.restore) if plan.restore else []
        except RoostError as error:
            ended = e.RewindEnded(seq, code=error.code, error=await self._take_back(agent, plan, error))
        else:
            ended = e.RewindEnded(
                seq, plan.result["summary"], (*warnings, *await self._rewind_memory(agent, plan.rewound))
            )
            events += filter(None, (plan.rewound, plan.session, plan.note))
            if everything := (*plan.result["warnings"], *ended.warnings):  # whoever asked may be gone by now
                events.append(e.AgentWarned(everything))
            if plan.restore and plan.restore.new.earlier != plan.restore.old.earlier:
                events.append(e.EarlierWorkSet(plan.restore.new.earlier))
        await self._store.write(lambda db: _record(db, agent, [*events, ended]))
        return ended

    async def _take_back(self, agent: AgentRow, plan: e.RewindDue, error: RoostError) -> str:
        """Puts back the files of a rewind that has failed, and returns what to tell. If it may pass, it stays due."""
        warnings = []
        try:
            if plan.restore:
                warnings = await self._restore(agent, e.FileRestore(plan.restore.new, plan.restore.old))
        except RoostError as second:
            if second.code in ("disk_full", "unavailable"):
                await asyncio.sleep(_RETRY_S)
                raise
            return self._redactor.mask(f"{error}. Some files may have been rewound; put that right and rewind again")
        return "; ".join([self._redactor.mask(f"nothing was rewound: {error}"), *warnings])

    async def _restore(self, agent: AgentRow, restore: e.FileRestore) -> list[str]:
        old, new = restore.old, restore.new
        site = await self._worktrees.site(agent.id, agent.resolved, new.root)
        folder = f"{self._home.agent_dir(agent.id)}/set-aside/{old.commit[:12]}"
        found, warnings = (
            await site.restore(old.commit, new.commit, new.heads, folder),
            [],
        )
        if found.edited:
            warnings.append(f"{found.edited} changed during the rewind; what was there is in {found.set_aside}")
        if found.kept:
            warnings.append(f"{found.kept} is still there, since git ignores it")
        if found.uncovered:
            fate = f"so it was moved to {found.set_aside}" if agent.resolved.tree else "and it is still there"
            warnings.append(f"git no longer ignores {found.uncovered}, {fate}")
        return [printable(self._redactor.mask(warning)) for warning in warnings]

    async def _rewind_memory(self, agent: AgentRow, rewound: e.Rewound) -> list[str]:
        def read(db: Queries) -> list[memory.MemoryStep]:
            return memory.steps_between(db, agent.id, TurnRows(db).undone_conversation(agent.id), rewound.conversation)

        try:
            files = self._home.files(agent.id, agent.resolved.spec.data_dir)
            await asyncio.to_thread(memory.take, files, agent.resolved.spec, await self._store.read(read))
        except ValueError as error:
            return [f"its memory could not be rewound, so edit it by hand: {error}"]
        return []

    async def _save(self, agent: AgentRow) -> None:
        """Commits what the rewind has kept of a person's edits, and judges the work of the agent and its dependants."""
        try:
            await self._saves.save(agent, f"Rewind the work of the agent {agent.name}")
        except RoostError as error:
            with contextlib.suppress(RoostError):
                await self._worktrees.committed_head(agent)
            failed = e.WorkNotSaved(self._redactor.mask(error.message))
            await self._store.write(lambda db: db.emit(agent, failed))


def _record(db: Transaction, agent: AgentRow, events: list[e.EventData]) -> None:
    """Logs a rewind. Messages that have yet to start from an undone turn now come after the one before it."""
    for event in events:
        db.emit(agent, event)
    last = (now := db.agent(agent.id)) and now.last_ended
    for message in {one.id: one for one in messages_after(db, agent.id) if one.status == "queued"}.values():
        after = db.dependencies(message.id)
        remaining = [one.id for one in after if one.agent_id != agent.id or not db.is_undone(one.id)]
        if len(remaining) == len(after):
            continue
        if last:
            db.emit(message, e.DependenciesChanged(tuple(dict.fromkeys([*remaining, last]))))
        why = dependencies.settle(db, message) if last else f"it was to come after {agent.name}, whose work is undone"
        if why:
            endings.cancel(db, message.id, why, cause="dependency")


def _check_at_rest(db: Queries, agent: AgentRow) -> None:
    name = agent.name
    if db.count_open(agent.id):
        raise RoostError("conflict", f"{name} is still at work; `roost wait {name}`, or cancel its messages")
    if WorkRows(db).open_entries(agent.id):
        raise RoostError("conflict", f"{name} is in a queue of merges; wait for that, or stop it")


def _due_with_key(db: Queries, agent_id: str, key: str) -> int | None:
    events = db.events_backwards(agent_id, None, [e.RewindDue])
    return next(
        (event.seq for event in events if isinstance(due := event.payload, e.RewindDue) and due.key == key), None
    )


def _ending(db: Queries, agent_id: str, seq: int) -> e.RewindEnded | None:
    endings = db.data_since(agent_id, seq, [e.RewindEnded])
    return next((ended for ended in endings if isinstance(ended, e.RewindEnded) and ended.due == seq), None)


def _result(db: Queries, agent_id: str, seq: int) -> Rewind:
    if not (ended := _ending(db, agent_id, seq)):
        raise RoostError("unavailable", "the rewind has not ended; `roost rewind NAME --list` shows where it stands")
    if ended.code:
        raise RoostError(ended.code, ended.error)
    result = msgspec.convert(db.data_at(seq, e.RewindDue).result, Rewind)
    return replace(result, warnings=[*result.warnings, *ended.warnings])
