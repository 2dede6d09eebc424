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
from roost.runtimes.kubernetes.records import Pin, Records, Trace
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
        self._pins = Records(home.path, home.volumes, ".json", Pin)
        self._traces = Records(home.path, home.run, traits.record_suffix, Trace)
        self._watches: dict[object, PodWatch] = {}
        self._stays: dict[str, PodLifecycle] = {}
        self._first_links: dict[str, ExecLink] = {}
        self._waits: dict[str, asyncio.Task[Any]] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._overdue: set[str] = set()  # agents whose pod's removal has outlasted a `stop`
        self._chores = Background()

    async def find(self) -> list[str]:
        return await asyncio.to_thread(self._traces.agents)

    async def start(self, agent_id: str, plan: WorkerConfig, progress: Progress) -> None:
        assert plan.pod
        await self.stop(agent_id)
        pin = await asyncio.to_thread(self._pin, agent_id, plan.pod)
        if not plan.pod.image:
            fix = "make one with `roost image build`, and set image under [kubernetes] in config.toml"
            raise BlockedError(f"no image is set for its pod; {fix}")
        trace = Trace(pin.place, self._home.path, new_id("w"), plan.pod.memory_limit)
        async with self._reaching(pin.place) as watch:
            launch = PodLaunch(agent_id, plan, pin, self._pins, watch, progress)
            link = None
            try:
                async with asyncio.timeout(patience := plan.pod.config.start_timeout):
                    work = launch.run(lambda: self._begin_stay(agent_id, trace))
                    link, claim = await self._unless_abandoned(agent_id, work)
                await asyncio.to_thread(self._pins.update, agent_id, replace(pin, uid=claim))
                self._first_links[agent_id] = link
            except (RoostError, TimeoutError) as error:
                if link:
                    link.close()
                await self._clear_up(agent_id, watch.api)
                if isinstance(error, RoostError):
                    raise
                raise BlockedError(
                    f"after start_timeout ({patience:g} s) it still waited on {launch.waiting_on}"
                ) from None

    def abandon(self, agent_id: str) -> None:
        if wait := self._waits.get(agent_id):
            wait.cancel()

    async def connect(self, agent_id: str) -> ExecLink | None:
        if link := self._first_links.pop(agent_id, None):
            return link
        stay = await self._stay(agent_id)
        return await self._unless_abandoned(agent_id, stay.connect()) if stay else None

    async def stop(self, agent_id: str) -> str | None:
        """Deletes the pod. If this raises, the deletion goes on, and `stoppable` is emitted once it is done."""
        if not (stay := await self._stay(agent_id)):
            await asyncio.to_thread(self._traces.remove, agent_id)
            return None
        if agent_id not in self._removals:
            self._removals[agent_id] = self._chores.start(self._remove(agent_id, stay))
        removal, failure = self._removals[agent_id], asyncio.create_task(stay.out_of_reach.wait())
        try:
            patience = 0 if agent_id in self._overdue else _REMOVAL_S
            await asyncio.wait([removal, failure], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        finally:
            failure.cancel()
        if not removal.done():
            self._overdue.add(agent_id)
            raise BlockedError(f"Roost keeps trying, but waits on {stay.doubt or 'the deletion of its pod'}")
        return stay.cause

    def container_of(self, agent_id: str, incarnation: str) -> str | None:
        return pod_name(agent_id)

    def doubt_about(self, agent_id: str) -> str | None:
        return stay.doubt if (stay := self._stays.get(agent_id)) else None

    async def volumes(self) -> list[str]:
        return await asyncio.to_thread(self._pins.agents)

    async def release_volume(self, agent_id: str) -> None:
        """Deletes the agent's claim, which the cluster does once no pod uses it."""
        pin = await asyncio.to_thread(self._pins.read, agent_id)
        if pin and not await asyncio.to_thread(self._pins.is_a_copy, agent_id, pin):
            async with self._reaching(pin.place) as watch:
                await _delete_claim(watch.api, agent_id, pin)
        await asyncio.to_thread(self._pins.remove, agent_id)

    async def close(self) -> None:
        """Stops all watches and deletions. What is left undone stays on record for the next supervisor."""
        for agent_id in self._removals:
            log.warning("the pod %s is left for the next supervisor to delete", pod_name(agent_id))
        await self._chores.cancel()
        for agent_id in list(self._stays):
            await self._end_stay(agent_id)

    def _pin(self, agent_id: str, pod: Pod) -> Pin:
        """Returns the record of the agent's volume, or a new one that is not written yet. Blocks."""
        if pin := self._pins.read(agent_id):
            if self._pins.is_a_copy(agent_id, pin):
                raise BlockedError(f"its volume belongs to {pin.home}, of which this home is a copy; use that one")
            return replace(pin, home=self._home.path, place=replace(pin.place, environ=pod.environ))
        if pod.borrowed and (owners := self._pins.read(pod.borrowed.owner)):
            return Pin(owners.place, self._home.path, new_id("v"))
        return Pin(locate(pod.environ, pod.config.context, pod.config.namespace), self._home.path, new_id("v"))

    async def _clear_up(self, agent_id: str, api: Api) -> None:
        """Deletes the pod of a failed start, and its volume if no worker has ever run on that."""
        try:
            await self.stop(agent_id)
            if (pin := await asyncio.to_thread(self._pins.read, agent_id)) and not pin.uid:
                await _delete_claim(api, agent_id, pin)
                await asyncio.to_thread(self._pins.remove, agent_id)
        except BlockedError as error:
            log.warning("the failed start of %s is not cleared up yet: %s", agent_id, error)

    async def _begin_stay(self, agent_id: str, trace: Trace) -> PodLifecycle:
        await asyncio.to_thread(self._traces.write, agent_id, trace)
        return self._follow(agent_id, trace)

    async def _stay(self, agent_id: str) -> PodLifecycle | None:
        """Returns the lifecycle of the agent's pod, taking it up from its record if need be."""

        def read() -> Trace | None:
            trace = self._traces.read(agent_id)
            return trace if trace and not self._traces.is_a_copy(agent_id, trace) else None

        if agent_id not in self._stays and (trace := await asyncio.to_thread(read)):
            return self._follow(agent_id, trace)
        return self._stays.get(agent_id)

    def _follow(self, agent_id: str, trace: Trace) -> PodLifecycle:
        if agent_id not in self._stays:
            on_doubt = partial(self._signals.in_doubt.emit, agent_id)
            self._stays[agent_id] = PodLifecycle(pod_name(agent_id), trace, self._watch(trace.place), on_doubt)
        return self._stays[agent_id]

    async def _remove(self, agent_id: str, stay: PodLifecycle) -> None:
        try:
            await stay.remove()
            await asyncio.to_thread(self._traces.remove, agent_id)
        finally:
            del self._removals[agent_id]
        await self._end_stay(agent_id)
        if agent_id in self._overdue:
            self._overdue.remove(agent_id)
            self._signals.stoppable.emit(agent_id)

    async def _end_stay(self, agent_id: str) -> None:
        stay = self._stays.pop(agent_id)
        await stay.watch.unfollow(stay.sighting)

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
    async def _reaching(self, place: ClusterTarget) -> AsyncIterator[PodWatch]:
        watch = self._watch(place)
        watch.hold()
        try:
            yield watch
        finally:
            await watch.let_go()

    def _watch(self, place: ClusterTarget) -> PodWatch:
        if place.key not in self._watches:
            self._watches[place.key] = PodWatch(Api(place), f"{manifests.HOME}={manifests.home_label(self._home.path)}")
        self._watches[place.key].api.place = place  # with the latest PATH
        return self._watches[place.key]


async def _delete_claim(api: Api, agent_id: str, pin: Pin) -> None:
    """Deletes the agent's claim, unless Roost neither made nor used it: such a claim may hold anything."""
    claim = await api.get(CLAIMS, pod_name(agent_id))
    if claim and (pin.uid or claim["metadata"].get("labels", {}).get(manifests.MAKER) == pin.maker):
        await api.delete(CLAIMS, pod_name(agent_id), claim["metadata"]["uid"])
