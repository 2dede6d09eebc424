"""The steps that come before the driver in every turn, for every kind of agent."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from roost.core import events as e
from roost.core.driver import TurnOutcome
from roost.core.errors import BlockedError, RoostError
from roost.core.tools import hint_of
from roost.home.files import ensure_directory
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import WorkRows
from roost.supervisor.log import replies
from roost.supervisor.log.due import DueWork
from roost.supervisor.turns.setup_and_check import SetupAndCheck
from roost.supervisor.turns.turn import RunningTurn
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.intake import Intake
from roost.supervisor.work.preflight import Preflights, failure_warning
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.provisioner import Provisioner

_MAX_ATTEMPTS = 3  # at a preflight whose worker dies


class TurnStep(NamedTuple):
    """One thing to do before the driver runs. Steps run again each time a turn resumes, so each is repeatable.

    There is no step after the driver. A hosted turn ends inside a commit, and a crash would skip such a step, so work
    that must follow a turn is recorded as due in that commit.
    """

    applies: Callable[[RunningTurn], object]  # does no I/O
    run: Callable[[RunningTurn], Awaitable[TurnOutcome | None]]  # an outcome keeps the turn from going on


class WorkspaceSteps:
    """Gets an agent's workspace ready for a turn."""

    def __init__(
        self,
        home: Home,
        store: Store,
        provisioner: Provisioner,
        worktrees: Worktrees,
        due: DueWork,
        intake: Intake,
        commands: SetupAndCheck,
        preflights: Preflights,
    ) -> None:
        self._home = home
        self._store = store
        self._provisioner = provisioner
        self._worktrees = worktrees
        self._due = due
        self._intake = intake
        self._commands = commands
        self._preflights = preflights
        self._setting_up: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by agent

    def in_order(self) -> list[TurnStep]:
        return [
            TurnStep(lambda turn: True, self._ensure_directory),
            TurnStep(lambda turn: turn.message.has_replies, self._save_replies),
            TurnStep(lambda turn: turn.resolved.blueprint, lambda turn: self._provisioner.ready(turn.resolved)),
            TurnStep(lambda turn: self._due.is_pending(turn.agent_id), self._await_due_work),
            TurnStep(lambda turn: turn.message.must_take_in, self._take_in_dependencies),
            TurnStep(lambda turn: turn.message.must_set_up and turn.resolved.spec.setup, self._set_up),
            TurnStep(
                lambda turn: turn.resolved.tree, lambda turn: self._worktrees.prepare(turn.agent_id, turn.resolved)
            ),
            TurnStep(_may_need_a_preflight, self._preflight),
            # Even if it writes nothing, the turn ends with other files than the one before it.
            TurnStep(lambda turn: turn.message.must_take_in and turn.resolved.tree, RunningTurn.before_writing),
        ]

    async def _ensure_directory(self, turn: RunningTurn) -> None:
        await turn.retrying(lambda: asyncio.to_thread(ensure_directory, self._home, turn.agent_id, turn.resolved.spec))

    async def _save_replies(self, turn: RunningTurn) -> None:
        """Writes the whole replies of its children and dependencies to files that the agent can read."""

        def read(db: Queries) -> list[str]:
            reports = db.data_backwards(turn.message, [e.ChildReported])
            children = (report.message for report in reports if isinstance(report, e.ChildReported))
            return [*children, *(earlier.id for earlier in db.dependencies(turn.message_id))]

        message_ids, outputs = await turn.read(read), self._home.outputs(turn.agent_id)
        await turn.retrying(lambda: replies.save(self._store, message_ids, outputs))

    async def _await_due_work(self, turn: RunningTurn) -> None:
        cause = f"; before that, {mishap}" if (mishap := turn.mishap()) else ""  # saving may need a new worker
        with turn.waiting(f"its earlier work to be saved, merged or rewound{cause}"):
            await self._due.finished([turn.agent_id])

    async def _take_in_dependencies(self, turn: RunningTurn) -> None:
        await turn.record(*await self._intake.before(turn.message))

    async def _set_up(self, turn: RunningTurn) -> None:
        async with self._setting_up.setdefault(turn.agent_id, asyncio.Lock()):
            if (agent := await turn.read(lambda db: db.agent(turn.agent_id))) and not agent.is_set_up:
                await self._worktrees.prepare(turn.agent_id, turn.resolved, for_setup=True)
                finished = await self._commands.run(turn, "setup", Transaction.emit)
                await self._worktrees.prepare(turn.agent_id, turn.resolved)
                if not finished.ok:
                    fix = "change it with `roost set --setup`, then send the message again"
                    raise RoostError("invalid_input", f"setup failed; {fix}:\n{finished.output}")

    async def _preflight(self, turn: RunningTurn) -> None:
        def has_begun(db: Queries) -> bool:
            """Whether its files may differ from the base by now, so that the base says nothing of its check."""
            signs = db.data_backwards(turn.message, (e.MessageHanded, e.ModelReplied))
            return bool(WorkRows(db).earlier(turn.agent_id) or any(signs))

        if await turn.read(has_begun):
            return
        check = turn.resolved.spec.check or ""
        turn.activity = hint_of("preflight", check)
        for tries_left in reversed(range(_MAX_ATTEMPTS)):
            try:
                turn.stop_the_clock(True)  # it may be running for another agent
                result = (await self._preflights.run(turn.agent_id, turn.resolved, [check]))[check]
                break
            except RoostError as error:
                if error.code != "unavailable" or isinstance(error, BlockedError) or not tries_left:
                    raise
            finally:
                turn.stop_the_clock(False)
        turn.activity = None
        if not result.passed:
            await turn.record(e.MessageWarned((failure_warning(check, result),)))


async def save_first_checkpoint(checkpoints: Checkpoints, turn: RunningTurn) -> None:
    if events := await turn.retrying(lambda: checkpoints.before(turn.message)):
        await turn.record(*events)


def needs_a_transcript(turn: RunningTurn) -> bool:
    """A Python agent gets its attachments as files, and no prose."""
    return turn.message.has_audio and turn.message.kind_traits.program != "class"


def _may_need_a_preflight(turn: RunningTurn) -> bool:
    resolved, work = turn.resolved, turn.message.work
    return bool(
        resolved.tree and resolved.spec.check and resolved.spec.preflight and (not work or work.state == "none")
    )
