"""Watches all of a home's pods in a namespace with one request."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

import msgspec

from roost.core.errors import BlockedError
from roost.runtimes.kubernetes.api import Api, Json
from roost.runtimes.kubernetes.status import PodState
from roost.system.background import Background

_RETRY_S = 1.0
_MAX_RETRY_S = 10.0

log = logging.getLogger(__name__)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class PodSnapshot:
    """The last known state of one incarnation's pod."""

    def __init__(self, name: str, incarnation: str, on_change: Callable[[], None]) -> None:
        self.name = name
        self.incarnation = incarnation
        self.pod: PodState | None = None
        self.gone = False
        self.changed = asyncio.Event()
        self._on_change = on_change

    def update(self, pod: PodState | None, *, gone: bool = False) -> None:
        self.pod, self.gone = pod or self.pod, self.gone or gone
        self.changed.set()
        self._on_change()


class PodWatch:
    """Keeps the snapshots of pods up to date. While it follows none, it has no task and no connection."""

    def __init__(self, api: Api, selector: str) -> None:
        self.api = api
        self.has_rights = False
        self._selector = selector
        self._snapshots: dict[str, PodSnapshot] = {}
        self._users = 0
        self._background = Background()
        self._task: asyncio.Task[None] | None = None

    def hold(self) -> None:
        """Keeps the connections to the API server open until `release`."""
        self._users += 1

    async def release(self) -> None:
        self._users -= 1
        if not self._users:
            await self.api.close()

    def follow(self, snapshot: PodSnapshot) -> None:
        self.hold()
        self._snapshots[snapshot.incarnation] = snapshot
        self._task = self._task or self._background.start(self._run())

    async def unfollow(self, snapshot: PodSnapshot) -> None:
        del self._snapshots[snapshot.incarnation]
        if not self._snapshots and self._task:
            self._task.cancel()
            self._task = None
        await self.release()

    async def refresh(self, snapshot: PodSnapshot) -> None:
        """Fetches a pod directly, for when the watch has been quiet for too long."""
        before = snapshot.pod
        pod = state_of(await self.api.get("pods", snapshot.name))
        if not pod or pod.incarnation != snapshot.incarnation:
            snapshot.update(None, gone=True)
        elif snapshot.pod is before and pod != before:
            snapshot.update(pod)
            if before and self._task:  # the watch missed this, so its connection may be dead
                self._task.cancel()
                self._task = self._background.start(self._run())

    async def _run(self) -> None:
        pause = _RETRY_S
        while True:
            try:
                version = await self._list()
                pause = _RETRY_S
                await self._listen(version)
            except (BlockedError, msgspec.DecodeError) as error:
                log.debug("the watch on pods broke: %s", error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _MAX_RETRY_S)

    async def _list(self) -> str:
        missing = {incarnation: each for incarnation, each in self._snapshots.items() if each.pod}
        listing = await self.api.request("GET", self.api.path("pods"), labelSelector=self._selector)
        for pod in msgspec.convert(listing["items"], list[PodState]):
            missing.pop(pod.incarnation or "", None)
            self._dispatch(pod, gone=False)
        for snapshot in missing.values():
            snapshot.update(None, gone=True)
        return str(listing["metadata"]["resourceVersion"])

    async def _listen(self, version: str) -> None:
        events = self.api.watch("pods", labelSelector=self._selector, resourceVersion=version)
        async with contextlib.aclosing(events):
            async for line in events:
                if (event := msgspec.json.decode(line, type=_Event)).type == "ERROR":
                    return
                self._dispatch(msgspec.json.decode(event.object, type=PodState), gone=event.type == "DELETED")

    def _dispatch(self, pod: PodState, *, gone: bool) -> None:
        if snapshot := self._snapshots.get(pod.incarnation or ""):
            snapshot.update(pod, gone=gone)


def state_of(found: Json | None) -> PodState | None:
    return msgspec.convert(found, PodState) if found else None
