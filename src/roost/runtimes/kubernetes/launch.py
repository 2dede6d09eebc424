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
from roost.runtimes.kubernetes.records import Records, VolumeRecord
from roost.runtimes.kubernetes.status import PodState, is_throttled
from roost.runtimes.kubernetes.watch import PodWatch, state_of
from roost.runtimes.runtime import Progress, VolumeLost
from roost.system.background import to_the_end

T = TypeVar("T")

_FIRST_PAUSE_S = 0.5
_SLOW_S = 2.0  # a pod that has not changed for this long has its events read
_MAX_PAUSE_S = 10.0


class _NotYet(Exception):
    """A step must be retried. The message says what it is waiting for."""


class PodLaunch:
    """One attempt to start a worker's pod, which reports what it is waiting on."""

    def __init__(
        self,
        agent_id: str,
        worker_config: WorkerConfig,
        volume_record: VolumeRecord,
        volume_records: Records[VolumeRecord],
        watch: PodWatch,
        progress: Progress,
    ) -> None:
        assert worker_config.pod
        self.waiting_on = "its pod"
        self._agent_id = agent_id
        self._name = pod_name(agent_id)
        self._worker_config = worker_config
        self._pod = worker_config.pod
        self._volume_record = volume_record
        self._volume_records = volume_records
        self._watch = watch
        self._api = watch.api
        self._progress = progress
        self._pull_failure = ""

    async def run(self, begin_lifecycle: Callable[[], Awaitable[PodLifecycle]]) -> tuple[ExecLink, str]:
        """Starts the pod, and returns the first link to its worker and the uid of its claim."""
        await self._with_retries(self._check_rights)
        if not self._worker_config.network:
            await self._with_retries(self._ensure_network_policy)
        if not self._volume_record.uid:
            await to_the_end(asyncio.to_thread(self._volume_records.write, self._agent_id, self._volume_record))
        claim = await self._with_retries(self._claim)
        lifecycle = await to_the_end(begin_lifecycle())
        command = await asyncio.to_thread(
            image.guarded, manifests.worker_command(self._worker_config, lifecycle.record.incarnation)
        )
        manifest = manifests.pod(
            self._agent_id, self._volume_record.home, lifecycle.record.incarnation, self._worker_config, command
        )
        await self._with_retries(lambda: self._create(lifecycle, manifest))
        await self._until_running(lifecycle, claim)
        if not (link := await lifecycle.connect(is_new=True)):
            raise self._start_error(lifecycle)
        return link, claim

    async def _check_rights(self) -> None:
        """Checks the rights first, since a user who may create but not delete could not clean up."""
        if self._watch.has_rights:
            return
        missing = await self._api.missing_rights()
        needless = ("events", "networkpolicies") if self._worker_config.network else ("events",)
        if needed := ", ".join(f"{verb} {resource}" for verb, resource in missing if resource not in needless):
            fix = f"have the Role in deploy/kubernetes/ bound to you, or set namespace {IN_CONFIG}"
            raise BlockedError(f"in the namespace {self._api.target.namespace} you may not {needed}; {fix}")
        self._watch.has_rights = all(resource == "events" for _, resource in missing)

    async def _ensure_network_policy(self) -> None:
        """Makes sure that the NetworkPolicy for pods without a network exists and is unchanged."""
        name = manifests.NO_NETWORK["metadata"]["name"]
        policy = await self._api.get("networkpolicies", name)
        policy = policy or await self._api.create("networkpolicies", manifests.NO_NETWORK)
        if policy["spec"] != manifests.NO_NETWORK["spec"]:
            raise BlockedError(f"the NetworkPolicy {name} has been changed, so it may let traffic through; delete it")

    async def _claim(self) -> str:
        """Creates or finds the agent's volume claim, and returns its uid."""
        if not self._volume_record.uid:
            wanted = manifests.claim(
                self._agent_id, self._volume_record.home, self._volume_record.maker, self._pod.config
            )
            claim = await self._api.create(CLAIMS, wanted)
            if "deletionTimestamp" in claim["metadata"]:
                raise _NotYet(f"its earlier volume {self._name} to be released")
            return str(claim["metadata"]["uid"])
        found = await self._api.get(CLAIMS, self._name)
        if not found or "deletionTimestamp" in found["metadata"]:
            stored = await asyncio.to_thread(self._volume_records.read, self._agent_id)
            if stored and stored.place.key != self._volume_record.place.key:
                fix = "give it the kubeconfig that it had, with `roost set --runtime kubernetes`"
                raise BlockedError(
                    f"its volume {self._name} is not in the cluster that its kubeconfig now names; {fix}"
                )
            raise VolumeLost(f"the claim {self._name} is gone from {self._api.target.namespace}; restore it")
        return str(found["metadata"]["uid"])

    async def _create(self, lifecycle: PodLifecycle, manifest: Json) -> None:
        """Creates the pod. It is safe to repeat, since the name is fixed and the incarnation says whose pod it is."""
        pod = state_of(await self._api.create("pods", manifest))
        assert pod
        if pod.incarnation != lifecycle.record.incarnation:
            await self._api.delete("pods", self._name, pod.metadata.uid)
            raise _NotYet(f"its earlier pod {self._name} to end")
        if not lifecycle.snapshot.pod:
            lifecycle.snapshot.update(pod)

    async def _until_running(self, lifecycle: PodLifecycle, claim: str) -> None:
        pause, snapshot = _SLOW_S, lifecycle.snapshot
        while (pod := snapshot.pod) and not pod.is_running:
            if snapshot.gone or pod.has_ended:
                raise self._start_error(lifecycle)
            if await self._with_retries(partial(self._pull_is_throttled, pod)):
                self._report(f"its image, since pulls are throttled: {one_line(self._pull_failure, 500)}")
            elif fault := pod.fault():
                raise BlockedError(fault)
            if not await lifecycle.wait_for_change(pause):
                await self._with_retries(lambda: self._explain(lifecycle, claim))
                pause = min(1.5 * pause, _MAX_PAUSE_S)

    async def _pull_is_throttled(self, pod: PodState) -> bool:
        if (failure := pod.pull_failure()) is None:
            return False
        self._pull_failure = failure or self._pull_failure
        if not self._pull_failure and (event := await self._last_event(pod.metadata.uid, "Failed to pull image")):
            self._pull_failure = event["message"]
        return is_throttled(self._pull_failure)

    async def _explain(self, lifecycle: PodLifecycle, claim: str) -> None:
        """Reports why the pod is still pending. For a volume or a container, only the cluster's events say."""
        await self._watch.refresh(lifecycle.snapshot)
        assert lifecycle.snapshot.pod
        pod, detail = lifecycle.snapshot.pod, ""
        if pod.is_running or pod.pull_failure() is not None:
            return
        is_unbound = not pod.spec.node_name and await self._is_unbound()
        if event := await self._last_event(claim if is_unbound else pod.metadata.uid):
            detail = ": " + one_line(event.get("message", ""), 400)
        if is_unbound and "storageclass" in detail and detail.endswith("not found"):
            raise BlockedError(f"its storage class does not exist; set storage_class {IN_CONFIG}{detail}")
        if is_unbound and "no storage class is set" in detail:
            raise BlockedError(f"the cluster has no default storage class; set storage_class {IN_CONFIG}{detail}")
        if pod.unschedulable and not (is_unbound and "unbound" in pod.unschedulable):
            self._report(f"a node, since its pod is unschedulable: {pod.unschedulable}")
        else:
            self._report(f"its volume to be bound{detail}" if is_unbound else f"its pod to start{detail}")

    async def _is_unbound(self) -> bool:
        claim = await self._api.get(CLAIMS, self._name)
        return bool(claim and claim["status"].get("phase") == "Pending")

    async def _last_event(self, uid: str, beginning: str = "") -> Json | None:
        with contextlib.suppress(ClusterRefused):
            found = await self._api.request("GET", self._api.path("events"), fieldSelector=f"involvedObject.uid={uid}")
            events: list[Json] = [each for each in found["items"] if each.get("message", "").startswith(beginning)]
            return max(events[::-1], key=lambda each: each.get("lastTimestamp") or "", default=None)
        return None

    def _start_error(self, lifecycle: PodLifecycle) -> BlockedError:
        cause = lifecycle.cause_of_end() or "it did not answer"
        if lifecycle.snapshot.pod and lifecycle.snapshot.pod.exit_code == image.MISMATCH:
            return BlockedError(image.mismatch(self._pod.image or ""))
        if "exec format error" in cause:
            return BlockedError(
                "its image is for another processor than its node's; run `roost image build --platform`"
            )
        return BlockedError(f"the worker died as it started: {cause}")

    async def _with_retries(self, step: Callable[[], Awaitable[T]]) -> T:
        """Retries a step through temporary failures, unless the server has never answered: its address may be wrong."""
        pause = _FIRST_PAUSE_S
        while True:
            try:
                return await step()
            except _NotYet as wait:
                self._report(str(wait))
            except ClusterUnreachable as error:
                if not (self._api.has_answered or self._volume_record.uid):
                    raise
                self._report(f"the cluster, since {error}")
            except ClusterRefused as refusal:
                if (
                    "exceeded quota" not in refusal.server_message
                    and "status unknown for quota" not in refusal.server_message
                ):
                    raise
                self._report(f"room in the namespace, which is out of quota: {refusal.server_message}")
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _MAX_PAUSE_S)

    def _report(self, waiting_on: str) -> None:
        self.waiting_on = waiting_on
        self._progress(waiting_on)
