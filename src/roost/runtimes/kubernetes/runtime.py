"""Starts, reaches and deletes pods, and keeps their volumes. Only those that this home has a record of are touched."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from roost.core.errors import BlockedError, RoostError
from roost.core.names import new_id, pod_name
from roost.core.runtimes import RuntimeType
from roost.home.layout import Home
from roost.link.worker_config import Pod, WorkerConfig
from roost.runtimes.kubernetes import manifests
from roost.runtimes.kubernetes.api import CLAIMS, Api
from roost.runtimes.kubernetes.kubeconfig import ClusterTarget, locate
from roost.runtimes.kubernetes.launch import PodLaunch
from roost.runtimes.kubernetes.lifecycle import PodLifecycle
from roost.runtimes.kubernetes.link import ExecLink
from roost.runtimes.kubernetes.records import PodRecord, Records, VolumeRecord
from roost.runtimes.kubernetes.watch import PodWatch
from roost.runtimes.runtime import Progress, Runtime, RuntimeSignals, StartAbandoned
from roost.system.background import Background

T = TypeVar("T")

_REMOVAL_S = 25.0

log = logging.getLogger(__name__)


class KubernetesRuntime(Runtime):
    """Runs each worker in a pod, with a volume that outlasts it."""

    def __init__(self, home: Home, traits: RuntimeType, signals: RuntimeSignals) -> None:
        super().__init__(home, traits, signals)
        self._volume_records = Records(home.path, home.volumes, ".json", VolumeRecord)
        self._pod_records = Records(home.path, home.run, traits.record_suffix, PodRecord)
        self._watches: dict[object, PodWatch] = {}
        self._lifecycles: dict[str, PodLifecycle] = {}
        self._first_links: dict[str, ExecLink] = {}
        self._waits: dict[str, asyncio.Task[Any]] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._overdue: set[str] = set()  # agents whose pod's removal has outlasted a `stop`
        self._background = Background()

    async def find(self) -> list[str]:
        return await asyncio.to_thread(self._pod_records.agents)

    async def start(self, agent_id: str, worker_config: WorkerConfig, progress: Progress) -> None:
        assert worker_config.pod
        await self.stop(agent_id)
        volume_record = await asyncio.to_thread(self._volume_record, agent_id, worker_config.pod)
        if not worker_config.pod.image:
            fix = "make one with `roost image build`, and set image under [kubernetes] in config.toml"
            raise BlockedError(f"no image is set for its pod; {fix}")
        record = PodRecord(volume_record.place, self._home.path, new_id("w"), worker_config.pod.memory_limit)
        async with self._connected_to(volume_record.place) as watch:
            launch = PodLaunch(agent_id, worker_config, volume_record, self._volume_records, watch, progress)
            link = None
            try:
                async with asyncio.timeout(timeout_s := worker_config.pod.config.start_timeout):
                    work = launch.run(lambda: self._begin_lifecycle(agent_id, record))
                    link, claim = await self._unless_abandoned(agent_id, work)
                await asyncio.to_thread(self._volume_records.update, agent_id, replace(volume_record, uid=claim))
                self._first_links[agent_id] = link
            except (RoostError, TimeoutError) as error:
                if link:
                    link.close()
                await self._clean_up(agent_id, watch.api)
                if isinstance(error, RoostError):
                    raise
                raise BlockedError(
                    f"after start_timeout ({timeout_s:g} s) it still waited on {launch.waiting_on}"
                ) from None

    def abandon(self, agent_id: str) -> None:
        if wait := self._waits.get(agent_id):
            wait.cancel()

    async def connect(self, agent_id: str) -> ExecLink | None:
        if link := self._first_links.pop(agent_id, None):
            return link
        lifecycle = await self._lifecycle_of(agent_id)
        return await self._unless_abandoned(agent_id, lifecycle.connect()) if lifecycle else None

    async def stop(self, agent_id: str) -> str | None:
        """Deletes the pod. If this raises, the deletion goes on, and `stoppable` is emitted once it is done."""
        if not (lifecycle := await self._lifecycle_of(agent_id)):
            await asyncio.to_thread(self._pod_records.remove, agent_id)
            return None
        if agent_id not in self._removals:
            self._removals[agent_id] = self._background.start(self._remove(agent_id, lifecycle))
        removal, failure = self._removals[agent_id], asyncio.create_task(lifecycle.unreachable.wait())
        try:
            timeout_s = 0 if agent_id in self._overdue else _REMOVAL_S
            await asyncio.wait([removal, failure], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        finally:
            failure.cancel()
        if not removal.done():
            self._overdue.add(agent_id)
            raise BlockedError(f"Roost keeps trying, but waits on {lifecycle.uncertainty or 'the deletion of its pod'}")
        return lifecycle.cause

    def container_of(self, agent_id: str, incarnation: str) -> str | None:
        return pod_name(agent_id)

    def doubt_about(self, agent_id: str) -> str | None:
        return lifecycle.uncertainty if (lifecycle := self._lifecycles.get(agent_id)) else None

    async def volumes(self) -> list[str]:
        return await asyncio.to_thread(self._volume_records.agents)

    async def release_volume(self, agent_id: str) -> None:
        """Deletes the agent's claim, which the cluster does once no pod uses it."""
        volume_record = await asyncio.to_thread(self._volume_records.read, agent_id)
        if volume_record and not await asyncio.to_thread(self._volume_records.is_a_copy, agent_id, volume_record):
            async with self._connected_to(volume_record.place) as watch:
                await _delete_claim(watch.api, agent_id, volume_record)
        await asyncio.to_thread(self._volume_records.remove, agent_id)

    async def close(self) -> None:
        """Stops all watches and deletions. What is left undone stays on record for the next supervisor."""
        for agent_id in self._removals:
            log.warning("the pod %s is left for the next supervisor to delete", pod_name(agent_id))
        await self._background.cancel()
        for agent_id in list(self._lifecycles):
            await self._end_lifecycle(agent_id)

    def _volume_record(self, agent_id: str, pod: Pod) -> VolumeRecord:
        """Returns the record of the agent's volume, or a new one that is not written yet. Blocks."""
        if volume_record := self._volume_records.read(agent_id):
            if self._volume_records.is_a_copy(agent_id, volume_record):
                raise BlockedError(
                    f"its volume belongs to {volume_record.home}, of which this home is a copy; use that one"
                )
            return replace(volume_record, home=self._home.path, place=replace(volume_record.place, environ=pod.environ))
        if pod.borrowed and (owners := self._volume_records.read(pod.borrowed.owner)):
            return VolumeRecord(owners.place, self._home.path, new_id("v"))
        return VolumeRecord(locate(pod.environ, pod.config.context, pod.config.namespace), self._home.path, new_id("v"))

    async def _clean_up(self, agent_id: str, api: Api) -> None:
        """Deletes the pod of a failed start, and its volume if no worker has ever run on that."""
        try:
            await self.stop(agent_id)
            if (
                volume_record := await asyncio.to_thread(self._volume_records.read, agent_id)
            ) and not volume_record.uid:
                await _delete_claim(api, agent_id, volume_record)
                await asyncio.to_thread(self._volume_records.remove, agent_id)
        except BlockedError as error:
            log.warning("the failed start of %s is not cleared up yet: %s", agent_id, error)

    async def _begin_lifecycle(self, agent_id: str, record: PodRecord) -> PodLifecycle:
        await asyncio.to_thread(self._pod_records.write, agent_id, record)
        return self._follow(agent_id, record)

    async def _lifecycle_of(self, agent_id: str) -> PodLifecycle | None:
        """Returns the lifecycle of the agent's pod, taking it up from its record if need be."""

        def read() -> PodRecord | None:
            record = self._pod_records.read(agent_id)
            return record if record and not self._pod_records.is_a_copy(agent_id, record) else None

        if agent_id not in self._lifecycles and (record := await asyncio.to_thread(read)):
            return self._follow(agent_id, record)
        return self._lifecycles.get(agent_id)

    def _follow(self, agent_id: str, record: PodRecord) -> PodLifecycle:
        if agent_id not in self._lifecycles:
            on_uncertain = partial(self._signals.in_doubt.emit, agent_id)
            self._lifecycles[agent_id] = PodLifecycle(
                pod_name(agent_id), record, self._watch(record.place), on_uncertain
            )
        return self._lifecycles[agent_id]

    async def _remove(self, agent_id: str, lifecycle: PodLifecycle) -> None:
        try:
            await lifecycle.remove()
            await asyncio.to_thread(self._pod_records.remove, agent_id)
        finally:
            del self._removals[agent_id]
        await self._end_lifecycle(agent_id)
        if agent_id in self._overdue:
            self._overdue.remove(agent_id)
            self._signals.stoppable.emit(agent_id)

    async def _end_lifecycle(self, agent_id: str) -> None:
        lifecycle = self._lifecycles.pop(agent_id)
        await lifecycle.watch.unfollow(lifecycle.snapshot)

    async def _unless_abandoned(self, agent_id: str, work: Coroutine[Any, Any, T]) -> T:
        wait = asyncio.create_task(work)
        self._waits[agent_id] = wait
        try:
            return await wait
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise StartAbandoned("the wait for its pod was given up; `roost start` takes it up again") from None
        finally:
            del self._waits[agent_id]

    @contextlib.asynccontextmanager
    async def _connected_to(self, target: ClusterTarget) -> AsyncIterator[PodWatch]:
        watch = self._watch(target)
        watch.hold()
        try:
            yield watch
        finally:
            await watch.release()

    def _watch(self, target: ClusterTarget) -> PodWatch:
        if target.key not in self._watches:
            self._watches[target.key] = PodWatch(
                Api(target), f"{manifests.HOME}={manifests.home_label(self._home.path)}"
            )
        self._watches[target.key].api.target = target  # with the latest PATH
        return self._watches[target.key]


async def _delete_claim(api: Api, agent_id: str, volume_record: VolumeRecord) -> None:
    """Deletes the agent's claim, unless Roost neither made nor used it: such a claim may hold anything."""
    claim = await api.get(CLAIMS, pod_name(agent_id))
    if claim and (volume_record.uid or claim["metadata"].get("labels", {}).get(manifests.MAKER) == volume_record.maker):
        await api.delete(CLAIMS, pod_name(agent_id), claim["metadata"]["uid"])
