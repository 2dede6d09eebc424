"""Works out what applying a backlog file would do, and refuses one that could not be applied. It changes nothing."""

import asyncio
import os
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from roost.config.backlog import Backlog, BacklogTask
from roost.config.config import Config
from roost.core import events as e
from roost.core.environ import Environ
from roost.core.errors import RoostError, suggest
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import one_line
from roost.credentials.redactor import Redactor
from roost.store.ledger import Ledger
from roost.store.queries import Queries
from roost.store.repos import BacklogRun, RepoRows
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.supervisor.log import dependencies, lookup, races
from roost.supervisor.specs.defaults import Origin
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.rules import Fields

_NEVER_DEFAULTS = ("dir", "worktree", "blueprint", "params")  # so they count as given, even at the top of the file


class Step(NamedTuple):
    """What is to become of one task."""

    task: BacklogTask  # its text is masked
    action: Literal["added", "updated", "kept"]
    fields: Fields  # those that a new agent is given
    resolved: ResolvedSpec  # of a new agent, this has no worktree yet
    agent: AgentRow | None = None
    is_open: bool = True


class Plan(NamedTuple):
    """The steps for a whole file, in order."""

    backlog: Backlog
    origin: Origin
    run: BacklogRun
    steps: list[Step]
    warnings: list[str]


class Planner:
    """Compares a backlog file with the agents that there are."""

    def __init__(self, store: Store, redactor: Redactor, resolver: SpecResolver) -> None:
        self._store = store
        self._redactor = redactor
        self._resolver = resolver

    async def plan(self, backlog: Backlog, path: str, directory: str | None, environ: Environ | None) -> Plan:
        given = {name: backlog.defaults[name] for name in _NEVER_DEFAULTS if name in backlog.defaults}
        given = {"dir": directory, "worktree": "auto", **given, "group": backlog.group}
        file = await asyncio.to_thread(os.path.realpath, path)
        tasks, warnings = await self._store.read(partial(_without_losers, backlog=backlog))
        backlog = backlog._replace(tasks=tasks)
        run = await self._store.read(partial(_run_for, backlog=backlog, file=file))
        defaults = {name: value for name, value in backlog.defaults.items() if name not in given}
        plan = Plan(backlog, Origin(path, defaults, run.id, run.budget_usd is not None), run, [], warnings)
        await self._resolver.learn_project(given, environ)
        for task in backlog.tasks:
            with backlog.at(task.name, "after"):
                await self._store.read(partial(_check_parents, backlog=backlog, task=task))
            task = task._replace(text=self._redactor.mask(task.text))
            with backlog.at(task.name):
                plan.steps.append(await self._step(plan, task, given | task.fields, environ))
        plan.warnings.extend(_stall_warnings(plan.steps))
        return plan

    async def masked(self, text: str, fields: Fields, environ: Environ | None) -> str:
        """Return a task's text without the secrets that an agent with these fields could know."""
        await self._resolver.learn_project(fields, environ)
        return self._redactor.mask(text)

    async def _step(self, plan: Plan, task: BacklogTask, fields: Fields, environ: Environ | None) -> Step:
        agent, waiting, text, is_open = await self._store.read(partial(_existing, group=plan.backlog.group, task=task))
        if agent and not waiting:
            if text != task.text:
                plan.warnings.append(f"{task.name} has begun with another task, and keeps it; rename the new one")
            return Step(task, "kept", fields, agent.resolved, agent, is_open)
        wanted = await self._resolver.new(agent.id if agent else new_id("a"), fields, environ, plan.origin)
        applied = {**await self._resolver.of_the_repo(fields), **plan.origin.defaults, **fields}
        if not (agent and waiting):
            return Step(task, "added", fields, replace(wanted, applied=applied))
        old, before = agent.resolved, agent.resolved.applied or applied
        changed = (name for name in before.keys() | applied.keys() if before.get(name) != applied.get(name))
        changes: dict[str, Any] = {name: getattr(wanted.spec, name) for name in changed}
        changes = {name: value for name, value in changes.items() if value != getattr(old.spec, name)}
        resolved = await self._updated(agent, changes, environ, plan.origin) if changes else old
        is_same = not changes and text == task.text and await self._store.read(partial(has_parents, waiting, task))
        resolved = replace(resolved, applied=applied)
        return Step(task, "kept" if is_same else "updated", fields, resolved, agent, is_open or not is_same)

    async def _updated(self, agent: AgentRow, changes: Fields, environ: Environ | None, origin: Origin) -> ResolvedSpec:
        old = agent.resolved
        try:
            resolved = await self._resolver.changed(agent.id, old, changes, environ, origin.name)
            if resolved.spec.runtime_traits.storage != old.spec.runtime_traits.storage:
                raise RoostError("invalid_input", "runtime: its files would have to move")
        except RoostError as error:
            raise RoostError(error.code, f"{error} (`roost rm {agent.name}`, and apply again)") from None
        return resolved


def waiting_message(db: Queries, agent: AgentRow) -> MessageRow | None:
    """Return the agent's task, if it is all that the agent has and has never started. Its parent may have failed."""
    task = db.task_of(agent.id)
    if not task or agent.work or agent.removed_at or db.count_open(agent.id) > (task.status == "queued"):
        return None
    if task.ended_seq and db.data_at(task.ended_seq, e.MessageEnded).cause != "dependency":
        return None
    return None if any(db.events_backwards(agent.id, None, [e.MessageStarted])) else task


def parents_now(db: Queries, task: BacklogTask) -> tuple[str, ...]:
    """Return the messages that a task would come after. A parent that was merged and removed is in its base."""
    return dependencies.bind(db, [name for name in task.after if db.agent_named(name) or races.named(db, name)])


def has_parents(message: MessageRow, task: BacklogTask, db: Queries) -> bool:
    wanted, found = set(map(str.lower, task.after)), set()
    for one in db.dependencies(message.id):
        race = ((agent := db.agent(one.agent_id)) and races.race_of(agent)) or ""
        found.add(race.lower() if race.lower() in wanted else one.agent.lower())
    return found == wanted


def most_usd(db: Queries, plan: Plan, config: Config) -> float | None:
    """Return the most that the open tasks can still cost, by the tightest of their caps."""
    ledger, group, steps = Ledger(db), config.group(plan.run.group), [step for step in plan.steps if step.is_open]
    caps = []
    if None not in (budgets := [step.resolved.spec.budget_usd for step in steps]):
        spent = (step.agent.family_usd if step.agent else 0.0 for step in steps)
        caps.append(sum(max(0.0, (budget or 0.0) - usd) for budget, usd in zip(budgets, spent, strict=True)))
    if plan.run.budget_usd is not None:
        caps.append(plan.run.budget_usd - ledger.spent("run", plan.run.id))
    if group.budget_usd is not None and not group.period:  # one with a period starts again
        caps.append(group.budget_usd - ledger.spent("group", plan.run.group))
    return max(0.0, min(caps)) if caps else None


def _without_losers(db: Queries, backlog: Backlog) -> tuple[list[BacklogTask], list[str]]:
    """Return the file's tasks, with warnings. A race that exists gets no attempt, neither a new nor a removed one."""
    kept, warnings = [], []
    for name, some in groupby(backlog.tasks, lambda task: backlog.table_of(task.name)):
        tasks, attempts = list(some), races.named(db, name)
        with backlog.at(name):
            if attempts and (tasks[0].name == name or attempts[0].resolved.spec.group != backlog.group):
                raise RoostError("conflict", f"a race named {name} exists; rename the task, or remove its attempts")
            if tasks[0].name != name:
                lookup.check_free(db, name, "rename the race, or remove that agent")
                there = {task.name: one for task in tasks if (one := _existing(db, backlog.group, task)[0])}
                if other := next((one for one in there.values() if not races.race_of(one)), None):
                    raise RoostError("conflict", f"{other.name} exists, and is no attempt; rename the race")
                if any_one := next(iter([*attempts, *there.values()]), None):
                    if (count := len(any_one.resolved.attempts)) != len(tasks):
                        warnings.append(f"{name} was started with {count} attempts, and keeps them; rename it")
                    tasks = [task for task in tasks if task.name in there]
        kept += tasks
    return kept, warnings


def _run_for(db: Queries, backlog: Backlog, file: str) -> BacklogRun:
    """Return the group's last run, unless that is over and the file has new tasks. A group serves one file."""
    last = RepoRows(db).last_run(backlog.group)
    if last and last.file != file:
        if any(agent.resolved.run for agent in db.agents(backlog.group)):
            fix = 'give this file a group of its own, with group = "…", or remove those tasks'
            with backlog.file.at("group"):
                raise RoostError("conflict", f"the group {backlog.group} has the tasks of {last.file}; {fix}")
        last = None
    is_open = last and any(one.resolved.run == last.id and db.heads(one.id) for one in db.agents(backlog.group))
    goes_on = is_open or all(_existing(db, backlog.group, task, strict=False)[0] for task in backlog.tasks)
    return BacklogRun(last.id if last and goes_on else new_id("run"), backlog.group, backlog.budget_usd, file)


def _existing(
    db: Queries, group: str, task: BacklogTask, *, strict: bool = True
) -> tuple[AgentRow | None, MessageRow | None, str, bool]:
    """Find a task's agent: with its message if that still waits, its text, and whether it is open.

    One in the trash counts only if this very task was merged, so that applying again does not do it twice.
    """
    agent = db.agent_named(task.name) or db.in_trash(task.name)
    message = db.task_of(agent.id) if agent else None
    text = db.data_at(message.seq, e.MessageQueued).text if message else ""
    is_ours = agent and message and agent.resolved.spec.group == group
    if not agent or (
        agent.removed_at and not (is_ours and text == task.text and agent.work and agent.work.state == "merged")
    ):
        return None, None, "", False
    if not is_ours and strict:
        problem = f"an agent named {agent.name} exists, and is no task of the group {group}"
        raise RoostError("conflict", f"{problem}; rename the task, or remove that agent")
    return agent, waiting_message(db, agent), text, bool(db.heads(agent.id))


def _check_parents(db: Queries, backlog: Backlog, task: BacklogTask) -> None:
    names = {backlog.table_of(other.name).lower() for other in backlog.tasks}
    for parent in task.after:
        if parent.lower() not in names:
            if not (db.agent_named(parent) or races.named(db, parent)):
                advice = suggest(parent, names, "name a task of this file, or an agent")
                raise RoostError("not_found", f"after: there is no task {parent[:80]!r}; {advice}")
            dependencies.bind(db, [parent])


def _stall_warnings(steps: list[Step]) -> list[str]:
    specs = {step.task.name: step.resolved.spec for step in steps if step.is_open}
    asking = [
        name
        for name, spec in specs.items()
        if spec.approval == "ask" and not spec.isolated and spec.kind_traits.program != "class"
    ]
    who = "every task" if len(asking) == len(specs) > 1 else one_line(", ".join(asking), 200)
    fix = 'set runtime = "sandbox" or approval = "auto", or list the commands under `allow`'
    return [f"{who} will stop at the first command that needs approval, and wait for you; {fix}"] if asking else []
