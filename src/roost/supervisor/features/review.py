"""`review`: a row for each task, with what stands between it and its target, and the command to run next."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.footprints import Footprint, conflicts_among
from roost.core.state import FAILED_STATUSES
from roost.core.text import clipped, one_line
from roost.core.views import AgentInfo, TaskReview
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.totals import TaskTotals, totals_of
from roost.store.work import WorkRows
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.log import races
from roost.supervisor.log.due import DueWork
from roost.supervisor.log.endings import WEAKENED
from roost.supervisor.work.preflight import FAILS_ON_THE_BASE
from roost.supervisor.work.ranking import ranked
from roost.supervisor.work.states import WorkStates
from roost.supervisor.work.verdicts import check_of
from roost.supervisor.work.worktrees import Worktrees

_SUMMARY_CHARS = 2000
_SAVE_WAIT_S = 10.0


class _Task(NamedTuple):
    """The rows that a task's review is made from."""

    records: AgentRecords
    text: str
    summary: str | None
    warnings: list[str]
    check: str | None
    totals: TaskTotals
    after: list[str]
    failed_parent: str | None
    builds_on: list[str]  # ids
    footprint: Footprint


class _Place(NamedTuple):
    """Where an attempt stands in its race."""

    race: str
    attempts: tuple[str, ...]  # ids
    rank: int
    has_lost: bool


class Reviews:
    """Reviews tasks. It runs git only for work that has changed since it was last judged."""

    def __init__(
        self, store: Store, due: DueWork, worktrees: Worktrees, states: WorkStates, statuses: Statuses
    ) -> None:
        self._store = store
        self._due = due
        self._worktrees = worktrees
        self._states = states
        self._statuses = statuses

    async def of(self, group: str | None) -> list[TaskReview]:
        await self._states.catch_up()
        batches = [[records.agent for records in batch] async for batch in (await self._statuses.listed(group))[1]]
        if group and not any(batches):
            raise RoostError("not_found", f"there is no agent in the group {group[:80]!r}; `roost ls --all` lists them")
        tasks: list[_Task] = []
        problems: dict[str, str] = {}
        for batch in batches:
            ids = [agent.id for agent in batch if not agent.parent_id]
            saving = await self._store.read(
                lambda db: {due.agent_id for due in WorkRows(db).due() if due.kind == "save"}
            )
            await self._due.finished(saving.intersection(ids), _SAVE_WAIT_S)
            problems |= await self._states.judge_all(await self._outdated(batch))
            tasks += await self._store.read(partial(_read_all, agent_ids=ids))
        clashes = await asyncio.to_thread(_conflicts_between, tasks)
        places = await self._store.read(partial(_places, agents=[task.records.agent for task in tasks]))
        rows = []
        for task in _with_races_ranked(tasks, places):
            agent = task.records.agent
            problem = [f"its work could not be looked at: {problems[agent.id]}"] if agent.id in problems else []
            row = _row(task, self._statuses.info(task.records), clashes.get(agent.id, {}), problem)
            if place := places.get(agent.id):
                row = replace(row, race=place.race, rank=place.rank)
                row = replace(row, ready=False, next=f"roost rm {agent.name}") if place.has_lost else row
            rows.append(row)
        return rows

    async def _outdated(self, agents: list[AgentRow]) -> list[str]:
        """Return the agents whose branch a person has moved, or that have no footprint yet."""
        tips: dict[str, Mapping[str, str]] = {}
        judged = [(agent, tree, work) for agent in agents if (work := agent.work) and (tree := agent.resolved.tree)]
        for agent, tree, _ in judged:
            if tree.repo not in tips:
                tips[tree.repo] = {}
                with contextlib.suppress(RoostError):  # judging each of them then says why
                    tips[tree.repo] = await self._worktrees.git.branch_tips(tree, agent.resolved.host_environ)
        known = await self._store.read(lambda db: WorkRows(db).with_footprints([agent.id for agent, *_ in judged]))
        return [
            agent.id
            for agent, tree, work in judged
            if agent.id not in known or tips[tree.repo].get(tree.branch) != work.commit
        ]


def _read_all(db: Queries, agent_ids: list[str]) -> list[_Task]:
    found = ((db.agent(agent_id), db.task_of(agent_id)) for agent_id in agent_ids)
    return [_read(db, agent, task) for agent, task in found if agent and task]


def _read(db: Queries, agent: AgentRow, task: MessageRow) -> _Task:
    rows, awaited = WorkRows(db), db.dependencies(task.id)
    earlier = rows.earlier(agent.id)
    last = db.message(agent.last_ended or "")
    failed = [one.agent for one in awaited if one.ended_at and one.status != "ok"] if task == last else []
    return _Task(
        AgentRecords.read(db, agent),
        db.data_at(task.seq, e.MessageQueued).text,
        first_summary(db, agent.id),
        list(dict.fromkeys([*task.warnings, *agent.warnings])),
        check_of(db, agent, agent.work.commit if agent.work else None),
        totals_of(db, agent.id),
        list(dict.fromkeys([*(one.agent for one in awaited), *(work.agent for work in earlier)])),
        next(iter(failed), None),
        [work.agent_id for work in earlier],
        rows.footprint(agent.id) or Footprint(),
    )


def first_summary(db: Queries, agent_id: str) -> str | None:
    """Return the agent's first answer. Later ones are about a failed check, a conflict or a comment."""
    message = db.first_message(agent_id)
    while message:
        answers = list(db.data_backwards(message, (e.CheckDue, e.MessageEnded)))
        match answers[-1] if answers and not (message.is_command or db.is_undone(message.id)) else None:
            case e.CheckDue(reply) | e.MessageEnded("ok", reply) if reply:
                return clipped(reply.strip(), _SUMMARY_CHARS)
        message = db.message_after(message)
    return None


def _places(db: Queries, agents: list[AgentRow]) -> dict[str, _Place]:
    """Return the place of each attempt, by its id."""
    places: dict[str, _Place] = {}
    for agent in agents:
        if agent.id not in places and (race := races.race_of(agent)):
            for rank, one in enumerate(ranked(db, races.attempts_with(db, agent)), 1):
                places[one.id] = _Place(race, agent.resolved.attempts, rank, bool(races.beaten_by(db, one)))
    return places


def _with_races_ranked(tasks: list[_Task], places: Mapping[str, _Place]) -> list[_Task]:
    """Keep the order of the tasks, but put the attempts of each race together, the best first."""
    together = defaultdict(list)
    for task in tasks:
        place = places.get(agent_id := task.records.agent.id)
        together[place.attempts if place else agent_id].append((place.rank if place else 0, task))
    return [task for some in together.values() for _, task in sorted(some, key=lambda pair: pair[0])]


def _conflicts_between(tasks: list[_Task]) -> dict[str, dict[str, list[str]]]:
    """Return, for each agent's id, the files in which it would conflict with each other task. Blocks."""
    by_id = {task.records.agent.id: task for task in tasks}
    by_target: dict[object, dict[str, Footprint]] = defaultdict(dict)
    lines: dict[str, set[str]] = {}  # each agent's ancestors, whose changes it has
    for agent_id, task in by_id.items():
        if task.footprint.edits and (tree := task.records.agent.resolved.tree):
            by_target[tree.repo, tree.target][agent_id] = task.footprint
            lines[agent_id], left = set(), list(task.builds_on)
            while left:
                if (parent := left.pop()) not in lines[agent_id]:
                    lines[agent_id].add(parent)
                    left += by_id[parent].builds_on if parent in by_id else ()
    rivals = {agent_id: _rivals_of([agent_id, *line], by_id) for agent_id, line in lines.items()}
    found: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for footprints in by_target.values():
        for (one, other), files in conflicts_among(footprints).items():
            if one not in lines[other] and other not in lines[one] and rivals[one].isdisjoint([other, *lines[other]]):
                found[one][by_id[other].records.agent.name] = found[other][by_id[one].records.agent.name] = files
    return found


def _rivals_of(line: list[str], tasks: Mapping[str, _Task]) -> set[str]:
    """Return the attempts that will not land if these agents do, so that a conflict with them is none."""
    agents = (tasks[agent_id].records.agent for agent_id in line if agent_id in tasks)
    return {rival for agent in agents if races.race_of(agent) for rival in agent.resolved.attempts} - set(line)


def _row(task: _Task, agent: AgentInfo, conflicts_with: dict[str, list[str]], problems: list[str]) -> TaskReview:
    heads = task.records.heads
    outcome = agent.outcome or "undone"  # it has a task, so only a rewind leaves it with no outcome
    if heads:
        outcome = "running" if any(head.status == "running" for head in heads) else "queued"
    files, added, removed = agent.work_size or (0, 0, 0)
    outdated = (WEAKENED, FAILS_ON_THE_BASE) if task.check == "passed" else (WEAKENED,)
    warnings = [warning for warning in task.warnings if not warning.startswith(outdated)]
    if agent.weakened:
        warnings.append(f"its check passes only with its changes to {one_line(', '.join(agent.weakened), 1000)}")
    if (pull := task.records.agent.pull) and pull.problem:  # also of one that could not be opened
        warnings.append(f"its pull request needs you: {pull.problem}")
    row = TaskReview(
        agent=agent.name,
        group=agent.group,
        task=one_line(task.text.strip().partition("\n")[0], 200),
        outcome=outcome,
        detail=agent.waiting_on if heads else agent.error,
        work=None if problems else agent.work,
        check=task.check,
        files=files,
        added=added,
        removed=removed,
        **task.totals._replace(seconds=round(task.totals.seconds, 3))._asdict(),
        summary=task.summary,
        warnings=[*warnings, *problems],
        after=task.after,
        conflicts=task.footprint.conflicts,
        conflicts_with=conflicts_with,
        pull=agent.pull,
        ready=False,
        next="",
    )
    step = _next_step(row, agent, task.failed_parent)
    return replace(row, next=f"roost {step}", ready=step == f"merge {agent.name}")


def _next_step(row: TaskReview, agent: AgentInfo, failed_parent: str | None) -> str:
    name = row.agent
    if row.outcome in ("queued", "running"):
        if agent.stopped:
            return f"start {name}"
        return "requests" if agent.reason in ("approval", "question", "authentication") else f"wait {name}"
    if row.outcome in (*FAILED_STATUSES, "cancelled"):
        return f"retry {failed_parent or name}"
    if row.work == "merged":
        return f"rm {name}"
    if row.outcome == "undone":
        return f"rewind {name} --list"
    if row.outcome != "ok" or row.work in (None, "none"):
        return f"messages {name}"
    if row.pull and row.pull.state == "open":
        return f"pr {name}"
    if row.work in ("conflicts", "stale") or row.check == "failed":
        return f"merge {name} --fix"
    return {"weakened": f"diff {name}", "unchecked": f"check {name}"}.get(row.check or "", f"merge {name}")
