"""Detects that an agent has weakened its check."""

from roost.core.errors import RoostError
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.parents import ancestors_of, work_of, work_taken_from
from roost.supervisor.work.saves import Saves, message_for
from roost.supervisor.work.worktrees import Worktrees


class Verdicts:
    """Tests whether a check that has passed still passes with the base's versions of the files that decide it."""

    def __init__(self, store: Store, worktrees: Worktrees, saves: Saves, checks: FreshChecks) -> None:
        self._store = store
        self._worktrees = worktrees
        self._saves = saves
        self._checks = checks

    async def weakened_by(self, message: MessageRow) -> list[str]:
        """Returns the files by which the message weakened its check. Changes by parents with that check don't count."""
        agent, parents, summary = await self._store.read(
            lambda db: (db.agent(message.agent_id), ancestors_of(db, message.agent_id), message_for(db, message))
        )
        assert agent
        commit, merge = await self._saves.save(agent, summary), await self._worktrees.preview(agent)
        for parent, _ in parents:
            if not (parent.agent and parent.agent.resolved.spec.check == message.resolved.spec.check):
                break
            await merge.add(work_taken_from(parent, merge))
        base = await merge.fork_point(await merge.add(work_of(agent.resolved, commit, merge)))
        if files := await self._checks.weakened(agent.id, message.resolved, merge, base, commit):
            async with self._checks.checkout(agent.id, message.resolved, commit) as checkout:
                if await checkout.failure():
                    raise RoostError("conflict", "it fails in a fresh checkout either way; give the agent a `setup`")
        return files
