"""Everything that can happen to an agent. These are stored as JSON, so a field may be added but never renamed."""

from typing import Any, ClassVar, Literal

import msgspec

from roost.core.models import Endpoint, Usage
from roost.core.spec import Spec
from roost.core.state import Display, FinalStatus, Reason, State
from roost.core.tools import ToolSchema


class Fact(msgspec.Struct, frozen=True):
    """The data of an event."""

    type: ClassVar[str]


class Grant(msgspec.Struct, frozen=True):
    """A secret variable that a CLI's profile passes to it. The value is never stored."""

    variable: str
    scope: str
    key_id: str


class Setup(msgspec.Struct, frozen=True):
    """An agent's spec, with what it inherited from its creator."""

    spec: Spec
    endpoint: Endpoint | None  # only a built-in agent has one
    environ: dict[str, str]
    grants: tuple[Grant, ...] = ()


class AgentCreated(Fact, frozen=True):
    type = "agent.created"
    setup: Setup


class AgentChanged(Fact, frozen=True):
    type = "agent.changed"
    setup: Setup


class AgentStopped(Fact, frozen=True):
    type = "agent.stopped"


class AgentStarted(Fact, frozen=True):
    type = "agent.started"


class AgentRemoved(Fact, frozen=True):
    type = "agent.removed"


class AgentRestored(Fact, frozen=True):
    type = "agent.restored"
    name: str


class AgentRead(Fact, frozen=True):
    type = "agent.read"
    through: int  # the last event that the reader could have seen
    chat: str | None = None


class WorkerStarted(Fact, frozen=True):
    type = "worker.started"
    pid: int
    incarnation: str


class WorkerStopped(Fact, frozen=True):
    type = "worker.stopped"
    cause: str


class StateChanged(Fact, frozen=True):
    """Of a terminal or ACP agent. A built-in agent's state follows from its other events."""

    type = "agent.state"
    state: State
    reason: Reason | None
    source: str | None
    detail: str | None


class DisplayChanged(Fact, frozen=True):
    type = "agent.metadata"
    metadata: Display | None


class ProgramStarted(Fact, frozen=True):
    type = "program.started"
    pid: int
    resumed: str | None = None


class ProgramExited(Fact, frozen=True):
    type = "program.exited"
    detail: str


class SessionIdentified(Fact, frozen=True):
    """The program's own conversation, and how to come back to it. With no id, there is none to come back to."""

    type = "session.identified"
    id: str | None
    argv: tuple[str, ...] = ()


class Attachment(msgspec.Struct, frozen=True):
    path: str  # of Roost's copy
    media_type: str | None  # only an image has one


class MessageQueued(Fact, frozen=True):
    type = "message.queued"
    text: str
    key: str | None = None
    fleet_key: str | None = None


class MessageStarted(Fact, frozen=True):
    type = "message.started"
    text: str


class MessageHanded(Fact, frozen=True):
    """Only this incarnation of the worker knows whether the program got the message."""

    type = "message.handed"
    incarnation: str


class MessageBlocked(Fact, frozen=True):
    type = "message.blocked"
    reason: Reason
    detail: str
    until: float | None = None


class MessageWarned(Fact, frozen=True):
    """Something is amiss, such as a broken skill or an MCP server that is down, but the turn goes on."""

    type = "message.warned"
    warnings: tuple[str, ...]


class MessagePaused(Fact, frozen=True):
    """The supervisor put the turn down on purpose, so finding it unfinished is no sign of a crash."""

    type = "message.paused"


class MessageResumed(Fact, frozen=True):
    type = "message.resumed"
    after_crash: bool = False
    suspicion: int = 0  # grows with each crash that follows no progress


class MessageEnded(Fact, frozen=True):
    type = "message.ended"
    status: FinalStatus
    reply: str | None = None
    error: str | None = None


class EpochStarted(Fact, frozen=True):
    """The fixed beginning of every request in a chat, until the next epoch."""

    type = "epoch.started"
    model: str
    server: str
    system_prompt: str
    tools: tuple[ToolSchema, ...]


class Call(msgspec.Struct, frozen=True):
    id: str  # Roost's own, unique in the fleet
    wire_id: str  # the provider's, unique in its reply
    name: str
    arguments: str  # as the model wrote them, so not always JSON


Stop = Literal["end", "pause", "length", "refusal"]


class ModelReplied(Fact, frozen=True):
    type = "model.replied"
    text: str
    calls: tuple[Call, ...]
    stop: Stop
    usage: Usage | None = None
    cost_usd: float | None = None
    opaque: Any = None  # signed reasoning and the like, which only the wire format that wrote it understands


class ModelRetried(Fact, frozen=True):
    type = "model.retried"
    error: str
    delay: float


class ToolStarted(Fact, frozen=True):
    type = "tool.started"
    call: str
    name: str
    arguments: dict[str, Any]
    hint: str
    incarnation: str


class ToolFinished(Fact, frozen=True):
    type = "tool.finished"
    call: str
    name: str
    hint: str
    ok: bool
    output: str
    note: str | None = None  # Roost's own remark, which the model reads after the output
    images: tuple[Attachment, ...] = ()


class RequestOpened(Fact, frozen=True):
    type = "request.opened"
    request: str
    kind: Literal["approval", "question"]
    text: str
    call: str
    tool: str | None
    pattern: str | None = None  # covers exactly what is being approved
    subject: str | None = None  # from a hosted program: the exact command or the real path, where that is certain
    automatic: bool = False  # the spec decides it, in the same commit


class RequestClosed(Fact, frozen=True):
    type = "request.closed"
    request: str
    outcome: Literal["approved", "denied", "answered", "expired", "closed"]  # closed: in the terminal
    answer: str | None = None
    always: bool = False


FACTS: dict[str, type[Fact]] = {fact.type: fact for fact in Fact.__subclasses__()}
