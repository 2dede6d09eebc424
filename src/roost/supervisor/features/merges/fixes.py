"""`merge --fix`: asks the agent to fix what stopped a merge, and gives it the files that show the problem."""

from msgspec.structs import replace

from roost.core.views import Merge
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.fleet.inbox import Inbox, IncomingMessage
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import follow_ups, prose
from roost.supervisor.work.intake import Intake, to_resolve
from roost.supervisor.work.parents import changed_since, parents_of, work_of
from roost.supervisor.work.worktrees import Worktrees


class Fixes:
    """Sends a stopped merge back to its agent."""

    def __init__(self, store: Store, worktrees: Worktrees, intake: Intake, inbox: Inbox, programs: Programs) -> None:
        self._programs = programs
        self._store = store
        self._worktrees = worktrees
        self._intake = intake
        self._inbox = inbox

    def can_be_told(self, agent: AgentRow) -> bool:
        spec = agent.resolved.spec
        return spec.kind_traits.program == "class" or self._programs.reads_prose(agent.id, spec)

    async def request_fix(self, agent: AgentRow, outcome: Merge, into: str | None, key: str | None) -> Merge:
        """Ask the agent to fix a merge, if it is the agent's to fix. Returns the outcome with the message's id."""
        if not self.can_be_told(agent):
            if outcome.status != "stale":
                return replace(outcome, warnings=[f"--fix cannot hand this back, since {prose.WHY}"])
            await self._merge_in_parents(agent)
            return replace(outcome, warnings=[f"{agent.name} now has their latest work; look at it, and merge again"])
        if not (text := await self.prepare(agent, outcome, into)):
            return outcome
        sent = await self._inbox.send(agent.name, IncomingMessage(text, key, by_roost=True), None, None)
        return replace(outcome, message=sent.id)

    async def prepare(self, agent: AgentRow, outcome: Merge, into: str | None) -> str | None:
        """Put the problem into the agent's workspace, and return what to ask of it. None if it is not its to fix."""
        files = "\n".join(outcome.files)
        match outcome.status:
            case "conflict" if outcome.output:
                return f"Your work cannot be merged: {outcome.output}"
            case "conflict" | "check_failed" | "hook":
                return await self._merge_in_target(agent, outcome, into)
            case "stale":
                return await self._merge_in_parents(agent)
            case "weakened":
                return f"The check fails unless it has your changes to these files. Make it pass without them:\n{files}"
            case "secret":
                return f"Your commits hold a secret. Take it out of these files, and out of your commits:\n{files}"
        return None

    async def _merge_in_target(self, agent: AgentRow, outcome: Merge, into: str | None) -> str:
        """Merge the target into the agent's workspace, and return what to ask of the agent."""
        merge = await self._worktrees.preview(agent, into)
        commit = await merge.against(work_of(agent.resolved, merge.tree.base, merge), merge.target_commit)
        conflicts = await self._worktrees.take_in(agent, commit, leave_conflicts=True)
        text = f"Your work could not be merged into {outcome.target}, so that has been merged into your workspace. "
        if conflicts:
            return text + to_resolve(merge.tree.path, conflicts)
        if outcome.status == "hook":
            return f"{text}The repository's commit hooks refuse it. Fix the cause:\n{outcome.output}"
        return text + follow_ups.check_failure(agent.resolved.spec.check or "", outcome.output or "")

    async def _merge_in_parents(self, agent: AgentRow) -> str:
        """Merge its parents' latest work into the agent's workspace, and return what to ask of the agent."""
        merge = await self._worktrees.preview(agent)
        parents = await self._store.read(lambda db: parents_of(db, agent.id))
        changed = await changed_since(parents, await merge.tip_of(merge.tree) or merge.tree.base, merge)
        taken = await self._intake.take_in(agent.id, [replace(parent.taken, commit=tip) for parent, tip in changed])
        await self._store.write(lambda db: db.emit(agent, replace(taken, note="")))
        changes = (
            f"{parent.taken.agent} (`git diff {parent.taken.commit[:12]} {tip[:12]}`)" for parent, tip in changed
        )
        text = f"The work that you built on has changed, and your workspace now has the latest of {', '.join(changes)}."
        return f"{text} Bring your own work into line with it.\n\n{taken.note}".strip()
