"""Files for a worker that shares no disk with the supervisor. Each step is a job, and so outlasts a lost link."""

import msgspec


class FileEntry(msgspec.Struct, array_like=True):
    """A folder, a link or a file. What a folder holds follows it, one level deeper."""

    depth: int
    name: bytes
    mode: int
    mtime_ns: int
    target: bytes = b""  # of a link


Piece = FileEntry | bytes  # bytes belong to the file before them


class FileBatch(msgspec.Struct):
    pieces: list[Piece]
    last: bool


class Inspect(msgspec.Struct, tag=True):
    """Is answered with a `Condition`."""

    volume: str


class Condition(msgspec.Struct):
    filled_for: str | None  # the agent that the volume's mark names
    empty: bool
    abi: str  # what the file name of a module ends in that is compiled for the worker's Python


class Stamp(msgspec.Struct, tag=True):
    """Is answered with the stamp of each."""

    paths: list[str]


class Put(msgspec.Struct, tag=True):
    """Once the last batch is in, what came takes the place of whatever has its name in the folder."""

    stream: str
    number: int
    folder: str
    batch: FileBatch
    filling_for: str | None = None  # the folder is this agent's volume: nothing is replaced, and the mark is left


class Get(msgspec.Struct, tag=True):
    """Is answered with the next batch of what the folder holds."""

    stream: str
    number: int
    folder: str


class Read(msgspec.Struct, tag=True):
    """Is answered with the beginning of the first of these that is a file."""

    paths: list[str]
    max_bytes: int = msgspec.field(name="most")


class Remove(msgspec.Struct, tag=True):
    paths: list[str]


Step = Inspect | Stamp | Put | Get | Read | Remove
