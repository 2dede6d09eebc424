"""Runs one turn of any kind of agent: prepares its workspace, drives it, checks it, and records the outcome."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence

from roost.core import events as e
from roost.core.driver import OverBudget, ServiceDown, TurnOutcome
from roost.core.errors import BlockedError, RoostError
from roost.home.files import workspace_is_gone
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.log import endings, lookup, set_aside
from roost.supervisor.turns.drivers import Drivers
from roost.supervisor.turns.setup_and_check import SetupAndCheck
from roost.supervisor.turns.steps import TurnStep
from roost.supervisor.turns.turn import RunningTurn, TurnServices
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.intake import Intake
from roost.supervisor.workers.jobs import discard_uncollected
from roost.system.clock import AwakeClock

_BLOCKED_RETRY_S = 60.0

log = logging.getLogger(__name__)


class TurnRunner:
    """Takes a claimed message through its steps, its driver and its check, and commits the outcome."""

    def __init__(
        self,
        services: TurnServices,
        steps: Sequence[TurnStep],
        drivers: Drivers,
        intake: Intake,
        commands: SetupAndCheck,
        checkpoints: Checkpoints,
    ) -> None:
        self._services = services
        self._home = services.home
        self._steps = steps
        self._drivers = drivers
        self._intake = intake
        self._commands = commands
        self._checkpoints = checkpoints

    def new_turn(self, message: MessageRow, clock: AwakeClock) -> RunningTurn:
        return RunningTurn(message, self._services, clock)

    async def run(self, turn: RunningTurn) -> None:
        """Runs the turn, then the check if one is due. After a crash, only the check may be left."""
        if not turn.message.check_is_due:
            outcome = await self._within_limits(turn, self._drive(turn))
            if _may_wait(outcome) and (events := await self._checkpoints.pause(turn.message_id)):
                await turn.record(*events)
            await self._record(turn, outcome)
        if turn.resolved.spec.check or turn.resolved.tree:  # no other turn can make a check due
            message = await turn.read(lambda db: lookup.message(db, turn.message_id))
            if message.check_is_due:
                await self._record(turn, await self._within_limits(turn, self._check(turn)))

    async def _drive(self, turn: RunningTurn) -> TurnOutcome | None:
        if turn.message.has_checkpoint and (events := await self._checkpoints.resume(turn.message)):
            await turn.record(*events)
        if outcome := await self._prepare(turn):
            return outcome
        await self._refresh_instructions(turn)
        # A driver goes on from the log, so one that meets a full disk can simply be called again.
        outcome = await turn.retrying(lambda: self._drivers[turn.message.kind].run(turn))
        await self._refresh_instructions(turn)
        if not (isinstance(outcome, e.MessageEnded) and outcome.status == "ok"):
            return outcome
        # A hosted turn never gets here. It ends in its worker, which makes the same test.
        if await asyncio.to_thread(workspace_is_gone, turn.resolved):
            gone = f"its workspace {turn.resolved.spec.dir} went away during the turn, so its work may be lost"
            return e.MessageEnded("failed", outcome.reply, gone, cause="preparation")
        return outcome

    async def _prepare(self, turn: RunningTurn) -> TurnOutcome | None:
        """Runs the steps. Returns an outcome if one of them keeps the turn from going on."""
        try:
            for step in self._steps:
                if step.applies(turn) and (outcome := await step.run(turn)):
                    return outcome
        except BlockedError:
            raise
        except RoostError as error:
            return e.MessageEnded("failed", error=error.message, cause="preparation")
        return None

    async def _refresh_instructions(self, turn: RunningTurn) -> None:
        if not turn.message.kind_traits.runs_in_worker:  # a program reads them itself
            storage = self._services.provisioner.storage_of(turn.resolved)
            await storage.refresh_instructions(turn.agent_id, turn.resolved)

    async def _check(self, turn: RunningTurn) -> None:
        """Takes in any work of dependencies that a conflict had kept out, then runs the agent's check."""
        await turn.before_writing()
        taken = await self._intake.after_reply(turn.message) if turn.resolved.tree else None
        if taken or not turn.resolved.spec.check:
            is_over = await turn.write(lambda db: endings.end_intake(db, turn.message_id, taken))
            if is_over:
                return
        await self._commands.run(turn, "check", lambda db, message, checked: endings.end_check(db, message.id, checked))

    async def _record(self, turn: RunningTurn, outcome: TurnOutcome | None) -> None:
        if isinstance(outcome, e.MessageEnded):
            await self._services.workers.drop_jobs(turn.agent_id, turn.message_id)
            if outcome.status != "ok":
                await discard_uncollected(self._home, self._services.store, turn.message_id)
            await turn.write(lambda db: _end_turn(db, turn.message_id, outcome))
        elif isinstance(outcome, e.RequestOpened) and not turn.message.kind_traits.runs_in_worker:
            await turn.write(lambda db: set_aside.open_request(db, turn.message, outcome))
        elif outcome:
            await turn.record(outcome)

    async def _within_limits(self, turn: RunningTurn, work: Awaitable[TurnOutcome | None]) -> TurnOutcome | None:
        """Awaits `work` for at most max_time, and turns whatever it raises into an outcome."""
        max_time = turn.resolved.spec.max_time
        try:
            async with turn.stopwatch.limit(max_time) as timeout:
                return await work
        except ServiceDown as down:
            return down.blocked
        except BlockedError as blocked:
            return e.MessageBlocked(blocked.reason, blocked.message, time.time() + _BLOCKED_RETRY_S)
        except OverBudget as over:
            return over.ending(await _last_text(turn))
        except RoostError as error:
            return e.MessageEnded("failed", error=error.message, cause="preparation" if error.is_bad_input else None)
        except Exception as error:
            if timeout.expired():
                reached = f"reached max_time ({max_time:g} s); raise it, or send 'go on'"
                return e.MessageEnded("limit", await _last_text(turn), reached)
            log.exception("the turn for %s crashed", turn.message_id)
            return e.MessageEnded("failed", error=f"a bug in Roost ({type(error).__name__}); see {self._home.log}")


def _may_wait(outcome: TurnOutcome | None) -> bool:
    return not isinstance(outcome, e.MessageEnded) or outcome.outage is not None


def _end_turn(db: Transaction, message_id: str, ended: e.MessageEnded) -> None:
    """Ends the turn, unless its program ended it while it was being stopped."""
    if not lookup.message(db, message_id).between_turns:
        endings.end_turn(db, message_id, ended, is_from_outside=True)


async def _last_text(turn: RunningTurn) -> str | None:
    return await turn.read(lambda db: endings.last_text(db, turn.message))
