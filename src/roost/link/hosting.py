"""Frames for a worker that hosts a program which does its own thinking: a CLI in a terminal, or an ACP agent."""

from typing import Any, Literal

import msgspec

from roost.core.errors import Code
from roost.core.events import SessionIdentified
from roost.core.profiles import Profile
from roost.core.state import Report


class Open(msgspec.Struct, frozen=True, kw_only=True, tag="open"):
    """Start the program, unless it is running."""

    id: str  # comes back in Standing, so that the supervisor knows it is not looking at an older one
    fingerprint: str  # of the setup that this was made from
    kind: str
    argv: list[str]
    model: str | None
    resume: SessionIdentified | None
    profile: str | None
    profiles: dict[str, Profile]  # all of them, since any may be typed into a shell
    dir: str
    env: dict[str, str]
    socket: str  # where to listen for hooks and reports


class Deliver(msgspec.Struct, frozen=True, tag="deliver"):
    """A worker delivers each turn once, however often it is sent. `Drop` with the message's id interrupts it."""

    message: str
    text: str
    seconds_left: float
    turn: int = 0  # tells a follow-up from the turns before it


class Decide(msgspec.Struct, frozen=True, tag="decide"):
    """Ignored unless this request is the one that is open."""

    request: str
    outcome: str
    answer: str | None


class Note(msgspec.Struct, frozen=True, tag="note"):
    """An event, numbered from 1 in each incarnation, and sent again on every connection until acknowledged."""

    number: int
    message: str | None
    event: str  # its type
    data: bytes


class Noted(msgspec.Struct, frozen=True, tag="noted"):
    number: int


class Delta(msgspec.Struct, frozen=True, tag="delta"):
    message: str
    offset: int
    text: str


class Standing(msgspec.Struct, frozen=True, kw_only=True, tag="standing"):
    """How things are right now. Each replaces the last."""

    reports: list[Report] = []
    running: bool = True
    holdup: str | None = None  # why no message can be delivered; None if one can
    request: str | None = None  # the one that is open
    program: str | None = None  # in the foreground
    may_sleep: bool = False  # nothing would be lost by stopping it
    # The rest is filled in by the outbox.
    opened: str = ""
    fingerprint: str = ""
    now: float = 0.0  # on the clock of the reports


class Query(msgspec.Struct, frozen=True, tag="query"):
    id: str
    what: Literal["screen", "keys", "report"]
    fields: dict[str, Any]


class Response(msgspec.Struct, frozen=True, tag="response"):
    id: str
    fields: dict[str, Any] = {}
    error: tuple[Code, str] | None = None


class View(msgspec.Struct, frozen=True, tag="view"):
    """A viewer arrives, changes size or has fallen behind. Either way it is sent the whole screen."""

    viewer: str
    columns: int
    rows: int


class Typed(msgspec.Struct, frozen=True, tag="typed"):
    viewer: str
    data: bytes


class Leave(msgspec.Struct, frozen=True, tag="leave"):
    viewer: str


class Shown(msgspec.Struct, frozen=True, tag="shown"):
    viewer: str
    data: bytes


ToHost = Open | Deliver | Decide | Noted | Query | View | Typed | Leave
FromHost = Note | Delta | Standing | Response | Shown
