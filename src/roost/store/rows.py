"""The rows that queries return. Their fields are in the order of the columns that `queries.py` selects."""

from enum import IntEnum
from typing import Any

import msgspec

from roost.core import kinds
from roost.core.driver import Logged
from roost.core.events import EVENT_TYPES, EventData, NoteLeft, SessionIdentified, WorkJudged
from roost.core.failures import Cause
from roost.core.names import heartbeat_id
from roost.core.plans import PlanStep
from roost.core.pulls import Pull
from roost.core.resolved_spec import ResolvedSpec
from roost.core.state import NEEDS_A_PERSON, OPEN_STATUSES, Reason
from roost.core.timing import Timing


class QueuePosition(IntEnum):
    """Where an open message stands in its chat. The lowest goes first, and among equals the oldest."""

    IN_TURN = 0
    NEXT = 1  # steering, or a follow-up that is due
    QUEUED = 2
    AWAITING = 3  # waiting for its children, or set aside until a person decides
    JOINED = 4  # steering that has joined another message's turn


class AgentRow(msgspec.Struct, frozen=True, array_like=True):
    """An agent as it is stored."""

    id: str
    name: str
    resolved_json: str
    stopped: bool
    last_ended: str | None  # the message that `outcome` is the status of
    outcome: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    created_at: float
    active_at: float
    removed_at: float | None
    session_json: str | None
    exited: str | None  # how its program ended, until it starts again
    unread: bool
    parent_id: str | None
    parent: str | None
    is_set_up: bool
    restarts: int  # of its program, in a row
    family_usd: float  # what it and its descendants have spent, as caps count it
    warnings_json: str | None
    read_at: float | None
    known_usd: float
    estimated_usd: float
    notional_usd: float
    has_failure: bool  # a failure that nobody has acted on, which is then the outcome
    work_json: str | None
    weakened_json: str | None
    pull_json: str | None
    note_json: str | None
    plan_json: str | None

    @property
    def plan(self) -> list[PlanStep]:
        return msgspec.json.decode(self.plan_json, type=list[PlanStep]) if self.plan_json else []

    def note_for(self, chat: str) -> str | None:
        note = msgspec.json.decode(self.note_json, type=NoteLeft) if self.note_json else None
        return note.text if note and note.chat == chat else None

    @property
    def work(self) -> WorkJudged | None:
        return _work(self.work_json)

    @property
    def pull(self) -> Pull | None:
        return msgspec.json.decode(self.pull_json, type=Pull) if self.pull_json else None

    @property
    def weakened(self) -> list[str]:
        return _texts(self.weakened_json)

    @property
    def warnings(self) -> list[str]:
        return _texts(self.warnings_json)

    @property
    def kind_traits(self) -> kinds.Kind:
        return self.resolved.spec.kind_traits

    @property
    def halted(self) -> bool:
        """Whether it was stopped by a person, or is in the trash."""
        return self.stopped or self.removed_at is not None

    @property
    def must_set_up(self) -> bool:
        resolved = self.resolved
        return bool(not self.is_set_up and resolved.tree and resolved.spec.setup)

    @property
    def session(self) -> SessionIdentified | None:
        return msgspec.json.decode(self.session_json, type=SessionIdentified) if self.session_json else None

    @property
    def resolved(self) -> ResolvedSpec:
        return msgspec.json.decode(self.resolved_json, type=ResolvedSpec)


class MessageRow(msgspec.Struct, frozen=True, array_like=True):
    """A message as it is stored, with a few fields of its agent."""

    seq: int  # of the event that queued it, which holds its text
    id: str
    agent_id: str
    chat: str
    status: str
    claimed: bool  # a supervisor has claimed it for a turn, and has not released it
    suspicion: int  # rises with each crash of the supervisor during its turn
    blocked: Reason | None
    blocked_on: str | None
    blocked_until: float | None
    request_id: str | None
    seconds_used: float  # towards max_time
    steps: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    created_at: float
    ended_at: float | None
    ended_seq: int | None  # of the event that holds its reply and error
    resolved_json: str | None  # only while it runs
    agent: str
    agent_stopped: bool
    kind: str  # its agent's
    place: QueuePosition
    parent_id: str | None  # the message that gets its result
    host_id: str | None  # the message whose turn it has joined
    schedule_id: str | None
    has_news: bool  # a child has reported, so a follow-up turn is due
    is_command: bool
    is_task: bool  # not part of a conversation: it was spawned, or sent by a parent or a schedule
    must_take_in: bool  # the work of its dependencies has yet to be merged into the worktree
    must_set_up: bool  # its agent's `setup` command has yet to succeed
    work_commit: str | None  # what its dependants start from
    children_usd: float  # what its children have spent, as far as that is known
    check: str | None
    failed_checks: int
    restarts: int
    group: str | None
    warnings_json: str | None
    known_usd: float
    estimated_usd: float
    notional_usd: float
    cause: Cause | None  # while it is blocked on a model's service
    service: str | None
    tries: int
    broken_tries: int  # the tries that may have been billed
    waiting_since: float | None
    failure: bool  # it ended badly, and nobody has acted on that
    retry_id: str | None
    has_replies: bool  # it has replies from children or dependencies to read
    weakened_json: str | None
    work_json: str | None  # its agent's
    turn: int | None  # its number among its agent's messages, once it has started
    models: str | None  # those that have replied to it, one on each line
    has_checkpoint: bool  # one has been saved before its turn, or has failed

    @property
    def work(self) -> WorkJudged | None:
        return _work(self.work_json)

    @property
    def weakened(self) -> list[str]:
        return _texts(self.weakened_json)

    @property
    def warnings(self) -> list[str]:
        return _texts(self.warnings_json)

    @property
    def needs_fixing(self) -> bool:
        """Whether it waits for a person to fix something, and tries again now and then."""
        return self.blocked in NEEDS_A_PERSON and self.blocked_until is not None

    @property
    def lacks_key(self) -> bool:
        """Whether its turn is blocked until a key arrives, with no time at which to try again."""
        return self.blocked == "authentication" and not self.cause and self.blocked_until is None

    @property
    def kind_traits(self) -> kinds.Kind:
        return kinds.traits_of(self.kind)

    @property
    def between_turns(self) -> bool:
        return self.place != QueuePosition.IN_TURN

    @property
    def workspace_is_ready(self) -> bool:
        return not (self.must_take_in or self.must_set_up)

    @property
    def check_is_due(self) -> bool:
        """Whether its agent has replied, and the turn goes on only to check the work."""
        return self.check == "running"

    @property
    def awaits_reply(self) -> bool:
        """Whether it is in a turn to which its agent has not replied yet."""
        return not (self.ended_at or self.between_turns or self.check_is_due)

    @property
    def resolved(self) -> ResolvedSpec:
        assert self.resolved_json is not None
        return msgspec.json.decode(self.resolved_json, type=ResolvedSpec)


class ScheduleRow(msgspec.Struct, frozen=True, array_like=True):
    """A schedule as it is stored, with the state of its last run."""

    id: str
    agent_id: str
    agent: str
    chat: str
    text: str
    timing_json: str
    next_run: float | None
    paused: str | None
    failures: int  # of its last runs, in a row
    last_message: str | None
    last_status: str | None
    last_blocked: Reason | None
    quiet: bool

    @property
    def timing(self) -> Timing:
        return msgspec.json.decode(self.timing_json, type=Timing)

    @property
    def is_heartbeat(self) -> bool:
        return self.id == heartbeat_id(self.agent_id)

    @property
    def run_is_open(self) -> bool:
        return self.last_status in OPEN_STATUSES


class EventRow(msgspec.Struct, frozen=True, array_like=True):
    """An event of the log, or one that is only streamed. `data` is JSON, which `payload` decodes."""

    seq: int | None  # None for what is only streamed
    time: float
    agent_id: str
    message_id: str | None
    chat: str | None
    type: str
    data: str
    agent: str

    @property
    def payload(self) -> EventData:
        return msgspec.json.decode(self.data, type=EVENT_TYPES[self.type])

    @property
    def logged(self) -> Logged:
        return Logged(self.seq or 0, self.time, self.payload)

    def to_json(self) -> bytes:
        public: dict[str, Any] = {"seq": self.seq, "agent": self.agent, "time": self.time, "type": self.type}
        return msgspec.json.encode(
            {**public, "data": msgspec.Raw(self.data), "message": self.message_id, "chat": self.chat}
        )


def _texts(encoded: str | None) -> list[str]:
    return msgspec.json.decode(encoded, type=list[str]) if encoded else []


def _work(encoded: str | None) -> WorkJudged | None:
    return msgspec.json.decode(encoded, type=WorkJudged) if encoded else None
