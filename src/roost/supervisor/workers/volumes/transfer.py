"""The supervisor's side of sending files to and from a worker."""

import asyncio
import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Collection
from typing import TypeVar

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.jobs import FILES_JOB, Job
from roost.core.names import new_id
from roost.core.text import one_line, printable
from roost.home.isolation import volumes
from roost.home.isolation.volumes import too_much
from roost.link import folder_stream
from roost.link.files import FileBatch, Get, Put, Remove, Stamp, Step
from roost.link.worker_config import Mount, WorkerConfig
from roost.runtimes.handle import Handle
from roost.system.background import to_the_end

T = TypeVar("T")

_STEP_S = 600.0


class FileTransfer:
    """Sends files to and from one worker, holding one batch in memory at a time.

    Its methods raise WorkerGone, RoostError for a failure in the worker, and OSError for one on this machine.
    """

    def __init__(self, handle: Handle) -> None:
        self.handle = handle

    async def ask(self, step: Step, answer: type[T]) -> T:
        """Has the worker perform one step, and returns its decoded answer."""
        job = Job(new_id("j"), new_id("files"), FILES_JOB, {}, "/", {}, _STEP_S, msgspec.msgpack.encode(step))
        try:
            result = await self.handle.run(job)
        finally:
            self.handle.acknowledge(job.id)
        if not result.ok:
            detail = printable(one_line(result.output, 500)).removesuffix(":")
            fix = "make room on its volume, or enlarge the claim" if "No space" in detail else "put that right"
            raise RoostError("unavailable", f"files could not be moved in the agent's pod ({detail}); {fix}")
        try:
            limits.check_size("a batch of files", len(result.answer), 4 * limits.MIB, "stop the agent and try again")
            return msgspec.msgpack.decode(result.answer, type=answer)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise _malformed_error(error) from None

    async def remove(self, *paths: str) -> None:
        await self.ask(Remove(list(paths)), type(None))

    async def put(
        self, sources: folder_stream.Sources, folder: str, skipped: Collection[str] = (), filling_for: str | None = None
    ) -> None:
        stream = new_id("t")
        with contextlib.closing(folder_stream.batches(folder_stream.walk(sources, skipped))) as batches:
            for number in itertools.count():
                batch = await to_the_end(asyncio.to_thread(batches.__next__))
                await self.ask(Put(stream, number, folder, batch, filling_for), type(None))
                if batch.last:
                    return

    async def get(self, folder: str, into: str, limit: folder_stream.FolderSize) -> None:
        """Copies the worker's `folder` to `into`, which must not exist. If this fails, the caller deletes `into`."""
        stream = new_id("t")
        with contextlib.closing(await to_the_end(asyncio.to_thread(folder_stream.Writer, into, limit))) as writer:
            for number in itertools.count():
                batch = await self.ask(Get(stream, number, folder), FileBatch)
                try:
                    if not batch.last and number > folder_stream.most_batches(limit):
                        raise ValueError("it has no end")
                    await to_the_end(asyncio.to_thread(writer.write, batch))
                except ValueError as error:
                    raise _malformed_error(error) from None
                except folder_stream.TooMuch:
                    raise too_much("what the agent sent", limit, "have it delete what it can do without") from None
                if batch.last:
                    return


def _malformed_error(error: Exception) -> RoostError:
    why = printable(one_line(str(error), 200))
    return RoostError("unavailable", f"the files from the agent's worker are refused ({why}); stop it and try again")


class HostCopies:
    """Keeps one pod's copies of the host's files up to date: skills, tools, attachments and the like."""

    def __init__(self, transfer: FileTransfer, outputs: str) -> None:
        self._transfer = transfer
        self._outputs = outputs
        self._sent_stamps: dict[str, int] = {}  # the stamps of the pod's copies, by path
        self._worker_config: WorkerConfig | None = None
        self._sending = asyncio.Lock()

    async def refresh(self, worker_config: WorkerConfig | None, withheld: str | None = None) -> None:
        """Sends what has changed. Outputs are checked on every call; the rest once for each config, so once a turn."""
        async with self._sending:
            is_new = (
                worker_config
                and worker_config is not self._worker_config
                and worker_config.fingerprint == self._transfer.handle.plan
            )
            copies = (
                [copy for copy in worker_config.mounts if copy.target != withheld] if worker_config and is_new else []
            )
            here = await asyncio.to_thread(self._stamped, copies)
            if unknown := [target for target in here if target not in self._sent_stamps]:
                self._sent_stamps |= zip(unknown, await self._transfer.ask(Stamp(unknown), list[int]), strict=False)
            by_folder: defaultdict[str, dict[str, str]] = defaultdict(dict)
            for target, (source, stamp) in here.items():
                if stamp != self._sent_stamps.get(target):
                    by_folder[os.path.dirname(target)][os.path.basename(target)] = source
            for folder, sources in by_folder.items():
                await self._transfer.put(sources, folder, folder_stream.CACHES)
            self._sent_stamps |= {target: stamp for target, (_, stamp) in here.items()}
            self._worker_config = worker_config or self._worker_config

    def _stamped(self, copies: list[Mount]) -> dict[str, tuple[str, int]]:
        every = volumes.stamped(copies) | volumes.stamped_outputs(self._outputs)
        return {target: found for target, found in every.items() if target.isprintable()}
