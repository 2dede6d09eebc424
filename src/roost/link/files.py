"""File transfer for a worker that shares no disk with the supervisor.

Each step is a job, so it survives a lost link.
"""

import msgspec


class FileEntry(msgspec.Struct, array_like=True):
    """The header of a folder, symlink or file. A folder's contents follow it, one level deeper."""

    depth: int
    name: bytes
    mode: int
    mtime_ns: int
    target: bytes = b""  # of a link


Piece = FileEntry | bytes  # bytes belong to the file before them


class FileBatch(msgspec.Struct):
    """A bounded part of a folder's stream of entries and data."""

    pieces: list[Piece]
    last: bool


class Inspect(msgspec.Struct, tag=True):
    """Asks for the state of a volume."""

    volume: str


class Condition(msgspec.Struct):
    """The state of a volume, in answer to `Inspect`."""

    filled_for: str | None  # the agent that the volume's marker file names
    empty: bool
    abi: str  # the file name suffix of extension modules for the worker's Python


class Stamp(msgspec.Struct, tag=True):
    """Asks for the `folder_stream.stamp` of each path."""

    paths: list[str]


class Put(msgspec.Struct, tag=True):
    """Sends one batch. After the last, each entry that arrived replaces whatever has its name in the folder."""

    stream: str
    number: int
    folder: str
    batch: FileBatch
    filling_for: str | None = None  # the folder is this agent's volume: nothing is replaced, and a marker is written


class Get(msgspec.Struct, tag=True):
    """Asks for the next batch of a folder's contents."""

    stream: str
    number: int
    folder: str


class Read(msgspec.Struct, tag=True):
    """Asks for the beginning of the first of these paths that is a file."""

    paths: list[str]
    max_bytes: int = msgspec.field(name="most")


class Remove(msgspec.Struct, tag=True):
    """Deletes these files and folders."""

    paths: list[str]


Step = Inspect | Stamp | Put | Get | Read | Remove
