"""`diff`: what a merge would bring, built as the merge would build it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from roost.core import events as e
from roost.core.diffs import only
from roost.core.errors import RoostError
from roost.core.trees import Diff, DiffPart
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.features.checkpoints.turn_diffs import TurnDiffs
from roost.supervisor.features.merges import gates
from roost.supervisor.log import lookup
from roost.supervisor.masking.exits import masked_diff
from roost.supervisor.work.parents import ParentWork, ancestors_of, work_of, work_taken_from
from roost.supervisor.work.worktrees import Worktrees

if TYPE_CHECKING:
    from roost.workspaces.merging import MergeBuilder


class Diffs:
    """Works out what merging an agent would bring, with a part for each parent whose work comes along."""

    def __init__(self, store: Store, redactor: Redactor, worktrees: Worktrees, turns: TurnDiffs) -> None:
        self._turns = turns
        self._redactor = redactor
        self._store = store
        self._worktrees = worktrees

    async def of(
        self,
        name: str,
        *,
        patch: bool,
        turn: int | None = None,
        into: str | None = None,
        paths: Sequence[str] = (),
        since_review: bool = False,
        mark: bool = False,
        or_in_trash: bool = False,
    ) -> Diff:
        """With `mark`, a diff that is whole counts as reviewed. `or_in_trash` is only for a turn."""

        def read(db: Queries) -> tuple[AgentRow, list[ParentWork]]:
            agent = lookup.agent(db, name)
            return agent, [parent for parent, _ in ancestors_of(db, agent.id)]

        if turn is not None:
            if into or since_review:
                raise RoostError("invalid_input", "a turn is compared with the files before it; leave out the rest")
            return await self._turns.of(name, turn, patch=patch, paths=paths, or_in_trash=or_in_trash)
        agent, parents = await self._store.read(read)
        for parent in parents:
            if parent.agent:
                await self._redactor.learn_project(parent.agent.resolved)
        if since_review:
            gates.check_has_a_branch(agent)
        tree = agent.resolved.tree
        tip = (
            await self._worktrees.git.tip_of(tree, agent.resolved.host_environ)
            if tree and (mark or since_review)
            else None
        )
        reviewed = await self._store.read(lambda db: _last_reviewed(db, agent)) if tip else None
        if since_review and reviewed and tip:
            diff = await self._since(agent, reviewed, tip, into, patch=patch)
        else:
            diff = await self._diff(agent, parents, into, patch=patch)
        shown = await masked_diff(self._redactor, agent.resolved, only(diff, paths) if paths else diff)
        if mark and tip and tip != reviewed and patch and not (paths or diff.truncated):
            await self._store.write(lambda db: db.agent(agent.id) and db.emit(agent, e.WorkReviewed(tip)))
        return shown

    async def _since(self, agent: AgentRow, reviewed: str, tip: str, into: str | None, *, patch: bool) -> Diff:
        async with self._worktrees.side_jobs.awake(agent.id):
            if (await self._worktrees.diff(agent, patch=False, against=tip)).files:  # some are not saved yet
                return await self._worktrees.diff(agent, patch=patch, against=reviewed)
        return await (await self._worktrees.preview(agent, into)).changes_since(reviewed, tip, patch=patch)

    async def _diff(self, agent: AgentRow, parents: list[ParentWork], into: str | None, *, patch: bool) -> Diff:
        if not agent.resolved.tree:
            return await self._worktrees.diff(agent, patch=patch)
        merge, parts = await self._worktrees.preview(agent, into), []
        for parent in parents:
            if (step := await merge.add(work_taken_from(parent, merge))).commit:
                parts.append(DiffPart(agent=parent.taken.agent, **asdict(await merge.brought_by(step, patch=patch))))
        async with self._worktrees.side_jobs.awake(agent.id):
            whole, own = await self._whole_and_own(agent, merge, patch=patch)
        return replace(whole, parts=[*parts, DiffPart(agent=agent.name, **asdict(own))] if parts else [])

    async def _whole_and_own(self, agent: AgentRow, merge: "MergeBuilder", *, patch: bool) -> tuple[Diff, Diff]:
        """Return all that the merge would bring, and the agent's own part of that."""
        tip, with_parents = await merge.tip_of(merge.tree), merge.commit
        work, conflicts = work_of(agent.resolved, tip or merge.tree.base, merge), []
        if tip and not (await self._worktrees.diff(agent, patch=False, against=tip)).files:
            step = await merge.add(work)
            if not (conflicts := step.conflicts):
                whole = await merge.brought(patch=patch)
                if with_parents == merge.target_commit:
                    return whole, whole
                return whole, await merge.brought_by(step, patch=patch)
        # There is no result to compare with, so these are the changes that a merge would start from.
        diffs = [
            await self._worktrees.diff(agent, patch=patch, against=await merge.against(work, commit))
            for commit in dict.fromkeys((merge.target_commit, with_parents))
        ]
        return replace(diffs[0], conflicts=conflicts), diffs[-1]


def _last_reviewed(db: Queries, agent: AgentRow) -> str | None:
    events = (event.payload for event in db.events_backwards(agent.id, None, [e.WorkReviewed]))
    return next((event.commit for event in events if isinstance(event, e.WorkReviewed)), None)
