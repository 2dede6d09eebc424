"""`merge --dry-run`: what a queue would do. Each result is built and checked on the last, and no target moves."""

from collections.abc import Sequence

from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.core.trees import MergeOptions
from roost.core.views import Merge
from roost.store.store import Store
from roost.supervisor.features.merges import selection
from roost.supervisor.features.merges.candidates import Candidates
from roost.supervisor.features.merges.gates import MergeStopped
from roost.supervisor.features.merges.merges import target_name
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.worktrees import Worktrees

_Tips = dict[tuple[str, str], str]  # where each repository's branch would be by now


class DryRuns:
    """Tries merges out."""

    def __init__(self, store: Store, due: DueWork, worktrees: Worktrees, candidates: Candidates) -> None:
        self._store = store
        self._due = due
        self._worktrees = worktrees
        self._candidates = candidates

    async def run(self, chosen: Sequence[selection.Chosen], options: Sequence[MergeOptions]) -> list[Merge]:
        tips: _Tips = {}
        merged: set[str] = set()  # the agents that would be by now
        rows: list[Merge] = []
        for one, its_options in zip(chosen, options, strict=True):
            name, target = one.agent.name, target_name(one.agent, its_options)
            try:
                row = await self._try(one, its_options, tips, merged)
                rows.append(replace(row, warnings=[*selection.why_taken(one.agent, named=one.named), *row.warnings]))
            except MergeStopped as stop:
                rows.append(stop.outcome(name, target))
            except RoostError as error:
                rows.append(Merge(agent=name, status="error", target=target, output=error.message))
        return rows

    async def _try(self, chosen: selection.Chosen, options: MergeOptions, tips: _Tips, merged: set[str]) -> Merge:
        from roost.workspaces.merging import target_of

        agent = chosen.agent
        assert agent.resolved.tree
        await self._store.read(lambda db: selection.check_chosen(db, chosen, merged))
        await self._due.finished([agent.id])
        async with self._worktrees.side_jobs.awake(agent.id):
            commit = await self._candidates.finished_work(agent, anyway=options.anyway)
            merge = await self._worktrees.preview(agent, target := target_of(agent.resolved.tree, options.into))
            merge = merge.supposing(tips.get((merge.tree.repo, target), merge.target_commit))
            parts, warnings = await self._candidates.checked(agent, commit, merge, options, None)
        tips[merge.tree.repo, target] = merge.commit
        merged.update(part.agent.id for part in parts)
        return Merge(
            agent=agent.name,
            status="would_merge" if parts else "up_to_date",
            target=target,
            files=[file.path for file in (await merge.brought(patch=False)).files],
            parents=[part.agent.name for part in parts if part.agent.id != agent.id],
            warnings=warnings,
        )
