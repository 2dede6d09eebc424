"""What each agent's work has to pass before a merge may land it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.state import FAILED_STATUSES
from roost.core.views import Merge
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.work import WorkRows
from roost.supervisor.log import lookup, races
from roost.supervisor.masking.exits import check_unlocked
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.parents import ParentWork, changed_since

if TYPE_CHECKING:
    from roost.workspaces.hooks import CommitRules
    from roost.workspaces.merging import MergeBuilder, Step


class MergeStopped(Exception):
    """Ends a merge with a status other than success."""

    def __init__(self, agent: str, status: str, files: list[str] | None = None, output: str | None = None) -> None:
        self.agent = agent
        self.status = status
        self.files = files or []
        self.output = output

    def outcome(self, agent: str, target: str) -> Merge:
        stopped_by = None if self.agent == agent else self.agent
        return Merge(
            agent=agent, status=self.status, target=target, files=self.files, output=self.output, stopped_by=stopped_by
        )


class MergePart(NamedTuple):
    """One agent's part of a merge."""

    agent: AgentRow
    step: "Step"
    anyway: bool = False
    base: str | None = None  # the commit whose check files it must pass with, if not the one just before it


def with_bases(parts: list[MergePart]) -> list[MergePart]:
    """Give each part the commit that its check is compared with.

    What a parent has changed is the parent's to answer for only if it has the same check.
    """
    found = []
    for index, part in enumerate(parts):
        others = (
            one.step.before for one in parts[:index] if one.agent.resolved.spec.check != part.agent.resolved.spec.check
        )
        found.append(part._replace(base=next(others, None)))
    return found


def check_no_failure(db: Queries, agent: AgentRow) -> None:
    if agent.has_failure or agent.outcome in FAILED_STATUSES:
        failed = lookup.message(db, agent.last_ended or "")
        error = db.data_at(failed.ended_seq or 0, e.MessageEnded).error
        raise MergeStopped(agent.name, "failed", output=f"{failed.id} ended {failed.status}: {error}")


def is_at_work(db: Queries, agent: AgentRow) -> bool:
    return bool(db.running(agent.id) or (db.heads(agent.id) and not agent.stopped))


def check_at_rest(db: Queries, agent: AgentRow) -> None:
    if is_at_work(db, agent):
        raise RoostError("conflict", f"{agent.name} is still at work; `roost wait {agent.name}`, or stop it")


def check_has_a_branch(agent: AgentRow) -> None:
    if not agent.resolved.tree and not agent.resolved.spec.runtime_traits.shares_disk:
        raise RoostError("invalid_input", f"{agent.name} has no clone; `roost snapshot` gives you its files")
    if not agent.resolved.tree:
        where = agent.resolved.spec.dir
        raise RoostError("invalid_input", f"{agent.name} has no worktree; its changes are in {where} already")


def check_mergeable(db: Queries, agent: AgentRow) -> None:
    check_has_a_branch(agent)
    check_at_rest(db, agent)


def check_no_rival(db: Queries, agent: AgentRow, landing: Sequence[str], *, anyway: bool) -> None:
    """Stop a merge that would land a second attempt of a race. `anyway` lets only the agent itself be one."""
    for one in filter(None, map(db.agent, landing)):
        if not (race := races.race_of(one)) or (anyway and one.id == agent.id):
            continue
        if winner := races.beaten_by(db, one):
            raise MergeStopped(one.name, "lost", output=f"{winner.name} has won the race {race}")
        ahead = {*landing[: landing.index(one.id)], *_being_landed(db, besides=agent.id)} - {one.id}
        if rival := next((other for other in races.attempts_with(db, one) if other.id in ahead), None):
            raise MergeStopped(one.name, "lost", output=f"it would land together with its rival {rival.name}")


def _being_landed(db: Queries, besides: str) -> set[str]:
    """Return the agents for which a target may have moved already, though their merge has yet to log its end."""
    merges = (due for due in WorkRows(db).due() if due.kind == "merge" and due.agent_id != besides)
    begun = (event for due in merges for event in db.data_since(due.agent_id, due.seq, [e.MergeLanding]))
    return {agent_id for event in begun if isinstance(event, e.MergeLanding) for agent_id in event.agents}


async def check_current(name: str, parents: list[ParentWork], commit: str, merge: "MergeBuilder") -> None:
    if changed := await changed_since(parents, commit, merge):
        names = ", ".join(parent.taken.agent for parent, _ in changed)
        raise MergeStopped(name, "stale", output=f"it lacks the latest work of {names}")


async def check_no_secret(part: MergePart, merge: "MergeBuilder", redactor: Redactor) -> None:
    check_unlocked(redactor, part.agent.resolved)
    await redactor.learn_project(part.agent.resolved)
    if files := await merge.files_with_secrets(part.step, redactor.secrets):
        raise MergeStopped(part.agent.name, "secret", [redactor.mask(name) for name in files])


async def check_and_commit(
    part: MergePart, merge: "MergeBuilder", checks: FreshChecks, rules: "CommitRules", signing: Mapping[str, str] | None
) -> None:
    """Run a part's check and the repository's hooks on the result, and sign its commit if that is asked for.

    A parent that conflicts lands with the agent that has resolved that, so only its own commit can be checked.
    """
    from roost.workspaces.hooks import message_in

    agent, step, resolved = part.agent, part.step, part.agent.resolved
    if step.commit:
        base, commit = part.base or step.before, step.commit
    else:
        base, commit = await merge.fork_point(step), step.work
    has_hooks = bool(rules.hooks and step.commit)
    message = await merge.message_of(step) if step.commit and any(rules) else ""
    if resolved.spec.check or has_hooks:
        async with checks.checkout(agent.id, resolved, commit) as checkout:
            if failure := await checkout.failure():
                raise MergeStopped(agent.name, "check_failed", output=failure)
            if has_hooks:
                command, variables = await rules.command(step, message, carried=resolved.spec.isolated)
                if not (ran := await checkout.run(command, "", variables)).ok:
                    raise MergeStopped(agent.name, "hook", output=ran.output)
                message = message_in(ran.output) or message
    must_not_weaken = resolved.spec.check and not part.anyway
    if must_not_weaken and (files := await checks.weakened(agent.id, resolved, merge, base, commit)):
        raise MergeStopped(agent.name, "weakened", files)
    if message:
        await merge.reword(step, message, signing=dict(signing) if rules.signed and signing is not None else None)
