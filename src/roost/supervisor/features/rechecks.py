"""`check`: runs an agent's check again without a turn, and records the result as a message."""

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.text import one_line
from roost.core.views import Receipt
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.features.merges.gates import check_at_rest
from roost.supervisor.fleet.status import MessageRecords, Statuses
from roost.supervisor.log import endings, lookup, posting
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.verdicts import Verdicts

_COMMAND = "/check"


class Rechecks:
    """Checks an agent's files as they are now."""

    def __init__(
        self, store: Store, due: DueWork, checks: FreshChecks, verdicts: Verdicts, saves: Saves, statuses: Statuses
    ) -> None:
        self._store = store
        self._due = due
        self._checks = checks
        self._verdicts = verdicts
        self._saves = saves
        self._statuses = statuses

    async def run(self, name: str) -> Receipt:
        def begin(db: Queries) -> tuple[AgentRow, int]:
            check_at_rest(db, agent := lookup.agent(db, name))
            if not agent.resolved.spec.check:
                fix = f"give it one with `roost set {agent.name} --check COMMAND`"
                raise RoostError("invalid_input", f"{agent.name} has no check; {fix}")
            if db.task_of(agent.id) and not any(db.events_backwards(agent.id, None, [e.MessageStarted])):
                raise RoostError("conflict", f"{agent.name} never began, so there is nothing to check; retry it")
            return agent, db.last_seq()

        def record(db: Transaction) -> MessageRecords:
            if db.data_since(agent.id, began, (e.MessageStarted, e.AgentRemoved)):
                raise RoostError("conflict", f"{agent.name} went on while it was being checked; check it again")
            return MessageRecords.read(db, _record(db, agent, checked, commit, warnings))

        agent, began = await self._store.read(begin)
        await self._due.finished([agent.id])
        resolved, weakened, warnings = agent.resolved, [], []
        commit = await self._saves.save(agent) if resolved.tree else None
        for _ in range(2):  # again if the files have changed meanwhile; a check may well write some each time
            ran, before = await self._checks.in_workspace(agent.id, resolved), commit
            if not commit or (commit := await self._saves.save(agent)) == before:
                break
        if ran.ok and commit:
            try:
                weakened = await self._verdicts.weakened(agent.id, resolved, None)
            except RoostError as error:
                warnings = [f"only a merge will show whether it has weakened the check: {error}"]
        checked = e.CommandFinished("check", resolved.spec.check or "", ran.ok, ran.output, tuple(weakened))
        return self._statuses.receipt(await self._store.write(record))


def _record(
    db: Transaction, agent: AgentRow, checked: e.CommandFinished, commit: str | None, warnings: list[str]
) -> str:
    """Log the result. A pass stands in for the retry of a message that failed for its check alone."""
    command = f"the check `{one_line(checked.command, 100)}`"
    queued, chat = e.MessageQueued(_COMMAND, command=_COMMAND), MAIN_CHAT
    if not checked.ok:
        ended = e.MessageEnded("failed", error=f"{command} failed:\n{checked.output}", cause="check")
    elif failure := _failed_by_its_check(db, agent):
        first, chat = db.data_at(failure.seq, e.MessageQueued), failure.chat
        queued = e.MessageQueued(first.text, retry_of=failure.id, by_roost=first.by_roost)
        ended = e.MessageEnded("ok", db.data_at(failure.ended_seq or 0, e.MessageEnded).reply)
    else:
        ended = e.MessageEnded("ok", f"It passes {command}.")
    message = lookup.message(db, posting.post(db, Subject(agent.id, agent.name, None, chat), queued))
    db.emit(message, checked)
    if commit:
        db.emit(message, e.WorkSaved(commit))
    if warnings := [*warnings, *endings.weakening_warnings(checked)]:
        db.emit(message, e.MessageWarned(tuple(warnings)))
    endings.end(db, message, ended)
    return message.id


def _failed_by_its_check(db: Queries, agent: AgentRow) -> MessageRow | None:
    for failure in reversed(db.failures(agent.id)):
        if failure.check == "failed" and db.data_at(failure.ended_seq or 0, e.MessageEnded).cause == "check":
            return failure
    return None
