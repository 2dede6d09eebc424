"""Keeps one pod's copies of the host's files up to date: skills, tools, attachments and the like."""

import asyncio
import os
from collections import defaultdict

from roost.home.isolation import volumes
from roost.link import folder_stream
from roost.link.files import Stamp
from roost.link.worker_config import Mount, WorkerConfig
from roost.supervisor.workers.volumes.transfer import FileTransfer


class HostCopies:
    """Keeps one pod's copies of the host's files up to date: skills, tools, attachments and the like."""

    def __init__(self, transfer: FileTransfer, outputs: str) -> None:
        self._transfer = transfer
        self._outputs = outputs
        self._there: dict[str, int] = {}  # the stamps of the pod's copies, by path
        self._plan: WorkerConfig | None = None
        self._sending = asyncio.Lock()

    async def refresh(self, plan: WorkerConfig | None, withheld: str | None = None) -> None:
        """Sends what has changed. Outputs are checked on every call; the rest once for each config, so once a turn."""
        async with self._sending:
            is_new = plan and plan is not self._plan and plan.fingerprint == self._transfer.handle.plan
            copies = [copy for copy in plan.mounts if copy.target != withheld] if plan and is_new else []
            here = await asyncio.to_thread(self._stamped, copies)
            if unknown := [target for target in here if target not in self._there]:
                self._there |= zip(unknown, await self._transfer.ask(Stamp(unknown), list[int]), strict=False)
            by_folder: defaultdict[str, dict[str, str]] = defaultdict(dict)
            for target, (source, stamp) in here.items():
                if stamp != self._there.get(target):
                    by_folder[os.path.dirname(target)][os.path.basename(target)] = source
            for folder, sources in by_folder.items():
                await self._transfer.put(sources, folder, folder_stream.CACHES)
            self._there |= {target: stamp for target, (_, stamp) in here.items()}
            self._plan = plan or self._plan

    def _stamped(self, copies: list[Mount]) -> dict[str, tuple[str, int]]:
        every = volumes.stamped(copies) | volumes.stamped_outputs(self._outputs)
        return {target: found for target, found in every.items() if target.isprintable()}
