"""Counts the model calls that leave no reply in the log: a program's, and those that are cut, cancelled or crash."""

import asyncio
import time

from roost.core import events as e
from roost.core.driver import NO_AGENT, Payer
from roost.core.errors import RoostError
from roost.core.models import Usage
from roost.store.ledger import Amounts, Ledger
from roost.store.queries import Queries
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.system.background import Background

_RETRY_S = 1.0
_COMMIT_TIMEOUT_S = 5.0  # how long a cancelled caller, or start-up, waits for the commit
_UNREPORTED = "a model call reported no usage, so it is counted by an estimate that errs high"
_CUT_OFF = "a model call was cut off before it reported its usage, so it is counted by an estimate that errs high"


class ModelCalls:
    """Records model calls in flight, so that each is billed even if it never ends. Also knows which servers work."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._servers: set[str] = set()
        self._writes = Background()
        self._overdue: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Bills the calls that the last supervisor left open. They count towards caps, so this precedes any turn."""
        self._servers, left_open = await self._store.read(lambda db: (db.servers(), Ledger(db).open_calls()))
        if tasks := [self._writes.start(self._settle(*call)) for call in left_open]:
            await asyncio.wait(tasks, timeout=_COMMIT_TIMEOUT_S)

    async def close(self) -> None:
        await self._writes.cancel()

    async def open(self, payer: Payer, at_most: e.UsageReported) -> None:
        """Records a call before it is sent, with the most that it can cost."""
        await self._writes.finish()  # on a full disk earlier calls may still be unbilled, and must come first
        await self._store.write(lambda db: Ledger(db).open_call(payer, at_most))

    async def settle(self, payer: Payer, spent: e.UsageReported) -> None:
        """Closes a call and bills `spent`. The write goes on even if the caller is cancelled."""
        is_cancelled = (caller := asyncio.current_task()) and caller.cancelling()
        write = self._writes.start(self._settle(payer, spent))
        try:
            await asyncio.wait([write], timeout=_COMMIT_TIMEOUT_S if is_cancelled else None)
        finally:
            if not write.done():
                self._overdue.add(write)
                write.add_done_callback(self._overdue.discard)

    async def caught_up(self) -> None:
        """Waits for the costs whose callers have left, and so hold no reservation any more."""
        while self._overdue:
            await asyncio.wait(self._overdue)

    def has_answered(self, server: str) -> bool:
        return server in self._servers

    def note_answer(self, server: str) -> None:
        if server not in self._servers:
            self._servers.add(server)
            self._writes.start(self._store.write(lambda db: db.add_server(server)))

    async def _settle(self, payer: Payer, spent: e.UsageReported) -> None:
        while True:
            try:
                return await self._store.write(lambda db: _count(db, payer, spent))
            except RoostError as error:
                if error.code == "damaged_database":
                    raise
            await asyncio.sleep(_RETRY_S)


def _count(db: Transaction, payer: Payer, spent: e.UsageReported) -> None:
    assert spent.call_id
    was_open = Ledger(db).close_call(spent.call_id)
    was_refused = spent.usage == Usage(0, 0) and spent.cost_usd == 0
    if was_refused and not spent.whole:
        return
    if payer.agent_id == NO_AGENT:
        Ledger(db).add(time.time(), payer, NO_AGENT, "", None, Amounts.of(spent))
    elif (subject := _subject(db, payer)) and (was_open or not Ledger(db).has_counted(payer.agent_id, spent.call_id)):
        db.emit(subject, spent)
        if spent.estimated and payer.message_id:
            db.emit(subject, e.MessageWarned((_UNREPORTED if spent.whole else _CUT_OFF,)))


def _subject(db: Queries, payer: Payer) -> Subject | None:
    agent = db.agent(payer.agent_id)
    return Subject(agent.id, agent.name, payer.message_id, payer.chat) if agent else None
