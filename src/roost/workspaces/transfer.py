"""Carries a git request and commits to an isolated agent's worker, and its response and commits back."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from roost.core import limits, text
from roost.core.errors import RoostError
from roost.system.background import to_the_end
from roost.system.safe_open import open_inside
from roost.workspaces import places
from roost.workspaces.requests import (
    ANSWER,
    BUNDLE,
    REQUEST,
    SIDECAR,
    GitRequest,
    GitResponse,
    MarkSetup,
    MergeIn,
    Restore,
    Save,
)

_MAX_RESPONSE_BYTES = 64 * limits.MIB


@dataclass(frozen=True)
class GitWorker:
    """The means to run git in an isolated agent's worker."""

    home: str  # the agent can write here
    outputs: str  # only the host can write here
    # Runs `roost.workspaces.inside` on two folders. The flag says whether it must be able to write the workspace.
    run: Callable[[str, str, bool], Awaitable[None]]
    remove: Callable[[str], Awaitable[None]]  # deletes a folder in the agent's home


class Transfer:
    """The two folders through which one request and its response pass."""

    def __init__(self, worker: GitWorker) -> None:
        self._worker = worker
        self._to_worker = f"{worker.outputs}/git-transfer"
        self._from_worker = f"{worker.home}/.roost-transfer"
        self.outgoing = f"{self._to_worker}/{BUNDLE}"  # where to put commits before the request
        self.incoming = f"{self._to_worker}/copy.bundle"  # the commits that came back, out of the agent's reach
        self.outgoing_sidecar = f"{self._to_worker}/{SIDECAR}"
        self.incoming_sidecar = f"{self._to_worker}/copy.zip"

    async def ask(self, request: GitRequest) -> GitResponse:
        await asyncio.to_thread(Path(self._to_worker, REQUEST).write_bytes, msgspec.json.encode(request))
        writes = isinstance(request, Save | MergeIn | MarkSetup | Restore)
        await self._worker.run(self._to_worker, self._from_worker, writes)
        try:
            return await to_the_end(asyncio.to_thread(self._read_response))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise bad_response(str(error)) from None

    def clear(self) -> None:
        places.delete_directory(self._to_worker)
        places.delete_directory(self._from_worker)

    def prepare(self) -> None:
        self.clear()
        os.makedirs(self._to_worker)

    def _read_response(self) -> GitResponse:
        response = msgspec.json.decode(b"".join(self._chunks(ANSWER, _MAX_RESPONSE_BYTES)), type=GitResponse)
        if failure := response.failure:
            raise RoostError(failure.code, text.printable(failure.message[: 4 * limits.KIB]))
        if response.bundled:
            with open(self.incoming, "wb") as copy:
                copy.writelines(self._chunks(BUNDLE, limits.BUNDLE_BYTES))
        if response.has_parcel:
            with open(self.incoming_sidecar, "wb") as copy:
                copy.writelines(self._chunks(SIDECAR, limits.BUNDLE_BYTES))
        return response

    def _chunks(self, name: str, max_bytes: int) -> Iterator[bytes]:
        try:
            file = open_inside(self._worker.home, f"{self._from_worker}/{name}")
        except OSError as error:
            raise bad_response(f"{name}: {error.strerror}") from None
        with file:
            left = os.fstat(file.fileno()).st_size  # the file may still be growing
            limits.check_size(f"the agent's {name}", left, max_bytes, "have it leave large files out of git")
            while chunk := file.read(min(left, limits.MIB)):
                left -= len(chunk)
                yield chunk


@asynccontextmanager
async def transfer(worker: GitWorker, locks: places.Locks) -> AsyncIterator[Transfer]:
    """Yields a Transfer with empty folders, one at a time for each worker."""
    async with locks.worktree(worker.home):
        exchange = Transfer(worker)
        try:
            await to_the_end(asyncio.to_thread(exchange.prepare))
            yield exchange
        finally:
            await to_the_end(asyncio.to_thread(exchange.clear))


def bad_response(why: str) -> RoostError:
    return RoostError(
        "conflict",
        f"git's answer from the agent's worker cannot be used ({text.one_line(why, 200)}); "
        "have the agent undo what it changed in its git configuration, and try again",
    )
