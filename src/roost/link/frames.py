"""What the two ends say. `Job` and `Result` come from core, because drivers use them too."""

import msgspec

from roost.core.jobs import Job, Result
from roost.link.hosting import FromHost, ToHost

VERSION = 2


class Hello(msgspec.Struct, frozen=True, tag="hello"):
    """The worker's first frame on every connection. Its shape is the same in every version."""

    version: int
    incarnation: str
    pid: int
    jobs: dict[str, str]  # every job not yet acknowledged, with its message
    hosting: bool = False  # its notes and its standing follow


class Ack(msgspec.Struct, frozen=True, tag="ack"):
    id: str


class Drop(msgspec.Struct, frozen=True, tag="drop"):
    """Kill and forget a job."""

    id: str


class Dropped(msgspec.Struct, frozen=True, tag="dropped"):
    """That job's processes are gone."""

    id: str


Frame = Hello | Job | Result | Ack | Drop | Dropped | ToHost | FromHost
