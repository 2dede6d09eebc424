"""Who was working or blocked, and what was spent, over a period, from the log and the ledger."""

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

_MESSAGE_EVENTS: tuple[type[e.EventData], ...] = (
    *(e.MessageStarted, e.FollowUpStarted, e.MessageResumed, e.MessageBlocked, e.RequestOpened, e.CheckDue),
    *(e.MessageReleased, e.MessagePaused, e.TurnEnded, e.MessageEnded),
)
_AGENT_EVENTS: tuple[type[e.EventData], ...] = (e.StateChanged, e.AgentStopped, e.AgentStarted)
_KINDS: tuple[type[e.EventData], ...] = (*_MESSAGE_EVENTS, *_AGENT_EVENTS)
_BATCH = 2000  # events; other reads get their turn in between
_RESOLUTION = 2000  # a gap shorter than the period divided by this is closed


class _Activity(NamedTuple):
    state: str
    reason: str | None = None

    @property
    def urgency(self) -> int:
        return 3 if self.reason in NEEDS_A_PERSON else {"exited": 4, "working": 2, "blocked": 1}.get(self.state, 0)


class _Track:
    """One agent's spans. Each message and its program say what they are doing, and the most urgent counts."""

    def __init__(self, start: float, min_gap: float) -> None:
        self.spans: list[Span] = []
        self.known_usd = 0.0
        self.activities: dict[str | None, _Activity | None] = {}  # by message; None for the agent itself
        self._since = start
        self._min_gap = min_gap

    def advance(self, to: float) -> None:
        since, self._since = self._since, max(self._since, to)
        activity = max(filter(None, self.activities.values()), key=lambda activity: activity.urgency, default=None)
        if activity is None or to <= since:
            return
        last = self.spans[-1] if self.spans else None
        if last and (last.state, last.reason) == activity and since - last.end <= self._min_gap:
            last.end = to
        else:
            self.spans.append(Span(activity.state, activity.reason, since, to))


class _TimelineBuilder:
    """Builds a timeline from the log and the ledger, a batch at a time, on the store's reading thread."""

    def __init__(self, db: Queries, seconds: float, steps: int, group: str | None, max_agents: int) -> None:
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
        self.agents = {
            agent.id: agent for agent in _most_active(db, members, {head.agent_id for head in heads}, max_agents)
        }
        self.tracks = {agent_id: _Track(self.start, (self.end - self.start) / _RESOLUTION) for agent_id in self.agents}
        self._seen: set[str] = set()
        # What has been going on all along leaves no event in the period.
        for head in heads:
            self._load_initial(db, head.agent_id, head.id)
        for agent in self.agents.values():
            if agent.stopped or agent.resolved.spec.program:
                self._load_initial(db, agent.id, None)

    def read_more(self, db: Queries) -> bool:
        """Process the next batch of events. Returns whether there are more."""
        until = min(self._cursor + _BATCH, self._last)
        for event in list(db.events_between(self._cursor, until, _KINDS)):
            if event.agent_id in self.agents:
                data = event.payload
                if event.message_id or isinstance(data, _AGENT_EVENTS):
                    self._follow(db, event, data)
        self._cursor = until
        return until < self._last

    def _follow(self, db: Queries, event: EventRow, data: e.EventData) -> None:
        self._load_initial(db, event.agent_id, event.message_id)
        track = self.tracks[event.agent_id]
        if isinstance(data, e.MessageResumed) and data.after_crash:  # nobody saw when it stopped
            track.activities[event.message_id] = _Activity("unknown")
        track.advance(event.time)
        track.activities[event.message_id] = _activity_after(data)
        if isinstance(data, e.MessageEnded):
            del track.activities[event.message_id]

    def _load_initial(self, db: Queries, agent_id: str, message_id: str | None) -> None:
        """Look up what an agent or a message was doing when the period began, the first time it is seen."""
        if agent_id not in self.agents or (message_id or agent_id) in self._seen:
            return
        self._seen.add(message_id or agent_id)
        kinds = _MESSAGE_EVENTS if message_id else _AGENT_EVENTS
        if before := db.last_data_until(self._first, agent_id, message_id, kinds):
            self.tracks[agent_id].activities[message_id] = _activity_after(before)

    def count_more(self, db: Queries) -> bool:
        """Add up one step's charges, and return whether there are more steps.

        They come from the ledger, so those of erased agents and former members count.
        """
        spent = self.spent[self._counted]
        self._counted += 1
        until = self.spent[self._counted].start if self._counted < len(self.spent) else self.end
        for charge in Ledger(db).charges(spent.start, until, self._group):
            usd = charge.usd or 0.0
            spent.known_usd += usd
            spent.estimated_usd += usd if charge.estimated else 0.0
            spent.notional_usd += usd if charge.notional else 0.0
            spent.unpriced += charge.usd is None
            if track := self.tracks.get(charge.agent_id):
                track.known_usd += usd
        return self._counted < len(self.spent)


def _most_active(db: Queries, agents: list[AgentRow], with_a_message: set[str], max_agents: int) -> list[AgentRow]:
    """Choose the agents to show: the busy, then the latest. A program may be busy with no message."""

    def is_busy(agent: AgentRow) -> bool:
        if agent.stopped:
            return False
        if agent.id in with_a_message:
            return True
        if not agent.resolved.spec.program:
            return False
        last = db.last_data_until(db.last_seq(), agent.id, None, [e.StateChanged])
        return isinstance(last, e.StateChanged) and last.state in ("working", "blocked")

    return heapq.nlargest(max_agents, agents, key=lambda agent: (is_busy(agent), agent.active_at))


def _activity_after(event: e.EventData) -> _Activity | None:
    match event:
        case e.StateChanged(state, reason) if state not in AT_REST:
            return _Activity(state, reason)
        case e.AgentStopped():
            return _Activity("exited")
        case e.MessageBlocked(reason):
            return _Activity("blocked", reason)
        case e.RequestOpened(kind=kind, automatic=False):
            return _Activity("blocked", kind)
        case e.TurnEnded(waiting_on=str()):
            return _Activity("blocked", "external_wait")
        case e.MessageStarted() | e.FollowUpStarted() | e.MessageResumed() | e.CheckDue() | e.RequestOpened():
            return _Activity("working")
    return None


async def read_timeline(store: Store, seconds: float, steps: int, group: str | None, max_agents: int) -> Timeline:
    builder = await store.read(lambda db: _TimelineBuilder(db, seconds, steps, group, max_agents))
    for more in (builder.read_more, builder.count_more):
        while await store.read(more):
            pass

    def lane(agent: AgentRow) -> Lane:
        track = builder.tracks[agent.id]
        track.advance(builder.end)
        return Lane(agent.name, agent.created_at, track.known_usd, track.spans)

    lanes = [lane(agent) for agent in sorted(builder.agents.values(), key=lambda agent: agent.created_at)]
    return Timeline(
        builder.start, builder.end, builder.truncated, builder.spent, lanes, len(builder.members) - len(lanes)
    )
