"""Restarts programs that have exited. A turn that broke off is restarted by `log/endings.py` instead."""

import asyncio
import logging
from itertools import chain, islice, repeat

from roost.core import events as e
from roost.core.errors import BlockedError, RoostError
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.turns.turn import WRITE_RETRY_S
from roost.supervisor.workers.pool import DOWN
from roost.system.background import Background

_HEALTHY_S = 60.0  # a program that has lived this long starts the count afresh
_BLOCKED_RETRY_S = 10.0
_LIFECYCLE_EVENTS = (e.ProgramStarted, e.ProgramExited, e.ProgramRestarting)

log = logging.getLogger(__name__)


class Restarts:
    """Starts a program again when it exits, as its agent's restart_policy says."""

    def __init__(self, store: Store, programs: Programs) -> None:
        self._store = store
        self._programs = programs
        self._background = Background()
        self._deferred: set[str] = set()  # agents whose restart waits until their messages have ended
        self._closed = False

    async def start(self) -> None:
        for agent in await self._store.read(Queries.agents_that_may_restart):
            if _is_due(agent):
                self._background.start(self._restart(agent.id))
        # The last supervisor died after it committed these agents' start, but before it started them.
        for agent in await self._store.read(lambda db: [a for a in db.agents_due_to_start() if not db.heads(a.id)]):
            if not agent.must_set_up:
                self._background.start(self._programs.start_up(agent.id))

    async def close(self) -> None:
        self._closed = True
        await self._background.cancel()

    def on_event(self, event: EventRow) -> None:
        deferred = event.type == e.MessageEnded.type and event.agent_id in self._deferred
        if (deferred or event.type == e.ProgramExited.type) and not self._closed:
            self._background.start(self._restart(event.agent_id))

    async def _restart(self, agent_id: str) -> None:
        self._deferred.add(agent_id)
        delay, has_message = await self._commit_restart(agent_id)
        if not has_message:
            self._deferred.discard(agent_id)
        if delay is None:
            return
        await asyncio.sleep(delay)
        while _is_due(await self._store.read(lambda db: db.agent(agent_id))):
            try:
                await self._programs.open(agent_id)
                return
            except BlockedError:  # such as secrets that are locked after a reboot
                await asyncio.sleep(_BLOCKED_RETRY_S)
            except RoostError as error:
                if error.code != "disk_full":
                    return  # its next message says what is wrong
                await asyncio.sleep(_BLOCKED_RETRY_S)

    async def _commit_restart(self, agent_id: str) -> tuple[float | None, bool]:
        """Commits the restart, and returns its delay and whether the agent has a message.

        It keeps trying while the disk is full, since no later event would ask again.
        """
        last_error = None
        while True:
            try:
                return await self._store.write(lambda db: (_log_restart(db, agent_id), bool(db.heads(agent_id))))
            except RoostError as error:
                if last_error != error.message:
                    last_error = error.message
                    log.warning("the restart of %s has to wait: %s", agent_id, last_error)
            await asyncio.sleep(WRITE_RETRY_S)


def will_restart(agent: AgentRow) -> bool:
    return _is_due(agent) and (_was_only_paused(agent) or agent.restarts <= agent.resolved.spec.max_restarts)


def _is_due(agent: AgentRow | None) -> bool:
    if not agent or not agent.exited or agent.halted:
        return False
    if _was_only_paused(agent):
        return True
    policy = agent.resolved.spec.restart_policy
    return policy == "always" or (policy == "on-failure" and not e.ProgramExited(agent.exited).clean)


def _was_only_paused(agent: AgentRow) -> bool:
    """Whether `roost down` ended a Python agent's `run`, which then goes on as an open message does."""
    return agent.kind_traits.has_main and (agent.exited or "").endswith(DOWN)


def _log_restart(db: Transaction, agent_id: str) -> float | None:
    """Logs the next restart and returns its delay, or None for no restart.

    An open message starts the program itself.
    """
    if not (agent := db.agent(agent_id)) or not _is_due(agent) or db.heads(agent_id):
        return None
    if _was_only_paused(agent):
        return 0.0
    spec = agent.resolved.spec
    ended, began = islice(chain(db.events_backwards(agent_id, None, _LIFECYCLE_EVENTS), repeat(None)), 2)
    if ended and ended.type == e.ProgramRestarting.type:  # planned already, by a supervisor that is gone
        return None if agent.restarts > spec.max_restarts else 0.0
    healthy = ended and began and began.type == e.ProgramStarted.type and ended.time - began.time >= _HEALTHY_S
    attempt = 1 if healthy else agent.restarts + 1
    delay = spec.delay_before(attempt) if attempt <= spec.max_restarts else None
    db.emit(agent, e.ProgramRestarting(attempt, delay))
    if delay is None:
        advice = f"`roost start {agent.name}` tries again"
        db.emit(agent, e.AgentWarned((f"gave up after {spec.max_restarts} restarts of its program; {advice}",)))
    return delay
