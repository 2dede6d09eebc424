"""Commits an agent's files to its branch in the user's repository, as each of its messages ends."""

import asyncio
import contextlib
import re
from collections.abc import Callable

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.text import clipped, one_line
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import Due
from roost.supervisor.work.states import WorkStates
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers

_MAX_CONCURRENT_SAVES = 8  # on this machine; a whole group may be removed together
_SUBJECT_CHARS = 72
_BODY_CHARS = 4000
_MIN_SUBJECT_WORDS = 3  # "Done." says nothing of the work
_MAY_WRITE = (e.ToolStarted, e.MessageHanded, e.CommandStarted, e.WorkTakenIn)


def commit_message(agent: str, task: str, reply: str | None, status: str = "ok") -> str:
    """Writes a commit message from the agent's reply, or from its task if that says more."""
    reply = (reply or "").strip()
    first, _, rest = reply.partition("\n")
    subject = re.split(r"(?<=[.!])\s", first.replace("**", "").strip("#*> "))[0].rstrip(".:")
    task_line = task.strip().partition("\n")[0]
    if status != "ok":
        subject = f"Unfinished: {task_line}"
    elif len(subject.split()) < _MIN_SUBJECT_WORDS:
        subject = task_line
    is_all_in_subject = first.rstrip(".:") == subject and len(subject) <= _SUBJECT_CHARS
    origin = f"The work of the agent {agent}" + ("." if status == "ok" else f", whose message ended {status}.")
    parts = (
        one_line(subject, _SUBJECT_CHARS),
        clipped(rest.strip() if is_all_in_subject else reply, _BODY_CHARS),
        origin,
    )
    return "\n\n".join(filter(None, parts))


def message_for(db: Queries, message: MessageRow) -> str:
    """Returns the commit message for a message that has ended, or is being checked."""
    task = db.data_at(message.seq, e.MessageQueued).text
    match next(db.data_backwards(message, (e.MessageEnded, e.CheckDue)), None):
        case e.MessageEnded(status, reply):
            return commit_message(message.agent, task, reply, status)
        case e.CheckDue(reply):
            return commit_message(message.agent, task, reply)
    return commit_message(message.agent, task, None)


class Saves:
    """Saves agents' work, both on request and as due work after a message."""

    def __init__(self, store: Store, workers: Workers, worktrees: Worktrees, states: WorkStates) -> None:
        self._store = store
        self._workers = workers
        self._worktrees = worktrees
        self._states = states
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_SAVES)

    async def save(self, agent: AgentRow, message: str | None = None) -> str:
        """Commits the agent's files, and returns the tip of its branch.

        What an earlier message saved stays reachable, even if the agent has reset it away.
        """
        tree, environ, git = agent.resolved.tree, agent.resolved.host_environ, self._worktrees.git
        assert tree
        # A removed agent's volume is released only after this block.
        async with self._worktrees.side_jobs.awake(agent.id):
            try:
                commit = await self._worktrees.save(agent, message or f"Save the work of the agent {agent.name}")
            finally:
                if agent.removed_at:
                    with contextlib.suppress(RoostError):
                        await git.hold_branch(tree, environ, held=False)
        if agent.work and agent.work.commit != commit:
            await git.keep(tree, environ, agent.work.commit, unless_in=commit)
        await self._states.after_save(agent.id)
        return commit

    async def stop_if_halted(self, agent: AgentRow) -> None:
        """Ends the worker of a stopped agent, so that nothing writes to the files that are about to be saved."""
        if agent.halted:
            await self._workers.stop(agent.id, "its agent was stopped")

    async def carry_out(self, due: Due) -> Callable[[Transaction], object]:
        """Performs a save that is due, and returns the function that logs its outcome."""
        agent, message, may_have_changed, text = await self._store.read(lambda db: _read(db, due))
        if not (agent and agent.resolved.tree):
            return lambda db: None
        events: list[e.EventData]
        try:
            async with contextlib.nullcontext() if agent.resolved.tree.private else self._slots:
                commit = await self._save_for(agent, message, text, may_have_changed=may_have_changed)
            events = [e.WorkSaved(commit)] if commit else []
        except RoostError as error:
            warning = (f"its work is not on {agent.resolved.tree.branch}: {error}",)
            events = [e.WorkNotSaved(error.message), e.MessageWarned(warning) if message else e.AgentWarned(warning)]
        return lambda db: [db.emit(message or agent, event) for event in events]

    async def _save_for(
        self, agent: AgentRow, message: MessageRow | None, text: str | None, *, may_have_changed: bool
    ) -> str | None:
        tree, environ, git = agent.resolved.tree, agent.resolved.host_environ, self._worktrees.git
        assert tree
        if not (message or agent.removed_at):  # the agent has been restored
            await git.hold_branch(tree, environ, held=True)
        if tree.private and not may_have_changed:  # checking would start a container or a pod
            if message or agent.work:
                await self._states.after_save(agent.id)
            return await git.tip_of(tree, environ) if message else None
        await self.stop_if_halted(agent)
        try:
            return await self.save(agent, text)
        except RoostError as error:
            if error.code != "unavailable":
                raise
        return await self.save(agent, text)  # its worker may have ended meanwhile


def _read(db: Queries, due: Due) -> tuple[AgentRow | None, MessageRow | None, bool, str | None]:
    """Returns the agent, its message, whether its files may have changed, and the commit message."""
    agent, message = db.agent(due.agent_id), db.message(due.message_id or "")
    if not (agent and message):
        return agent, None, False, None
    was_saved = agent.work is not None or db.first_message(agent.id) == message
    may_have_changed = not was_saved or any(db.data_backwards(message, _MAY_WRITE))
    return agent, message, may_have_changed, message_for(db, message)
