"""Keeps agents' files on volumes: fills a volume once, and brings the files back before releasing it."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.driver import WorkerGone
from roost.core.errors import BlockedError, RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.home.agent import instructions
from roost.home.agent.packages import packages_of
from roost.home.isolation.exposure import record_exposure
from roost.home.isolation.mounts import writable_places
from roost.home.isolation.volumes import BUNDLED, SAVED, Volume, copies_for, scratch_for
from roost.home.layout import Home, file_error
from roost.link.files import Condition, Inspect, Read
from roost.link.worker_config import ParentMount, Pod, WorkerConfig
from roost.runtimes.handle import Handle
from roost.runtimes.runtime import Progress, VolumeLost
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.storage import AgentStorage, ConfigMaker
from roost.supervisor.workers.volumes.transfer import FileTransfer, HostCopies
from roost.supervisor.workers.volumes.waiting import PodWaits
from roost.system.background import to_the_end
from roost.workspaces.places import delete_directory

_ATTEMPTS = 3
_MAX_CONCURRENT_SAVES = 8  # each takes a pod, and a thread here
_INSTRUCTIONS_S = 5.0  # a reply must not wait out an outage just to refresh AGENTS.md
_SAVING = "its files were being brought back"


class _ReadyWorker(NamedTuple):
    """A worker whose volume is known to hold the agent's files."""

    transfer: FileTransfer
    copies: HostCopies
    withheld: str | None  # a folder of packages that the pod cannot use, and so is not sent


class VolumeStorage(AgentStorage):
    """Files on a volume in a cluster. The home keeps an older copy."""

    def __init__(
        self, home: Home, store: Store, source: ConfigSource, workers: Workers, make_config: ConfigMaker
    ) -> None:
        super().__init__(home, store, source, workers, make_config)
        self._waits = PodWaits(store, workers)
        self._ready: dict[str, _ReadyWorker] = {}
        self._saving = asyncio.Semaphore(_MAX_CONCURRENT_SAVES)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def locked(self, agent_id: str) -> asyncio.Lock:
        """Returns the lock that is held to fill, save or release the agent's volume."""
        return self._locks.setdefault(agent_id, asyncio.Lock())

    def isolated_config(self, agent_id: str, resolved: ResolvedSpec, program: str | None) -> WorkerConfig:
        volume, copies = Volume(self._home, agent_id, resolved), copies_for(self._home, agent_id, resolved)
        if not (resolved.tree or volume.borrowed):  # its files may come back with a repository of its making
            record_exposure(self._home, writable_places(resolved), ())
        worker_config = self._pod_config(
            agent_id, resolved, scratch_for(volume, copies, self._home.skills), volume.borrowed
        )
        return replace(worker_config, mounts=tuple(copies))

    def on_change(self, agent_id: str, resolved: ResolvedSpec) -> None:
        self._waits.on_change(agent_id, resolved)

    async def only_copies(self, agent: AgentRow) -> list[str]:
        has_one = not agent.removed_at or agent.id in await self._workers.volumes()
        return ["its files on a volume"] if has_one else []

    async def delete(self, agent_id: str, resolved: ResolvedSpec, path: str) -> None:
        if self._workers.runtime_of(agent_id):  # with no worker up, the next merge deletes it
            with contextlib.suppress(WorkerGone):
                async with self._transfer(agent_id, resolved) as transfer:
                    await transfer.remove(path)

    @contextlib.asynccontextmanager
    async def exchanging(
        self, agent_id: str, resolved: ResolvedSpec, to_worker: str, from_worker: str
    ) -> AsyncIterator[None]:
        async with self._transfer(agent_id, resolved) as transfer:
            await transfer.remove(from_worker)
            await transfer.put({os.path.basename(to_worker): to_worker}, os.path.dirname(to_worker))
        yield
        async with self._transfer(agent_id, resolved) as transfer:
            await transfer.get(from_worker, from_worker, BUNDLED)
            await transfer.remove(to_worker, from_worker)

    async def worker(
        self, agent_id: str, resolved: ResolvedSpec, worker_config: WorkerConfig, owner: str | None, progress: Progress
    ) -> Handle:
        """Returns the agent's worker, once it has all the files that the agent is to see. Raises BlockedError."""
        volume = Volume(self._home, agent_id, resolved)
        for _ in range(_ATTEMPTS):
            if volume.borrowed and agent_id not in self._ready:
                await self._ensure_filled(volume.owner, progress)
            async with self.locked(agent_id):
                pass  # its files may be on their way back
            try:
                handle, worker_config = await self._waits.get(agent_id, worker_config, owner, progress)
            except VolumeLost:
                if await asyncio.to_thread(volume.holds_the_work):
                    raise await self._volume_lost_error(agent_id) from None
                await self._workers.release_volume(agent_id)
                continue
            progress("")  # the files may take a while, but the cluster is no longer waited for
            with contextlib.suppress(WorkerGone), _as_blocked():
                async with self.locked(agent_id):
                    ready = await self._make_ready(agent_id, resolved, volume, handle)
                await ready.copies.refresh(worker_config, ready.withheld)
                return handle
        raise BlockedError("its worker kept ending while its files were sent; `roost events` has the causes")

    async def push(self, agent_id: str, resolved: ResolvedSpec, handle: Handle) -> None:
        if handle.runtime != resolved.spec.runtime:  # it has yet to move here
            return
        with contextlib.suppress(WorkerGone), _as_blocked():
            async with self.locked(agent_id):
                ready = await self._make_ready(agent_id, resolved, Volume(self._home, agent_id, resolved), handle)
            await ready.copies.refresh(None)

    async def refresh_instructions(self, agent_id: str, resolved: ResolvedSpec) -> None:
        """Copies AGENTS.md from a worker that is up anyway, so that a later turn can read it without one."""

        async def reread(folder: str) -> None:
            assert ready
            read = Read([f"{folder}/{name}" for name in instructions.NAMES], limits.CONFIG_BYTES + 1)
            content = await ready.transfer.ask(read, bytes)
            await asyncio.to_thread(instructions.keep_instructions, resolved, folder, content)

        if ready := self._ready.get(agent_id):
            with contextlib.suppress(WorkerGone, RoostError, OSError):  # TimeoutError is one
                async with asyncio.timeout(_INSTRUCTIONS_S):
                    await asyncio.gather(*map(reread, instructions.folders_with_instructions(self._home, resolved)))

    @contextlib.asynccontextmanager
    async def _transfer(self, agent_id: str, resolved: ResolvedSpec) -> AsyncIterator[FileTransfer]:
        """Yields a transfer to the agent's worker, and keeps the host's copy from being replaced. Raises WorkerGone."""
        worker_config = await self._make_config(agent_id, resolved)
        handle = await self.worker(agent_id, resolved, worker_config, None, lambda _: None)
        async with self.locked(agent_id):
            with _as_roost_error():
                yield FileTransfer(handle)

    async def pull(self, agent: AgentRow) -> None:
        """Brings the host's copy up to date. The volume remains the authoritative one."""
        volume = Volume(self._home, agent.id, agent.resolved)
        if await asyncio.to_thread(volume.holds_the_work):
            try:
                async with self._transfer(agent.id, agent.resolved) as transfer:
                    await _fetch(transfer, volume)
            except WorkerGone:
                raise RoostError("unavailable", "the agent's worker ended while its files came; try again") from None

    @contextlib.asynccontextmanager
    async def moving_out(self, agent: AgentRow) -> AsyncIterator[None]:
        """Brings the agent's files back and releases its volume. Inside the block it gets no new volume."""
        async with self.locked(agent.id):
            await self._save_and_release(agent)
            yield

    async def release(self, removed: Sequence[AgentRow]) -> dict[str, str]:
        """Releases removed agents' volumes, but none that another agent still works in. Returns problems by agent."""

        async def clear(agent_id: str) -> None:
            async with self._saving, self.locked(agent_id):
                # By now the agent may have been restored, or be half erased.
                agent, user = await self._store.read(
                    lambda db: (db.in_trash(agent_id), db.agent_working_in(self._home.agent_dir(agent_id)))
                )
                if user or not (agent and _is_on_a_volume(agent)):
                    return
                try:
                    await self._save_and_release(agent)
                except RoostError as error:
                    notice = f"{agent.name} is in the trash, but its volume is kept"
                    problems[agent_id] = f"{notice}: {error}. `roost restart` tries again"

        problems: dict[str, str] = {}
        owners = {Volume(self._home, agent.id, agent.resolved).owner for agent in removed}
        await asyncio.gather(*(clear(agent.id) for agent in removed if agent.id not in owners))
        await asyncio.gather(*map(clear, owners))
        return problems

    def _pod_config(
        self, agent_id: str, resolved: ResolvedSpec, scratch: tuple[str, ...] = (), borrowed: ParentMount | None = None
    ) -> WorkerConfig:
        spec, files = resolved.spec, self._home.files(agent_id, None)
        return WorkerConfig(
            runtime=spec.runtime,
            idle_seconds=spec.idle_timeout,
            outputs=files.own_outputs,
            home=files.home,
            network=spec.has_host_network,
            proxy=spec.uses_proxy or msgspec.UNSET,
            pod=Pod.of(resolved, self._source.config.kubernetes, self._home.agent_dir(agent_id), scratch, borrowed),
        )

    async def _save_and_release(self, agent: AgentRow) -> None:
        volume = Volume(self._home, agent.id, agent.resolved)
        if await asyncio.to_thread(volume.holds_the_work):
            with _as_roost_error():
                if not await self._save(agent, volume):
                    lost = "its volume was lost, so its files are those from before it had that, or its last snapshot's"
                    await self._warn(agent.id, lost)
                await asyncio.to_thread(volume.set_holds_the_work, False)
        await self._workers.release_volume(agent.id)

    async def _save(self, agent: AgentRow, volume: Volume) -> bool:
        """Brings the files back through a new pod, in which nothing of the agent's runs. False if they are lost."""
        worker_config = self._pod_config(
            agent.id, agent.resolved
        )  # only its volume, so that no missing file is in the way
        await self._workers.stop(agent.id, _SAVING)
        try:
            with self._workers.kept_awake(agent.id):
                transfer = FileTransfer(await self._workers.get(agent.id, worker_config))
                if (await transfer.ask(Inspect(volume.path), Condition)).empty:
                    return False
                await _fetch(transfer, volume)
                return True
        except VolumeLost:
            return False
        except WorkerGone:
            raise RoostError("unavailable", "its worker ended while its files came back") from None
        finally:
            with contextlib.suppress(RoostError):  # the first failure says more, and a release tries again
                await asyncio.shield(self._workers.stop(agent.id, _SAVING))

    async def _ensure_filled(self, agent_id: str, progress: Progress) -> None:
        """Makes sure that this agent's volume is filled, for a child that works on it."""
        agent = await self._store.read(lambda db: db.agent(agent_id))
        if not (agent and _is_on_a_volume(agent)):
            raise RoostError("conflict", "the agent in whose directory it works has left kubernetes; spawn another")
        async with self.locked(agent_id):
            if await asyncio.to_thread(Volume(self._home, agent_id, agent.resolved).holds_the_work):
                return
        with self._workers.kept_awake(agent_id):
            worker_config = await self._make_config(agent_id, agent.resolved)
            await self.worker(agent_id, agent.resolved, worker_config, None, progress)

    async def _make_ready(self, agent_id: str, resolved: ResolvedSpec, volume: Volume, handle: Handle) -> _ReadyWorker:
        """Checks a new worker's volume, and fills it if it is new. No other job runs until that is recorded."""
        if (ready := self._ready.get(agent_id)) and ready.transfer.handle is handle:
            return ready
        transfer = FileTransfer(handle)
        condition = await transfer.ask(Inspect(volume.path), Condition)
        if await asyncio.to_thread(volume.holds_the_work):
            if condition.empty:
                raise await self._volume_lost_error(agent_id)
        else:
            await self._fill(agent_id, volume, transfer, condition)
        withheld = await asyncio.to_thread(_incompatible_packages, packages_of(self._home, resolved), condition.abi)
        if withheld:
            fix = "the image has to hold them"
            await self._warn(agent_id, f"its blueprint's requirements were built for another Python; {fix}")
        ready = self._ready[agent_id] = _ReadyWorker(
            transfer, HostCopies(transfer, self._home.outputs(agent_id)), withheld
        )
        handle.when_gone(partial(self._forget, agent_id, ready))
        return ready

    async def _fill(self, agent_id: str, volume: Volume, transfer: FileTransfer, condition: Condition) -> None:
        agent = await self._store.read(lambda db: db.agent(agent_id))
        if not (agent and _is_on_a_volume(agent)):
            await self._workers.release_volume(agent_id)
            raise RoostError("conflict", "the agent has left kubernetes meanwhile; try again")
        if condition.filled_for is None:
            await transfer.put(await asyncio.to_thread(volume.filling), volume.path, filling_for=agent_id)
        elif condition.filled_for != agent_id:
            raise BlockedError(
                "its new volume holds another agent's files; use a storage class whose volumes start empty"
            )
        await to_the_end(asyncio.to_thread(volume.set_holds_the_work, True))

    async def _volume_lost_error(self, agent_id: str) -> BlockedError:
        agent = await self._store.read(lambda db: db.agent(agent_id))
        name = agent.name if agent else agent_id
        return BlockedError(
            "its volume is gone or empty, and with it the work that never came back; to go on from the older copy "
            f"on this machine, run `roost rm {name}` and `roost trash restore {name}`"
        )

    async def _warn(self, agent_id: str, warning: str) -> None:
        await self._store.write(lambda db: (agent := db.agent(agent_id)) and db.emit(agent, e.AgentWarned((warning,))))

    def _forget(self, agent_id: str, ready: _ReadyWorker, _cause: str) -> None:
        if self._ready.get(agent_id) is ready:
            del self._ready[agent_id]


def _is_on_a_volume(agent: AgentRow) -> bool:
    return not agent.resolved.spec.runtime_traits.shares_disk


async def _fetch(transfer: FileTransfer, volume: Volume) -> None:
    def clear() -> None:
        delete_directory(volume.draft)
        delete_directory(volume.replaced)

    try:
        await to_the_end(asyncio.to_thread(clear))
        await transfer.get(volume.path, volume.draft, SAVED)
        await to_the_end(asyncio.to_thread(volume.take_draft))
    finally:
        await to_the_end(asyncio.to_thread(clear))


def _incompatible_packages(packages: str | None, abi: str) -> str | None:
    """Returns the folder of packages if it has extension modules for another ABI than the pod's. Blocks."""
    is_foreign = packages and abi != EXTENSION_SUFFIXES[0] and any(Path(packages).rglob("*.so"))
    return packages if is_foreign else None


@contextlib.contextmanager
def _as_roost_error() -> Iterator[None]:
    """Turns an OSError into a RoostError that names the file."""
    try:
        yield
    except OSError as error:
        raise file_error(error, f"copy {error.filename!r}" if error.filename else "copy files", "mend that") from None


@contextlib.contextmanager
def _as_blocked() -> Iterator[None]:
    """Turns a failure to send files into BlockedError, so that the message waits instead of failing."""
    try:
        with _as_roost_error():
            yield
    except RoostError as error:
        if error.code in ("unavailable", "too_large") and not isinstance(error, BlockedError):
            raise BlockedError(error.message) from None
        raise
