"""What the API takes and answers with. Sets of values are open, so they are typed as plain text."""

from typing import Annotated, Any, Literal

import msgspec

from roost.core.jobs import BackgroundCommand
from roost.core.plans import PlanStep
from roost.core.state import NEEDS_A_PERSON, OPEN_STATUSES, Display, Evidence

INSTANCE_HEADER = "Roost-Instance"


class Upload(msgspec.Struct, frozen=True):
    """A file that goes with a message. In JSON, its data is in base64."""

    name: str
    data: bytes


HOST_REQUEST = "roost:connect"  # the `tool` of a request to open a host. Its `pattern` is the entry to add.


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """A message and what has become of it."""

    id: str
    agent: str
    status: str
    reply: str | None
    error: str | None
    chat: str
    seq: int  # of the event that queued it
    reason: str | None = None  # why it is held up: as for an agent, or `stopped`
    waiting_on: str | None = None
    request: str | None = None
    steps: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0
    known_usd: float = 0.0  # the part of its cost that is known
    created_at: float
    ended_at: float | None = None
    warnings: list[str] = []  # what was amiss, though the turn went on
    check: str | None = None  # running, passed, weakened or failed; None if none has run
    seconds: float = 0.0  # that it has taken, as max_time counts them
    children_usd: float = 0.0  # what the children that have reported to it are known to have cost
    estimated_usd: float = 0.0  # the part of `known_usd` that is an estimate, which errs high
    notional_usd: float = 0.0  # the part of `known_usd` that is a subscription's usage at list price, and no bill
    cause: str | None = None  # if it waits for a model's service: overload, usage_limit, credit and so on
    next_try: float | None = None  # when that is tried again
    retry: str | None = None  # the message that runs it again
    weakened: list[str] = []  # the files without whose changes the check fails
    work: str | None = None  # its agent's
    turn: int | None = None  # its number among its agent's messages, once it has started
    models: list[str] = []  # of a built-in agent: those that have replied to it

    @property
    def ended(self) -> bool:
        return self.status not in OPEN_STATUSES

    @property
    def needs_a_person(self) -> bool:
        return self.reason in (*NEEDS_A_PERSON, "stopped")


class PullRequest(msgspec.Struct, frozen=True, kw_only=True):
    """An agent's pull request."""

    number: int
    url: str
    state: str  # open, merged or closed
    head: str
    base: str
    rounds: int  # of feedback that have gone to the agent
    max_rounds: int
    problem: str | None  # what keeps Roost from looking after it


class AgentInfo(msgspec.Struct, frozen=True, kw_only=True):
    """An agent: its spec, its state and what it has cost."""

    id: str
    name: str
    kind: str
    runtime: str
    model: str | None
    group: str | None
    state: str
    reason: str | None
    source: str | None
    activity: str | None
    waiting_on: str | None
    outcome: str | None
    unread: bool
    queued: int
    dir: str | None
    branch: str | None
    worker_pid: int | None  # not of one in a container
    worker_runtime: str | None = None  # where its worker is, if one is up; it follows `runtime` at the next turn
    cost_usd: float | None
    known_usd: float = 0.0  # the part of its cost that is known
    input_tokens: int | None
    output_tokens: int | None
    created_at: float
    active_at: float
    spec: dict[str, Any]
    program: str | None = None  # the one in the foreground of its terminal
    session: str | None = None  # the id of the program's own conversation
    metadata: Display | None = None
    recent: list[dict[str, Any]] | None = None  # its last finished tool calls; not in listings
    parent: str | None = None  # the agent that spawned it
    data_dir: str | None = None
    container: str | None = None  # the name of its worker's
    read_at: float | None = None  # when a reply of its was last marked read
    overridden: tuple[str, ...] = ()  # the spec fields that were given, and win over its blueprint's
    stopped: bool = False  # by a person, as opposed to having exited
    warnings: list[str] = []  # since its last message started
    estimated_usd: float = 0.0  # the part of `known_usd` that is an estimate, which errs high
    notional_usd: float = 0.0  # the part of `known_usd` that is a subscription's usage at list price, and no bill
    cause: str | None = None  # as on a receipt
    next_try: float | None = None
    failure: str | None = None  # the message that is its outcome until a person retries it or sends another
    error: str | None = None  # of that message, as one line; its receipt has the whole
    work: str | None = None  # none, unmerged, conflicts, stale or merged; None with no worktree, or if it is not known
    work_size: tuple[int, int, int] | None = None  # of its own unmerged work: files, and lines added and removed
    weakened: list[str] = []  # the files without whose changes its last check fails
    sources: dict[str, str] = {}  # where each spec field that is set came from: `given`, a file's name, and so on
    port: int | None = None  # its worktree's $ROOST_PORT
    pull: PullRequest | None = None
    plan: list[PlanStep] = []  # the last that it has set, in any chat
    background: list[BackgroundCommand] = []  # the commands that it has left running


Colour = Annotated[int, msgspec.Meta(ge=0, le=255)] | str  # an index into the palette, or #rrggbb


class Run(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Neighbouring cells of one style."""

    text: str
    fg: Colour | None = None
    bg: Colour | None = None
    bold: bool = False
    dim: bool = False
    italic: bool = False
    underline: bool = False
    strike: bool = False
    inverse: bool = False
    cells: Annotated[int, msgspec.Meta(ge=1)] | None = None  # its width, if that is not its number of code points


class Screen(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an agent's terminal shows."""

    text: str
    title: str
    columns: int
    rows: int
    cursor: tuple[int, int]  # column and row, from 0
    # Only when it is asked for in colour. The last `rows` lines are the screen itself.
    lines: list[list[Run]] | None = None
    cursor_visible: bool | None = None


class Why(msgspec.Struct, frozen=True):
    """An agent's state and the reports behind it, highest rank first."""

    agent: str
    state: str
    reason: str | None
    source: str | None
    reports: list[Evidence]


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What waits for a person: an `approval`, a `question`, or an `action` that only they can take, such as a login."""

    id: str
    agent: str
    kind: str
    text: str
    tool: str | None
    pattern: str | None
    message: str | None  # None when a person, not a message, set the program going
    status: str
    answer: str | None
    created_at: float

    @property
    def is_for_a_host(self) -> bool:
        """Whether it asks to open a host. Its agent does not wait for that."""
        return self.tool == HOST_REQUEST


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """An entry in the log. A `text.delta` is only streamed, and has no `seq`."""

    seq: int | None
    agent: str
    time: float
    type: str
    data: dict[str, Any]
    message: str | None = None
    chat: str | None = None


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """A line of a transcript."""

    role: str  # user, assistant, tool, child for a child's result, or roost for a warning or a bad end
    text: str
    time: float
    message: str
    chat: str
    status: str | None = None
    tool: str | None = None
    undone: bool = False  # a rewind has taken it out of the conversation


class Schedule(msgspec.Struct, frozen=True, kw_only=True):
    """A message that is sent to an agent at set times."""

    id: str
    agent: str
    chat: str
    text: str
    cron: str | None
    every: float | None
    at: float | None
    tz: str
    next_run: float | None  # None while it is paused
    paused: bool
    reason: str | None  # why it is paused
    last_message: str | None
    last_status: str | None
    warnings: list[str] = []
    quiet: bool = False  # a run with nothing to report is neither posted nor unread


class Cost(msgspec.Struct, frozen=True, kw_only=True):
    """What an agent, a group, a day or a message has spent."""

    name: str | None  # of the agent or group, the day, or the message's id
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    known_usd: float  # the part of it that is known
    cap_usd: float | None = None
    family_usd: float | None = None  # of an agent or a message: with its descendants
    estimated_usd: float = 0.0  # the part of `known_usd` that is an estimate, which errs high
    notional_usd: float = 0.0  # the part of `known_usd` that is a subscription's usage at list price, and no bill
    period: str | None = None  # day, week or month, if a group's cap is for that
    period_usd: float | None = None  # what counts towards that cap now


class Merge(msgspec.Struct, frozen=True, kw_only=True):
    """The result of a merge."""

    agent: str
    # merged or up_to_date; or conflict, check_failed, weakened, failed, stale, removed, secret, hook or blocked.
    # In a race also: lost or undecided.
    # In a queue also: queued, merging or fixing until it has ended; working, unfinished, stopped or error; would_merge
    status: str
    target: str
    commit: str | None = None
    files: list[str] = []  # that changed, or that the status is about
    output: str | None = None  # of a check that failed, how the agent failed, or why the work could not be saved
    message: str | None = None  # that handed the problem back to the agent
    parents: list[str] = []  # whose work landed first
    stopped_by: str | None = None  # the parent that the status is about, if it is not about the agent
    warnings: list[str] = []
    fixes: int = 0  # how often its queue has handed it back
    needs_a_person: bool = False  # its fix does, and `output` says what for
    removed: bool = False  # the agent has gone to the trash

    @property
    def ok(self) -> bool:
        return self.status in ("merged", "up_to_date", "would_merge")

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "merging", "fixing")


class Push(msgspec.Struct, frozen=True, kw_only=True):
    """The result of pushing an agent's work, and of opening or updating its pull request."""

    agent: str
    # opened, updated, up_to_date, no_changes or merged; or closed, working, unfinished, failed, check_failed, weakened,
    # stale, secret, conflict, rewritten, unpushed, removed, lost, undecided or error
    status: str
    pull: PullRequest | None = None
    files: list[str] = []  # that the status is about
    output: str | None = None
    message: str | None = None  # that has just taken feedback, or a problem, to the agent
    stopped_by: str | None = None  # the parent that the status is about, if it is not about the agent
    warnings: list[str] = []

    @property
    def ok(self) -> bool:
        return self.status in ("opened", "updated", "up_to_date", "no_changes", "merged")


class TaskReview(msgspec.Struct, frozen=True, kw_only=True):
    """A task as a whole: all of its agent's messages, and its children."""

    agent: str
    group: str | None
    task: str  # its first line
    outcome: str  # a final status; queued or running; or undone, if all of its turns are
    detail: str | None  # why it has failed, or what it waits on
    work: str | None
    check: str | None  # passed, weakened, failed, running, or unchecked for files that have changed since
    files: int
    added: int
    removed: int
    cost_usd: float | None
    known_usd: float
    estimated_usd: float
    notional_usd: float
    seconds: float
    summary: str | None  # its first answer to the task, from before any check or fix
    warnings: list[str]
    after: list[str]
    conflicts: list[str]  # the files in which it conflicts with its target
    conflicts_with: dict[str, list[str]]  # the same for each other task, as far as their changed lines show
    pull: PullRequest | None
    ready: bool  # nothing is known to stand in the way of merging it
    next: str  # the command to run
    race: str | None = None  # the race that it is an attempt in
    rank: int | None = None  # its place in that race, from 1


class PlannedTask(msgspec.Struct, frozen=True):
    """What applying a backlog file does to one of its tasks."""

    agent: str
    action: str  # added, updated or kept
    after: list[str]
    budget_usd: float | None


class BacklogPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The result of applying a backlog file."""

    group: str
    tasks: list[PlannedTask]  # each after those that it waits for
    most_usd: float | None  # that its open tasks can still cost; None if there is no cap on one of them
    warnings: list[str]
    dry_run: bool


class TurnInfo(msgspec.Struct, frozen=True, kw_only=True):
    """One of an agent's numbered turns: a message, with the follow-ups that it took."""

    turn: int
    message: str
    chat: str
    text: str  # its first line
    status: str
    check: str | None
    files: int | None  # that it changed; None if that is not known
    added: int | None
    removed: int | None
    cost_usd: float | None
    known_usd: float
    estimated_usd: float
    notional_usd: float
    undone: list[str]  # files, conversation, both or neither


class Rewind(msgspec.Struct, frozen=True, kw_only=True):
    """The result of a rewind."""

    agent: str
    summary: str  # such as `undid turn 2`
    undone: list[int]  # turns
    redone: list[int]  # turns that an earlier rewind had undone
    back: int  # the turn to rewind to, in order to take this back
    files: list[str]  # that it has changed
    warnings: list[str]


class Hit(msgspec.Struct, frozen=True, kw_only=True):
    """Something that a search has found."""

    agent: str
    turn: int | None  # None for what belongs to no turn, such as a message that has not started
    kind: str  # message, reply, command or file
    excerpt: str
    time: float
    message: str | None
    chat: str | None
    in_trash: bool = False
    undone: bool = False  # by a rewind


class Found(msgspec.Struct, frozen=True):
    """The result of a search."""

    hits: list[Hit]  # the newest first
    more: bool = False  # there are others, which were logged earlier
    indexing: bool = False  # part of the log has yet to be indexed, so hits may be missing


class TrustedFile(msgspec.Struct, frozen=True):
    """A repository's roost.toml, as it has been trusted."""

    file: str
    text: str


class Trashed(msgspec.Struct, frozen=True):
    """An agent in the trash."""

    id: str
    name: str
    dir: str | None
    removed_at: float
    branch: str | None = None  # if it holds unmerged work; erasing leaves it
    only_copies: list[str] = []  # what erasing would take that is nowhere else


class Status(msgspec.Struct, frozen=True):
    """The running supervisor."""

    pid: int
    socket: str
    version: str
    home: str
    instance: str  # new with every start of the supervisor
    started_at: float
    running: int
    max_running: int
    workers: int
    url: str | None = None  # where it listens on TCP
    last_seq: int = 0  # of the newest event
    warnings: list[str] = []
    web_url: str | None = None  # of the dashboard's own port, while that is on


class Token(msgspec.Struct, frozen=True):
    """A token that opens the API, without its secret."""

    name: str | None  # None for the home's owner, who needs no token
    scope: str
    created_at: float | None


class NewToken(Token, frozen=True):
    """A token that has just been made, with its secret."""

    token: str  # the secret, which is shown only this once


class Problem(msgspec.Struct, frozen=True):
    """An error's stable code, and a message with its cause and fix."""

    code: str
    message: str


class Failed(msgspec.Struct, frozen=True):
    """The body of an error response."""

    error: Problem


class SignInCode(msgspec.Struct, frozen=True):
    """A code that signs one browser in to the dashboard."""

    code: str
    expires_at: float


class FleetUpdate(msgspec.Struct, frozen=True):
    """What has changed in the listing of agents, requests and costs."""

    agents: list[AgentInfo]  # all of them at first, and then those that have changed
    removed: list[str]  # ids
    requests: list[Request]  # all that are open
    seq: int  # of the last event that it takes into account
    costs: list[Cost] | None = None  # of every group, from the ledger: at first, and then when they have changed


class Memory(msgspec.Struct, frozen=True):
    """An agent's MEMORY.md, and the end of its HISTORY.md."""

    dir: str
    memory: str
    history: str


class Span(msgspec.Struct):
    """A stretch of time that an agent spent in one state."""

    state: str
    reason: str | None
    start: float
    end: float


class Lane(msgspec.Struct, frozen=True):
    """One agent's row in a timeline."""

    agent: str
    created_at: float
    known_usd: float
    spans: list[Span]


class Spent(msgspec.Struct):
    """What the fleet spent in one interval of a timeline."""

    start: float
    known_usd: float = 0.0
    unpriced: int = 0  # calls whose cost is not known
    estimated_usd: float = 0.0
    notional_usd: float = 0.0


class Timeline(msgspec.Struct, frozen=True):
    """Which agents were working or blocked over a stretch of time, and what was spent."""

    start: float
    end: float
    truncated: bool  # it starts later than was asked for, because so much has happened
    spent: list[Spent]
    lanes: list[Lane]
    left_out: int  # agents with no lane


class Finding(msgspec.Struct):
    """One line of `roost doctor`."""

    check: str
    status: str  # ok, warning or problem
    detail: str  # with the fix, unless it is ok


class ProviderInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A provider of models."""

    name: str
    base_url: str  # empty if the user has to give one
    key_variable: str | None  # None if it takes no key
    default_model: str | None


class RepoSetup(msgspec.Struct, frozen=True, kw_only=True):
    """The result of `roost init`."""

    file: str
    text: str
    created: bool  # or else the file was there already
    findings: list[Finding]


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """A snapshot that has been written."""

    agent: str
    file: str
    size: int  # in bytes
    notes: list[str]  # what was left out or masked


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    """An agent that was restored from a snapshot, and what it would do once started."""

    agent: AgentInfo
    would_run: dict[str, list[str]]  # by kind, such as "check" or "queued"
    granted: dict[str, list[str]]
    notes: list[str]  # what did not come along


class ImportItem(msgspec.Struct, frozen=True):
    """Something that an import found."""

    what: str
    detail: str  # where it went; or why it was left, and what to do


class Imported(msgspec.Struct, frozen=True, kw_only=True):
    """What an import brought from another assistant, and what it left. After a dry run, what it would."""

    agent: str
    created: bool  # or else the agent was there
    source: str  # the workspace that was read
    brought: list[ImportItem]  # also by an earlier run
    left: list[ImportItem]
    warnings: list[str]


Action = Literal["stop", "start", "cancel", "retry"]


class Dispatch(msgspec.Struct, frozen=True):
    """The receipt for a message from a caller of MCP, and where its agent runs."""

    receipt: Receipt
    runtime: str
    network: bool
    notices: list[str]


class Spared(msgspec.Struct, frozen=True):
    """An agent that was due to be removed or erased but was kept, and the reason."""

    agent: str
    reason: str


class Emptied(msgspec.Struct, frozen=True):
    """The result of emptying the trash: the agents that were erased, and those that were kept."""

    erased: list[Trashed]
    spared: list[Spared]


class Pruned(msgspec.Struct):
    """What pruning removed, or in a dry run would remove."""

    dry_run: bool
    trashed: list[str] = []
    erased: list[str] = []
    spared: list[Spared] = []
    files: int = 0  # that were deleted, besides those of the erased
    bytes: int = 0


class Outlet(msgspec.Struct, frozen=True, kw_only=True):
    """A notification target or a chat channel, and how it is doing."""

    name: str  # its heading in config.toml
    kind: str
    state: str  # untried, ok or failing; a channel may also be connecting
    error: str | None
    notes: list[str]
    waiting: int
    failed: int  # posts that were given up, of those that the outbox still remembers
    last_sent: float | None


class Outgoing(msgspec.Struct, frozen=True, kw_only=True):
    """A post in the outbox."""

    id: int
    outlet: str
    chat: str | None
    state: str  # waiting, sent, failed (given up) or dropped (no longer wanted)
    attempts: int
    error: str | None
    created_at: float
    text: str  # its beginning
