"""`apply`: runs the preflight for a backlog file's tasks, and then adds and updates all of them in one commit."""

import asyncio
import contextlib
from collections import defaultdict
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from roost.config.backlog import parse_backlog
from roost.core import events as e
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.views import BacklogPlan, PlannedTask
from roost.store.repos import RepoRows
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.features.backlog import plans
from roost.supervisor.features.backlog.plans import Plan, Planner, Step
from roost.supervisor.features.backlog.races import Races, drafted
from roost.supervisor.features.backlog.trials import Trials
from roost.supervisor.fleet import inbox, retries
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.log import endings, lookup
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.templates import first_use
from roost.supervisor.work.preflight import CannotRun, conditions_of, failure_warning
from roost.supervisor.work.worktrees import PendingWorktree, Worktrees
from roost.system.background import to_the_end


class Backlogs:
    """Applies backlog files, one at a time for each group."""

    def __init__(
        self, store: Store, source: ConfigSource, planner: Planner, trials: Trials, worktrees: Worktrees, agents: Agents
    ) -> None:
        self.races = Races(store, planner, worktrees, agents)
        self._store = store
        self._source = source
        self._planner = planner
        self._trials = trials
        self._worktrees = worktrees
        self._agents = agents
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def apply(
        self, path: str, text: str, directory: str | None, environ: Environ | None, *, dry_run: bool
    ) -> BacklogPlan:
        backlog = await asyncio.to_thread(parse_backlog, path, text)
        async with self._locks[backlog.group]:
            plan = await self._planner.plan(backlog, path, directory, environ)
            if not dry_run:
                await self._preflight(plan, environ)
                await self._carry_out(plan, environ)
        return BacklogPlan(
            group=backlog.group,
            tasks=[
                PlannedTask(step.task.name, step.action, list(step.task.after), step.resolved.spec.budget_usd)
                for step in plan.steps
            ],
            most_usd=await self._store.read(lambda db: plans.most_usd(db, plan, self._source.config)),
            warnings=list(dict.fromkeys(plan.warnings)),
            dry_run=dry_run,
        )

    async def _preflight(self, plan: Plan, environ: Environ | None) -> None:
        """Try the commands of the new tasks that start from the base. Those that run alike share one checkout."""
        alike: dict[object, list[Step]] = defaultdict(list)
        for step in plan.steps:
            spec = step.resolved.spec
            if (
                step.action == "added"
                and spec.preflight
                and spec.worktree
                and (spec.check or spec.setup)
                and not step.task.after
            ):
                alike[spec.dir, spec.base, conditions_of(step.resolved)].append(step)
        for steps in alike.values():
            checks = {step.resolved.spec.check or "": step.task.name for step in reversed(steps)}
            checks.pop("", None)
            try:
                results = await self._trials.run(steps[0].fields, environ, plan.origin, list(reversed(checks)))
            except RoostError as error:
                name = checks.get(error.check) if isinstance(error, CannotRun) else None
                with plan.backlog.at(name or steps[0].task.name):
                    raise
            plan.warnings.extend(failure_warning(check, one) for check, one in results.items() if not one.passed)

    async def _carry_out(self, plan: Plan, environ: Environ | None) -> None:
        drafts: dict[str, PendingWorktree] = {}
        async with contextlib.AsyncExitStack() as stack:
            added = (step for step in plan.steps if step.action == "added")
            for name, steps in groupby(added, lambda step: plan.backlog.table_of(step.task.name)):
                fields = {step.task.name: step.fields for step in steps}
                with plan.backlog.at(name):
                    if name in fields:
                        draft = self._worktrees.draft(name, fields[name], environ, plan.origin)
                        drafts[name] = await stack.enter_async_context(draft)
                    else:
                        attempts = drafted(self._worktrees, name, fields, environ, plan.origin)
                        drafts |= await stack.enter_async_context(attempts)
            plan.warnings.extend(warning for pending in drafts.values() for warning in pending.warnings)
            plan.steps[:], warnings = await to_the_end(self._store.write(partial(_commit, plan=plan, drafts=drafts)))
        plan.warnings.extend(warnings)
        for pending in drafts.values():
            self._agents.retry_now(pending.resolved.endpoint, [])


def _commit(db: Transaction, plan: Plan, drafts: dict[str, PendingWorktree]) -> tuple[list[Step], list[str]]:
    """Log the whole plan. Returns the steps as they have turned out, and warnings."""
    RepoRows(db).save_run(plan.run)
    steps, warnings = [], []
    replaced: list[MessageRow] = []
    for step in plan.steps:
        name = step.task.name
        with plan.backlog.at(name):
            if pending := drafts.get(name):
                warnings += _add(db, step, pending)
            elif (agent := db.agent_named(name)) and (waiting := plans.waiting_message(db, agent)):
                replaced += _update(db, step, waiting, {message.id for message in replaced})
            elif step.action == "updated":
                step = step._replace(action="kept")
                warnings.append(f"{name} has begun meanwhile, so it keeps its task and settings")
            if (agent := db.agent_named(name)) and agent.resolved.run != plan.run.id:
                db.emit(agent, e.AgentChanged(replace(agent.resolved, run=plan.run.id)))
        steps.append(step)
    # Dependants go first, so that none is cancelled for its parent. Those from outside the file are queued again.
    gone = {message.id for message in replaced}
    outsiders = [other.id for message in replaced for other in db.dependants(message.id) if other.id not in gone]
    for message in sorted(replaced, key=lambda message: -message.seq):
        endings.cancel(db, message.id, f"{plan.origin.name} has replaced it")
    if outsiders:
        retries.retry(db, outsiders, None, dependants=True)
    for name in (step.task.name for step in steps if step.action != "kept"):
        if (task := db.task_of(lookup.agent(db, name).id)) and task.ended_seq:
            warnings.append(f"{name} is cancelled: {db.data_at(task.ended_seq, e.MessageEnded).error}")
    return steps, warnings


def _add(db: Transaction, step: Step, pending: PendingWorktree) -> list[str]:
    name, resolved = step.task.name, replace(pending.resolved, applied=step.resolved.applied)
    lookup.check_free(db, name, "rename the task")
    db.emit(Subject(pending.id, name), e.AgentCreated(resolved))
    queued = e.MessageQueued(step.task.text, spawned=True, after=plans.parents_now(db, step.task))
    message = lookup.message(db, inbox.queue(db, lookup.agent(db, name), MAIN_CHAT, queued, first_use(db, resolved)))
    return message.warnings


def _update(db: Transaction, step: Step, waiting: MessageRow, replaced: set[str]) -> list[MessageRow]:
    """Change a task that has not begun. Returns its message, if another has had to take its place."""
    assert step.agent
    agent = lookup.agent(db, step.task.name)
    if step.resolved != step.agent.resolved:
        if agent.resolved_json != step.agent.resolved_json:
            raise RoostError("conflict", f"{agent.name} was changed just now; apply again")
        db.emit(agent, e.AgentChanged(step.resolved))
    is_the_same = db.data_at(waiting.seq, e.MessageQueued).text == step.task.text and plans.has_parents(
        waiting, step.task, db
    )
    if is_the_same and (waiting.ended_at or replaced.isdisjoint(parent.id for parent in db.dependencies(waiting.id))):
        return []
    queued = e.MessageQueued(step.task.text, spawned=True, after=plans.parents_now(db, step.task), retry_of=waiting.id)
    inbox.queue(db, agent, MAIN_CHAT, queued, ())
    return [] if waiting.ended_at else [waiting]
