"""`merge`: build the result aside, parents first, put each part through its gates, and only then move the target."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from roost.core import environ as variables
from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.core.trees import MergeOptions
from roost.core.views import Merge
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import Due, WorkRows
from roost.supervisor.features.merges import gates
from roost.supervisor.features.merges.fixes import Fixes
from roost.supervisor.features.merges.gates import MergePart, MergeStopped
from roost.supervisor.log import lookup
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.parents import ParentWork, ancestors_of, changed_since, parents_of, work_of
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.states import WorkStates
from roost.supervisor.work.worktrees import Worktrees

if TYPE_CHECKING:
    from roost.workspaces.merging import MergeBuilder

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
        saves: Saves,
        states: WorkStates,
        checks: FreshChecks,
        fixes: Fixes,
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._due = due
        self._worktrees = worktrees
        self._saves = saves
        self._states = states
        self._checks = checks
        self._fixes = fixes
        self._running: dict[str, asyncio.Task[_Result]] = {}  # by agent

    def on_event(self, event: EventRow) -> None:
        if event.type in (e.AgentStopped.type, e.AgentRemoved.type) and (task := self._running.get(event.agent_id)):
            task.cancel()

    async def merge(self, name: str, options: MergeOptions, environ: Mapping[str, str]) -> Merge:
        """Ask for a merge and wait for it. It goes on if the caller leaves; an equal request shares its result."""
        options = replace(options, message=options.message and self._redactor.mask(options.message))

        def ask(db: Transaction) -> tuple[str, int]:
            agent = lookup.agent(db, name)
            for due in WorkRows(db).due(agent.id):
                if due.kind == "merge" and db.data_at(due.seq, e.MergeDue).options == options:
                    return agent.id, due.seq
            _check_mergeable(db, agent)
            return agent.id, db.emit(agent, e.MergeDue(options, variables.for_signing(environ))).seq

        def result_of(db: Queries) -> dict[str, Any] | None:
            endings = (event for event in _since(db, agent_id, seq, e.MergeEnded) if isinstance(event, e.MergeEnded))
            return next((ended.result for ended in endings if ended.due == seq), None)

        agent_id, seq = await self._store.write(ask)
        await self._due.finished([agent_id])
        if not (result := await self._store.read(result_of)):
            raise RoostError("unavailable", f"the merge was cut off; `roost ls` shows whether {name} has been merged")
        if "error" in result:
            raise RoostError(**result["error"])
        await self._states.follow_targets()
        return msgspec.convert(result, Merge)

    async def carry_out(self, due: Due) -> Callable[[Transaction], object]:
        """Run a merge that is due. Returns the change that records its result."""

        def record(db: Transaction) -> None:
            if landed:
                for one in filter(None, map(db.agent, landed.agents)):
                    db.emit(one, e.WorkMerged(landed.target, landed.new))
            if agent:
                db.emit(agent, e.MergeEnded(due.seq, result))

        if not (agent := await self._store.read(lambda db: db.agent(due.agent_id))):
            return lambda db: None
        landed, result = None, {}
        try:
            outcome, landed = await self._until_stopped(agent, due)
            result = msgspec.to_builtins(outcome)
        except RoostError as error:
            result = error.to_json()
        if landed:
            for agent_id in landed.agents:
                with contextlib.suppress(RoostError):
                    await self._states.judge(agent_id)
        return record

    async def _until_stopped(self, agent: AgentRow, due: Due) -> _Result:
        """Run or resume a merge. Stopping the agent ends it, unless the target has moved by then."""

        def read(db: Queries) -> tuple[e.EventData | None, list[e.EventData], e.MergeDue]:
            latest = next(iter(_since(db, agent.id, due.seq, e.MergeLanding, e.MergeEnded)), None)
            stops = _since(db, agent.id, due.seq, e.AgentStopped, e.AgentRemoved)
            return latest, stops, db.data_at(due.seq, e.MergeDue)

        async def attempt() -> _Result:
            latest, stops, request = await self._store.read(read)
            if isinstance(latest, e.MergeLanding) and (recovered := await self._recover(agent, latest)):
                return recovered
            if stops:
                raise RoostError("conflict", f"{agent.name} was stopped before it was merged; nothing has changed")
            return await self._merge(agent, request)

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

    async def _merge(self, agent: AgentRow, request: e.MergeDue) -> _Result:
        from roost.workspaces.landing import TargetMoved

        options, tree = request.options, agent.resolved.tree
        assert tree
        async with self._worktrees.side_jobs.awake(agent.id):
            try:
                if not options.anyway:
                    await self._store.read(lambda db: gates.check_no_failure(db, agent))
                commit = await self._saved(agent)
                for _ in range(_MAX_TRIES - 1):
                    with contextlib.suppress(TargetMoved):
                        return await self._try_once(agent, commit, request)
                return await self._try_once(agent, commit, request)
            except MergeStopped as stop:
                outcome = Merge(
                    agent=agent.name,
                    status=stop.status,
                    target=(options.into or tree.target or "").removeprefix("refs/heads/"),
                    files=stop.files,
                    output=stop.output,
                    stopped_by=None if stop.agent == agent.name else stop.agent,
                )
            if options.fix and not outcome.stopped_by:
                outcome = await self._fixes.request_fix(agent, outcome, options.into)
            return outcome, None

    async def _saved(self, agent: AgentRow) -> str:
        try:
            return await self._saves.save(agent)
        except RoostError as error:
            if error.code != "conflict":
                raise
            raise MergeStopped(agent.name, "conflict", output=error.message) from None

    async def _try_once(self, agent: AgentRow, commit: str, request: e.MergeDue) -> _Result:
        from roost.workspaces.hooks import rules_of

        options, tree, environ = request.options, agent.resolved.tree, agent.resolved.host_environ
        assert tree
        async with self._worktrees.merging(agent, options.into) as merge:
            assert merge.target
            # With hooks or signing only a squash may land, since the agent's own commits have been through neither.
            rules = await rules_of(tree, environ)
            parts = await self._build(agent, commit, merge, replace(options, squash=options.squash or any(rules)))
            warnings = _warnings(parts, merge.target, is_squashed_for_rules=any(rules) and not options.squash)
            if merge.commit == merge.target_commit:
                return Merge(agent=agent.name, status="up_to_date", target=merge.target, warnings=warnings), None
            for part in parts:
                await gates.check_no_secret(part, merge, self._redactor)
            await self._check_not_blocked(agent, merge)  # before checks that may take long
            for part in gates.with_bases(parts):
                await gates.check_and_commit(part, merge, self._checks, rules, request.signing)
            await self._check_not_blocked(agent, merge)
            landing = tuple(dict.fromkeys([*(part.agent.id for part in parts), agent.id]))
            begun = e.MergeLanding(merge.target, merge.target_commit, merge.commit, landing)
            await self._store.write(lambda db: _begin_landing(db, agent, begun))
            warnings += await self._worktrees.git.landing(tree, environ, begun.target, begun.old, begun.new).land()
        return await self._merged(agent, begun, warnings), begun

    async def _build(
        self, agent: AgentRow, commit: str, merge: "MergeBuilder", options: MergeOptions
    ) -> list[MergePart]:
        """Add the parents' work and then the agent's. Returns the parts that bring something, in order."""
        ancestors, parents = await self._store.read(lambda db: (ancestors_of(db, agent.id), parents_of(db, agent.id)))
        parts, tips = [], [await self._tip_of(parent, merge) for parent, _ in ancestors]
        for (parent, its_parents), tip in zip(ancestors, tips, strict=True):
            if part := await self._add_parent(parent, its_parents, tip, merge, squash=options.squash):
                parts.append(part)
        await _check_current(agent.name, parents, commit, merge)
        message = options.message or await self._store.read(lambda db: _default_message(db, agent))
        work = work_of(agent.resolved, commit, merge)
        step = await merge.add(work, message, squash=options.squash, named=bool(options.message))
        if step.conflicts:
            raise MergeStopped(agent.name, "conflict", step.conflicts)
        return [*parts, MergePart(agent, step, options.anyway)] if step.commit else parts

    async def _tip_of(self, parent: ParentWork, merge: "MergeBuilder") -> str:
        """Return a parent's latest commit. One that has yet to land is saved first, so that changes are noticed."""
        agent, taken = parent.agent, parent.taken
        if not agent or agent.removed_at or await merge.has(taken.commit):
            return taken.commit
        if await self._store.read(lambda db: gates.is_at_work(db, agent)):
            fix = f"`roost wait {agent.name}`, or stop it"
            raise RoostError("conflict", f"it has unmerged work of {agent.name}, which is still at work; {fix}")
        return await self._saved(agent)

    async def _add_parent(
        self, parent: ParentWork, its_parents: list[ParentWork], tip: str, merge: "MergeBuilder", *, squash: bool
    ) -> MergePart | None:
        agent, name = parent.agent, parent.taken.agent
        message = await self._store.read(lambda db: _default_message(db, agent)) if agent else name
        step = await merge.add(work_of(agent.resolved if agent else None, tip, merge), message, squash=squash)
        if not (step.commit or step.conflicts):
            return None
        if not agent or agent.removed_at:
            raise MergeStopped(
                name, "removed", output=f"`roost trash restore {name}` brings it back" if agent else None
            )
        await self._store.read(lambda db: gates.check_no_failure(db, agent))
        await _check_current(name, its_parents, tip, merge)
        return MergePart(agent, step)

    async def _check_not_blocked(self, agent: AgentRow, merge: "MergeBuilder") -> None:
        """Stop the merge if a person's uncommitted files are in the way of the target's checkout."""
        assert merge.target
        commits = merge.target_commit, merge.commit
        landing = self._worktrees.git.landing(merge.tree, agent.resolved.host_environ, merge.target, *commits)
        if in_the_way := await landing.blocked_by():
            raise MergeStopped(agent.name, "blocked", in_the_way)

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


async def _check_current(name: str, parents: list[ParentWork], commit: str, merge: "MergeBuilder") -> None:
    if changed := await changed_since(parents, commit, merge):
        names = ", ".join(parent.taken.agent for parent, _ in changed)
        raise MergeStopped(name, "stale", output=f"it lacks the latest work of {names}")


def _begin_landing(db: Transaction, agent: AgentRow, begun: e.MergeLanding) -> None:
    for agent_id in begun.agents:
        if not (one := db.agent(agent_id)) or one.removed_at:
            raise MergeStopped(one.name if one else agent_id, "removed")
    db.emit(agent, begun)


def _warnings(parts: list[MergePart], target: str, *, is_squashed_for_rules: bool) -> list[str]:
    warnings = []
    for agent, step, *_ in parts:
        if agent.outcome not in (None, "ok"):
            warnings.append(f"the outcome of {agent.name} is {agent.outcome}")
        if step.conflicts:
            warnings.append(f"the work of {agent.name} conflicts by itself, so it lands with its resolution")
        elif step.was_rewritten:
            warnings.append(f"{target} no longer has the commit that {agent.name} began on, so its work is squashed")
    if parts and is_squashed_for_rules:
        warnings.append("the work is squashed, since the repository has commit hooks or signs its commits")
    return warnings


def _since(db: Queries, agent_id: str, seq: int, *kinds: type[e.EventData]) -> list[e.EventData]:
    """List an agent's events of these kinds after `seq`, newest first."""
    events = db.events_backwards(agent_id, None, (e.MergeDue, *kinds))
    later = takewhile(lambda event: (event.seq or 0) > seq, events)
    return [data for event in later if isinstance(data := event.payload, kinds)]


def _check_mergeable(db: Queries, agent: AgentRow) -> None:
    if not agent.resolved.tree and not agent.resolved.spec.runtime_traits.shares_disk:
        raise RoostError("invalid_input", f"{agent.name} has no clone; `roost snapshot` gives you its files")
    if not agent.resolved.tree:
        where = agent.resolved.spec.dir
        raise RoostError("invalid_input", f"{agent.name} has no worktree; its changes are in {where} already")
    if gates.is_at_work(db, agent):
        raise RoostError("conflict", f"{agent.name} is still at work; `roost wait {agent.name}`, or stop it")


def _default_message(db: Queries, agent: AgentRow) -> str:
    first = db.first_message(agent.id)
    task = db.data_at(first.seq, e.MessageQueued).text.strip().partition("\n")[0] if first else agent.name
    return f"{one_line(task, 72)}\n\nThe work of the agent {agent.name}."
