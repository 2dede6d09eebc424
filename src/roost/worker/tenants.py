"""The shared worker, which serves many agents in one process. Each of these tenants has a server of its own."""

import asyncio
import contextlib
import os
from pathlib import Path

from roost.core.names import new_id
from roost.core.runtimes import TENANT_RECORD
from roost.link.frames import VERSION, Hello
from roost.link.multiplexer import Admit, Control, Enter, Evict, Evicted, Multiplexer
from roost.link.stream import StreamLink
from roost.system.background import Background
from roost.worker.children import Children, sessions_of
from roost.worker.server import MIN_WAIT_ALONE_S, Server
from roost.worker.tags import TENANT_TAG
from roost.worker.tree import end_tree


class _Tenant:
    def __init__(self, admit: Admit) -> None:
        self.incarnation = new_id("w")
        children = Children({TENANT_TAG: self.incarnation})
        self.server = Server(self.incarnation, admit.outputs, admit.idle_seconds, children)
        self.serving: asyncio.Task[None] | None = None  # done when the tenant has to stop
        self.lingering: str | None = None


class Tenants:
    """Admits and evicts the tenants of the shared worker, and connects links to them."""

    def __init__(self, incarnation: str, records_dir: str) -> None:
        self._incarnation = incarnation
        self._records_dir = records_dir
        self._tenants: dict[str, _Tenant] = {}
        self._multiplexer: Multiplexer | None = None
        self._changed = asyncio.Event()
        self._tasks = Background()
        self._to_end: list[str] = []
        self._sweep: asyncio.Task[bool] | None = None
        self._sweeping = asyncio.Lock()

    async def until_abandoned(self) -> None:
        """Return once there has been no supervisor for a while, and every tenant has stopped by itself."""
        while True:
            self._changed.clear()
            needed = self._multiplexer or any(not tenant.lingering for tenant in self._tenants.values())
            try:
                await asyncio.wait_for(self._changed.wait(), None if needed else MIN_WAIT_ALONE_S)
            except TimeoutError:
                return

    async def attend(self, channel: StreamLink) -> None:
        if self._multiplexer:
            self._multiplexer.channel.close()
        self._multiplexer = multiplexer = Multiplexer(channel)
        self._changed.set()
        channel.send(Hello(VERSION, self._incarnation, os.getpid(), {}))
        await multiplexer.pump(lambda frame: self._handle(multiplexer, frame))
        if self._multiplexer is multiplexer:
            self._multiplexer = None
            self._changed.set()

    def _handle(self, multiplexer: Multiplexer, frame: Control) -> None:
        tenant = self._tenants.get(frame.agent_id)
        match frame:
            case Admit(agent_id, outputs) if not tenant:
                with contextlib.suppress(OSError):  # then it cannot be entered, and the supervisor says so
                    os.makedirs(outputs, exist_ok=True)
                    Path(self._records_dir, agent_id + TENANT_RECORD).touch()
                    tenant = self._tenants[agent_id] = _Tenant(frame)
                    tenant.serving = asyncio.create_task(tenant.server.until_abandoned())
                    tenant.serving.add_done_callback(lambda _: self._tasks.start(self._stop_tenant(agent_id)))
            case Enter(link_number=number) if tenant and tenant.serving:
                self._tasks.start(tenant.server.attend(multiplexer.lane(number)))
            case Enter(link_number=number):
                multiplexer.lane(number).close()
            case Evict() if tenant and tenant.serving:
                tenant.serving.cancel()
            case Evict(agent_id) if not tenant or tenant.lingering:
                multiplexer.send(Evicted(agent_id, tenant.lingering if tenant else None))

    async def _stop_tenant(self, agent_id: str) -> None:
        tenant = self._tenants[agent_id]
        tenant.serving = None
        lingering = await tenant.server.finish()
        while not await self._end_processes(tenant) and not lingering:
            self._report_evicted(
                agent_id, f"some processes with {TENANT_TAG}={tenant.incarnation} in their environment live on"
            )
        if lingering:
            self._report_evicted(agent_id, lingering)
        await tenant.server.close()
        if lingering:
            await self._end_processes(tenant)
        self._report_evicted(agent_id, None)

    def _report_evicted(self, agent_id: str, lingering: str | None) -> None:
        if lingering:
            self._tenants[agent_id].lingering = lingering
        else:
            del self._tenants[agent_id]
        self._changed.set()
        if self._multiplexer:
            self._multiplexer.send(Evicted(agent_id, lingering))

    async def _end_processes(self, tenant: _Tenant) -> bool:
        """End a tenant's processes. Tenants that stop together share one scan of the machine's processes."""

        async def sweep() -> bool:
            async with self._sweeping:
                incarnations, self._to_end, self._sweep = self._to_end, [], None
                return await asyncio.to_thread(
                    end_tree, TENANT_TAG, *incarnations, sessions=sessions_of(TENANT_TAG, *incarnations)
                )

        self._to_end.append(tenant.incarnation)
        self._sweep = self._sweep or asyncio.create_task(sweep())
        return await self._sweep
