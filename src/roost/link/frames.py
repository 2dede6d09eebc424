"""The frames of the job protocol. `Job` and `Result` are defined in core, because drivers use them too."""

import msgspec

from roost.core.jobs import BackgroundCommand, Job, Result
from roost.link.hosting import FromHost, ToHost
from roost.link.tunnel_frames import CallStatus, TunnelFrame

VERSION = 2
REVISION = 1  # raised for a new kind of job. A worker of an earlier one outlives an upgrade, and does the rest.


class Hello(msgspec.Struct, frozen=True, tag="hello"):
    """The worker's first frame on every connection. Its shape is the same in every version."""

    version: int
    incarnation: str
    pid: int
    jobs: dict[str, str]  # every job not yet acknowledged, with its message
    hosting: bool = False  # its unacknowledged notes and its ProgramStatus follow
    background: tuple[BackgroundCommand, ...] = ()
    revision: int = 0


class Running(msgspec.Struct, frozen=True, tag="running"):
    """Lists the worker's background commands, whenever one starts or ends."""

    commands: tuple[BackgroundCommand, ...]


class Ack(msgspec.Struct, frozen=True, tag="ack"):
    """Tells the worker that a job's result is stored, so it may forget the job."""

    id: str


class Drop(msgspec.Struct, frozen=True, tag="drop"):
    """Tells the worker to kill and forget a job."""

    id: str


class Dropped(msgspec.Struct, frozen=True, tag="dropped"):
    """Confirms that a dropped job's processes are gone."""

    id: str


Frame = Hello | Job | Result | Ack | Drop | Dropped | Running | ToHost | FromHost | TunnelFrame | CallStatus
