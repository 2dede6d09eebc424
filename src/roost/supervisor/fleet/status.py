"""The current state of agents and messages: their rows, joined with what the scheduler and the workers know."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypedDict, cast

import msgspec

from roost.core import events as e
from roost.core.state import AT_REST, NEEDS_A_PERSON, Hold, Reason, Report, Reports
from roost.core.text import one_line
from roost.core.views import AgentInfo, Receipt, Request, Why
from roost.home.layout import Home
from roost.store.ledger import Ledger
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow, QueuePosition
from roost.store.store import Store
from roost.store.work import WorkRows
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import lookup
from roost.supervisor.turns.scheduler import Scheduler
from roost.supervisor.work.states import WorkStates
from roost.supervisor.workers.pool import Workers

_SOURCE = "integration:roost"
_NO_HOLD = Hold(None, "")
ACTION_PREFIX = "r_for_"  # then the id of the agent
_BATCH = 200  # agents
_ERROR_CHARS = 500
_RECENT_CALLS = 5
_RECENT_EVENTS = 1000  # how far back those calls are looked for
_MAX_AWAITED = 500  # how many awaited messages are searched for one that needs a person

# What each head waits for, kept over one read so that a chain is walked once.
AwaitedHeads = dict[str, list[MessageRow]]


class _RecentCall(TypedDict):
    name: str
    hint: str
    ok: bool


class AgentRecords(NamedTuple):
    """The rows that an agent's state is worked out from, read in one transaction."""

    agent: AgentRow
    heads: list[MessageRow]
    queued: int
    error: str | None  # of its failure

    @classmethod
    def read(cls, db: Queries, agent: AgentRow) -> "AgentRecords":
        return cls(agent, db.heads(agent.id), db.count_queued(agent.id), _error_of(db, agent))

    @classmethod
    def of_id(cls, db: Queries, agent_id: str) -> "AgentRecords":
        agent = db.agent(agent_id)
        assert agent
        return cls.read(db, agent)

    @classmethod
    def read_at(cls, db: Queries, positions: Sequence[int]) -> list["AgentRecords"]:
        agents = db.agents_at(positions)
        busy = db.with_open_messages([agent.id for agent in agents])
        return [cls.read(db, one) if one.id in busy else cls(one, [], 0, _error_of(db, one)) for one in agents]


def _error_of(db: Queries, agent: AgentRow) -> str | None:
    failed = db.message(agent.last_ended or "") if agent.has_failure else None
    error = db.data_at(failed.ended_seq, e.MessageEnded).error if failed and failed.ended_seq else None
    return error and one_line(error, _ERROR_CHARS)


class MessageRecords(NamedTuple):
    """The rows that a message's receipt is worked out from, read in one transaction."""

    message: MessageRow
    ended: e.MessageEnded | None
    head: MessageRow | None  # what has to move for it to end: itself, or the current message of its chat
    blockers: Sequence[MessageRow] = ()  # the same for each child and dependency that it ultimately waits for
    is_being_counted: bool = False  # it ended during a model call, whose cost is on its way
    is_being_saved: bool = False

    @classmethod
    def read(cls, db: Queries, message_id: str, awaited: AwaitedHeads | None = None) -> "MessageRecords":
        message = lookup.message(db, message_id)
        if message.ended_seq:
            may_have_a_call = message.status == "cancelled" or message.kind_traits.runs_in_worker
            is_being_counted = may_have_a_call and Ledger(db).has_open_call(message.id)
            is_being_saved = any(due.message_id == message.id for due in WorkRows(db).due(message.agent_id))
            ended = db.data_at(message.ended_seq, e.MessageEnded)
            return cls(message, ended, None, is_being_counted=is_being_counted, is_being_saved=is_being_saved)
        head, awaited = _head_for(db, message), {} if awaited is None else awaited
        blockers, seen = [head], {head.id}
        for found in blockers:  # a breadth-first walk: the list grows meanwhile
            if found.id not in awaited:
                awaited[found.id] = [_head_for(db, other) for other in _awaited_by(db, found)]
            for theirs in awaited[found.id]:
                if theirs.id not in seen and len(blockers) < _MAX_AWAITED:
                    seen.add(theirs.id)
                    blockers.append(theirs)
        return cls(message, None, head, [one for one in blockers[1:] if one.agent_stopped or not awaited[one.id]])

    @classmethod
    def read_all(cls, db: Queries, message_ids: Sequence[str]) -> list["MessageRecords"]:
        awaited: AwaitedHeads = {}
        return [cls.read(db, message_id, awaited) for message_id in message_ids]


def _head_for(db: Queries, message: MessageRow) -> MessageRow:
    """Return the message that has to move for this one to end: itself, its host, or the head of its chat."""
    message = lookup.message(db, message.host_id) if message.host_id else message
    return message if message.place == QueuePosition.AWAITING else db.head(message.agent_id, message.chat) or message


def _awaited_by(db: Queries, message: MessageRow) -> list[MessageRow]:
    if message.place == QueuePosition.AWAITING:
        return db.open_tasks(message.id)
    held = message.status == "queued" and message.blocked
    return [other for other in db.dependencies(message.id) if not other.ended_at] if held else []


class Statuses:
    """Describes agents and messages as the API shows them."""

    def __init__(
        self,
        home: Home,
        store: Store,
        scheduler: Scheduler,
        workers: Workers,
        programs: Programs,
        work: WorkStates,
    ) -> None:
        self._home = home
        self._store = store
        self._scheduler = scheduler
        self._workers = workers
        self._programs = programs
        self._work = work

    async def listed(
        self, group: str | None = None, offset: int = 0, limit: int | None = None
    ) -> tuple[int, AsyncIterator[list[AgentRecords]]]:
        """Return the number of agents, and a page of them in batches, so that other reads run in between."""

        def begin(db: Queries) -> tuple[int, list[int], list[AgentRecords]]:
            positions = db.positions(group, offset, limit)
            return db.count_agents(group), positions, AgentRecords.read_at(db, positions[:_BATCH])

        async def batches() -> AsyncIterator[list[AgentRecords]]:
            yield first
            for start in range(_BATCH, len(positions), _BATCH):
                yield await self._store.read(partial(AgentRecords.read_at, positions=positions[start : start + _BATCH]))

        await self._work.follow_targets()
        total, positions, first = await self._store.read(begin)
        return total, batches()

    async def count_by_state(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        async for batch in (await self.listed())[1]:
            now = time.monotonic()
            verdicts = (self._reports(records, now).resolve(now) for records in batch)
            counts.update(verdict.state if verdict else "unknown" for verdict in verdicts)
        return counts

    async def agent(self, name: str, *, prefix: bool = False) -> AgentInfo:
        def read(db: Queries) -> tuple[AgentRecords, list[dict[str, Any]]]:
            agent = lookup.agent(db, name, prefix=prefix)
            calls = islice(db.recent_events(agent.id, e.ToolFinished, _RECENT_EVENTS), _RECENT_CALLS)
            recent = [{"time": call.time, **msgspec.json.decode(call.data, type=_RecentCall)} for call in calls]
            return AgentRecords.read(db, agent), recent[::-1]

        await self._work.follow_targets()
        records, recent = await self._store.read(read)
        return msgspec.structs.replace(self.info(records), recent=recent)

    async def why(self, name: str) -> Why:
        records = await self._store.read(lambda db: AgentRecords.read(db, lookup.agent(db, name)))
        info, now = self.info(records), time.monotonic()
        return Why(info.name, info.state, info.reason, info.source, self._reports(records, now).explain(now))

    def info(self, records: AgentRecords) -> AgentInfo:
        agent, now = records.agent, time.monotonic()
        resolved = agent.resolved
        spec = resolved.spec
        reports = self._reports(records, now)
        deciding = reports.resolve(now)
        verdict = deciding or Report(_SOURCE, "unknown", now)
        holds = [hold for head in records.heads if (hold := self._scheduler.hold_on(head))]
        program_waits_on = holds[0].waiting_on if holds and spec.program else None
        blocked_on = verdict.detail if verdict.state == "blocked" else None
        outage = next((hold for hold in holds if hold.cause), _NO_HOLD)
        return AgentInfo(
            id=agent.id,
            name=agent.name,
            kind=spec.kind,
            runtime=spec.runtime,
            model=spec.model,
            group=spec.group,
            state=verdict.state,
            reason=verdict.reason,
            source=deciding.source if deciding else None,
            activity=verdict.detail if verdict.state == "working" else None,
            waiting_on=self._workers.doubt_about(agent.id) or program_waits_on or blocked_on,
            outcome=agent.outcome,
            unread=agent.unread,
            queued=records.queued,
            dir=spec.dir,
            branch=resolved.tree.branch if resolved.tree else None,
            worker_pid=self._workers.pid_of(agent.id),
            background=self._workers.background_of(agent.id),
            worker_runtime=self._workers.runtime_of(agent.id),
            cost_usd=agent.cost_usd,
            known_usd=agent.known_usd,
            input_tokens=agent.input_tokens,
            output_tokens=agent.output_tokens,
            created_at=agent.created_at,
            active_at=agent.active_at,
            spec=msgspec.structs.asdict(spec),
            program=self._programs.foreground_of(agent.id),
            session=session.id if (session := agent.session) else None,
            metadata=reports.display(now),
            parent=agent.parent,
            data_dir=self._home.data_of(agent.id, spec),
            container=self._workers.container_of(agent.id),
            read_at=agent.read_at,
            overridden=resolved.blueprint.given if resolved.blueprint else (),
            stopped=agent.stopped,
            warnings=agent.warnings,
            estimated_usd=agent.estimated_usd,
            notional_usd=agent.notional_usd,
            cause=outage.cause,
            next_try=outage.next_try,
            failure=agent.last_ended if agent.has_failure else None,
            error=records.error,
            work=work.shown if (work := agent.work) else None,
            work_size=(work.files, work.added, work.removed) if work and work.files else None,
            weakened=agent.weakened,
            sources=resolved.sources,
            pull=pull.shown if (pull := agent.pull) else None,
            port=resolved.tree.port if resolved.tree else None,
            plan=agent.plan,
        )

    def receipt(self, records: MessageRecords) -> Receipt:
        message, ended, head = records.message, records.ended, records.head
        hold = self._hold(head) if head else _NO_HOLD
        if head and not hold.waiting_on and head.id not in (message.id, message.host_id):
            hold = Hold(None, f"message {head.id}")
        # What holds up a child or a dependency holds this up too. A person's part comes first.
        blockers = [(task, self._hold(task)) for task in records.blockers]
        for_a_person = (pair for pair in blockers if pair[1].reason in (*NEEDS_A_PERSON, "stopped"))
        if blocker := next(for_a_person, None) or next((pair for pair in blockers if pair[1].cause), None):
            head, theirs = blocker
            hold = theirs._replace(waiting_on=f"{head.agent}, which waits on {theirs.waiting_on}")
        return Receipt(
            id=message.id,
            agent=message.agent,
            status=message.status,
            reply=ended.reply if ended else None,
            error=ended.error if ended else None,
            chat=message.chat,
            seq=message.seq,
            reason=hold.reason,
            waiting_on=hold.waiting_on or None,
            request=head.request_id if head else None,
            steps=message.steps,
            input_tokens=message.input_tokens,
            output_tokens=message.output_tokens,
            cost_usd=message.cost_usd,
            known_usd=message.known_usd,
            created_at=message.created_at,
            ended_at=message.ended_at,
            warnings=message.warnings,
            check=message.check,
            children_usd=message.children_usd,
            seconds=round(message.seconds_used, 3),
            estimated_usd=message.estimated_usd,
            notional_usd=message.notional_usd,
            cause=hold.cause,
            next_try=hold.next_try,
            retry=message.retry_id,
            weakened=message.weakened,
            work=work.shown if ended and not records.is_being_saved and (work := message.work) else None,
            turn=message.turn,
            models=(message.models or "").splitlines(),
        )

    async def actions(self) -> list[Request]:
        """List what needs a person but is no approval or question: a key, credit, a dialog, an engine."""

        def read(db: Queries) -> list[AgentRecords]:
            ids = dict.fromkeys((*(head.agent_id for head in db.heads()), *hosted))
            return [AgentRecords.read(db, agent) for agent in map(db.agent, ids) if agent and not agent.halted]

        hosted = self._programs.blocked()
        found = (self._action(records) for records in await self._store.read(read))
        return [action for action in found if action]

    def _action(self, records: AgentRecords) -> Request | None:
        agent, now = records.agent, time.monotonic()
        if self._programs.request_of(agent.id):
            return None
        holds = ((head, self._scheduler.hold_on(head)) for head in records.heads if not head.request_id)
        head, hold = next(((h, hold) for h, hold in holds if hold and hold.reason in NEEDS_A_PERSON), (None, None))
        verdict = Reports(self._programs.reports_of(agent.id) or ()).resolve(now)
        if hold:
            text = hold.waiting_on
        elif verdict and verdict.reason in NEEDS_A_PERSON and not records.heads:
            where = f"`roost attach {agent.name}`: " if agent.kind_traits.has_screen else ""
            text = where + (verdict.detail or "it is waiting for someone")
        else:
            return None
        return Request(
            id=ACTION_PREFIX + agent.id,
            agent=agent.name,
            kind="action",
            text=text,
            tool=None,
            pattern=None,
            message=head.id if head else None,
            status="open",
            answer=None,
            created_at=(head.waiting_since or head.created_at) if head else agent.active_at,
        )

    def _hold(self, head: MessageRow) -> Hold:
        if head.agent_stopped:
            return Hold("stopped", f"`roost start {head.agent}`")
        doubt = self._workers.doubt_about(head.agent_id)
        return self._scheduler.hold_on(head) or (Hold("external_wait", doubt) if doubt else _NO_HOLD)

    def _reports(self, records: AgentRecords, now: float) -> Reports:
        """Collect the reports on an agent's state: Roost's own and, where they count, its program's."""
        if lingering := self._workers.lingering(records.agent.id):
            return Reports([Report(_SOURCE, "working", now, detail=f"its code will not stop: {lingering}")])
        if doubt := self._workers.doubt_about(records.agent.id):
            return Reports([Report(_SOURCE, "unknown", now, detail=doubt)])
        own = self._own_report(records, now)
        if own.state == "exited" or (seen := self._programs.reports_of(records.agent.id)) is None:
            return Reports([own])
        if not seen and own.reason == "authentication":  # its reports are held back until a secret is unlocked
            return Reports([own])
        reports = Reports(seen)
        verdict = reports.resolve(now)
        holds = [hold for head in records.heads if (hold := self._scheduler.hold_on(head))]
        waits_for_a_service = any(hold.cause for hold in holds)
        is_unexplained = any(hold.reason == "unknown" for hold in holds) and not (verdict and verdict.reason)
        if own.reason == "external_wait" and verdict and verdict.state in AT_REST:
            reports.add(own)  # it waits for a slot, a restart or another agent
        elif waits_for_a_service or is_unexplained:
            reports.add(own)
        elif len(holds) < len(records.heads) and verdict and verdict.state in (*AT_REST, "exited"):
            # The program has not noticed its message yet, or the end of its turn is being confirmed or checked.
            doing = self._scheduler.activity_of(records.heads[0])
            reports.add(Report(_SOURCE, "working", now, detail=doing or "a message is under way"))
        return reports

    def _own_report(self, records: AgentRecords, now: float) -> Report:
        """Report the state that the rows and the scheduler imply. It is made on demand, so it needs no timer."""
        agent = records.agent
        if agent.halted:
            return Report(_SOURCE, "exited", now, detail="it was stopped")
        if holds := [(head, self._scheduler.hold_on(head)) for head in records.heads]:
            head, hold = min(holds, key=lambda pair: _precedence(pair[1]))
            if hold:
                reason = cast(Reason, hold.reason or "unknown")
                return Report(_SOURCE, "blocked", now, reason=reason, detail=hold.waiting_on)
            return Report(_SOURCE, "working", now, detail=self._scheduler.activity_of(head) or "starting")
        if agent.exited:
            return Report(_SOURCE, "exited", now, detail=agent.exited)
        if agent.outcome:
            which = f"its message {agent.last_ended}" if agent.has_failure else "its last message"
            return Report(_SOURCE, "done", now, detail=f"{which} ended {agent.outcome}")
        return Report(_SOURCE, "idle", now, detail="it has had no message yet")


def _precedence(hold: Hold | None) -> int:
    """Rank the chats of an agent: first one that needs a person, then one that runs, then one that waits."""
    if not hold:
        return 1
    return 0 if hold.reason in NEEDS_A_PERSON else 2
