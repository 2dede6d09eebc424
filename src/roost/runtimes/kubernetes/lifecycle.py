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
from roost.runtimes.kubernetes.records import Trace
from roost.runtimes.kubernetes.status import DELETED
from roost.runtimes.kubernetes.watch import PodSnapshot, PodWatch

_RELAY = (PYTHON, "-I", "-S", RELAY, LINK_SOCKET)
_FIRST_PAUSE_S = 0.25
_QUIET_S = 3.0  # if a pod that should be changing is quiet for this long, it is polled
_SETTLING_S = 15.0  # the cluster learns of a container's end, and of its cause, a while after the link does


class PodLifecycle:
    """Connects to one pod and deletes it, and reports when its state is unknown."""

    def __init__(self, name: str, trace: Trace, watch: PodWatch, on_doubt: Callable[[str], object]) -> None:
        self.name = name
        self.trace = trace
        self.watch = watch
        self.sighting = PodSnapshot(name, trace.incarnation, self._weigh_doubt)
        self.cause: str | None = None  # why it ended by itself
        self.doubt: str | None = None  # what is waited on, while the state of the worker is unknown
        self.out_of_reach = asyncio.Event()
        self._trouble: str | None = None
        self._on_doubt = on_doubt
        watch.follow(self.sighting)

    async def connect(self, *, is_new: bool = False) -> ExecLink | None:
        """Returns a link to the worker, or None if there is no worker. It waits for as long as that is unknown."""

        def grow_impatient() -> None:
            if not (is_new or self._trouble):
                self._note(f"it has yet to answer about its pod {self.name}")

        pause, give_up_at = _FIRST_PAUSE_S, None
        impatience = asyncio.get_running_loop().call_later(_QUIET_S, grow_impatient)
        try:
            while True:
                try:
                    if not self.sighting.pod or pause > _FIRST_PAUSE_S:
                        await self.watch.look(self.sighting)
                    self.sighting.news.clear()
                    if not (pod := self.sighting.pod) or self.sighting.gone or not pod.is_running:
                        self.cause = self.cause_of_end()
                        return None
                    if not pod.metadata.deletion_timestamp:
                        return await self._open()
                    self._note(self._unconfirmed())
                except (BlockedError, NetworkLost) as error:
                    if is_new and isinstance(error, ClusterRefused) and error.status == 403:
                        raise
                    self._note(f"its pod cannot be reached: {error}")
                    give_up_at = None
                except LinkLost:  # the node did answer
                    give_up_at = give_up_at or time.monotonic() + _SETTLING_S
                    if time.monotonic() > give_up_at:
                        return None
                await self.heard(pause)
                pause = min(2 * pause, _QUIET_S)
        finally:
            impatience.cancel()
            self._note(None)

    async def remove(self) -> None:
        """Deletes the pod, and waits for as long as the cluster takes to confirm it."""
        sighting, asked, due_at = self.sighting, False, time.monotonic() + _SETTLING_S
        while not sighting.gone:
            try:
                if not sighting.pod:
                    await self.watch.look(sighting)
                    continue
                if not asked:
                    await self.watch.api.delete("pods", self.name, sighting.pod.metadata.uid)
                    asked = True
                elif not await self.heard(_QUIET_S):
                    await self.watch.look(sighting)
                    self._note(self._unconfirmed() if time.monotonic() > due_at else None)
                self.out_of_reach.clear()
            except BlockedError as error:
                self._note(f"its pod {self.name} is yet to be deleted: {error}")
                self.out_of_reach.set()
                await self.heard(_QUIET_S)

    async def heard(self, seconds: float) -> bool:
        """Waits for a change of the pod, and returns whether one came in time."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.sighting.news.wait(), seconds)
        came = self.sighting.news.is_set()
        self.sighting.news.clear()
        return came

    def cause_of_end(self) -> str | None:
        pod = self.sighting.pod
        return pod.cause_of_end(self.trace.memory_limit, gone=self.sighting.gone) if pod else DELETED

    def _note(self, trouble: str | None) -> None:
        self._trouble = trouble
        self._weigh_doubt()

    def _weigh_doubt(self) -> None:
        why, before = self._trouble, self.doubt
        if not why and (pod := self.sighting.pod) and pod.node_is_silent:
            why = f"the node {pod.spec.node_name}, which has its pod {self.name}, does not answer"
        self.doubt = why and f"the cluster, since {why}"
        if self.doubt and self.doubt != before:
            self._on_doubt(self.doubt)

    def _unconfirmed(self) -> str:
        node = self.sighting.pod.spec.node_name if self.sighting.pod else ""
        return f"the node {node} has not confirmed the end of {self.name}: {self.cause_of_end() or DELETED}"

    async def _open(self) -> ExecLink:
        link = ExecLink(await self.watch.api.execute(self.name, CONTAINER, _RELAY))
        try:
            await link.until_relayed()
        except BaseException:
            link.close()
            raise
        return link
