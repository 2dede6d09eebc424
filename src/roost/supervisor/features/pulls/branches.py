"""Pushes an agent's branch, through the gates that a merge has, and never over someone else's commit."""

import itertools
from typing import NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.pulls import Pull
from roost.credentials.redactor import Redactor
from roost.forges.git_remote import Remote
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.features.merges import gates, winners
from roost.supervisor.features.merges.candidates import Candidates
from roost.supervisor.features.merges.gates import MergePart, MergeStopped
from roost.supervisor.features.rechecks import Rechecks
from roost.supervisor.work.parents import ancestors_of, parents_of
from roost.supervisor.work.verdicts import check_of
from roost.supervisor.work.worktrees import Worktrees
from roost.workspaces import history
from roost.workspaces.git import summarize_paths
from roost.workspaces.merging import Step


class Cleared(NamedTuple):
    """A commit that nothing keeps from being pushed."""

    pull: Pull
    commit: str
    warnings: list[str]


class RemoteBranches:
    """Keeps the branch of a pull request and its agent's own in step. It raises MergeStopped if a gate is shut."""

    def __init__(
        self, store: Store, redactor: Redactor, worktrees: Worktrees, candidates: Candidates, rechecks: Rechecks
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._candidates = candidates
        self._rechecks = rechecks

    async def record(self, agent: AgentRow, pull: Pull | None) -> None:
        def record(db: Transaction) -> None:
            if (now := db.agent(agent.id)) and now.pull != pull:
                db.emit(now, e.PullChanged(pull))
                if pull and pull.state == "merged" and not (now.pull and now.pull.state == "merged"):
                    winners.declare(db, now)

        await self._store.write(record)

    async def free_name(self, remote: Remote, wanted: str) -> str:
        """Return a name that no branch of the remote has, since one that it has may be anyone's."""
        taken = {name.lower() for name in await remote.tips(f"{wanted}*")}
        names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
        return next(name for name in names if name.lower() not in taken)

    async def take_in_theirs(
        self, agent: AgentRow, pull: Pull, remote: Remote, *, leave_conflicts: bool = False
    ) -> Pull:
        """Merge what others have pushed into the agent's workspace. Returns the pull request, with the remote's tip."""
        git, theirs = remote.git, (await remote.tips(pull.head)).get(pull.head)
        if not theirs:
            return replace(pull, pushed=None)
        await remote.fetch(pull.head, theirs)
        commit = await self._candidates.saved(agent)
        if theirs not in (pull.pushed, pull.pushing):
            ours = [one for one in (pull.pushed, pull.pushing) if one and await git.commit_of(one)]
            is_dropped = not any([await history.descends_from(git, theirs, one) for one in ours])
            still_has_ours = any([await history.descends_from(git, commit, one) for one in ours])
            if is_dropped and (still_has_ours or not await history.descends_from(git, commit, theirs)):
                fix = f"if theirs is right, run `git reset --hard {theirs[:12]}` in `roost path {agent.name}`"
                raise MergeStopped(agent.name, "rewritten", output=f"someone has rewritten {pull.head}; {fix}")
            pull = replace(pull, foreign=theirs)
        if pull.foreign and not await history.descends_from(git, commit, pull.foreign):
            if conflicts := await self._worktrees.take_in(agent, theirs, leave_conflicts=leave_conflicts):
                raise MergeStopped(agent.name, "conflict", conflicts)
            await self._candidates.saved(agent)
        return replace(pull, pushed=theirs, pushing=None)

    async def has_newer_work(self, agent: AgentRow, pull: Pull) -> bool:
        return await self._candidates.saved(agent) not in (pull.pushed, pull.pushing)

    async def merged_work(self, agent: AgentRow, pull: Pull, remote: Remote) -> str | None:
        """Return the agent's latest commit that its pull request had when it was merged."""
        git, head = remote.git, await remote.fetch_pull(pull.number)
        for commit in (agent.work and agent.work.commit, pull.pushed):
            if head and commit and await git.commit_of(commit) and await history.descends_from(git, head, commit):
                return commit
        return None

    async def clear(self, agent: AgentRow, pull: Pull, remote: Remote, *, anyway: bool) -> Cleared | None:
        """Get the agent's work ready for a push, or return None if the base has all of it."""
        tree = agent.resolved.tree
        assert tree
        async with self._worktrees.side_jobs.awake(agent.id):
            commit = await self._candidates.finished_work(agent, anyway=anyway)
            if not (base := (await remote.tips(pull.base)).get(pull.base)):
                fix = f"`git push {remote.name} {pull.base}` puts it there"
                raise RoostError("invalid_input", f"{remote.name} has no branch {pull.base} to merge into; {fix}")
            await remote.fetch(pull.base, base)
            if pull.pushed or pull.pushing:
                await self.record(agent, pull := await self.take_in_theirs(agent, pull, remote))
                commit = await self._candidates.saved(agent)
            commit, conflicts = await self._against_the_base(agent, pull, remote, commit, base)
            warnings = []
            if conflicts:
                warnings.append(f"it conflicts with {pull.base} on {remote.name} in {summarize_paths(conflicts)}")
            if commit == pull.pushed:
                return Cleared(pull, commit, warnings)
            if not pull.number and await history.has_merged(remote.git, base, commit):
                return None
            commit, more = await self._through_the_gates(agent, commit, base, anyway=anyway)
        await self._check_parents_are_pushed(agent, remote, [base, pull.pushed])
        if not pull.pushed and not pull.stacked_on and not await history.descends_from(remote.git, base, tree.base):
            warnings.append(f"it also has commits of yours that {pull.base} lacks on {remote.name}; push those too")
        return Cleared(pull, commit, [*warnings, *more])

    async def push(self, agent: AgentRow, pull: Pull, remote: Remote, commit: str) -> Pull:
        assert agent.resolved.tree
        await self.record(agent, replace(pull, pushing=commit))
        await remote.push(commit, pull.head, pull.pushed, has_lfs="lfs" in agent.resolved.tree.filters)
        await self.record(agent, pull := replace(pull, pushed=commit, pushing=None))
        return pull

    async def _against_the_base(
        self, agent: AgentRow, pull: Pull, remote: Remote, commit: str, base: str
    ) -> tuple[str, list[str]]:
        """Return the agent's commit and its conflicts. One that is only due to a parent's squash is merged away."""
        git, tip = remote.git, base
        if not (conflicts := (await history.merge(git, base, commit)).conflicts):
            return commit, []
        for parent, _ in await self._store.read(lambda db: ancestors_of(db, agent.id)):
            if parent.agent and (theirs := parent.agent.pull) and theirs.merged_work and theirs.base == pull.base:
                tip = await history.replacing(git, tip, theirs.merged_work, f"Note that #{theirs.number} is merged")
        if tip == base or (await history.merge(git, tip, commit)).conflicts:
            return commit, conflicts
        await self._worktrees.take_in(agent, tip, leave_conflicts=False)
        return await self._candidates.saved(agent), []

    async def _check_parents_are_pushed(self, agent: AgentRow, remote: Remote, public: list[str | None]) -> None:
        """A parent's work gets out only through the gates of its own pull request."""
        for (taken, parent, _), _ in await self._store.read(lambda db: ancestors_of(db, agent.id)):
            if parent and has_unmerged_work(parent):
                tips = filter(None, (*public, parent.pull.pushed if parent.pull else None))
                if not any([await history.descends_from(remote.git, tip, taken.commit) for tip in tips]):
                    raise MergeStopped(parent.name, "unpushed", output=f"run `roost pr {parent.name}` first")

    async def _through_the_gates(
        self, agent: AgentRow, commit: str, base: str, *, anyway: bool
    ) -> tuple[str, list[str]]:
        """Return the commit that may be pushed, with warnings. A check may have added to the one that is given."""

        def verdict(db: Queries) -> tuple[str | None, list[str], str | None]:
            now, message = db.agent(agent.id) or agent, db.last_checked(agent.id)
            last = next(db.data_backwards(message, [e.CommandFinished]), None) if message else None
            return check_of(db, now, commit), now.weakened, last.output if isinstance(last, e.CommandFinished) else None

        merge = await self._worktrees.preview(agent)
        if not anyway:
            await gates.check_current(
                agent.name, await self._store.read(lambda db: parents_of(db, agent.id)), commit, merge
            )
        if (await self._store.read(verdict))[0] == "unchecked":
            await self._rechecks.run(agent.name)
            commit = await merge.tip_of(merge.tree) or commit
        step = Step(commit, base, base, commit)
        await gates.check_no_secret(MergePart(agent, step), merge, self._redactor)
        check, weakened, output = await self._store.read(verdict)
        if check == "weakened" and not anyway:
            raise MergeStopped(agent.name, "weakened", weakened)
        if check not in (None, "passed") and not anyway:
            raise MergeStopped(agent.name, "check_failed", output=output)
        moved = await merge.submodules_moved_by(step) if merge.tree.submodules else []
        return commit, [f"it moves the submodule {path}, whose commits Roost does not push" for path in moved]


def has_unmerged_work(agent: AgentRow) -> bool:
    return not agent.work or agent.work.state in ("unmerged", "conflicts")
