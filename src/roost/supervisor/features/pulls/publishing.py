"""Opens an agent's pull request, or brings it up to date. Every step is safe to repeat."""

from typing import NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.pulls import Pull
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.totals import totals_of
from roost.supervisor.features.pulls.access import Link
from roost.supervisor.features.pulls.branches import RemoteBranches
from roost.supervisor.features.pulls.texts import Description
from roost.supervisor.features.review import first_summary
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.specs.repo_configs import RepoConfigs
from roost.supervisor.work.parents import ancestors_of
from roost.supervisor.work.verdicts import check_of

_USUAL_BUDGET_USD = 5.0


class PullOptions(NamedTuple):
    """What a person has asked for. A cap that is None comes from roost.toml."""

    anyway: bool = False
    fix: bool = False
    rounds: int | None = None
    budget_usd: float | None = None


class Published(NamedTuple):
    """What has become of a pull request."""

    status: str
    warnings: list[str]


class Publisher:
    """Pushes, and writes the pull request. A dependant's is stacked on that of its last parent that is still open."""

    def __init__(
        self, store: Store, redactor: Redactor, repos: RepoConfigs, agents: Agents, branches: RemoteBranches
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._repos = repos
        self._agents = agents
        self._branches = branches

    async def publish(self, agent: AgentRow, link: Link, options: PullOptions) -> Published:
        tree, (forge, remote) = agent.resolved.tree, link
        assert tree and tree.target
        usual = (await self._repos.last_trusted(tree)).pr
        if not (agent.pull and (pull := agent.pull).is_live):
            head = await self._branches.free_name(remote, tree.branch)
            pull = Pull(repo=forge.repo, remote=remote.name, head=head, base=tree.target, max_rounds=usual.rounds)
        if options.rounds is not None:
            pull = replace(pull, max_rounds=options.rounds)
        parents = await self._store.read(lambda db: open_parents(db, agent.id))
        if not pull.number:
            pull = stacked(pull, parents, tree.target)
        if not (cleared := await self._branches.clear(agent, pull, remote, anyway=options.anyway)):
            return Published("no_changes", [])
        pull, commit, warnings = cleared
        if not pull.number or options.budget_usd is not None:
            wanted = usual.budget_usd if options.budget_usd is None else options.budget_usd
            warnings += await self._cap_spending(agent, wanted, may_raise=options.budget_usd is not None)
        try:
            if has_moved := commit != pull.pushed:
                pull = await self._branches.push(agent, pull, remote, commit)
        except RoostError as error:
            if error.code == "forbidden" and not (pull.number or pull.pushed):
                await self._branches.record(agent, None if agent.pull and agent.pull.is_live else agent.pull)
            raise
        description = await self._store.read(lambda db: self._describe(db, agent.id, pull, parents))
        found = await forge.pull(pull.number) if pull.number else await forge.open_pull_from(pull.head)
        if not found:
            found = await forge.open_pull(description.title, description.body(), pull.head, pull.base)
        elif found.state != "open":
            fix = f"if `roost review` shows unmerged work, `roost pr {agent.name}` opens another"
            raise RoostError("conflict", f"{found.html_url} was merged or closed just now; {fix}")
        elif (body := description.body(found.body or "")) != (found.body or "").replace("\r\n", "\n"):
            await forge.edit_pull(found.number, {"body": body})
        done = replace(pull, state="open", number=found.number, url=found.html_url)
        await self._branches.record(agent, replace(done, is_fixing=False, has_new_base=False, problem=None))
        return Published(("updated" if has_moved else "up_to_date") if pull.number else "opened", warnings)

    async def _cap_spending(self, agent: AgentRow, wanted: float | None, *, may_raise: bool) -> list[str]:
        """Give the agent a budget for its rounds of feedback. Only a person's flag raises one that it has."""
        own = agent.resolved.spec.budget_usd
        budget = round(agent.family_usd + (_USUAL_BUDGET_USD if wanted is None else wanted), 6)
        if own is not None and not may_raise and (wanted is None or own <= budget):
            return []
        try:
            if agent.cost_usd is None:
                raise RoostError("invalid_input", f"the cost of {agent.name} is unknown")
            await self._agents.change(agent.name, {"budget_usd": budget}, None, "its pull request")
        except RoostError as error:
            if wanted is not None:  # money that a person has capped must not be spent uncapped
                raise RoostError(error.code, f"its rounds cannot be capped, so nothing is pushed: {error}") from None
            return [f"only the number of its rounds is capped, not their cost: {error}"]
        return []

    def _describe(self, db: Queries, agent_id: str, pull: Pull, parents: list[AgentRow]) -> Description:
        agent, task, totals = db.agent(agent_id), db.task_of(agent_id), totals_of(db, agent_id)
        assert agent
        cost = "unknown" if totals.cost_usd is None else f"${totals.cost_usd:.{2 if totals.cost_usd >= 0.01 else 4}f}"
        cost += " (partly estimated)" * bool(totals.estimated_usd) + " (at list price)" * bool(totals.notional_usd)
        notes = [f"It builds on #{parent.pull.number}." for parent in parents if parent.pull]
        if agent.outcome != "ok":
            notes.append(f"**The agent's outcome is `{agent.outcome}`.**")
        text = db.data_at(task.seq, e.MessageQueued).text if task else agent.name
        mask, command = self._redactor.mask, agent.resolved.spec.check
        summary, check = first_summary(db, agent_id), check_of(db, agent, pull.pushed)
        return Description(
            agent.name, mask(text), summary and mask(summary), command and mask(command), check, cost, notes
        )


def open_parents(db: Queries, agent_id: str) -> list[AgentRow]:
    """Return the ancestors whose pull requests are open, each after its own."""
    ancestors = (parent.agent for parent, _ in ancestors_of(db, agent_id))
    return [agent for agent in ancestors if agent and agent.pull and agent.pull.state == "open"]


def stacked(pull: Pull, parents: list[AgentRow], target: str) -> Pull:
    below = parents[-1].pull if parents else None
    return replace(pull, base=below.head if below else target, stacked_on=parents[-1].id if below else None)
