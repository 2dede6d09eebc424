"""Everything that can happen to an agent. These are stored as JSON, so a field may be added but never renamed."""

from typing import Any, ClassVar, Literal, get_args

import msgspec

from roost.core.failures import Cause, Outage
from roost.core.jobs import Seen
from roost.core.models import Usage
from roost.core.resolved_spec import ResolvedSpec
from roost.core.state import Display, FinalStatus, Reason, State
from roost.core.text import clipped
from roost.core.timing import Timing
from roost.core.tools import ToolSchema
from roost.core.trees import MergeOptions, WorkState


class EventData(msgspec.Struct, frozen=True):
    """The data of an event."""

    type: ClassVar[str]


class AgentCreated(EventData, frozen=True):
    type = "agent.created"
    setup: ResolvedSpec
    parent: str | None = None  # the id of the agent that spawned it


class AgentChanged(EventData, frozen=True):
    type = "agent.changed"
    setup: ResolvedSpec


class AgentStopped(EventData, frozen=True):
    type = "agent.stopped"


class AgentStarted(EventData, frozen=True):
    type = "agent.started"


class AgentRemoved(EventData, frozen=True):
    type = "agent.removed"


class AgentRestored(EventData, frozen=True):
    type = "agent.restored"
    name: str


class AgentWarned(EventData, frozen=True):
    type = "agent.warned"
    warnings: tuple[str, ...]


class AgentRaised(EventData, frozen=True):
    """The code of a Python agent did."""

    type = "agent.raised"
    method: str  # import, __init__, setup, handle, run or teardown; or stop, if it would not
    exception: str  # its class, with the module unless it is built in
    text: str
    traceback: str

    @property
    def summary(self) -> str:
        return f"{self.method} raised {self.exception}: {self.text}".removesuffix(": ")

    @property
    def told(self) -> str:
        return f"{self.summary}\n{clipped(self.traceback, 3000, '`roost events` has the whole')}".rstrip()


class AgentRead(EventData, frozen=True):
    type = "agent.read"
    through: int  # the last event that the reader could have seen
    chat: str | None = None


class WorkerStarted(EventData, frozen=True):
    type = "worker.started"
    pid: int | None
    incarnation: str
    plan: str = ""


class WorkerStopped(EventData, frozen=True):
    type = "worker.stopped"
    cause: str


class StateChanged(EventData, frozen=True):
    """Of a hosted program. A built-in agent's state follows from its other events."""

    type = "agent.state"
    state: State
    reason: Reason | None
    source: str | None
    detail: str | None
    request: str | None = None  # that it is blocked on


class DisplayChanged(EventData, frozen=True):
    type = "agent.metadata"
    metadata: Display | None


class ProgramStarted(EventData, frozen=True):
    type = "program.started"
    pid: int
    resumed: str | None = None


class ProgramExited(EventData, frozen=True):
    type = "program.exited"
    detail: str
    mishap: bool = False  # its worker died, or could not be started

    @property
    def clean(self) -> bool:
        return self.detail.partition(";")[0].endswith((" exited with code 0", "(): it has returned"))


class ProgramRestarting(EventData, frozen=True):
    type = "program.restarting"
    attempt: int
    delay: float | None  # None: Roost has given up


class SessionIdentified(EventData, frozen=True):
    """The program's own conversation, and how to come back to it. With no id, there is none to come back to."""

    type = "session.identified"
    id: str | None
    argv: tuple[str, ...] = ()


class Attachment(msgspec.Struct, frozen=True):
    path: str  # of Roost's copy
    media_type: str | None  # only an image has one


class MessageQueued(EventData, frozen=True):
    type = "message.queued"
    text: str
    key: str | None = None
    fleet_key: str | None = None
    attachments: tuple[Attachment, ...] = ()
    steer: bool = False
    spawned: bool = False  # together with its agent
    command: str | None = None  # such as /new, which is for Roost and not for the model
    parent: str | None = None  # the message of another agent that sent it, and that gets its result
    schedule: str | None = None
    after: tuple[str, ...] = ()  # the messages that have to end ok first
    retry_of: str | None = None  # the message that it runs again
    by_roost: bool = False  # its text is Roost's own words, such as a merge's hand-back


class MessageReleased(EventData, frozen=True):
    """All that it was to come after has ended ok, or what was in its way may be gone."""

    type = "message.released"


class MessageStarted(EventData, frozen=True):
    type = "message.started"
    text: str
    stamp: str = ""  # the time and the chat, as the model reads them
    attachments: tuple[Attachment, ...] = ()
    command: str | None = None


class MessageJoined(EventData, frozen=True):
    """A steering message has reached the turn of another, and will end when that one does."""

    type = "message.joined"
    host: str
    text: str
    stamp: str
    attachments: tuple[Attachment, ...] = ()


class MessageTold(EventData, frozen=True):
    """Something for the user, ahead of the reply."""

    type = "message.told"
    text: str


class MessageGivenUp(EventData, frozen=True):
    """Its agent cannot do it. The message fails once its turn is over, however that ends."""

    type = "message.given_up"
    reason: str

    def ending(self, reply: str | None) -> "MessageEnded":
        return MessageEnded("failed", reply, f"it gave up: {clipped(self.reason, 2000)}", cause="gave_up")


class TurnEnded(EventData, frozen=True):
    """The chat is free, but the message stays open for a follow-up."""

    type = "turn.ended"
    status: FinalStatus
    reply: str | None
    error: str | None
    waiting_on: str | None  # None if the follow-up is due already


class ChildReported(EventData, frozen=True):
    type = "child.reported"
    child: str
    message: str
    status: FinalStatus
    reply: str | None
    error: str | None
    seconds_used: float
    known_usd: float  # with its own children


class FollowUpStarted(EventData, frozen=True):
    type = "turn.followed_up"
    text: str
    stamp: str
    steps: int  # that the message has taken so far
    resumes: bool = False  # it only goes on with a turn that was cut off


class MessageHanded(EventData, frozen=True):
    """Only this incarnation of the worker knows whether the program got the message."""

    type = "message.handed"
    incarnation: str


class MessageBlocked(EventData, frozen=True):
    type = "message.blocked"
    reason: Reason
    detail: str
    until: float | None = None  # when it is tried again
    cause: Cause | None = None  # if it waits for a model's service
    service: str | None = None  # which one; those that wait for the same share a probe
    tries: int = 0  # how often in a row the service has failed this message itself
    reset: float | None = None  # when the service itself said to come back


class MessageWarned(EventData, frozen=True):
    """Something is amiss, such as a broken skill or an MCP server that is down, but the turn goes on."""

    type = "message.warned"
    warnings: tuple[str, ...]


class MessagePaused(EventData, frozen=True):
    """The supervisor put the turn down on purpose, so finding it unfinished is no sign of a crash."""

    type = "message.paused"


class MessageResumed(EventData, frozen=True):
    type = "message.resumed"
    after_crash: bool = False
    suspicion: int = 0  # grows with each crash that follows no progress


class MessageEnded(EventData, frozen=True):
    type = "message.ended"
    status: FinalStatus
    reply: str | None = None
    error: str | None = None
    cut_off: bool = False  # it was cancelled while it ran, so there is something to stop
    # If not the turn itself.
    cause: Literal["budget", "daily_budget", "check", "preparation", "dependency", "gave_up"] | None = None
    outage: Outage | None = None  # the world's failure that ended the turn; its message waits, up to max_wait


class RestartDue(EventData, frozen=True):
    type = "turn.restarting"
    attempt: int
    error: str


class ResumeDue(EventData, frozen=True):
    """A program's turn was cut off by the world, and the program is to be told to go on."""

    type = "turn.resuming"
    error: str


class CheckDue(EventData, frozen=True):
    """The agent has replied, and the message is ok if its check passes."""

    type = "check.due"
    reply: str | None


class CommandStarted(EventData, frozen=True):
    """One of the spec's. It is started again if its worker dies."""

    type = "command.started"
    purpose: Literal["setup", "check"]
    job: str
    command: str
    incarnation: str


class CommandFinished(EventData, frozen=True):
    type = "command.finished"
    purpose: Literal["setup", "check"]
    command: str
    ok: bool
    output: str
    weakened: tuple[str, ...] = ()  # it passes only with the agent's changes to these files


class SaveDue(EventData, frozen=True):
    """The agent's files are to be committed to its branch."""

    type = "work.due"


class WorkSaved(EventData, frozen=True):
    """The agent's files are on its branch. If this is about a message, they are as that left them."""

    type = "work.saved"
    commit: str


class WorkNotSaved(EventData, frozen=True):
    type = "work.not_saved"
    error: str


class WorkJudged(EventData, frozen=True):
    """How the agent's own work stands to its target, so that listings need no git."""

    type = "work.judged"
    state: Literal["none", "unmerged", "conflicts", "merged"]
    commit: str
    stale: bool = False  # one that it came after has changed since
    files: int = 0
    added: int = 0
    removed: int = 0
    in_history: bool = False  # the target has its very commits, or a squash of them

    @property
    def shown(self) -> WorkState:
        return "stale" if self.stale and self.state != "merged" else self.state


class EarlierWork(msgspec.Struct, frozen=True):
    """The work of an agent that another has come after."""

    agent_id: str
    agent: str
    commit: str
    pending: str | None = None  # the commit that brings it, while a conflict keeps that out of the worktree


class WorkTakenIn(EventData, frozen=True):
    """Its workspace holds the work of what it came after, but for what is pending."""

    type = "work.taken_in"
    commits: tuple[str, ...]
    earlier: tuple[EarlierWork, ...] = ()
    note: str = ""  # follows the message's text


class ConflictsLeft(EventData, frozen=True):
    """The agent has replied, but has yet to resolve a conflict in the work that it came after."""

    type = "work.conflicts_left"
    note: str


class MergeDue(EventData, frozen=True):
    type = "merge.due"
    options: MergeOptions
    signing: dict[str, str] = {}  # variables of whoever asked for it


class MergeLanding(EventData, frozen=True):
    """Committed before the target moves, so that a merge that was cut off can be finished or undone."""

    type = "merge.landing"
    target: str
    old: str
    new: str
    agents: tuple[str, ...]  # the ids of those that land; the parents come first


class WorkMerged(EventData, frozen=True):
    type = "work.merged"
    target: str
    commit: str


class MergeEnded(EventData, frozen=True):
    type = "merge.ended"
    due: int  # the seq of its merge.due
    result: dict[str, Any]  # as the API gives it: a merge, or an error


class EpochStarted(EventData, frozen=True):
    """The fixed beginning of every request in a chat, until the next epoch."""

    type = "epoch.started"
    model: str
    server: str
    system_prompt: str
    tools: tuple[ToolSchema, ...]


class ChatCompacted(EventData, frozen=True):
    """How much of its history a chat's requests hold from now on. Nothing stored is changed."""

    type = "chat.compacted"
    after: int = 0  # the last event that is left out
    since: int = 0  # where the turn began that holds the first event to be kept
    began: int = 0  # the last /new
    summary: str = ""  # of what is left out, as far as it has been consolidated
    digest: str = ""  # of the rest, made without a model
    room: int | None = None  # the context size in tokens that a refusal has shown
    learned_for: str = ""  # the model and the settings that it was shown for
    # These act once, on what the chat holds by now.
    clip: int | None = None  # the most characters of any one text
    originals: str = ""  # the directory with the whole of each clipped message
    drop_images: bool = False


class MemoryConsolidated(EventData, frozen=True):
    type = "memory.consolidated"
    through: int  # the last of the chat's events that the memory files account for
    summary: str
    usage: Usage | None = Usage(0, 0)
    cost_usd: float | None = 0.0
    reserved_usd: float = 0.0
    estimated: bool = False
    call_id: str | None = None


class MemoryFailed(EventData, frozen=True):
    type = "memory.failed"
    error: str
    usage: Usage | None = Usage(0, 0)
    cost_usd: float | None = 0.0
    reserved_usd: float = 0.0
    estimated: bool = False
    call_id: str | None = None


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str  # Roost's own, unique in the fleet
    wire_id: str  # the provider's, unique in its reply
    name: str
    arguments: str  # as the model wrote them, so not always JSON
    masked: bool = False  # but for a secret that was in them
    secret_from: str | None = None  # the variable that holds that secret


Stop = Literal["end", "pause", "length", "refusal"]


class ModelReplied(EventData, frozen=True):
    type = "model.replied"
    text: str
    calls: tuple[Call, ...]
    stop: Stop
    usage: Usage | None = None
    cost_usd: float | None = None
    opaque: Any = None  # signed reasoning and the like, which only the wire format that wrote it understands
    told: bool = False  # the user has this text already, from the message tool
    reserved_usd: float = 0.0  # what counts towards caps if the cost is not known
    estimated: bool = False  # the provider did not report all of its usage, so the cost errs high
    call_id: str | None = None  # of a call that the supervisor made
    cut_reason: str | None = None  # the server's, if `stop` is `length` and no limit on tokens was reached


class UsageReported(EventData, frozen=True):
    """By a program while it works, or for a call of the built-in agent that left no reply in the log."""

    type = "usage.reported"
    model: str | None
    usage: Usage | None
    cost_usd: float | None = None
    reserved_usd: float = 0.0
    estimated: bool = False
    call_id: str | None = None


Spending = ModelReplied | UsageReported | MemoryConsolidated | MemoryFailed
SPENDING_KINDS: tuple[type[EventData], ...] = get_args(Spending)


class ModelRetried(EventData, frozen=True):
    type = "model.retried"
    error: str
    delay: float


class ToolStarted(EventData, frozen=True):
    type = "tool.started"
    call: str
    name: str
    arguments: dict[str, Any]
    hint: str
    incarnation: str


class ToolFinished(EventData, frozen=True):
    type = "tool.finished"
    call: str
    name: str
    hint: str
    ok: bool
    output: str
    note: str | None = None  # Roost's own remark, which the model reads after the output
    images: tuple[Attachment, ...] = ()
    seen: Seen | None = None


class RequestOpened(EventData, frozen=True):
    type = "request.opened"
    request: str
    kind: Literal["approval", "question"]
    text: str
    call: str
    tool: str | None
    pattern: str | None = None  # covers exactly what is being approved
    subject: str | None = None  # from a hosted program: the exact command or the real path, where that is certain
    automatic: bool = False  # the spec decides it, in the same commit
    version: str | None = None  # of the file in its diff, for a built-in agent


class RequestClosed(EventData, frozen=True):
    type = "request.closed"
    request: str
    outcome: Literal["approved", "denied", "answered", "expired", "closed"]  # closed: in the terminal
    answer: str | None = None
    always: bool = False


class ScheduleAdded(EventData, frozen=True):
    type = "schedule.added"
    schedule: str
    text: str
    timing: Timing
    next_run: float


class ScheduleMoved(EventData, frozen=True):
    """It has fired, let due times go by, been paused or been resumed."""

    type = "schedule.moved"
    schedule: str
    next_run: float | None
    paused: str | None = None  # why


class ScheduleRemoved(EventData, frozen=True):
    type = "schedule.removed"
    schedule: str


def shows_an_answer(event: EventData) -> bool:
    """Whether the model must have answered for this to happen. A program's text may be its own account of an error."""
    match event:
        case ModelReplied(call_id=str()) | ToolStarted() | ToolFinished() | CheckDue():
            return True
        case ModelReplied(usage=Usage() as usage) | UsageReported(usage=Usage() as usage, call_id=None):
            return usage.output_tokens > 0 and not event.estimated
        case TurnEnded(status="ok") | MessageEnded(status="ok"):
            return True
    return False


EVENT_TYPES: dict[str, type[EventData]] = {event.type: event for event in EventData.__subclasses__()}
