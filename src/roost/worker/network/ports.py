"""The loopback ports on which a worker offers the gateway, the proxy and chosen ports of the host."""

import asyncio
import contextlib
import os
import socket
from collections import deque
from collections.abc import Mapping
from itertools import count

from msgspec.structs import replace

from roost.link.stream import Link
from roost.link.tunnel_frames import (
    GATEWAY_TOKEN,
    GATEWAY_URL,
    HOST_PORTS_VARIABLE,
    PROXY_URL,
    REFUSAL,
    CallStatus,
    Connect,
    TunnelFrame,
)
from roost.link.tunnels import Tunnels
from roost.system.background import Background
from roost.worker.network.calls import GatewayCalls
from roost.worker.network.connection import Connection

_BACKLOG = 1024
_REFUSALS_KEPT = 10


class Ports:
    """Listens once a variable asks for it, and carries each connection over the link of the moment."""

    def __init__(self) -> None:
        self.calls = GatewayCalls()
        self._token = f"roost-{os.urandom(20).hex()}"
        self._ports: dict[Connect, int] = {}  # by what each leads to
        self._servers = Background()
        self._numbers = count(1)
        self._connections: dict[int, Connection] = {}
        self._tunnels: Tunnels | None = None
        self._refusals: deque[tuple[float, str]] = deque(maxlen=_REFUSALS_KEPT)

    def fill_in(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables with their placeholders replaced, and listens on the ports that they name."""
        for port in filter(str.isdecimal, env.get(HOST_PORTS_VARIABLE, "").split(",")):
            with contextlib.suppress(OSError, OverflowError):  # the agent's own server has it, or it is privileged
                self._listen(Connect(0, "host_port", port=int(port)))
        return {name: self.filled(value) for name, value in env.items()}

    def filled(self, text: str) -> str:
        if GATEWAY_URL in text:
            text = text.replace(GATEWAY_URL, self._listen(Connect(0, "gateway", self._token)))
        if PROXY_URL in text:
            text = text.replace(PROXY_URL, self._listen(Connect(0, "proxy")))
        return text.replace(GATEWAY_TOKEN, self._token)

    def connect(self, link: Link | None) -> None:
        """Moves to a new link, or to none."""
        if self._tunnels:
            self._tunnels.lose_all()
        self._tunnels = Tunnels(link) if link else None
        for connection in list(self._connections.values()):
            if not connection.tunnel:
                self._on_change(connection)

    def receive(self, frame: TunnelFrame | CallStatus) -> None:
        if not isinstance(frame, CallStatus):
            assert self._tunnels
            self._tunnels.receive(frame)
        elif connection := self._connections.get(frame.tunnel):
            self.calls.update(connection, frame)

    def refusals_since(self, moment: float) -> list[str]:
        """Returns why the proxy has refused hosts since that time on the loop's clock."""
        return list(dict.fromkeys(reason for at, reason in self._refusals if at >= moment))

    def take_refusals(self) -> list[str]:
        reasons = self.refusals_since(0)
        self._refusals.clear()
        return reasons

    async def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.abort()
        await self._servers.cancel()

    def _listen(self, target: Connect) -> str:
        """Returns the URL of the port that leads to `target`. It is bound at once, and served a moment later."""
        if target not in self._ports:
            listener = socket.create_server(("127.0.0.1", target.port), backlog=_BACKLOG)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
            self._ports[target] = listener.getsockname()[1]
            self._servers.start(self._serve(listener, target))
        return f"http://127.0.0.1:{self._ports[target]}"

    async def _serve(self, listener: socket.socket, target: Connect) -> None:
        def accept() -> Connection:
            return Connection(replace(target, tunnel=next(self._numbers)), self._on_change, self._on_answer)

        server = await asyncio.get_running_loop().create_server(accept, sock=listener, backlog=_BACKLOG)
        with contextlib.closing(server):
            await asyncio.Future()

    def _on_change(self, connection: Connection) -> None:
        if not connection.is_open:
            self._connections.pop(connection.connect.tunnel, None)
        else:
            self._connections[connection.connect.tunnel] = connection
            if self._tunnels:
                connection.start(self._tunnels)
        if connection.connect.service == "gateway":
            is_held = connection.is_open and not connection.tunnel
            if is_held or connection.was_cut:
                self.calls.trouble = "network"
            self.calls.set_held(connection, is_held)

    def _on_answer(self, data: bytes) -> None:
        if data.startswith(REFUSAL):
            reason = data.removeprefix(REFUSAL).partition(b"\r")[0].decode(errors="replace")
            self._refusals.append((asyncio.get_running_loop().time(), reason))
