"""Starts one worker: claims its volume, creates its pod, and waits until it answers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from roost.core.errors import BlockedError
from roost.core.names import pod_name
from roost.core.text import one_line
from roost.link.worker_config import WorkerConfig
from roost.runtimes.kubernetes import image, manifests
from roost.runtimes.kubernetes.api import CLAIMS, IN_CONFIG, ClusterRefused, ClusterUnreachable, Json
from roost.runtimes.kubernetes.lifecycle import PodLifecycle
from roost.runtimes.kubernetes.link import ExecLink
from roost.runtimes.kubernetes.records import Pin, Records
from roost.runtimes.kubernetes.status import PodState, is_throttled
from roost.runtimes.kubernetes.watch import PodWatch, state_of
from roost.runtimes.runtime import Progress, VolumeLost
from roost.system.background import to_the_end

T = TypeVar("T")

_FIRST_PAUSE_S = 0.5
_SLOW_S = 2.0  # a pod that has not changed for this long has its events read
_LONGEST_PAUSE_S = 10.0


class _NotYet(Exception):
    """A step must be retried. The message says what it is waiting for."""


class PodLaunch:
    """One attempt to start a worker's pod, which reports what it is waiting on."""

    def __init__(
        self, agent_id: str, plan: WorkerConfig, pin: Pin, pins: Records[Pin], watch: PodWatch, progress: Progress
    ) -> None:
        assert plan.pod
        self.waiting_on = "its pod"
        self._agent_id = agent_id
        self._name = pod_name(agent_id)
        self._plan = plan
        self._pod = plan.pod
        self._pin = pin
        self._pins = pins
        self._watch = watch
        self._api = watch.api
        self._progress = progress
        self._pull_failure = ""

    async def run(self, begin_stay: Callable[[], Awaitable[PodLifecycle]]) -> tuple[ExecLink, str]:
        """Starts the pod, and returns the first link to its worker and the uid of its claim."""
        await self._patiently(self._check_rights)
        if not self._plan.network:
            await self._patiently(self._fence)
        if not self._pin.uid:
            await to_the_end(asyncio.to_thread(self._pins.write, self._agent_id, self._pin))
        claim = await self._patiently(self._claim)
        stay = await to_the_end(begin_stay())
        command = await asyncio.to_thread(image.guarded, manifests.worker_command(self._plan, stay.trace.incarnation))
        manifest = manifests.pod(self._agent_id, self._pin.home, stay.trace.incarnation, self._plan, command)
        await self._patiently(lambda: self._create(stay, manifest))
        await self._until_running(stay, claim)
        if not (link := await stay.connect(is_new=True)):
            raise self._stillborn(stay)
        return link, claim

    async def _check_rights(self) -> None:
        """Checks the rights first, since a user who may create but not delete could not clean up."""
        if self._watch.has_rights:
            return
        missing = await self._api.missing_rights()
        needless = ("events", "networkpolicies") if self._plan.network else ("events",)
        if needed := ", ".join(f"{verb} {resource}" for verb, resource in missing if resource not in needless):
            fix = f"have the Role in deploy/kubernetes/ bound to you, or set namespace {IN_CONFIG}"
            raise BlockedError(f"in the namespace {self._api.place.namespace} you may not {needed}; {fix}")
        self._watch.has_rights = all(resource == "events" for _, resource in missing)

    async def _fence(self) -> None:
        """Makes sure that the NetworkPolicy for pods without a network exists and is unchanged."""
        name = manifests.NO_NETWORK["metadata"]["name"]
        policy = await self._api.get("networkpolicies", name)
        policy = policy or await self._api.create("networkpolicies", manifests.NO_NETWORK)
        if policy["spec"] != manifests.NO_NETWORK["spec"]:
            raise BlockedError(f"the NetworkPolicy {name} has been changed, so it may let traffic through; delete it")

    async def _claim(self) -> str:
        """Creates or finds the agent's volume claim, and returns its uid."""
        if not self._pin.uid:
            wanted = manifests.claim(self._agent_id, self._pin.home, self._pin.maker, self._pod.config)
            claim = await self._api.create(CLAIMS, wanted)
            if "deletionTimestamp" in claim["metadata"]:
                raise _NotYet(f"its earlier volume {self._name} to be released")
            return str(claim["metadata"]["uid"])
        found = await self._api.get(CLAIMS, self._name)
        if not found or "deletionTimestamp" in found["metadata"]:
            stored = await asyncio.to_thread(self._pins.read, self._agent_id)
            if stored and stored.place.key != self._pin.place.key:
                fix = "give it the kubeconfig that it had, with `roost set --runtime kubernetes`"
                raise BlockedError(
                    f"its volume {self._name} is not in the cluster that its kubeconfig now names; {fix}"
                )
            raise VolumeLost(f"the claim {self._name} is gone from {self._api.place.namespace}; restore it")
        return str(found["metadata"]["uid"])

    async def _create(self, stay: PodLifecycle, manifest: Json) -> None:
        """Creates the pod. It is safe to repeat, since the name is fixed and the incarnation says whose pod it is."""
        pod = state_of(await self._api.create("pods", manifest))
        assert pod
        if pod.incarnation != stay.trace.incarnation:
            await self._api.delete("pods", self._name, pod.metadata.uid)
            raise _NotYet(f"its earlier pod {self._name} to end")
        if not stay.sighting.pod:
            stay.sighting.see(pod)

    async def _until_running(self, stay: PodLifecycle, claim: str) -> None:
        pause, sighting = _SLOW_S, stay.sighting
        while (pod := sighting.pod) and not pod.is_running:
            if sighting.gone or pod.has_ended:
                raise self._stillborn(stay)
            if await self._patiently(partial(self._pull_is_throttled, pod)):
                self._tell(f"its image, since pulls are throttled: {one_line(self._pull_failure, 500)}")
            elif fault := pod.fault():
                raise BlockedError(fault)
            if not await stay.heard(pause):
                await self._patiently(lambda: self._explain(stay, claim))
                pause = min(1.5 * pause, _LONGEST_PAUSE_S)

    async def _pull_is_throttled(self, pod: PodState) -> bool:
        if (failure := pod.pull_failure()) is None:
            return False
        self._pull_failure = failure or self._pull_failure
        if not self._pull_failure and (event := await self._last_event(pod.metadata.uid, "Failed to pull image")):
            self._pull_failure = event["message"]
        return is_throttled(self._pull_failure)

    async def _explain(self, stay: PodLifecycle, claim: str) -> None:
        """Reports why the pod is still pending. For a volume or a container, only the cluster's events say."""
        await self._watch.look(stay.sighting)
        assert stay.sighting.pod
        pod, said = stay.sighting.pod, ""
        if pod.is_running or pod.pull_failure() is not None:
            return
        is_unbound = not pod.spec.node_name and await self._is_unbound()
        if event := await self._last_event(claim if is_unbound else pod.metadata.uid):
            said = ": " + one_line(event.get("message", ""), 400)
        if is_unbound and "storageclass" in said and said.endswith("not found"):
            raise BlockedError(f"its storage class does not exist; set storage_class {IN_CONFIG}{said}")
        if is_unbound and "no storage class is set" in said:
            raise BlockedError(f"the cluster has no default storage class; set storage_class {IN_CONFIG}{said}")
        if pod.unschedulable and not (is_unbound and "unbound" in pod.unschedulable):
            self._tell(f"a node, since its pod is unschedulable: {pod.unschedulable}")
        else:
            self._tell(f"its volume to be bound{said}" if is_unbound else f"its pod to start{said}")

    async def _is_unbound(self) -> bool:
        claim = await self._api.get(CLAIMS, self._name)
        return bool(claim and claim["status"].get("phase") == "Pending")

    async def _last_event(self, uid: str, beginning: str = "") -> Json | None:
        with contextlib.suppress(ClusterRefused):
            found = await self._api.request("GET", self._api.path("events"), fieldSelector=f"involvedObject.uid={uid}")
            events: list[Json] = [each for each in found["items"] if each.get("message", "").startswith(beginning)]
            return max(events[::-1], key=lambda each: each.get("lastTimestamp") or "", default=None)
        return None

    def _stillborn(self, stay: PodLifecycle) -> BlockedError:
        cause = stay.cause_of_end() or "it did not answer"
        if stay.sighting.pod and stay.sighting.pod.exit_code == image.MISMATCH:
            return BlockedError(image.mismatch(self._pod.image or ""))
        if "exec format error" in cause:
            return BlockedError(
                "its image is for another processor than its node's; run `roost image build --platform`"
            )
        return BlockedError(f"the worker died as it started: {cause}")

    async def _patiently(self, step: Callable[[], Awaitable[T]]) -> T:
        """Retries a step through temporary failures, unless the server has never answered: its address may be wrong."""
        pause = _FIRST_PAUSE_S
        while True:
            try:
                return await step()
            except _NotYet as wait:
                self._tell(str(wait))
            except ClusterUnreachable as error:
                if not (self._api.has_answered or self._pin.uid):
                    raise
                self._tell(f"the cluster, since {error}")
            except ClusterRefused as refusal:
                if "exceeded quota" not in refusal.said and "status unknown for quota" not in refusal.said:
                    raise
                self._tell(f"room in the namespace, which is out of quota: {refusal.said}")
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_S)

    def _tell(self, waiting_on: str) -> None:
        self.waiting_on = waiting_on
        self._progress(waiting_on)
