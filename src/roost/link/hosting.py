"""Frames for a worker that hosts the program of a terminal, ACP or Python agent."""

from typing import Any, Literal

import msgspec

from roost.config.profiles import Profile
from roost.core.errors import Code
from roost.core.events import ChildReported, SessionIdentified
from roost.core.logins import SavedLogin
from roost.core.state import Report
from roost.link.tunnel_frames import KeyRoute

ORDER = "order"  # the `event` of a Note whose data is a StoreToolCall


class PythonClass(msgspec.Struct, frozen=True, kw_only=True):
    """The settings with which a Python agent's class is loaded and instantiated."""

    name: str
    runtime: str
    folders: tuple[str, ...]  # to import from
    params: dict[str, Any]
    components: dict[str, dict[str, Any]]
    data_dir: str
    secrets: tuple[str, ...]  # the names of its secret variables


class Open(msgspec.Struct, frozen=True, kw_only=True, tag="open"):
    """Tells the worker to start the program, unless it is running."""

    id: str  # comes back in ProgramStatus, so that the supervisor can tell a stale status from a current one
    fingerprint: str  # of the resolved spec that this was made from
    kind: str
    argv: list[str]
    model: str | None
    resume: SessionIdentified | None
    profile: str | None
    profiles: dict[str, Profile]  # all of them, since any may be typed into a shell
    dir: str
    env: dict[str, str]
    socket: str  # where to listen for hooks and reports
    routes: dict[str, KeyRoute] = {}  # by provider
    python: PythonClass | None = None
    team: bool = False
    worktree: str | None = None  # the root of the worktree that holds `dir`
    login: SavedLogin | None = None  # None unless `roost login` serves this agent


class MessageParts(msgspec.Struct, frozen=True):
    """A message as structured data, for a Python agent. Other kinds get it as prose."""

    text: str
    attachments: tuple[str, ...]
    results: tuple[ChildReported, ...]
    pending: tuple[str, ...]
    after: tuple[tuple[str, str, str | None, str | None], ...] = ()  # each one's agent, status, reply and error
    note: str | None = None  # what Roost has to say on its first turn


class Deliver(msgspec.Struct, frozen=True, tag="deliver"):
    """Starts a turn, once, however often it is sent. `Drop` with the message's id interrupts the turn."""

    message: str
    text: str
    seconds_left: float
    turn: int = 0  # tells a follow-up from the turns before it
    parts: MessageParts | None = msgspec.field(default=None, name="particulars")
    prose: bool = False  # the text is not just what its sender wrote


class Decide(msgspec.Struct, frozen=True, tag="decide"):
    """A person's decision on a request. It is ignored unless that request is the open one."""

    request: str
    outcome: str
    answer: str | None


class Note(msgspec.Struct, frozen=True, tag="note"):
    """An event for the log. Notes are numbered from 1 in each incarnation, and resent until acknowledged."""

    number: int
    message: str | None
    event: str  # its type
    data: bytes


class StoreToolCall(msgspec.Struct, frozen=True):
    """A call of a tool that changes only the store. It travels in a `Note`, so it takes effect once."""

    call: str
    tool: str
    arguments: dict[str, Any]


class StoreToolResult(msgspec.Struct, frozen=True, tag="obeyed"):
    """The result of a store tool call. It is sent before the call is acknowledged, so it cannot be lost."""

    call: str
    ok: bool
    output: str


class Noted(msgspec.Struct, frozen=True, tag="noted"):
    """Acknowledges every `Note` up to this number."""

    number: int


class Delta(msgspec.Struct, frozen=True, tag="delta"):
    """A piece of the reply that is being written."""

    message: str
    offset: int
    text: str


class ProgramStatus(msgspec.Struct, frozen=True, kw_only=True, tag="standing"):
    """The current state of a hosted program. Each one replaces the last."""

    reports: list[Report] = []
    running: bool = True
    # Why no message can be delivered; None if one can.
    not_ready_reason: str | None = msgspec.field(default=None, name="holdup")
    stuck: bool = False  # that reason has lasted, and only a person can end it
    request: str | None = None  # the one that is open
    program: str | None = None  # in the foreground
    may_sleep: bool = False  # nothing would be lost by stopping it
    # The rest is filled in by the outbox.
    kind: str = "terminal"
    opened: str = ""
    fingerprint: str = ""
    now: float = 0.0  # on the clock of the reports


class Query(msgspec.Struct, frozen=True, tag="query"):
    """A request to the hosted program's session, answered by a `QueryResponse` with the same id."""

    id: str
    what: Literal["screen", "keys", "report", "finish"]
    fields: dict[str, Any]


class QueryResponse(msgspec.Struct, frozen=True, tag="response"):
    """The answer to a `Query`, or its error."""

    id: str
    fields: dict[str, Any] = {}
    error: tuple[Code, str] | None = None


class View(msgspec.Struct, frozen=True, tag="view"):
    """Says that a viewer has attached, changed size or fallen behind. The worker then sends it the whole screen."""

    viewer: str
    columns: int
    rows: int
    styled: bool = False  # it only asks for this size, and is sent what `Watch` asks for


class Watch(msgspec.Struct, frozen=True, tag="watch"):
    """Asks for one `Shown` with a screen in colour, as JSON, once that differs from the last one sent to this viewer.

    This and `Entered` go only to a worker that has answered a query for a styled screen. Older ones know neither.
    """

    viewer: str


class Entered(msgspec.Struct, frozen=True, tag="entered"):
    """Input from a viewer that the worker has yet to encode for the terminal's modes."""

    text: str = ""
    paste: str = ""
    key: str = ""


class Typed(msgspec.Struct, frozen=True, tag="typed"):
    """Raw bytes that a viewer has typed."""

    viewer: str
    data: bytes


class Leave(msgspec.Struct, frozen=True, tag="leave"):
    """Says that a viewer has detached. An empty name stands for all viewers."""

    viewer: str


class Shown(msgspec.Struct, frozen=True, tag="shown"):
    """Terminal output for one viewer, or a screen as JSON in answer to `Watch`."""

    viewer: str
    data: bytes


FromViewer = View | Watch | Typed | Entered | Leave
ToHost = Open | Deliver | Decide | StoreToolResult | Noted | Query | FromViewer
FromHost = Note | Delta | ProgramStatus | QueryResponse | Shown
