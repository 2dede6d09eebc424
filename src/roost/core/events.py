"""Everything that can happen to an agent. These are stored as JSON, so a field may be added but never renamed."""

from typing import Any, ClassVar, Literal, get_args

import msgspec

from roost.core.errors import Code
from roost.core.failures import Cause, Outage
from roost.core.jobs import Seen
from roost.core.models import Usage
from roost.core.plans import PlanStep
from roost.core.pulls import Pull
from roost.core.resolved_spec import ResolvedSpec
from roost.core.state import Display, FinalStatus, Reason, State
from roost.core.text import clipped
from roost.core.timing import Timing
from roost.core.tools import ToolSchema
from roost.core.trees import MergeOptions, WorkState


class EventData(msgspec.Struct, frozen=True):
    """The payload of an event. Each subclass is one type of event."""

    type: ClassVar[str]


class AgentCreated(EventData, frozen=True):
    """An agent was created, with this resolved spec."""

    type = "agent.created"
    setup: ResolvedSpec
    parent: str | None = None  # the id of the agent that spawned it


class AgentChanged(EventData, frozen=True):
    """An agent's spec was changed. It holds the whole new one."""

    type = "agent.changed"
    setup: ResolvedSpec


class AgentStopped(EventData, frozen=True):
    """A person stopped the agent. Its queued messages stay queued."""

    type = "agent.stopped"


class AgentStarted(EventData, frozen=True):
    """A stopped agent may run again."""

    type = "agent.started"


class AgentRemoved(EventData, frozen=True):
    """The agent was moved to the trash."""

    type = "agent.removed"


class AgentRestored(EventData, frozen=True):
    """The agent was taken out of the trash, under this name."""

    type = "agent.restored"
    name: str


class AgentWarned(EventData, frozen=True):
    """Warnings about the agent that belong to no message."""

    type = "agent.warned"
    warnings: tuple[str, ...]


class AgentRaised(EventData, frozen=True):
    """The code of a Python agent raised an exception."""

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
    """A person has seen the agent's replies."""

    type = "agent.read"
    through: int  # the last event that the reader could have seen
    chat: str | None = None


class WorkerStarted(EventData, frozen=True):
    """A worker was started for the agent."""

    type = "worker.started"
    pid: int | None
    incarnation: str
    plan: str = ""  # the fingerprint of its WorkerConfig


class WorkerStopped(EventData, frozen=True):
    """The agent's worker is gone, with all of its processes."""

    type = "worker.stopped"
    cause: str


class StateChanged(EventData, frozen=True):
    """The state of a hosted program changed. A built-in agent's state follows from its other events."""

    type = "agent.state"
    state: State
    reason: Reason | None
    source: str | None
    detail: str | None
    request: str | None = None  # the one that it is blocked on


class DisplayChanged(EventData, frozen=True):
    """A program changed its title, or another label that is shown for it."""

    type = "agent.metadata"
    metadata: Display | None


class ProgramStarted(EventData, frozen=True):
    """The agent's program started in its worker."""

    type = "program.started"
    pid: int
    resumed: str | None = None


class ProgramExited(EventData, frozen=True):
    """The agent's program ended."""

    type = "program.exited"
    detail: str
    mishap: bool = False  # its worker died, or could not be started

    @property
    def clean(self) -> bool:
        return self.detail.partition(";")[0].endswith((" exited with code 0", "(): it has returned"))


class ProgramRestarting(EventData, frozen=True):
    """The restart policy has planned the program's next start, or given up."""

    type = "program.restarting"
    attempt: int
    delay: float | None  # None: Roost has given up


class SessionIdentified(EventData, frozen=True):
    """The id of the program's own conversation, and the command that resumes it. No id means there is none."""

    type = "session.identified"
    id: str | None
    argv: tuple[str, ...] = ()
    dialect: str | None = None  # of its log
    log: str | None = None  # the file in which the program keeps it
    is_a_copy: bool = False  # `log` is Roost's own file, which the worker has yet to put where the program looks


class Attachment(msgspec.Struct, frozen=True):
    """A file that came with a message or a tool's result."""

    path: str  # where Roost keeps its copy
    media_type: str | None  # only an image has one


class MessageQueued(EventData, frozen=True):
    """A message was accepted."""

    type = "message.queued"
    text: str
    key: str | None = None
    fleet_key: str | None = None
    attachments: tuple[Attachment, ...] = ()
    steer: bool = False
    spawned: bool = False  # its agent was created with it
    command: str | None = None  # such as /new, which is for Roost and not for the model
    parent: str | None = None  # the message of another agent that sent it, and that gets its result
    schedule: str | None = None
    after: tuple[str, ...] = ()  # the messages that have to end ok first
    retry_of: str | None = None  # the message that it runs again
    by_roost: bool = False  # its text is Roost's own words, such as a merge's hand-back
    quiet: bool = False  # a run of a quiet schedule, to which the agent may have nothing to say


class MessageReleased(EventData, frozen=True):
    """A waiting message may go on: its dependencies ended ok, or what blocked it may have been fixed."""

    type = "message.released"


class DependenciesChanged(EventData, frozen=True):
    """From now on the message comes after these messages, and no others."""

    type = "message.repointed"
    after: tuple[str, ...]


class MessageStarted(EventData, frozen=True):
    """A message's first turn began, with the text that its agent gets."""

    type = "message.started"
    text: str
    stamp: str = ""  # the time and the chat, as the model reads them
    attachments: tuple[Attachment, ...] = ()
    command: str | None = None
    quiet: bool = False
    by_a_person: bool = False  # and not by a model, through a schedule or as a parent


class MessageJoined(EventData, frozen=True):
    """A steering message joined the turn of another message, and will end when that one does."""

    type = "message.joined"
    host: str
    text: str
    stamp: str
    attachments: tuple[Attachment, ...] = ()


class MessageTold(EventData, frozen=True):
    """The agent sent the user some text, and perhaps files, ahead of its reply."""

    type = "message.told"
    text: str
    attachments: tuple[Attachment, ...] = ()


class AudioTranscribed(EventData, frozen=True):
    """An audio file that came with a message was turned into text, or could not be."""

    type = "message.transcribed"
    path: str  # of the attachment
    text: str = ""
    error: str | None = None  # in words for the person who sent it

    @property
    def note(self) -> str:
        """What the agent reads after the message's text."""
        if self.error:
            return f"[{self.path} could not be transcribed, and the user has been told why: {self.error}]"
        return f"[Transcript of {self.path}:]\n{self.text or '[No words were heard.]'}"


class PlanSet(EventData, frozen=True):
    """The agent has a new plan for its chat. It holds the whole of it."""

    type = "plan.set"
    steps: tuple[PlanStep, ...]


class MessageGivenUp(EventData, frozen=True):
    """The agent said that it cannot do the task. The message fails once its turn is over."""

    type = "message.given_up"
    reason: str

    def ending(self, reply: str | None) -> "MessageEnded":
        return MessageEnded("failed", reply, f"it gave up: {clipped(self.reason, 2000)}", cause="gave_up")


class TurnEnded(EventData, frozen=True):
    """A turn ended, but its message stays open for a follow-up turn. The chat is free meanwhile."""

    type = "turn.ended"
    status: FinalStatus
    reply: str | None
    error: str | None
    waiting_on: str | None  # None if the follow-up is due already


class ChildReported(EventData, frozen=True):
    """A task that this message gave to a child has ended."""

    type = "child.reported"
    child: str
    message: str
    status: FinalStatus
    reply: str | None
    error: str | None
    seconds_used: float
    known_usd: float  # with its own children


class FollowUpStarted(EventData, frozen=True):
    """A further turn of a message began, for instance with a child's result or a failed check."""

    type = "turn.followed_up"
    text: str
    stamp: str
    steps: int  # how many the message has taken so far
    resumes: bool = False  # it only goes on with a turn that was cut off
    decided: "DecidedCall | None" = None  # it begins with this call
    quiet: bool = False


class MessageSetAside(EventData, frozen=True):
    """The message waits for a person's decision, and lets its chat go on meanwhile."""

    type = "message.set_aside"
    request: str


class MessageHanded(EventData, frozen=True):
    """The message was sent to a worker. Only that incarnation knows whether its program got it."""

    type = "message.handed"
    incarnation: str


class MessageBlocked(EventData, frozen=True):
    """The message has to wait, for a person or for a model's service."""

    type = "message.blocked"
    reason: Reason
    detail: str
    until: float | None = None  # when it is tried again
    cause: Cause | None = None  # if it waits for a model's service
    service: str | None = None  # which one; those that wait for the same share a probe
    tries: int = 0  # how often in a row the service has failed this message itself
    reset: float | None = None  # when the service itself said to come back


class MessageWarned(EventData, frozen=True):
    """Something is wrong, such as a broken skill or an MCP server that is down, but the turn goes on."""

    type = "message.warned"
    warnings: tuple[str, ...]


class MessagePaused(EventData, frozen=True):
    """The supervisor left the turn on purpose, so finding it unfinished is no sign of a crash."""

    type = "message.paused"


class MessageResumed(EventData, frozen=True):
    """An unfinished turn goes on."""

    type = "message.resumed"
    after_crash: bool = False
    suspicion: int = 0  # grows with each crash that follows no progress


class MessageEnded(EventData, frozen=True):
    """The message has its final status."""

    type = "message.ended"
    status: FinalStatus
    reply: str | None = None
    error: str | None = None
    cut_off: bool = False  # it was ended while it ran, so there is something to stop
    # What ended it, if that was not the turn itself.
    cause: Literal["budget", "daily_budget", "check", "preparation", "dependency", "gave_up"] | None = None
    outage: Outage | None = None  # the failure of a service that ended the turn; its message waits, up to max_wait
    silent: bool = False  # a quiet run had nothing to report, so nobody is told


class RestartDue(EventData, frozen=True):
    """A turn failed or was interrupted, and the restart policy gives the message another."""

    type = "turn.restarting"
    attempt: int
    error: str


class ResumeDue(EventData, frozen=True):
    """An outage or a lost worker cut a program's turn off, and the program is to be told to go on."""

    type = "turn.resuming"
    error: str


class CheckDue(EventData, frozen=True):
    """The agent has replied, and the message is ok if its check passes."""

    type = "check.due"
    reply: str | None


class CommandStarted(EventData, frozen=True):
    """The spec's `setup` or `check` was started. It is started again if its worker dies."""

    type = "command.started"
    purpose: Literal["setup", "check"]
    job: str
    command: str
    incarnation: str


class CommandFinished(EventData, frozen=True):
    """The spec's `setup` or `check` ended."""

    type = "command.finished"
    purpose: Literal["setup", "check"]
    command: str
    ok: bool
    output: str
    weakened: tuple[str, ...] = ()  # it passes only with the agent's changes to these files


class SaveDue(EventData, frozen=True):
    """The agent's files are to be saved: as a checkpoint after a turn, and to its branch if it has one."""

    type = "work.due"


class WorkSaved(EventData, frozen=True):
    """The agent's files were committed to its branch. For a message, they are as that message left them."""

    type = "work.saved"
    commit: str


class WorkNotSaved(EventData, frozen=True):
    """The agent's files could not be committed to its branch."""

    type = "work.not_saved"
    error: str


class WorkJudged(EventData, frozen=True):
    """The agent's work was compared with its target branch. This is stored so that listings need no git."""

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
    """The work of a dependency, as a commit."""

    agent_id: str
    agent: str
    commit: str
    pending: str | None = None  # the commit that brings it, while a conflict keeps that out of the worktree


class WorkTakenIn(EventData, frozen=True):
    """The work of dependencies was merged into the agent's worktree, except for what is pending."""

    type = "work.taken_in"
    commits: tuple[str, ...]
    earlier: tuple[EarlierWork, ...] = ()
    note: str = ""  # follows the message's text


class EarlierWorkSet(EventData, frozen=True):
    """From now on the agent's worktree counts as having this work of others, and no more."""

    type = "work.earlier_set"
    earlier: tuple[EarlierWork, ...]


class CheckpointSaved(EventData, frozen=True):
    """The workspace was saved, before a turn could first write to it or after the turn had ended."""

    type = "checkpoint.saved"
    when: Literal["before", "after"]
    commit: str
    root: str  # the directory that it holds, and that `paths` start from
    heads: tuple[str, ...] = ()  # the commit that was checked out there, and any that were being merged into it
    earlier: tuple[EarlierWork, ...] = ()  # whose work it had
    # After a turn: what the turn changed.
    files: int = 0
    added: int = 0
    removed: int = 0
    paths: tuple[str, ...] = ()  # the first of them; a renamed file is there under both names


class CheckpointPaused(EventData, frozen=True):
    """The workspace was saved as a turn began to wait, for a person or for a service."""

    type = "checkpoint.paused"
    commit: str


class CheckpointFailed(EventData, frozen=True):
    """The workspace could not be saved, so the turn's changes to it cannot be undone."""

    type = "checkpoint.failed"
    when: Literal["before", "after"]
    error: str


class ChatSpan(msgspec.Struct, frozen=True):
    """The events of one chat from one seq through another. A message is in it if its end is."""

    chat: str
    first: int
    last: int


class Rewound(EventData, frozen=True):
    """The agent went back or forward to the end of a turn. It holds all that is undone from now on."""

    type = "agent.rewound"
    as_of: int  # the last event that it takes into account
    files: tuple[ChatSpan, ...]  # whose changes and outcomes are undone
    conversation: tuple[ChatSpan, ...]


class NoteLeft(EventData, frozen=True):
    """What Roost adds to the next message in a chat, in place of any earlier note."""

    type = "agent.note_left"
    chat: str
    text: str


class FileRestore(msgspec.Struct, frozen=True):
    """A change of the workspace from one checkpoint to another."""

    old: CheckpointSaved
    new: CheckpointSaved  # with no `heads`, the branch stays where it is


class RewindDue(EventData, frozen=True):
    """A person asked for a rewind. This is all that is needed to carry it out, also after a crash."""

    type = "rewind.due"
    key: str
    rewound: Rewound
    result: dict[str, Any]  # as the API gives it
    restore: FileRestore | None = None
    session: SessionIdentified | None = None  # that its program is to go on with
    note: NoteLeft | None = None


class RewindEnded(EventData, frozen=True):
    """A rewind was carried out, or has failed and changed nothing."""

    type = "rewind.ended"
    due: int  # the seq of its rewind.due
    summary: str = ""
    warnings: tuple[str, ...] = ()
    code: Code | None = None  # of the error
    error: str = ""


class ConflictsLeft(EventData, frozen=True):
    """The agent has replied, but has yet to resolve a conflict with the work of a dependency."""

    type = "work.conflicts_left"
    note: str


class MergeDue(EventData, frozen=True):
    """A person asked for the agent's work to be merged."""

    type = "merge.due"
    options: MergeOptions
    signing: dict[str, str] = {}  # variables of whoever asked for it
    queued: int | None = None  # the seq of the merge.queued that it is an attempt for


class MergeLanding(EventData, frozen=True):
    """A merge is about to move its target. If it is cut off, this tells how to finish or undo it."""

    type = "merge.landing"
    target: str
    old: str
    new: str
    agents: tuple[str, ...]  # the ids of those that land; the parents come first


class WorkMerged(EventData, frozen=True):
    """The agent's work is on the target branch."""

    type = "work.merged"
    target: str
    commit: str


class MergeEnded(EventData, frozen=True):
    """A merge ended, with its result or an error."""

    type = "merge.ended"
    due: int  # the seq of its merge.due
    result: dict[str, Any]  # as the API gives it: a merge, or an error


class MergeQueued(EventData, frozen=True):
    """The agent has a place in a queue of merges."""

    type = "merge.queued"
    queue: str
    options: MergeOptions
    remove: bool = False  # once it is merged
    named: bool = True  # and not only a member of a group
    signing: dict[str, str] = {}


class MergeDequeued(EventData, frozen=True):
    """The agent has had its turn in a queue of merges."""

    type = "merge.dequeued"
    queued: int  # the seq of its merge.queued
    result: dict[str, Any]  # as for merge.ended


class WorkReviewed(EventData, frozen=True):
    """A person was shown the agent's work, up to this commit."""

    type = "work.reviewed"
    commit: str


class PullChanged(EventData, frozen=True):
    """Something happened to the agent's pull request. It holds the whole new state, or none if it was not opened."""

    type = "pull.changed"
    pull: Pull | None


class EpochStarted(EventData, frozen=True):
    """The system prompt and tools with which every request in a chat begins, until the next epoch."""

    type = "epoch.started"
    model: str
    server: str
    system_prompt: str
    tools: tuple[ToolSchema, ...]


class ChatCompacted(EventData, frozen=True):
    """A chat's requests leave out more of its history from now on. Nothing stored is changed."""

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
    plan: str = ""  # the agent's, since the call that set it may be among what is left out


class MemoryChange(msgspec.Struct, frozen=True):
    """The lines that were added to MEMORY.md and removed from it, and the paragraph that was added to HISTORY.md."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    history: str = ""


class MemoryEdited(EventData, frozen=True):
    """The memory files changed without a consolidation: by the agent's own tools, or by an excerpt of its chat."""

    type = "memory.edited"
    change: MemoryChange


class MemoryConsolidated(EventData, frozen=True):
    """Part of a chat was summarised into the memory files."""

    type = "memory.consolidated"
    through: int  # the last of the chat's events that the memory files account for
    summary: str
    usage: Usage | None = Usage(0, 0)
    cost_usd: float | None = 0.0
    reserved_usd: float = 0.0
    estimated: bool = False
    call_id: str | None = None
    change: MemoryChange | None = None


class MemoryFailed(EventData, frozen=True):
    """An attempt to summarise a chat into the memory files failed."""

    type = "memory.failed"
    error: str
    usage: Usage | None = Usage(0, 0)
    cost_usd: float | None = 0.0
    reserved_usd: float = 0.0
    estimated: bool = False
    call_id: str | None = None


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tool call in a model's reply."""

    id: str  # Roost's own, unique in the fleet
    wire_id: str  # the provider's, unique in its reply
    name: str
    arguments: str  # as the model wrote them, so not always JSON
    masked: bool = False  # a secret in the arguments was masked
    secret_from: str | None = None  # the variable that holds that secret


Stop = Literal["end", "pause", "length", "refusal"]


class ModelReplied(EventData, frozen=True):
    """The model, or a hosted program, replied."""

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
    notional: bool = False  # a subscription paid for it, so its cost is a list price and not a bill
    model: str | None = None  # that wrote it, as provider:model, if the built-in agent made the call


class UsageReported(EventData, frozen=True):
    """Spending that no reply accounts for: a program's report or its call through the gateway, or a cut call."""

    type = "usage.reported"
    model: str | None
    usage: Usage | None
    cost_usd: float | None = None
    reserved_usd: float = 0.0
    estimated: bool = False
    call_id: str | None = None
    whole: bool = False  # the call's reply arrived in full
    notional: bool = False


Spending = ModelReplied | UsageReported | MemoryConsolidated | MemoryFailed
HostedSpending = ModelReplied | UsageReported  # what a hosted program may report
SPENDING_KINDS: tuple[type[EventData], ...] = get_args(Spending)


class ModelRetried(EventData, frozen=True):
    """A model call failed, and is tried again after a delay."""

    type = "model.retried"
    error: str
    delay: float


class ToolStarted(EventData, frozen=True):
    """A tool call is about to run. It is committed first, so that a crash cannot repeat the call unseen."""

    type = "tool.started"
    call: str
    name: str
    arguments: dict[str, Any]
    hint: str
    incarnation: str


class ToolFinished(EventData, frozen=True):
    """A tool call has its result."""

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
    """The agent asked a person for an approval or an answer."""

    type = "request.opened"
    request: str
    kind: Literal["approval", "question"]
    text: str
    call: str
    tool: str | None
    pattern: str | None = None  # covers exactly what is being approved
    subject: str | None = None  # from a hosted program: the exact command or the real path, where that is certain
    automatic: bool = False  # the spec decides it, in the same commit
    version: str | None = None  # for a built-in agent: of the file in its diff, or the time that a reminder is for


class RequestClosed(EventData, frozen=True):
    """A request was decided, or no longer needs a decision."""

    type = "request.closed"
    request: str
    outcome: Literal["approved", "denied", "answered", "expired", "closed"]  # closed: in the terminal
    answer: str | None = None
    always: bool = False


class DecidedCall(msgspec.Struct, frozen=True):
    """A tool call whose request was decided only after its chat had gone on to other messages."""

    call: Call
    opened: RequestOpened
    closed: RequestClosed


class ScheduleAdded(EventData, frozen=True):
    """A schedule was added."""

    type = "schedule.added"
    schedule: str
    text: str
    timing: Timing
    next_run: float
    quiet: bool = False


class ScheduleMoved(EventData, frozen=True):
    """A schedule has a new next run: it fired, skipped due times, was paused or was resumed."""

    type = "schedule.moved"
    schedule: str
    next_run: float | None
    paused: str | None = None  # why


class ScheduleRemoved(EventData, frozen=True):
    """A schedule was removed."""

    type = "schedule.removed"
    schedule: str


def shows_an_answer(event: EventData) -> bool:
    """Whether the model must have answered for this to happen. A program's text may be its own account of an error."""
    match event:
        case (
            ModelReplied(call_id=str())
            | UsageReported(call_id=str(), whole=True)
            | ToolStarted()
            | ToolFinished()
            | CheckDue()
        ):
            return True
        case ModelReplied(usage=Usage() as usage) | UsageReported(usage=Usage() as usage, call_id=None):
            return usage.output_tokens > 0 and not event.estimated
        case TurnEnded(status="ok") | MessageEnded(status="ok"):
            return True
    return False


EVENT_TYPES: dict[str, type[EventData]] = {event.type: event for event in EventData.__subclasses__()}
