"""What is true of agents and messages right now: their rows, joined with what the scheduler and the workers know."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from roost.core import events as e
from roost.core.state import NEEDS_A_PERSON, Report, Reports
from roost.core.views import AgentInfo, Receipt, Why
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store
from roost.supervisor import lookup
from roost.supervisor.feed import Feed
from roost.supervisor.scheduler import Scheduler
from roost.supervisor.workers import Workers

_SOURCE = "integration:roost"
_SETTLING = {e.MessageEnded.type, e.MessageBlocked.type, e.RequestOpened.type, e.AgentStopped.type}


class AgentFacts(NamedTuple):
    agent: AgentRow
    heads: list[MessageRow]
    open: int

    @classmethod
    def read(cls, db: Queries, agent: AgentRow) -> "AgentFacts":
        return cls(agent, db.heads(agent.id), db.count_open(agent.id))


class MessageFacts(NamedTuple):
    message: MessageRow
    ended: e.MessageEnded | None
    head: MessageRow | None  # of its chat, while it is open

    @classmethod
    def read(cls, db: Queries, message_id: str) -> "MessageFacts":
        message = lookup.message(db, message_id)
        if message.ended_seq:
            return cls(message, db.fact_at(message.ended_seq, e.MessageEnded), None)
        return cls(message, None, db.head(message.agent_id, message.chat))


class Statuses:
    def __init__(self, store: Store, feed: Feed, scheduler: Scheduler, workers: Workers) -> None:
        self._store = store
        self._feed = feed
        self._scheduler = scheduler
        self._workers = workers

    async def agents(self, group: str | None) -> list[AgentInfo]:
        def read(db: Queries) -> list[AgentFacts]:
            heads = defaultdict(list)
            for head in db.heads():
                heads[head.agent_id].append(head)
            return [
                AgentFacts(agent, heads[agent.id], db.count_open(agent.id) if heads[agent.id] else 0)
                for agent in db.agents(group)
            ]

        infos = []
        for facts in await self._store.read(read):
            infos.append(self.info(facts))
            if len(infos) % 200 == 0:
                await asyncio.sleep(0)
        return infos

    async def agent(self, name: str, *, prefix: bool = False) -> AgentInfo:
        return self.info(await self._store.read(lambda db: AgentFacts.read(db, lookup.agent(db, name, prefix=prefix))))

    async def why(self, name: str) -> Why:
        facts = await self._store.read(lambda db: AgentFacts.read(db, lookup.agent(db, name)))
        info, now = self.info(facts), time.monotonic()
        return Why(info.name, info.state, info.reason, info.source, self._reports(facts, now).explain(now))

    def info(self, facts: AgentFacts) -> AgentInfo:
        agent, now = facts.agent, time.monotonic()
        spec = agent.setup.spec
        verdict = self._reports(facts, now).resolve(now) or Report("", "unknown", now)
        return AgentInfo(
            id=agent.id,
            name=agent.name,
            kind=spec.kind,
            runtime=spec.runtime,
            model=spec.model,
            group=spec.group,
            state=verdict.state,
            reason=verdict.reason,
            source=verdict.source or None,
            activity=verdict.detail if verdict.state == "working" else None,
            waiting_on=verdict.detail if verdict.state == "blocked" else None,
            outcome=agent.outcome,
            unread=agent.unread,
            queued=facts.open - sum(head.status == "running" for head in facts.heads),
            dir=spec.dir,
            branch=None,
            worker_pid=self._workers.pid_of(agent.id),
            cost_usd=agent.cost_usd,
            input_tokens=agent.input_tokens,
            output_tokens=agent.output_tokens,
            created_at=agent.created_at,
            active_at=agent.active_at,
            spec=msgspec.structs.asdict(spec),
        )

    def receipt(self, facts: MessageFacts) -> Receipt:
        message, ended, head = facts
        hold: tuple[str | None, str | None] = None, None
        if head and head.agent_stopped:
            hold = "stopped", f"`roost start {message.agent}`"
        elif head:
            hold = self._scheduler.hold_on(head) or (None, None if head.id == message.id else f"message {head.id}")
        return Receipt(
            id=message.id,
            agent=message.agent,
            status=message.status,
            reply=ended.reply if ended else None,
            error=ended.error if ended else None,
            chat=message.chat,
            seq=message.seq,
            reason=hold[0],
            waiting_on=hold[1],
            request=head.request_id if head else None,
            steps=message.steps,
            input_tokens=message.input_tokens,
            output_tokens=message.output_tokens,
            cost_usd=message.cost_usd,
            created_at=message.created_at,
            ended_at=message.ended_at,
        )

    async def wait(
        self, targets: Sequence[str], *, first: bool, finished: bool, timeout: float | None
    ) -> list[Receipt]:
        """One receipt for each message or agent, once all are settled (or the first is), or when time is up.

        Settled means ended or, unless `finished`, in need of a person. An agent that never had a message has none.
        """

        def settled(receipt: Receipt) -> bool:
            return receipt.ended or (receipt.needs_a_person and not finished)

        def notice(event: EventRow) -> None:
            if event.type in _SETTLING and (not agent_ids or event.agent_id in agent_ids):
                changed.set()

        agent_ids: set[str] = set()
        changed = asyncio.Event()
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        with self._feed.listening(notice):
            # Bound to ids now, so that an agent that is removed meanwhile still gives its last receipt.
            readers = await self._store.read(lambda db: [_reader_for(db, target) for target in targets])
            while True:
                changed.clear()
                groups = await self._store.read(lambda db: [found for read in readers if (found := read(db))])
                agent_ids = {group[0].message.agent_id for group in groups}
                receipts = [self._most_pressing(group, finished=finished) for group in groups]
                if not receipts or (any if first else all)(map(settled, receipts)):
                    return receipts
                try:
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
                except TimeoutError:
                    return receipts

    def _most_pressing(self, group: list[MessageFacts], *, finished: bool) -> Receipt:
        receipts = [self.receipt(facts) for facts in group]
        return next((receipt for receipt in receipts if receipt.needs_a_person and not finished), receipts[-1])

    def _reports(self, facts: AgentFacts, now: float) -> Reports:
        reports = Reports()
        reports.add(self._own_report(facts, now))
        return reports

    def _own_report(self, facts: AgentFacts, now: float) -> Report:
        """The built-in driver renews its report whenever it is asked, so a sleeping agent needs no timer."""
        agent = facts.agent
        if agent.stopped or agent.removed_at:
            return Report(_SOURCE, "exited", now, detail="it was stopped")
        holds = [(head, self._scheduler.hold_on(head)) for head in facts.heads]
        # With several chats: one that needs a person, else one that moves, else one that waits.
        holds.sort(key=lambda pair: 1 if not pair[1] else 0 if pair[1].reason in NEEDS_A_PERSON else 2)
        for head, hold in holds[:1]:
            if hold:
                return Report(_SOURCE, "blocked", now, reason=hold.reason, detail=hold.waiting_on)
            return Report(_SOURCE, "working", now, detail=self._scheduler.activity_of(head) or "starting")
        if agent.outcome:
            return Report(_SOURCE, "done", now, detail=f"its last message ended {agent.outcome}")
        return Report(_SOURCE, "idle", now, detail="it has had no message yet")


def _reader_for(db: Queries, target: str) -> Callable[[Queries], list[MessageFacts]]:
    if db.status_of(target) or (target.startswith("m_") and not db.names_from(target, 1)):
        return lambda db: [MessageFacts.read(db, target)]
    agent_id = lookup.agent(db, target).id

    def of_agent(db: Queries) -> list[MessageFacts]:
        if last := db.last_open(agent_id):
            return [MessageFacts.read(db, message.id) for message in (*db.heads(agent_id), last)]
        agent = db.agent(agent_id)
        return [MessageFacts.read(db, agent.last_ended)] if agent and agent.last_ended else []

    return of_agent
