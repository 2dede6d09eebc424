"""Takes what has happened on a forge to an agent, in rounds. News is noted in the commit that sends it."""

from collections.abc import Sequence

from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.pulls import Pull
from roost.credentials.redactor import Redactor
from roost.forges.forge import Forge
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.features.merges import gates
from roost.supervisor.features.merges.fixes import Fixes
from roost.supervisor.features.merges.gates import MergeStopped
from roost.supervisor.features.pulls import texts
from roost.supervisor.features.pulls.access import Link
from roost.supervisor.features.pulls.branches import RemoteBranches
from roost.supervisor.fleet import inbox
from roost.supervisor.log import follow_ups, prose
from roost.supervisor.work.intake import to_resolve


class Rounds:
    """Starts the rounds of a pull request: for its news, and for what has kept its agent's work from being pushed."""

    def __init__(self, store: Store, redactor: Redactor, fixes: Fixes, branches: RemoteBranches) -> None:
        self._store = store
        self._redactor = redactor
        self._fixes = fixes
        self._branches = branches

    async def pass_on_news(self, agent: AgentRow, pull: Pull, forge: Forge) -> str | None:
        """Send the failures of the pushed commit and the reviews that are new. Returns the message, if any."""
        failures = {f"status:{pull.pushed}:{one.name}": one for one in await forge.failures(pull.pushed or "")}
        failures = {key: failure for key, failure in failures.items() if key not in pull.heard}
        new = [remark for remark in await forge.remarks(pull.number) if remark.key not in pull.heard]
        rights = {remark: remark.is_vouched_for or await forge.may_write(remark.author) for remark in new}
        remarks, keys = [one for one in new if rights[one]], [one.key for one in new if rights[one] is not None]
        if not (failures or remarks):
            unknown = ", ".join(sorted({one.author for one in new if rights[one] is None}))
            problem = f"this token may not ask whether {unknown} has write access; use an admin's" if unknown else None
            if hidden := " or ".join(sorted(forge.unreadable)):
                problem = f"the token from {forge.token.source} may not read {hidden}; use one that may"
            await self._branches.record(agent, replace(pull, heard=(*pull.heard, *keys), problem=problem))
            return None
        self._check_can_start(agent, pull)
        with_logs = [(failure, await forge.log_of(failure)) for failure in failures.values()]
        return await self._start(agent, pull, texts.feedback(pull.url, with_logs, remarks), [*failures, *keys])

    async def hand_back(self, agent: AgentRow, pull: Pull | None, link: Link, stop: MergeStopped) -> str | None:
        """Ask the agent to mend what has stopped a push, if that is its to mend. Returns the message."""
        if stop.agent != agent.name or stop.status not in ("conflict", "check_failed", "stale", "weakened", "secret"):
            return None
        self._check_can_start(agent, pull)
        tree = agent.resolved.tree
        assert tree
        if stop.status == "check_failed":
            text: str | None = follow_ups.check_failure(agent.resolved.spec.check or "", stop.output or "")
        elif stop.status == "conflict" and stop.files and pull:
            try:
                await self._branches.take_in_theirs(agent, pull, link.remote, leave_conflicts=True)
                return None
            except MergeStopped as left:
                text = "Someone has pushed to your pull request, and that has been merged into your workspace. "
                text += to_resolve(tree.path, left.files)
        else:
            text = await self._fixes.prepare(agent, stop.outcome(agent.name, tree.target or ""), None)
        return text and await self._start(agent, pull, text, ())

    def _check_can_start(self, agent: AgentRow, pull: Pull | None) -> None:
        if not self._fixes.can_be_told(agent):
            raise RoostError("conflict", f"it has feedback, which cannot be handed to it since {prose.WHY}")
        if pull and pull.rounds >= pull.max_rounds:
            fix = f"`roost pr {agent.name} --rounds {pull.rounds + 1}` allows another"
            raise RoostError("conflict", f"it has feedback, but has had its {pull.max_rounds} rounds; {fix}")

    async def _start(self, agent: AgentRow, pull: Pull | None, text: str, keys: Sequence[str]) -> str | None:
        def start(db: Transaction) -> str | None:
            if not (now := db.agent(agent.id)) or now.halted or now.has_failure or gates.is_at_work(db, now):
                return None  # a message would start it, or hide its failure; the news will keep
            if pull:
                changed = replace(
                    pull, heard=(*pull.heard, *keys), rounds=pull.rounds + 1, is_fixing=True, problem=None
                )
                db.emit(now, e.PullChanged(changed))
            return inbox.queue(db, now, MAIN_CHAT, e.MessageQueued(self._redactor.mask(text), by_roost=True), ())

        return await self._store.write(start)
