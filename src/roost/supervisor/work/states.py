"""Keeps each agent's `work` state current. It is computed when work is saved, and when the target branch moves."""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from functools import partial
from weakref import WeakValueDictionary

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.footprints import Footprint
from roost.credentials.masking import masked_fields
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import MergeTarget, WorkRows
from roost.supervisor.log import races
from roost.supervisor.work.parents import ParentWork, changed_since, parents_of, work_of, work_taken_from
from roost.supervisor.work.worktrees import Worktrees
from roost.system.background import Background

_AT_ONCE = 4
_TIMEOUT_S = 2.0  # how long a listing waits; the remaining states are updated in the background


class WorkStates:
    """Computes and logs whether each agent's work is unmerged, merged or in conflict."""

    def __init__(self, store: Store, redactor: Redactor, worktrees: Worktrees) -> None:
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by agent
        self._following = asyncio.Lock()
        self._stamps: dict[tuple[str, str], object] = {}  # the last `_stamp` of each repository and branch
        self._may_have_targets = True
        self._background = Background()

    async def close(self) -> None:
        await self._background.cancel()

    async def after_save(self, agent_id: str) -> None:
        """Updates the agent's state and, if that changed, the states of the agents that build on it."""
        if await self.judge(agent_id, is_saved=True):
            await self.judge_all(await self._store.read(lambda db: WorkRows(db).builders_on(agent_id)))

    async def judge(self, agent_id: str, *, is_saved: bool = False) -> bool:
        """Updates the agent's state, and returns whether it changed. An unknown one stays so unless `is_saved`."""
        async with self._locks.setdefault(agent_id, asyncio.Lock()):
            agent, parents, old_footprint = await self._store.read(
                lambda db: (db.agent(agent_id), parents_of(db, agent_id), WorkRows(db).footprint(agent_id))
            )
            if not agent or not (is_saved or agent.work):
                return False
            if any(one and one.removed_at and races.race_of(one) for _, one, _ in parents):  # it may have lost
                await self._store.write(lambda db: races.repoint_work(db, agent))
                parents = await self._store.read(lambda db: parents_of(db, agent_id))
            judged, footprint = await self._state(agent, parents)
            if (judged, footprint) != (agent.work, old_footprint):
                await self._store.write(lambda db: _record(db, agent, judged, footprint))
                self._may_have_targets = True
            return judged != agent.work

    async def judge_all(self, agent_ids: Iterable[str]) -> dict[str, str]:
        """Updates several states, a few at a time. Returns why any could not be, by agent."""

        async def judge_some() -> None:
            for agent_id in left:
                try:
                    await self.judge(agent_id)
                except RoostError as error:
                    problems[agent_id] = error.message

        left = iter(agent_ids)
        problems: dict[str, str] = {}
        await asyncio.gather(*(judge_some() for _ in range(_AT_ONCE)))
        return problems

    async def catch_up(self) -> None:
        """As `follow_targets`, but it waits for as long as that takes."""
        await asyncio.wait([self._background.start(self._follow_targets())])

    async def follow_targets(self) -> None:
        """Updates the states whose target has moved. Call it before a listing; if none has, it runs no git."""
        if self._may_have_targets and not self._following.locked():
            await asyncio.wait([self._background.start(self._follow_targets())], timeout=_TIMEOUT_S)

    async def _follow_targets(self) -> None:
        async with self._following:
            self._may_have_targets = False
            if not (targets := await self._store.read(lambda db: WorkRows(db).targets())):
                return
            self._may_have_targets = True
            for target, stamp in zip(targets, await asyncio.to_thread(list, map(_stamp, targets)), strict=True):
                if target.tip is None or self._stamps.get((target.repo, target.branch)) != stamp:
                    self._stamps[target.repo, target.branch] = stamp
                    with contextlib.suppress(RoostError):  # its repository may be gone
                        await self._follow(target)

    async def _follow(self, target: MergeTarget) -> None:
        git, tip = self._worktrees.git, None
        judged = await self._store.read(lambda db: WorkRows(db).judged_against(target))
        first = await self._store.read(partial(Queries.agent, agent_id=judged[0][0])) if judged else None
        if first and (tree := first.resolved.tree):
            environ = first.resolved.host_environ
            if (tip := await git.tip_of(tree, environ, target.branch) or "") == target.tip:
                return
            went_forward = False
            with contextlib.suppress(RoostError):  # the old tip may be gone
                went_forward = bool(tip and target.tip) and await git.descends(tree, environ, tip, target.tip or "")
            await self.judge_all(agent_id for agent_id, in_history in judged if not (went_forward and in_history))
        await self._store.write(lambda db: WorkRows(db).move_target(target._replace(tip=tip)))

    async def _state(self, agent: AgentRow, parents: list[ParentWork]) -> tuple[e.WorkJudged, Footprint]:
        tree, before = agent.resolved.tree, agent.work
        assert tree
        if not (commit := await self._worktrees.git.tip_of(tree, agent.resolved.host_environ)):
            raise RoostError("not_found", f"its branch {tree.branch} is gone")
        if commit == tree.base and not parents:
            return e.WorkJudged("none", commit, in_history=True), Footprint()
        if (pull := agent.pull) and pull.has_landed(commit, tree.target):
            return e.WorkJudged("merged", commit, in_history=True), Footprint()
        merge = await self._worktrees.preview(agent)
        stale = bool(await changed_since(parents, commit, merge))
        for parent in parents:
            await merge.add(work_taken_from(parent, merge))
        step = await merge.add(work_of(agent.resolved, commit, merge))
        if step.commit or step.conflicts:
            own = await merge.brought_by(step, patch=False)
            size = len(own.files), own.added, own.removed
            judged = e.WorkJudged("conflicts" if step.conflicts else "unmerged", commit, stale, *size)
            await self._redactor.learn_project(agent.resolved)  # a file's name may be a secret
            return judged, await asyncio.to_thread(masked_fields, await merge.footprint_of(step), self._redactor.mask)
        had_work = before is not None and (before.state == "merged" or (before.files and before.commit == commit))
        in_history = await merge.has(commit)
        return e.WorkJudged("merged" if had_work else "none", commit, stale, in_history=in_history), Footprint()


def _record(db: Transaction, agent: AgentRow, judged: e.WorkJudged, footprint: Footprint) -> None:
    if db.agent(agent.id):
        WorkRows(db).set_footprint(agent.id, footprint)
        if judged != agent.work:
            db.emit(agent, judged)


def _stamp(target: MergeTarget) -> object:
    """Returns a value that changes whenever git moves the branch, whichever way it stores its refs."""
    stamps = []
    for name in (f"refs/heads/{target.branch}", "packed-refs", "reftable/tables.list"):
        with contextlib.suppress(OSError):
            found = os.stat(os.path.join(target.repo, name))
            stamps.append((name, found.st_ino, found.st_mtime_ns))
    return stamps
