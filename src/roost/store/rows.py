"""Rows as the rest of Roost sees them."""

from typing import Any

import msgspec

from roost.core.events import FACTS, Fact, SessionIdentified, Setup
from roost.core.state import Reason


class AgentRow(msgspec.Struct, frozen=True, array_like=True):
    id: str
    name: str
    setup_json: str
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

    @property
    def session(self) -> SessionIdentified | None:
        return msgspec.json.decode(self.session_json, type=SessionIdentified) if self.session_json else None

    @property
    def setup(self) -> Setup:
        return msgspec.json.decode(self.setup_json, type=Setup)


class MessageRow(msgspec.Struct, frozen=True, array_like=True):
    seq: int  # of the event that queued it, which holds its text
    id: str
    agent_id: str
    chat: str
    status: str
    claimed: bool  # a supervisor took it up and has not put it down
    suspicion: int
    blocked: Reason | None
    blocked_on: str | None
    blocked_until: float | None
    request_id: str | None
    seconds_used: float  # towards max_time, up to `clock_since`
    clock_since: float | None
    steps: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    created_at: float
    ended_at: float | None
    ended_seq: int | None  # of the event that holds its reply and error
    setup_json: str | None  # only while it runs
    agent: str
    agent_stopped: bool
    hosted: bool  # its agent is not the built-in one

    @property
    def setup(self) -> Setup:
        assert self.setup_json is not None
        return msgspec.json.decode(self.setup_json, type=Setup)


class EventRow(msgspec.Struct, frozen=True, array_like=True):
    seq: int | None  # None for what is only streamed
    time: float
    agent_id: str
    message_id: str | None
    chat: str | None
    type: str
    data: str
    agent: str

    @property
    def fact(self) -> Fact:
        return msgspec.json.decode(self.data, type=FACTS[self.type])

    def to_json(self) -> bytes:
        public: dict[str, Any] = {"seq": self.seq, "agent": self.agent, "time": self.time, "type": self.type}
        return msgspec.json.encode(
            {**public, "data": msgspec.Raw(self.data), "message": self.message_id, "chat": self.chat}
        )
