"""Builds the result of a merge aside, parents first, and puts each part through its gates."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.core.trees import MergeOptions
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.features.merges import gates, selection
from roost.supervisor.features.merges.gates import MergePart, MergeStopped
from roost.supervisor.log import races
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.parents import ParentWork, ancestors_of, parents_of, work_of
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.worktrees import Worktrees

if TYPE_CHECKING:
    from roost.workspaces.merging import MergeBuilder


class Candidates:
    """Makes the commit that a merge would land. It moves no target, and raises MergeStopped if a gate is shut."""

    def __init__(
        self, store: Store, redactor: Redactor, worktrees: Worktrees, saves: Saves, checks: FreshChecks
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._saves = saves
        self._checks = checks

    async def finished_work(self, agent: AgentRow, *, anyway: bool) -> str:
        """Save the agent's files and return their commit, unless its work has failed."""
        if not anyway:
            await self._store.read(lambda db: gates.check_no_failure(db, agent))
        return await self.saved(agent)

    async def saved(self, agent: AgentRow) -> str:
        try:
            return await self._saves.save(agent)
        except RoostError as error:
            if error.code != "conflict":
                raise
            raise MergeStopped(agent.name, "conflict", output=error.message) from None

    async def checked(
        self,
        agent: AgentRow,
        commit: str,
        merge: "MergeBuilder",
        options: MergeOptions,
        signing: Mapping[str, str] | None,
    ) -> tuple[list[MergePart], list[str]]:
        """Add the agent's work to `merge`. Returns the parts that bring something, and warnings.

        Without `signing`, as in a dry run, no commit is signed.
        """
        from roost.workspaces.hooks import rules_of

        assert merge.target
        # With hooks or signing only a squash may land, since the agent's own commits have been through neither.
        rules = await rules_of(merge.tree, agent.resolved.host_environ)
        parts = await self._build(agent, commit, merge, replace(options, squash=options.squash or any(rules)))
        warnings = _warnings(parts, merge.target, is_squashed_for_rules=any(rules) and not options.squash)
        if merge.commit == merge.target_commit:
            return [], warnings
        landing = [*(part.agent.id for part in parts), agent.id]
        await self._store.read(lambda db: gates.check_no_rival(db, agent, landing, anyway=options.anyway))
        for part in parts:
            await gates.check_no_secret(part, merge, self._redactor)
        await self._check_not_blocked(agent, merge)  # before checks that may take long
        for part in gates.with_bases(parts):
            await gates.check_and_commit(part, merge, self._checks, rules, signing)
        await self._check_not_blocked(agent, merge)
        return parts, warnings

    async def _build(
        self, agent: AgentRow, commit: str, merge: "MergeBuilder", options: MergeOptions
    ) -> list[MergePart]:
        """Add the parents' work and then the agent's. Returns the parts that bring something, in order."""
        ancestors, parents = await self._store.read(lambda db: (ancestors_of(db, agent.id), parents_of(db, agent.id)))
        parts, tips = [], [await self._tip_of(parent, merge) for parent, _ in ancestors]
        for (parent, its_parents), tip in zip(ancestors, tips, strict=True):
            if part := await self._add_parent(parent, its_parents, tip, merge, squash=options.squash):
                parts.append(part)
        await gates.check_current(agent.name, parents, commit, merge)
        message = options.message or await self._store.read(lambda db: _default_message(db, agent))
        work = work_of(agent.resolved, commit, merge)
        step = await merge.add(work, message, squash=options.squash, named=bool(options.message))
        if step.conflicts:
            raise MergeStopped(agent.name, "conflict", step.conflicts)
        return [*parts, MergePart(agent, step, options.anyway)] if step.commit else parts

    async def _tip_of(self, parent: ParentWork, merge: "MergeBuilder") -> str:
        """Return a parent's latest commit. One that has yet to land is saved first, so that changes are noticed."""
        agent, taken = parent.agent, parent.taken
        if not agent:
            return parent.won_with or taken.commit
        if await merge.has(taken.commit):
            return taken.commit
        if agent.removed_at:  # what was taken under the name of a race's winner may be a loser's
            has_won = await self._store.read(lambda db: races.has_won(db, agent.id))
            return agent.work.commit if has_won and agent.work else taken.commit
        if await self._store.read(lambda db: gates.is_at_work(db, agent)):
            fix = f"`roost wait {agent.name}`, or stop it"
            raise RoostError("conflict", f"it has unmerged work of {agent.name}, which is still at work; {fix}")
        return await self.saved(agent)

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
        await self._store.read(lambda db: selection.check_ready(db, agent, named=False))
        await gates.check_current(name, its_parents, tip, merge)
        return MergePart(agent, step)

    async def _check_not_blocked(self, agent: AgentRow, merge: "MergeBuilder") -> None:
        """Stop the merge if a person's uncommitted files are in the way of the target's checkout."""
        assert merge.target
        commits = merge.real_tip or merge.target_commit, merge.commit
        landing = self._worktrees.git.landing(merge.tree, agent.resolved.host_environ, merge.target, *commits)
        if in_the_way := await landing.blocked_by():
            raise MergeStopped(agent.name, "blocked", in_the_way)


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


def _default_message(db: Queries, agent: AgentRow) -> str:
    first = db.task_of(agent.id)
    task = db.data_at(first.seq, e.MessageQueued).text.strip().partition("\n")[0] if first else agent.name
    return f"{one_line(task, 72)}\n\nThe work of the agent {agent.name}."
