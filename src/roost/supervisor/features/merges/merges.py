"""One attempt to merge an agent's work: its candidate is built and checked aside, and only then the target moves."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.core import environ as variables
from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.trees import MergeOptions
from roost.core.views import Merge
from roost.credentials.masking import masked_fields
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import Due, WorkRows
from roost.supervisor.features.merges import gates, winners
from roost.supervisor.features.merges.candidates import Candidates
from roost.supervisor.features.merges.fixes import Fixes
from roost.supervisor.features.merges.gates import MergeStopped
from roost.supervisor.log import lookup
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.states import WorkStates
from roost.supervisor.work.worktrees import Worktrees

_MAX_TRIES = 5  # while the target keeps moving

_Result = tuple[Merge, e.MergeLanding | None]


class Merges:
    """Merges the work of agents. A merge is due work, so it goes on after a crash."""

    def __init__(
        self,
        store: Store,
        redactor: Redactor,
        due: DueWork,
        worktrees: Worktrees,
        states: WorkStates,
        candidates: Candidates,
        fixes: Fixes,
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._due = due
        self._worktrees = worktrees
        self._states = states
        self._candidates = candidates
        self._fixes = fixes
        self._running: dict[str, asyncio.Task[_Result]] = {}  # by agent

    def on_event(self, event: EventRow) -> None:
        if event.type in (e.AgentStopped.type, e.AgentRemoved.type) and (task := self._running.get(event.agent_id)):
            task.cancel()

    async def merge(
        self, name: str, options: MergeOptions, environ: Mapping[str, str], queued: int | None = None
    ) -> Merge:
        """Ask for a merge and wait for it. It goes on if the caller leaves; an equal request shares its result."""
        options = replace(options, message=options.message and self._redactor.mask(options.message))

        def ask(db: Transaction) -> tuple[str, int]:
            agent = lookup.agent(db, name)
            for due in WorkRows(db).due(agent.id):
                if due.kind == "merge" and db.data_at(due.seq, e.MergeDue).options == options:
                    return agent.id, due.seq
            gates.check_mergeable(db, agent)
            return agent.id, db.emit(agent, e.MergeDue(options, variables.for_signing(environ), queued)).seq

        def result_of(db: Queries) -> dict[str, Any] | None:
            endings = (
                event for event in db.data_since(agent_id, seq, [e.MergeEnded]) if isinstance(event, e.MergeEnded)
            )
            return next((ended.result for ended in endings if ended.due == seq), None)

        agent_id, seq = await self._store.write(ask)
        await self._due.finished([agent_id])
        if not (result := await self._store.read(result_of)):
            raise RoostError("unavailable", f"the merge was cut off; `roost ls` shows whether {name} has been merged")
        if "error" in result:
            raise RoostError(**result["error"])
        return msgspec.convert(result, Merge)

    async def finished(self, *agent_ids: str) -> None:
        await self._due.finished(agent_ids)

    async def carry_out(self, due: Due) -> Callable[[Transaction], object]:
        """Run a merge that is due. Returns the change that records its result."""

        def record(db: Transaction) -> None:
            told = result
            if landed:
                merged = list(filter(None, map(db.agent, landed.agents)))
                for one in merged:
                    db.emit(one, e.WorkMerged(landed.target, landed.new))
                notes = [note for one in merged for note in winners.declare(db, one)]
                told = {**result, "warnings": [*result["warnings"], *notes]}
            if agent:
                db.emit(agent, e.MergeEnded(due.seq, told))

        if not (agent := await self._store.read(lambda db: db.agent(due.agent_id))):
            return lambda db: None
        landed, result = None, {}
        try:
            outcome, landed = await self._until_stopped(agent, due)
            result = msgspec.to_builtins(masked_fields(outcome, self._redactor.mask))
        except RoostError as error:
            result = error.to_json()
        if landed:
            for agent_id in landed.agents:
                with contextlib.suppress(RoostError):
                    await self._states.judge(agent_id)
        return record

    async def _until_stopped(self, agent: AgentRow, due: Due) -> _Result:
        """Run or resume a merge. Stopping the agent ends it, unless the target has moved by then."""

        def read(db: Queries) -> tuple[e.EventData | None, list[e.EventData], e.MergeDue, MessageRow | None]:
            latest = db.data_since(agent.id, due.seq, (e.MergeLanding, e.MergeEnded))
            stops = db.data_since(agent.id, due.seq, (e.AgentStopped, e.AgentRemoved))
            return (
                latest[-1] if latest else None,
                stops,
                db.data_at(due.seq, e.MergeDue),
                db.message_keyed(agent.id, key),
            )

        async def attempt() -> _Result:
            latest, stops, request, fix = await self._store.read(read)
            if isinstance(latest, e.MergeLanding) and (recovered := await self._recover(agent, latest)):
                return recovered
            if stops:
                raise RoostError("conflict", f"{agent.name} was stopped before it was merged; nothing has changed")
            if fix:  # it was handed back just before a crash
                return Merge(
                    agent=agent.name, status="fixing", target=target_name(agent, request.options), message=fix.id
                ), None
            return await self._merge(agent, request, key)

        key = f"merge-{due.seq}"
        while True:
            task = self._running[agent.id] = asyncio.create_task(attempt())
            try:
                await asyncio.wait([task])
            finally:
                del self._running[agent.id]
                task.cancel()
                await asyncio.wait([task])
            if not task.cancelled():
                return task.result()

    async def _recover(self, agent: AgentRow, begun: e.MergeLanding) -> _Result | None:
        assert agent.resolved.tree
        landing = self._worktrees.git.landing(
            agent.resolved.tree, agent.resolved.host_environ, begun.target, begun.old, begun.new
        )
        return (await self._merged(agent, begun, []), begun) if await landing.recover() else None

    async def _merge(self, agent: AgentRow, request: e.MergeDue, key: str) -> _Result:
        from roost.workspaces.landing import TargetMoved

        options = request.options
        async with self._worktrees.side_jobs.awake(agent.id):
            try:
                commit = await self._candidates.finished_work(agent, anyway=options.anyway)
                for _ in range(_MAX_TRIES - 1):
                    with contextlib.suppress(TargetMoved):
                        return await self._try_once(agent, commit, request)
                return await self._try_once(agent, commit, request)
            except MergeStopped as stop:
                outcome = stop.outcome(agent.name, target_name(agent, options))
            if options.fix and not outcome.stopped_by:
                outcome = await self._fixes.request_fix(agent, outcome, options.into, key)
            return outcome, None

    async def _try_once(self, agent: AgentRow, commit: str, request: e.MergeDue) -> _Result:
        async with self._worktrees.merging(agent, request.options.into) as merge:
            assert merge.target
            parts, warnings = await self._candidates.checked(agent, commit, merge, request.options, request.signing)
            if not parts:
                return Merge(agent=agent.name, status="up_to_date", target=merge.target, warnings=warnings), None
            landing = tuple(dict.fromkeys([*(part.agent.id for part in parts), agent.id]))
            begun = e.MergeLanding(merge.target, merge.target_commit, merge.commit, landing)
            await self._store.write(lambda db: _begin_landing(db, agent, begun, anyway=request.options.anyway))
            environ = agent.resolved.host_environ
            warnings += await self._worktrees.git.landing(
                merge.tree, environ, begun.target, begun.old, begun.new
            ).land()
        return await self._merged(agent, begun, warnings), begun

    async def _merged(self, agent: AgentRow, landed: e.MergeLanding, warnings: list[str]) -> Merge:
        assert agent.resolved.tree
        others = await self._store.read(lambda db: [db.agent(one) for one in landed.agents if one != agent.id])
        files = await self._worktrees.git.changed(
            agent.resolved.tree, agent.resolved.host_environ, landed.old, landed.new
        )
        return Merge(
            agent=agent.name,
            status="merged",
            target=landed.target,
            commit=landed.new,
            files=[file.path for file in files],
            parents=[other.name for other in others if other],
            warnings=warnings,
        )


def target_name(agent: AgentRow, options: MergeOptions) -> str:
    tree = agent.resolved.tree
    return (options.into or (tree and tree.target) or "").removeprefix("refs/heads/")


def _begin_landing(db: Transaction, agent: AgentRow, begun: e.MergeLanding, *, anyway: bool) -> None:
    for agent_id in begun.agents:
        if not (one := db.agent(agent_id)) or one.removed_at:
            raise MergeStopped(one.name if one else agent_id, "removed")
    gates.check_no_rival(db, agent, begun.agents, anyway=anyway)  # one may have landed during the checks
    db.emit(agent, begun)
