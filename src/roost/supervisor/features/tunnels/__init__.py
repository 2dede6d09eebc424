"""Serves the connections that workers carry over their links: the model gateway, and the network proxy."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from roost.link.tunnel_frames import Connect
from roost.runtimes.handle import Handle
from roost.supervisor.workers.pool import Workers


class TunnelService(Protocol):
    """The gateway or the proxy."""

    def accept(self, agent_id: str, handle: Handle, connect: Connect) -> asyncio.Protocol: ...

    async def close(self) -> None: ...


class TunnelServices:
    """Hands each tunnel to its service, which is loaded when it is first needed."""

    def __init__(
        self, workers: Workers, new_gateway: Callable[[], TunnelService], new_proxy: Callable[[], TunnelService]
    ) -> None:
        self._new_gateway = new_gateway
        self._new_proxy = new_proxy
        self._services: dict[object, TunnelService] = {}
        workers.connected.connect(self._worker_connected)

    async def close(self) -> None:
        for service in self._services.values():
            await service.close()

    def _worker_connected(self, agent_id: str, handle: Handle) -> None:
        handle.accept = partial(self._accept, agent_id, handle)

    def _accept(self, agent_id: str, handle: Handle, connect: Connect) -> asyncio.Protocol:
        new = self._new_gateway if connect.service == "gateway" else self._new_proxy
        if new not in self._services:
            self._services[new] = new()
        return self._services[new].accept(agent_id, handle, connect)
