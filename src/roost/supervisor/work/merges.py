"""`merge`: build the result aside, run the agent's check on it, and only then move the target."""

import os
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from roost.core import events as e
from roost.core.driver import WorkerGone
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.state import FAILED_STATUSES
from roost.core.text import one_line
from roost.core.views import Merge
from roost.home.layout import Home
from roost.providers.keys import Keyring
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor import lookup
from roost.supervisor.hosting.programs import Programs
from roost.supervisor.jobs import masked_output, shell_job
from roost.supervisor.messages import follow_ups, prose
from roost.supervisor.messages.inbox import Inbox, Letter
from roost.supervisor.provisioner import Provisioner
from roost.supervisor.work.worktrees import Worktrees

if TYPE_CHECKING:
    from roost.workspaces import Merge as Prepared


class MergeOrder(msgspec.Struct):
    into: Annotated[str | None, Meta(description="Default: the branch that the agent was spawned from.")] = None
    squash: bool = False
    message: Annotated[str | None, Meta(description="Of the commit. Default: the agent's first task.")] = None
    fix: Annotated[bool, Meta(description="Hand a conflict or a failing check back to the agent.")] = False
    anyway: Annotated[bool, Meta(description="Merge even if the agent's outcome is a failure.")] = False


class Merges:
    def __init__(
        self,
        home: Home,
        store: Store,
        keyring: Keyring,
        worktrees: Worktrees,
        inbox: Inbox,
        provisioner: Provisioner,
        programs: Programs,
    ) -> None:
        self._programs = programs
        self._home = home
        self._store = store
        self._keyring = keyring
        self._worktrees = worktrees
        self._inbox = inbox
        self._provisioner = provisioner

    async def merge(self, name: str, order: MergeOrder) -> Merge:
        agent, task = await self._store.read(lambda db: _at_rest(db, name))
        if (agent.has_failure or agent.outcome in FAILED_STATUSES) and not order.anyway:
            target = order.into or (agent.setup.tree and agent.setup.tree.target) or ""
            why = await self._store.read(lambda db: _failure_of(db, agent))
            return Merge(agent=agent.name, status="failed", target=target, output=why)
        spec = agent.setup.spec
        can_be_told = spec.kind == "python" or self._programs.reads_prose(agent.id, spec)
        async with self._worktrees.side_jobs.awake(agent.id):
            outcome = await self._merge(agent, task, replace(order, fix=order.fix and can_be_told))
        if not can_be_told and outcome.status in ("conflict", "check_failed"):
            return replace(outcome, warnings=[*outcome.warnings, f"--fix cannot hand this back, since {prose.WHY}"])
        return outcome

    async def _merge(self, agent: AgentRow, task: str, order: MergeOrder) -> Merge:
        setup = agent.setup
        assert setup.tree
        message = order.message or f"{one_line(task, 72)}\n\nThe work of the agent {agent.name}."
        try:
            await self._worktrees.save(agent, message)
        except RoostError as error:
            if error.code != "conflict":
                raise
            sent = await self._tell(agent, f"Your work cannot be merged: {error}") if order.fix else None
            target = order.into or setup.tree.target or ""
            return Merge(agent=agent.name, status="conflict", target=target, output=error.message, message=sent)
        async with self._worktrees.git.merging(
            setup.tree,
            self._home.files(agent.id, None).merging,
            into=order.into,
            squash=order.squash,
            message=message,
            environ=setup.host_environ,
            need_files=bool(setup.spec.check),
            worker=self._worktrees.side_jobs.git_worker(agent.id, setup),
        ) as prepared:
            outcome = await self._land(agent, prepared)
        if order.fix and outcome.status in ("conflict", "check_failed"):
            return replace(outcome, message=await self._hand_back(agent, outcome, prepared.target_commit))
        return outcome

    async def _land(self, agent: AgentRow, prepared: "Prepared") -> Merge:
        outcome = Merge(agent=agent.name, status="up_to_date", target=prepared.target)
        if agent.outcome not in (None, "ok"):
            outcome = replace(outcome, warnings=[f"the outcome of {agent.name} is {agent.outcome}"])
        if prepared.conflicts:
            return replace(outcome, status="conflict", files=prepared.conflicts)
        if not (commit := prepared.commit):
            return outcome
        if in_the_way := await prepared.blocked_by():  # before a check that may take long
            return replace(outcome, status="blocked", files=in_the_way)
        changed = [file.path for file in prepared.files]
        if prepared.path and (failure := await self._check(agent, prepared.path)):
            return replace(outcome, status="check_failed", files=changed, output=failure)
        if in_the_way := await prepared.land():
            return replace(outcome, status="blocked", files=in_the_way)
        await self._store.write(lambda db: db.emit(agent, e.WorkMerged(prepared.target, commit)))
        return replace(outcome, status="merged", commit=commit, files=changed)

    async def _check(self, agent: AgentRow, aside: str) -> str | None:
        """Gives the output of the command that failed."""
        setup = agent.setup
        assert setup.tree
        directory = os.path.join(aside, setup.tree.subdir)
        for command in filter(None, (setup.spec.setup, setup.spec.check)):
            env = await self._provisioner.environment(agent.id, setup, aside)
            job = shell_job(new_id("j"), new_id("merge"), env, command, directory, setup.spec.check_timeout)
            try:
                result = await self._worktrees.side_jobs.run(agent.id, setup, job)
            except WorkerGone:
                raise RoostError("unavailable", "the agent's worker ended during the check; merge again") from None
            output = await masked_output(result, self._keyring, self._home.outputs(agent.id))
            if not result.ok:
                return f"$ {command}\n{output}"
        return None

    async def _hand_back(self, agent: AgentRow, outcome: Merge, target_commit: str) -> str:
        """The target is merged into the agent's worktree, so that it sees the same trouble and needs no git command."""
        setup = agent.setup
        assert setup.tree
        await self._store.read(lambda db: _at_rest(db, agent.name))  # it may have been sent something meanwhile
        conflicts = await self._worktrees.take_in(agent.id, setup, target_commit, leave_conflicts=True)
        text = f"Your work could not be merged into {outcome.target}, so that has been merged into your workspace. "
        if conflicts:
            files = "\n".join(os.path.join(setup.tree.path, name) for name in conflicts[:200])
            text += (
                f"Resolve the conflicts in these files, keeping what both sides meant, and leave no markers:\n{files}"
            )
        else:
            text += follow_ups.check_failure(setup.spec.check or "", outcome.output or "")
        return await self._tell(agent, text)

    async def _tell(self, agent: AgentRow, text: str) -> str:
        return (await self._inbox.send(agent.name, Letter(text, None, by_roost=True), None, None)).id


def _failure_of(db: Queries, agent: AgentRow) -> str:
    failed = lookup.message(db, agent.last_ended or "")
    return f"{failed.id} ended {failed.status}: {db.fact_at(failed.ended_seq or 0, e.MessageEnded).error}"


def _at_rest(db: Queries, name: str) -> tuple[AgentRow, str]:
    """The agent, and its first task."""
    agent = lookup.agent(db, name)
    if not agent.setup.tree and agent.setup.spec.has_volume:
        raise RoostError("invalid_input", f"{agent.name} has no clone; `roost snapshot` gives you its files")
    if not agent.setup.tree:
        raise RoostError(
            "invalid_input", f"{agent.name} has no worktree; its changes are in {agent.setup.spec.dir} already"
        )
    if db.running(agent.id) or (db.heads(agent.id) and not agent.stopped):
        raise RoostError("conflict", f"{agent.name} is still at work; `roost wait {agent.name}`, or stop it")
    first = db.first_message(agent.id)
    return agent, db.fact_at(first.seq, e.MessageQueued).text.strip().partition("\n")[0] if first else agent.name
