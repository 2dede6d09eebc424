"""A turn from end to end, for every kind: get its workspace ready, drive it, check it, and record the outcome."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping
from weakref import WeakValueDictionary

from roost.core import events as e
from roost.core.driver import Driver, OverBudget, ServiceDown, TurnOutcome
from roost.core.errors import BlockedError, RoostError
from roost.home.files import ensure_directory, workspace_is_gone
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.features.callers.consent import Consent
from roost.supervisor.log import endings, lookup, replies
from roost.supervisor.log.due import DueWork
from roost.supervisor.turns.setup_and_check import SetupAndCheck
from roost.supervisor.turns.turn import RunningTurn, TurnServices
from roost.supervisor.work.intake import Intake
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.jobs import discard_uncollected
from roost.system.clock import AwakeClock

_BLOCKED_RETRY_S = 60.0

log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        services: TurnServices,
        drivers: Mapping[str, Driver],
        worktrees: Worktrees,
        due: DueWork,
        intake: Intake,
        commands: SetupAndCheck,
        consent: Consent,
    ) -> None:
        self._services = services
        self._home = services.home
        self._drivers = drivers
        self._worktrees = worktrees
        self._due = due
        self._intake = intake
        self._consent = consent
        self._commands = commands
        self._setting_up: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by agent

    def new_turn(self, message: MessageRow, clock: AwakeClock) -> RunningTurn:
        return RunningTurn(message, self._services, clock)

    async def run(self, turn: RunningTurn) -> None:
        if turn.message.check != "running":
            await self._see_through(turn, self._drive(turn))
        if (turn.setup.spec.check or turn.setup.tree) and (
            await turn.read(lambda db: lookup.message(db, turn.message_id))
        ).check == "running":
            await self._see_through(turn, self._check(turn))

    async def _drive(self, turn: RunningTurn) -> TurnOutcome | None:
        if unapproved := await self._consent.missing(turn):
            return unapproved
        try:
            await turn.despite_outage(
                lambda: asyncio.to_thread(ensure_directory, self._home, turn.agent_id, turn.setup.spec)
            )
            if turn.message.has_replies:
                await self._save_replies(turn)
            await self._services.provisioner.ready(turn.setup)
            if self._due.has_some(turn.agent_id):
                with turn.waiting("its earlier work to be saved or merged"):
                    await self._due.finished([turn.agent_id])
            if turn.message.must_take_in:
                await turn.record(*await self._intake.before(turn.message))
            if turn.message.must_set_up and turn.setup.spec.setup:
                await self._set_up(turn)
            await self._worktrees.prepare(turn.agent_id, turn.setup)
        except BlockedError:
            raise
        except RoostError as error:
            return e.MessageEnded("failed", error=error.message, cause="preparation")
        await self._reread_instructions(turn)
        # A driver goes on from the log, so one that meets a full disk can simply be called again.
        rest = await turn.despite_outage(lambda: self._drivers[turn.setup.spec.kind].run(turn))
        await self._reread_instructions(turn)
        # A hosted turn ends in its worker, which looks for itself.
        if (
            isinstance(rest, e.MessageEnded)
            and rest.status == "ok"
            and await asyncio.to_thread(workspace_is_gone, turn.setup)
        ):
            gone = f"its workspace {turn.setup.spec.dir} went away during the turn, so its work may be lost"
            return e.MessageEnded("failed", rest.reply, gone, cause="preparation")
        return rest

    async def _save_replies(self, turn: RunningTurn) -> None:
        def read(db: Queries) -> list[str]:
            reports = db.data_backwards(turn.message, [e.ChildReported])
            children = (report.message for report in reports if isinstance(report, e.ChildReported))
            return [*children, *(earlier.id for earlier in db.dependencies(turn.message_id))]

        heard, outputs = await turn.read(read), self._home.outputs(turn.agent_id)
        await turn.despite_outage(lambda: replies.save(self._services.store, heard, outputs))

    async def _reread_instructions(self, turn: RunningTurn) -> None:
        if turn.setup.spec.has_volume and turn.setup.endpoint:
            await self._services.provisioner.volumes.reread_instructions(turn.agent_id, turn.setup)

    async def _set_up(self, turn: RunningTurn) -> None:
        async with self._setting_up.setdefault(turn.agent_id, asyncio.Lock()):
            if (agent := await turn.read(lambda db: db.agent(turn.agent_id))) and not agent.is_set_up:
                await self._worktrees.prepare(turn.agent_id, turn.setup, for_setup=True)
                finished = await self._commands.run(turn, "setup", Transaction.emit)
                await self._worktrees.prepare(turn.agent_id, turn.setup)
                if not finished.ok:
                    fix = "change it with `roost set --setup`, then send the message again"
                    raise RoostError("invalid_input", f"setup failed; {fix}:\n{finished.output}")

    async def _check(self, turn: RunningTurn) -> None:
        taken = await self._intake.after_reply(turn.message) if turn.setup.tree else None
        if (taken or not turn.setup.spec.check) and await turn.write(
            lambda db: endings.end_intake(db, turn.message_id, taken)
        ):
            return
        await self._commands.run(turn, "check", lambda db, message, checked: endings.end_check(db, message.id, checked))

    async def _see_through(self, turn: RunningTurn, work: Awaitable[TurnOutcome | None]) -> None:
        rest = await self._within_limits(turn, work)
        if isinstance(ended := rest, e.MessageEnded):
            await self._services.workers.drop_jobs(turn.agent_id, turn.message_id)
            if ended.status != "ok":
                await discard_uncollected(self._home, self._services.store, turn.message_id)
            await turn.write(lambda db: _end_turn(db, turn.message_id, ended))
        elif rest:
            await turn.record(rest)

    async def _within_limits(self, turn: RunningTurn, work: Awaitable[TurnOutcome | None]) -> TurnOutcome | None:
        max_time = turn.setup.spec.max_time
        try:
            async with turn.stopwatch.limit(max_time) as timeout:
                return await work
        except ServiceDown as down:
            return down.blocked
        except BlockedError as obstacle:
            return e.MessageBlocked(obstacle.reason, obstacle.message, time.time() + _BLOCKED_RETRY_S)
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


def _end_turn(db: Transaction, message_id: str, ended: e.MessageEnded) -> None:
    """A program may have ended the turn by itself while it was being stopped."""
    if not lookup.message(db, message_id).between_turns:
        endings.end_turn(db, message_id, ended, is_from_outside=True)


async def _last_text(turn: RunningTurn) -> str | None:
    return await turn.read(lambda db: endings.last_text(db, turn.message))
