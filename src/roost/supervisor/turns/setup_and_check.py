"""Runs an agent's `setup` and `check` commands as durable jobs in its worker."""

import asyncio
import contextlib
from collections.abc import Callable
from itertools import takewhile
from typing import Literal

from roost.core import events as e
from roost.core import limits
from roost.core.driver import WorkerGone
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.tools import hint_of
from roost.credentials.redactor import Redactor
from roost.home.agent.env_files import mark_setup_ended
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.turns.turn import RunningTurn
from roost.supervisor.work.verdicts import Verdicts
from roost.supervisor.workers.jobs import masked_output, shell_job

_MAX_ATTEMPTS = 3

Commit = Callable[[Transaction, MessageRow, e.CommandFinished], object]


class SetupAndCheck:
    """Runs a setup or check command to its end, across restarts of the supervisor and the worker."""

    def __init__(self, home: Home, redactor: Redactor, verdicts: Verdicts) -> None:
        self._verdicts = verdicts
        self._home = home
        self._redactor = redactor

    async def run(self, turn: RunningTurn, purpose: Literal["setup", "check"], commit: Commit) -> e.CommandFinished:
        """Runs the command, or collects it if it was started before a crash, and passes the result to `commit`.

        Unlike a tool call, a command whose worker died is started again.
        """
        spec = turn.resolved.spec
        command = getattr(spec, purpose)
        turn.activity = hint_of(purpose, command)
        attempts = await turn.read(lambda db: _unfinished(db, turn.message))
        env = await turn.environment()
        while True:
            worker = await turn.worker()
            if not attempts or attempts[0].incarnation != worker.incarnation:
                if len(attempts) >= _MAX_ATTEMPTS:
                    raise RoostError("conflict", f"the agent's worker died {_MAX_ATTEMPTS} times during the {purpose}")
                attempts.insert(0, e.CommandStarted(purpose, new_id("j"), command, worker.incarnation))
                await turn.record(attempts[0])
            timeout = min(spec.check_timeout, turn.seconds_left() + limits.DEADLINE_SLACK_S)
            job = shell_job(attempts[0].job, turn.message_id, env, command, spec.dir or "", timeout)
            with contextlib.suppress(WorkerGone):
                result = await worker.run(job)
                break
        if purpose == "setup":
            await asyncio.to_thread(mark_setup_ended, self._home.files(turn.agent_id, None))
        await self._redactor.learn_project(turn.resolved)
        output = await masked_output(result, self._redactor, self._home.outputs(turn.agent_id))
        weakened = await self._weakened(turn) if purpose == "check" and result.ok and turn.resolved.tree else ()
        finished = e.CommandFinished(purpose, command, result.ok, output, weakened)
        await turn.write(lambda db: commit(db, turn.message, finished))
        worker.acknowledge(job.id)
        turn.activity = None
        return finished

    async def _weakened(self, turn: RunningTurn) -> tuple[str, ...]:
        try:
            return tuple(await self._verdicts.weakened_by(turn.message))
        except RoostError as error:
            await turn.record(e.MessageWarned((f"only a merge will show whether it has weakened the check: {error}",)))
            return ()


def _unfinished(db: Queries, message: MessageRow) -> list[e.CommandStarted]:
    """Returns the attempts at a command that has not finished yet, newest first."""
    events = db.data_backwards(message, (e.CommandStarted, e.CommandFinished, e.TurnEnded))
    since_last = takewhile(lambda event: isinstance(event, e.CommandStarted), events)
    return [event for event in since_last if isinstance(event, e.CommandStarted)]
