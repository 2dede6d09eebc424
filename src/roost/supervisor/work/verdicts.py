"""What can be said of an agent's check: whether its files have passed it, and whether it has weakened it."""

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.parents import ancestors_of, work_of, work_taken_from
from roost.supervisor.work.saves import Saves, message_for
from roost.supervisor.work.worktrees import Worktrees


def check_of(db: Queries, agent: AgentRow, commit: str | None) -> str | None:
    """Returns passed, weakened, failed or running; unchecked if that was for other files; None if it has no check."""
    if not (command := agent.resolved.spec.check):
        return None
    if not (message := db.last_checked(agent.id)):
        return "unchecked"
    if message.check_is_due:
        return "running"
    last = next(db.data_backwards(message, [e.CommandFinished]), None)
    if not (isinstance(last, e.CommandFinished) and last.command == command):
        return "unchecked"
    if not last.ok:
        return "failed" if not message.ended_at or message.work_commit == commit else "unchecked"
    if agent.resolved.tree:
        is_current = message.work_commit == commit and not db.running(agent.id)
    else:
        is_current = not db.data_since(agent.id, message.ended_seq or 0, [e.MessageStarted])
    return message.check if is_current else "unchecked"


class Verdicts:
    """Tests whether a check that has passed still passes with the base's versions of the files that decide it."""

    def __init__(self, store: Store, worktrees: Worktrees, saves: Saves, checks: FreshChecks) -> None:
        self._store = store
        self._worktrees = worktrees
        self._saves = saves
        self._checks = checks

    async def weakened_by(self, message: MessageRow) -> list[str]:
        summary = await self._store.read(lambda db: message_for(db, message))
        return await self.weakened(message.agent_id, message.resolved, summary)

    async def weakened(self, agent_id: str, resolved: ResolvedSpec, summary: str | None) -> list[str]:
        """Saves, and returns the files that weaken the check. Those of parents with that check don't count."""
        agent, parents = await self._store.read(lambda db: (db.agent(agent_id), ancestors_of(db, agent_id)))
        assert agent
        commit, merge = await self._saves.save(agent, summary), await self._worktrees.preview(agent)
        for parent, _ in parents:
            if not (parent.agent and parent.agent.resolved.spec.check == resolved.spec.check):
                break
            await merge.add(work_taken_from(parent, merge))
        base = await merge.fork_point(await merge.add(work_of(agent.resolved, commit, merge)))
        if files := await self._checks.weakened(agent.id, resolved, merge, base, commit):
            async with self._checks.checkout(agent.id, resolved, commit) as checkout:
                if await checkout.failure():
                    raise RoostError("conflict", "it fails in a fresh checkout either way; give the agent a `setup`")
        return files
