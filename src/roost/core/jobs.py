"""A tool call on its way to a worker, and its result on the way back."""

from typing import Any

import msgspec

# These stand in place of a tool's name.
FILES_JOB = "roost:files"  # its request is a `link.files.Step`
GIT_JOB = "roost:git"  # runs git in an isolated agent's worker
LOAD_JOB = "roost:load"  # gives the bytes of the files that an agent sends to its user


class Seen(msgspec.Struct, frozen=True):
    """A file as the model last read or wrote it."""

    path: str  # with no symlink in it
    version: str
    whole: bool  # the model knows all that it holds


class Basis(msgspec.Struct, frozen=True):
    """What the model knew when it asked for a write or an edit, by which a worker refuses a stale one."""

    seen: tuple[Seen, ...] = ()
    commands: tuple[tuple[float, float], ...] = ()  # when the agent's last ones began and ended
    approved: str | None = None  # the version of the file in the diff that a person approved


class Job(msgspec.Struct, frozen=True, tag="job"):
    """A tool call for a worker, which runs each id once and keeps the result until that is acknowledged."""

    id: str
    message: str
    tool: str
    arguments: dict[str, Any]
    dir: str
    env: dict[str, str]
    timeout: float
    request: bytes = b""  # for MCP servers and Python tools: a `core.extensions.Request`, as JSON
    kept: bool = True  # false for a read whose result is forgotten once it has been sent
    basis: Basis | None = None


class Result(msgspec.Struct, frozen=True, tag="result"):
    """What a job gave."""

    id: str
    ok: bool
    output: str
    stored: bool = False  # the whole output is in the job's file
    images: tuple[bytes, ...] = ()
    answer: bytes = b""  # to a survey, as JSON
    seen: Seen | None = None
    files: tuple[bytes, ...] = ()  # of a LOAD_JOB


def output_file(outputs: str, job_id: str) -> str:
    return f"{outputs}/{job_id}.txt"


def replaced_file(outputs: str, job_id: str) -> str:
    """Where a write keeps the content that it replaces unread."""
    return f"{outputs}/replaced-{job_id}.txt"
