"""Who was working or blocked, and what was spent, over a stretch of time, from the log and the ledger."""

import heapq
import time
from typing import NamedTuple

from roost.core import events as e
from roost.core import limits
from roost.core.state import AT_REST, NEEDS_A_PERSON
from roost.core.views import Lane, Span, Spent, Timeline
from roost.store.ledger import Ledger
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow
from roost.store.store import Store

_OF_A_MESSAGE: tuple[type[e.EventData], ...] = (
    *(e.MessageStarted, e.FollowUpStarted, e.MessageResumed, e.MessageBlocked, e.RequestOpened, e.CheckDue),
    *(e.MessageReleased, e.MessagePaused, e.TurnEnded, e.MessageEnded),
)
_OF_AN_AGENT: tuple[type[e.EventData], ...] = (e.StateChanged, e.AgentStopped, e.AgentStarted)
_KINDS: tuple[type[e.EventData], ...] = (*_OF_A_MESSAGE, *_OF_AN_AGENT)
_AT_ONCE = 2000  # events; other reads get their turn in between
_FINEST = 2000  # gaps below this part of the whole are closed


class _Doing(NamedTuple):
    state: str
    reason: str | None = None

    @property
    def urgency(self) -> int:
        return 3 if self.reason in NEEDS_A_PERSON else {"exited": 4, "working": 2, "blocked": 1}.get(self.state, 0)


class _Track:
    """One agent's spans. Each message and its program say what they are doing, and the most urgent counts."""

    def __init__(self, start: float, finest: float) -> None:
        self.spans: list[Span] = []
        self.known_usd = 0.0
        self.doings: dict[str | None, _Doing | None] = {}  # by message; None for the agent itself
        self._since = start
        self._finest = finest

    def advance(self, to: float) -> None:
        since, self._since = self._since, max(self._since, to)
        doing = max(filter(None, self.doings.values()), key=lambda doing: doing.urgency, default=None)
        if doing is None or to <= since:
            return
        last = self.spans[-1] if self.spans else None
        if last and (last.state, last.reason) == doing and since - last.end <= self._finest:
            last.end = to
        else:
            self.spans.append(Span(doing.state, doing.reason, since, to))


class _Sweep:
    """Runs on the store's reading thread."""

    def __init__(self, db: Queries, seconds: float, steps: int, group: str | None, most: int) -> None:
        self.end, self._last = time.time(), db.last_seq()
        self._first = self._cursor = db.last_seq_before(self.end - seconds)
        self.start = self.end - seconds
        self.truncated = self._last - self._first > limits.TIMELINE_EVENTS
        if self.truncated:
            self._first = self._cursor = self._last - limits.TIMELINE_EVENTS
            self.start = min(next(db.events_after(self._first, None, None)).time, self.end - 1)
        self._step = (self.end - self.start) / steps
        self.spent = [Spent(self.start + self._step * index) for index in range(steps)]
        heads, members = db.heads(), db.agents(group)
        self.members = {agent.id for agent in members}
        self._group, self._counted = group, 0
        self.agents = {agent.id: agent for agent in _liveliest(db, members, {head.agent_id for head in heads}, most)}
        self.tracks = {agent_id: _Track(self.start, (self.end - self.start) / _FINEST) for agent_id in self.agents}
        self._seen: set[str] = set()
        # What has been going on all along leaves no event in the stretch.
        for head in heads:
            self._meet(db, head.agent_id, head.id)
        for agent in self.agents.values():
            if agent.stopped or agent.resolved.spec.program:
                self._meet(db, agent.id, None)

    def go_on(self, db: Queries) -> bool:
        until = min(self._cursor + _AT_ONCE, self._last)
        for event in list(db.events_between(self._cursor, until, _KINDS)):
            if event.agent_id in self.agents:
                data = event.payload
                if event.message_id or isinstance(data, _OF_AN_AGENT):
                    self._follow(db, event, data)
        self._cursor = until
        return until < self._last

    def _follow(self, db: Queries, event: EventRow, data: e.EventData) -> None:
        self._meet(db, event.agent_id, event.message_id)
        track = self.tracks[event.agent_id]
        if isinstance(data, e.MessageResumed) and data.after_crash:  # nobody saw when it stopped
            track.doings[event.message_id] = _Doing("unknown")
        track.advance(event.time)
        track.doings[event.message_id] = _doing_after(data)
        if isinstance(data, e.MessageEnded):
            del track.doings[event.message_id]

    def _meet(self, db: Queries, agent_id: str, message_id: str | None) -> None:
        """Looks up what it was doing when the stretch began."""
        if agent_id not in self.agents or (message_id or agent_id) in self._seen:
            return
        self._seen.add(message_id or agent_id)
        kinds = _OF_A_MESSAGE if message_id else _OF_AN_AGENT
        if before := db.last_data_until(self._first, agent_id, message_id, kinds):
            self.tracks[agent_id].doings[message_id] = _doing_after(before)

    def count_more(self, db: Queries) -> bool:
        """One step's charges. They come from the ledger, so those of erased agents and former members count."""
        spent = self.spent[self._counted]
        self._counted += 1
        until = self.spent[self._counted].start if self._counted < len(self.spent) else self.end
        for charge in Ledger(db).charges(spent.start, until, self._group):
            usd = charge.usd or 0.0
            spent.known_usd += usd
            spent.estimated_usd += usd * charge.estimated
            spent.unpriced += charge.usd is None
            if track := self.tracks.get(charge.agent_id):
                track.known_usd += usd
        return self._counted < len(self.spent)


def _liveliest(db: Queries, agents: list[AgentRow], with_a_message: set[str], most: int) -> list[AgentRow]:
    """The busy, then the latest. A person may have set a program going with no message."""

    def is_busy(agent: AgentRow) -> bool:
        if agent.stopped or agent.id in with_a_message or not agent.resolved.spec.program:
            return not agent.stopped and agent.id in with_a_message
        last = db.last_data_until(db.last_seq(), agent.id, None, [e.StateChanged])
        return isinstance(last, e.StateChanged) and last.state in ("working", "blocked")

    return heapq.nlargest(most, agents, key=lambda agent: (is_busy(agent), agent.active_at))


def _doing_after(event: e.EventData) -> _Doing | None:
    match event:
        case e.StateChanged(state, reason) if state not in AT_REST:
            return _Doing(state, reason)
        case e.AgentStopped():
            return _Doing("exited")
        case e.MessageBlocked(reason):
            return _Doing("blocked", reason)
        case e.RequestOpened(kind=kind, automatic=False):
            return _Doing("blocked", kind)
        case e.TurnEnded(waiting_on=str()):
            return _Doing("blocked", "external_wait")
        case e.MessageStarted() | e.FollowUpStarted() | e.MessageResumed() | e.CheckDue() | e.RequestOpened():
            return _Doing("working")
    return None


async def read_timeline(store: Store, seconds: float, steps: int, group: str | None, most: int) -> Timeline:
    sweep = await store.read(lambda db: _Sweep(db, seconds, steps, group, most))
    for more in (sweep.go_on, sweep.count_more):
        while await store.read(more):
            pass

    def lane(agent: AgentRow) -> Lane:
        track = sweep.tracks[agent.id]
        track.advance(sweep.end)
        return Lane(agent.name, agent.created_at, track.known_usd, track.spans)

    lanes = [lane(agent) for agent in sorted(sweep.agents.values(), key=lambda agent: agent.created_at)]
    return Timeline(sweep.start, sweep.end, sweep.truncated, sweep.spent, lanes, len(sweep.members) - len(lanes))
