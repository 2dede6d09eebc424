"""The worker's end of file transfer, for when it shares no disk with the supervisor."""

import asyncio
import contextlib
import os
import shutil
import stat
from collections.abc import Generator
from importlib.machinery import EXTENSION_SUFFIXES

import msgspec

from roost.core.jobs import Job, Result
from roost.core.text import encodable
from roost.link import folder_stream
from roost.link.files import Condition, FileBatch, Get, Inspect, Put, Read, Remove, Stamp, Step
from roost.system.disk import sync
from roost.worker.command import finish_in_a_thread

_MARKER = ".roost-volume"
_STAGING = ".roost-draft"
_NOT_AGENT_FILES = (_MARKER, _STAGING, "lost+found")


class FileJobs:
    """Runs file transfer jobs. A folder has one stream in each direction, and a new one replaces an abandoned one."""

    def __init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()
        self._incoming: dict[str, tuple[str, folder_stream.Writer]] = {}
        self._outgoing: dict[str, tuple[str, Generator[FileBatch, None, None]]] = {}

    async def run(self, job: Job) -> Result:
        step = msgspec.msgpack.decode(job.request, type=Step)
        try:
            async with self._one_at_a_time:
                answer = await finish_in_a_thread(lambda: self._run_step(step))
        except OSError as error:
            return Result(job.id, False, encodable(f"{error.strerror or error}: {os.fsdecode(error.filename or '')}"))
        return Result(job.id, True, "", answer=msgspec.msgpack.encode(answer))

    def _run_step(self, step: Step) -> object:
        match step:
            case Inspect(volume):
                return _volume_state(volume)
            case Stamp(paths):
                return [_stamp(path) for path in paths]
            case Get():
                return self._get(step)
            case Read(paths, max_bytes):
                return _read(paths, max_bytes)
            case Put():
                self._put(step)
            case Remove(paths):
                for path in paths:
                    _remove(path)
        return None

    def _get(self, step: Get) -> FileBatch:
        if not step.number:
            files = folder_stream.walk(_agent_files_in(step.folder), unlock=True)
            self._outgoing[step.folder] = step.stream, folder_stream.batches(files)
        stream, batches = self._outgoing.get(step.folder, (None, None))
        if not batches or stream != step.stream:
            raise OSError("another transfer has taken its place")
        if (batch := next(batches)).last:
            del self._outgoing[step.folder]
        return batch

    def _put(self, step: Put) -> None:
        folder, staging = step.folder, f"{step.folder}/{_STAGING}"
        if not step.number:
            if abandoned := self._incoming.pop(folder, None):
                with contextlib.suppress(OSError):
                    abandoned[1].close()
            os.makedirs(folder, exist_ok=True)
            _remove(staging)
            self._incoming[folder] = step.stream, folder_stream.Writer(staging)
        stream, writer = self._incoming.get(folder, (None, None))
        if not writer or stream != step.stream:
            raise OSError("another transfer has taken its place")
        writer.write(step.batch)
        if not step.batch.last:
            return
        del self._incoming[folder]
        if not step.filling_for:
            for name in os.listdir(staging):
                _remove(f"{folder}/{name}")
        _move_in(staging, folder)
        if step.filling_for:
            with open(f"{staging}/{_MARKER}", "w") as mark:
                mark.write(step.filling_for)
                mark.flush()
                os.fsync(mark)
            os.rename(mark.name, f"{folder}/{_MARKER}")
            sync(folder)
        _remove(staging)


def _agent_files_in(folder: str) -> dict[str, str]:
    return {name: path for name, path in folder_stream.contents(folder).items() if name not in _NOT_AGENT_FILES}


def _volume_state(volume: str) -> Condition:
    """Inspect a volume. One that holds only folders counts as empty, as a starting worker creates some."""
    mark = _read([f"{volume}/{_MARKER}"], 100).decode(errors="replace") or None
    found = folder_stream.walk(_agent_files_in(volume), unlock=True)
    empty = not mark and all(stat.S_ISDIR(each.status.st_mode) for each in found)
    return Condition(mark, empty, EXTENSION_SUFFIXES[0])


def _stamp(path: str) -> int:
    try:
        return folder_stream.stamp(path)
    except OSError:
        return 0


def _read(paths: list[str], max_bytes: int) -> bytes:
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(max_bytes)
    return b""


def _move_in(source: str, folder: str) -> None:
    """Merge `source` into `folder`. Nothing is overwritten, so this can be repeated after a crash."""
    for name, path in folder_stream.contents(source).items():
        if not os.path.lexists(target := f"{folder}/{name}"):
            os.rename(path, target)
        elif _is_folder(path) and _is_folder(target):
            _move_in(path, target)
    sync(folder)


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _remove(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not _is_folder(path):
        os.unlink(path)
        return
    for found in folder_stream.walk({"": path}, unlock=True):  # a check may have left read-only folders
        if stat.S_ISDIR(found.status.st_mode):
            os.chmod(found.path, 0o700)
    shutil.rmtree(path)
