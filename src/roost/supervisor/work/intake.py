"""Merges the work of a message's dependencies into its worktree, and hands any conflict to the agent."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.spec import Spec
from roost.core.text import clipped
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import WorkRows
from roost.supervisor.log import dependencies, lookup, races
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.handover import ParentDiffs
from roost.supervisor.work.ranking import ranked
from roost.supervisor.work.saves import Saves, message_for
from roost.supervisor.work.worktrees import Worktrees

_MAX_FILES_LISTED = 200


def to_resolve(top: str, files: Sequence[str]) -> str:
    """Returns the prompt that asks an agent to resolve the conflicts in these files."""
    listed = "\n".join(os.path.join(top, name) for name in files[:_MAX_FILES_LISTED])
    return f"Resolve the conflicts in these files, keeping what both sides meant, and leave no markers:\n{listed}"


class Intake:
    """Merges other agents' work into an agent's worktree."""

    def __init__(
        self,
        store: Store,
        worktrees: Worktrees,
        saves: Saves,
        due: DueWork,
        diffs: ParentDiffs,
        reads_prose: Callable[[str, Spec], bool],
    ) -> None:
        self._reads_prose = reads_prose
        self._store = store
        self._worktrees = worktrees
        self._saves = saves
        self._due = due
        self._diffs = diffs

    async def before(self, message: MessageRow) -> list[e.EventData]:
        """Merges the work of the message's dependencies, and returns the events to log. It is safe to repeat."""
        await self._choose_attempts(message)
        earlier = await self._store.read(lambda db: [(m, db.agent(m.agent_id)) for m in db.dependencies(message.id)])
        resolved, commits, warnings = message.resolved, {}, []
        for other, agent in earlier:
            if not agent or agent.id == message.agent_id:
                continue
            theirs = agent.resolved.tree
            if theirs and resolved.tree and theirs.repo == resolved.tree.repo:
                commits[agent.id] = e.EarlierWork(agent.id, agent.name, await self._work_of(other))
                continue
            on_one_disk = resolved.spec.runtime_traits.shares_disk and agent.resolved.spec.runtime_traits.shares_disk
            apart = bool(theirs) != bool(resolved.tree) or not on_one_disk
            if apart and agent.resolved.spec.dir != resolved.spec.dir:
                warnings.append(f"it does not have the files of {agent.name}; for that, both need a worktree")
        taken = await self.take_in(message.agent_id, [*commits.values()]) if commits else e.WorkTakenIn(())
        if self._reads_prose(message.agent_id, resolved.spec):
            others = [(m, one) for m, one in earlier if one and one.id != message.agent_id and one.resolved.tree]
            replies = await self._store.read(lambda db: _replies_of_the_chosen(db, message))
            notes = *replies, await self._diffs.note_for(message, others), taken.note
            taken = replace(taken, note="\n\n".join(filter(None, notes)))
        return [taken, e.MessageWarned(tuple(warnings))] if warnings else [taken]

    async def take_in(self, agent_id: str, works: Sequence[e.EarlierWork]) -> e.WorkTakenIn:
        """Merges the given work. Each replaces older work of the same agent, even if its commits were rewritten."""
        agent, taken_before = await self._store.read(lambda db: (db.agent(agent_id), WorkRows(db).earlier(agent_id)))
        assert agent and agent.resolved.tree
        older, pending = {work.agent_id: work.commit for work in taken_before if not work.pending}, []
        for work in works:
            why, old = f"Replace the earlier work of {work.agent}", older.get(work.agent_id, work.commit)
            commit = await self._worktrees.git.replacing(
                agent.resolved.tree, agent.resolved.host_environ, work.commit, old, why
            )
            pending.append(replace(work, pending=commit))
        return await self._merge_all(agent, pending, None)

    async def after_reply(self, message: MessageRow) -> e.WorkTakenIn | None:
        """Goes on merging the work that a conflict has held back. Returns None if there is none."""

        def read(db: Queries) -> tuple[AgentRow | None, list[e.EarlierWork], str]:
            pending = [work for work in WorkRows(db).earlier(message.agent_id) if work.pending]
            return db.agent(message.agent_id), pending, message_for(db, message) if pending else ""

        agent, pending, summary = await self._store.read(read)
        return await self._merge_all(agent, pending, summary) if agent and pending else None

    async def _choose_attempts(self, message: MessageRow) -> None:
        """Leaves a message that comes after a race with the best attempt alone, once the work of each is saved."""
        groups = await self._store.read(lambda db: dependencies.alternatives(db, db.dependencies(message.id)))
        if rivals := [other.agent_id for group in groups if len(group) > 1 for other in group]:
            await self._due.finished(rivals)
            await self._store.write(lambda db: _choose(db, lookup.message(db, message.id)))

    async def _merge_all(self, agent: AgentRow, works: Sequence[e.EarlierWork], summary: str | None) -> e.WorkTakenIn:
        """Merges all that merges cleanly, then the first that conflicts: a worktree holds one unfinished merge."""
        resolved, note = agent.resolved, ""
        done: list[e.EarlierWork] = []
        left: list[e.EarlierWork] = []
        assert resolved.tree
        may_resolve = self._reads_prose(agent.id, resolved.spec)
        try:
            if summary:
                await self._saves.save(agent, summary)
            for work in works:
                conflicts = await self._worktrees.take_in(agent, work.pending or "", leave_conflicts=False)
                if conflicts and not may_resolve:
                    files = ", ".join(conflicts[:20])
                    raise RoostError(
                        "conflict", f"it cannot start from the work of {work.agent}, which conflicts in {files}"
                    )
                if conflicts:
                    left.append(work)
                else:
                    done.append(work)
            if left:
                conflicts = await self._worktrees.take_in(agent, left[0].pending or "", leave_conflicts=True)
                note = f"The work of {left[0].agent} is being merged into your workspace."
                note = f"[{note} {to_resolve(resolved.tree.path, conflicts)}]"
        except RoostError as error:
            if error.code != "conflict" or not may_resolve:
                raise
            note = f"[The work that you come after cannot be brought in yet: {error}.]"
        earlier = tuple(replace(work, pending=None) if work in done else work for work in works)
        return e.WorkTakenIn(tuple(work.commit for work in done), earlier, note)

    async def _work_of(self, message: MessageRow) -> str:
        """Returns the commit that holds a message's work, saving it first if need be."""

        def read(db: Queries) -> tuple[MessageRow, AgentRow | None, bool, str]:
            last = next(db.events_backwards(message.agent_id, None, (e.MessageHanded, e.ToolStarted)), None)
            has_gone_on = bool(last and (last.seq or 0) > (message.ended_seq or 0))
            return lookup.message(db, message.id), db.agent(message.agent_id), has_gone_on, message_for(db, message)

        if not message.work_commit:
            await self._due.finished([message.agent_id])
        message, agent, has_gone_on, summary = await self._store.read(read)
        assert agent
        if message.work_commit:
            return message.work_commit
        if has_gone_on:
            fix = "name the agent, to come after its last message"
            raise RoostError(
                "conflict", f"the work of {message.id} was not saved, and {agent.name} has worked on; {fix}"
            )
        commit = await self._saves.save(agent, summary)
        await self._store.write(lambda db: db.emit(message, e.WorkSaved(commit)))
        return commit


def _choose(db: Transaction, message: MessageRow) -> None:
    def best_of(group: list[MessageRow]) -> str:
        good = {other.agent_id: other.id for other in group if not dependencies.failure_in(db, other)}
        attempts = [agent for agent in map(db.agent, good) if agent]
        if not attempts:
            raise RoostError("conflict", f"neither {group[0].agent} nor a rival of it has ended ok; retry one")
        return good[ranked(db, attempts)[0].id]

    if not message.ended_at:
        groups = dependencies.alternatives(db, db.dependencies(message.id))
        db.emit(message, e.DependenciesChanged(tuple(best_of(one) if len(one) > 1 else one[0].id for one in groups)))


def _replies_of_the_chosen(db: Queries, message: MessageRow) -> list[str]:
    """Returns the replies of the attempts that were chosen only after the message's text was settled."""
    last = next(db.data_backwards(message, (e.MessageStarted, e.DependenciesChanged)), None)
    replies = []
    for other in db.dependencies(message.id) if isinstance(last, e.DependenciesChanged) else ():
        if other.ended_seq and (agent := db.agent(other.agent_id)) and races.race_of(agent):
            reply = db.data_at(other.ended_seq, e.MessageEnded).reply or ""
            replies.append(f"{dependencies.introduction(other)}\n{clipped(reply, limits.CHILD_RESULT_CHARS)}")
    return replies
