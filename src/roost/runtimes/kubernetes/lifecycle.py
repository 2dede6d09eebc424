"""Tracks one pod from creation to confirmed deletion. An unreachable cluster does not count as deletion."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from roost.core.errors import BlockedError
from roost.link.stream import LinkLost, NetworkLost
from roost.runtimes.docker.recipe import LINK_SOCKET, PYTHON, RELAY
from roost.runtimes.kubernetes.api import ClusterRefused
from roost.runtimes.kubernetes.link import ExecLink
from roost.runtimes.kubernetes.manifests import CONTAINER
from roost.runtimes.kubernetes.records import PodRecord
from roost.runtimes.kubernetes.status import DELETED
from roost.runtimes.kubernetes.watch import PodSnapshot, PodWatch

_RELAY = (PYTHON, "-I", "-S", RELAY, LINK_SOCKET)
_FIRST_PAUSE_S = 0.25
_QUIET_S = 3.0  # if a pod that should be changing is quiet for this long, it is polled
_SETTLING_S = 15.0  # the cluster learns of a container's end, and of its cause, a while after the link does


class PodLifecycle:
    """Connects to one pod and deletes it, and reports when its state is unknown."""

    def __init__(self, name: str, record: PodRecord, watch: PodWatch, on_uncertain: Callable[[str], object]) -> None:
        self.name = name
        self.record = record
        self.watch = watch
        self.snapshot = PodSnapshot(name, record.incarnation, self._update_uncertainty)
        self.cause: str | None = None  # why it ended by itself
        self.uncertainty: str | None = None  # what is waited on, while the state of the worker is unknown
        self.unreachable = asyncio.Event()
        self._problem: str | None = None
        self._on_uncertain = on_uncertain
        watch.follow(self.snapshot)

    async def connect(self, *, is_new: bool = False) -> ExecLink | None:
        """Returns a link to the worker, or None if there is no worker. It waits for as long as that is unknown."""

        def report_slowness() -> None:
            if not (is_new or self._problem):
                self._set_problem(f"it has yet to answer about its pod {self.name}")

        pause, give_up_at = _FIRST_PAUSE_S, None
        slow_timer = asyncio.get_running_loop().call_later(_QUIET_S, report_slowness)
        try:
            while True:
                try:
                    if not self.snapshot.pod or pause > _FIRST_PAUSE_S:
                        await self.watch.refresh(self.snapshot)
                    self.snapshot.changed.clear()
                    if not (pod := self.snapshot.pod) or self.snapshot.gone or not pod.is_running:
                        self.cause = self.cause_of_end()
                        return None
                    if not pod.metadata.deletion_timestamp:
                        return await self._open()
                    self._set_problem(self._unconfirmed())
                except (BlockedError, NetworkLost) as error:
                    if is_new and isinstance(error, ClusterRefused) and error.status == 403:
                        raise
                    self._set_problem(f"its pod cannot be reached: {error}")
                    give_up_at = None
                except LinkLost:  # the node did answer
                    give_up_at = give_up_at or time.monotonic() + _SETTLING_S
                    if time.monotonic() > give_up_at:
                        return None
                await self.wait_for_change(pause)
                pause = min(2 * pause, _QUIET_S)
        finally:
            slow_timer.cancel()
            self._set_problem(None)

    async def remove(self) -> None:
        """Deletes the pod, and waits for as long as the cluster takes to confirm it."""
        snapshot, asked, due_at = self.snapshot, False, time.monotonic() + _SETTLING_S
        while not snapshot.gone:
            try:
                if not snapshot.pod:
                    await self.watch.refresh(snapshot)
                    continue
                if not asked:
                    await self.watch.api.delete("pods", self.name, snapshot.pod.metadata.uid)
                    asked = True
                elif not await self.wait_for_change(_QUIET_S):
                    await self.watch.refresh(snapshot)
                    self._set_problem(self._unconfirmed() if time.monotonic() > due_at else None)
                self.unreachable.clear()
            except BlockedError as error:
                self._set_problem(f"its pod {self.name} is yet to be deleted: {error}")
                self.unreachable.set()
                await self.wait_for_change(_QUIET_S)

    async def wait_for_change(self, seconds: float) -> bool:
        """Waits for a change of the pod, and returns whether one came in time."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.snapshot.changed.wait(), seconds)
        came = self.snapshot.changed.is_set()
        self.snapshot.changed.clear()
        return came

    def cause_of_end(self) -> str | None:
        pod = self.snapshot.pod
        return pod.cause_of_end(self.record.memory_limit, gone=self.snapshot.gone) if pod else DELETED

    def _set_problem(self, problem: str | None) -> None:
        self._problem = problem
        self._update_uncertainty()

    def _update_uncertainty(self) -> None:
        why, before = self._problem, self.uncertainty
        if not why and (pod := self.snapshot.pod) and pod.node_is_silent:
            why = f"the node {pod.spec.node_name}, which has its pod {self.name}, does not answer"
        self.uncertainty = why and f"the cluster, since {why}"
        if self.uncertainty and self.uncertainty != before:
            self._on_uncertain(self.uncertainty)

    def _unconfirmed(self) -> str:
        node = self.snapshot.pod.spec.node_name if self.snapshot.pod else ""
        return f"the node {node} has not confirmed the end of {self.name}: {self.cause_of_end() or DELETED}"

    async def _open(self) -> ExecLink:
        link = ExecLink(await self.watch.api.execute(self.name, CONTAINER, _RELAY))
        try:
            await link.until_relayed()
        except BaseException:
            link.close()
            raise
        return link
