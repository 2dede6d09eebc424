"""`wait`: holds a request open until messages or agents have ended, or need a person."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from roost.core import events as e
from roost.core.state import Reports
from roost.core.views import Receipt
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.fleet.status import AwaitedHeads, MessageRecords, Statuses
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import lookup
from roost.supervisor.log.feed import STALLED, Feed
from roost.supervisor.work.states import WorkStates

_SETTLING_EVENTS = {
    *(e.MessageEnded.type, e.MessageBlocked.type, e.RequestOpened.type),
    *(e.AgentStopped.type, e.StateChanged.type, e.TurnEnded.type, e.UsageReported.type, STALLED),
    *(e.WorkSaved.type, e.WorkNotSaved.type, e.CheckpointSaved.type, e.CheckpointFailed.type),
}
_COST_WAIT_S = 1.0
_SAVE_WAIT_S = 60.0


class _WaitTarget(NamedTuple):
    agent_id: str
    whole_agent: bool
    messages: Callable[[Queries], list[str]]


class Waiter:
    """Waits for messages and agents, reading their receipts again after each event that could settle them."""

    def __init__(self, store: Store, feed: Feed, programs: Programs, work: WorkStates, statuses: Statuses) -> None:
        self._store = store
        self._feed = feed
        self._programs = programs
        self._work = work
        self._statuses = statuses

    async def wait(
        self, targets: Sequence[str], *, first: bool, finished: bool, timeout: float | None, outages: bool = False
    ) -> list[Receipt]:
        """Return a receipt for each message or agent, once all are settled (or the first is), or time is up.

        Settled means ended or, unless `finished`, in need of a person. An agent that never had a message has no
        receipt. With `outages`, it also returns as soon as one waits for a model's service.
        """

        def settled(target: _WaitTarget, receipt: Receipt | None) -> bool:
            if receipt and not receipt.ended:
                return receipt.needs_a_person and not finished
            # A person may have set a program going with no message.
            verdict = Reports(self._programs.reports_of(target.agent_id) or ()).resolve(time.monotonic())
            busy = ("working", "blocked") if finished else ("working",)
            return not (target.whole_agent and verdict and verdict.state in busy)

        def on_event(event: EventRow) -> None:
            if event.type in _SETTLING_EVENTS:
                changed.set()

        def read(db: Queries) -> list[list[MessageRecords]]:
            awaited: AwaitedHeads = {}
            return [[MessageRecords.read(db, one, awaited) for one in target.messages(db)] for target in watched]

        await self._work.follow_targets()
        changed = asyncio.Event()
        out_of_time = timeout == 0
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        # Bound to ids now, so that an agent that is removed meanwhile still gives its last receipt.
        watched = await self._store.read(lambda db: [_resolve_target(db, name) for name in targets])
        with self._feed.listening_to({target.agent_id for target in watched}, on_event):
            while True:
                changed.clear()
                groups = await self._store.read(read)
                found = [self._most_urgent(group, finished=finished) if group else None for group in groups]
                receipts = [receipt for receipt in found if receipt]
                if out_of_time or not watched or (outages and any(receipt.cause for receipt in receipts)):
                    return receipts
                is_over = (any if first else all)(map(settled, watched, found))
                is_saving = any(records.is_being_saved for group in groups for records in group)
                is_counting = any(records.is_being_counted for group in groups for records in group)
                if is_over and not (is_saving or is_counting):
                    return receipts
                # What has ended is given a little longer, to have its cost counted and its work put on its branch.
                soon = asyncio.get_running_loop().time() + (_SAVE_WAIT_S if is_saving else _COST_WAIT_S)
                try:
                    async with asyncio.timeout_at(min(soon, deadline or soon) if is_over else deadline):
                        await changed.wait()
                except TimeoutError:
                    out_of_time = True  # one more look, since not every change of detail is announced

    def _most_urgent(self, group: list[MessageRecords], *, finished: bool) -> Receipt:
        receipts = [self._statuses.receipt(records) for records in group]
        return next((receipt for receipt in receipts if receipt.needs_a_person and not finished), receipts[-1])


def _resolve_target(db: Queries, target: str) -> _WaitTarget:
    if lookup.is_message_id(db, target):
        return _WaitTarget(lookup.message(db, target).agent_id, False, lambda db: [target])
    agent_id = lookup.agent(db, target).id

    def of_agent(db: Queries) -> list[str]:
        if last := db.last_open(agent_id):
            return [message.id for message in (*db.heads(agent_id), last)]
        agent = db.agent(agent_id)
        return [agent.last_ended] if agent and agent.last_ended else []

    return _WaitTarget(agent_id, True, of_agent)
