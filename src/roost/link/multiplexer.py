"""Carries a link for each tenant of the shared worker over one stream, which opens with `Hello`."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

import msgspec

from roost.link.frames import Frame
from roost.link.stream import LinkLost, StreamLink, decode, encode


class Admit(msgspec.Struct, frozen=True, tag="admit"):
    """Tells the shared worker to take on an agent as a tenant."""

    agent_id: str
    outputs: str
    idle_seconds: float


class Enter(msgspec.Struct, frozen=True, tag="enter"):
    """Opens a link to a tenant. Each link number is used once."""

    agent_id: str
    link_number: int = msgspec.field(name="lane")


class Evict(msgspec.Struct, frozen=True, tag="evict"):
    """Tells the shared worker to stop a tenant and end its processes."""

    agent_id: str


class Evicted(msgspec.Struct, frozen=True, tag="evicted"):
    """Says that a tenant has stopped. With `lingering`, part of it still runs, and another follows if that ends."""

    agent_id: str
    lingering: str | None = None


class _TenantFrame(msgspec.Struct, frozen=True, tag="carried"):
    link_number: int = msgspec.field(name="lane")
    body: bytes  # a frame, or nothing to close the link


Control = Admit | Enter | Evict | Evicted

_decode = msgspec.msgpack.Decoder(Control | _TenantFrame).decode


class Multiplexer:
    """One end of the stream: sends control frames, and routes all other frames to their tenants' links."""

    def __init__(self, channel: StreamLink) -> None:
        self.channel = channel
        self.links: dict[int, TenantLink] = {}

    def send(self, frame: Control | _TenantFrame) -> None:
        self.channel.send_bytes(encode(frame))

    def lane(self, number: int) -> "TenantLink":
        link = self.links[number] = TenantLink(self, number)
        return link

    async def pump(self, on_control: Callable[[Control], None]) -> None:
        """Route incoming frames until the stream is lost, then close every link."""
        try:
            with contextlib.suppress(LinkLost, msgspec.DecodeError):
                while True:
                    frame = _decode(await self.channel.receive_bytes())
                    if not isinstance(frame, _TenantFrame):
                        on_control(frame)
                    elif link := self.links.get(frame.link_number):
                        link.take(frame.body)
        finally:
            self.channel.close()
            for link in list(self.links.values()):
                link.take(b"")


class TenantLink:
    """A link to one tenant, over a stream that it shares with others."""

    def __init__(self, multiplexer: Multiplexer, number: int) -> None:
        self._multiplexer = multiplexer
        self._number = number
        self._bodies: deque[bytes] = deque()
        self._arrived: asyncio.Future[None] | None = None

    def send(self, frame: Frame) -> None:
        if self._is_open:
            self._multiplexer.send(_TenantFrame(self._number, encode(frame)))

    @property
    def backlog(self) -> int:
        return self._multiplexer.channel.backlog

    async def receive(self) -> Frame:
        while not self._bodies:
            if not self._is_open:
                raise LinkLost("the lane is closed")
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        return decode(self._bodies.popleft())

    def close(self) -> None:
        if self._is_open:
            self._multiplexer.send(_TenantFrame(self._number, b""))
            self.take(b"")

    def take(self, body: bytes) -> None:
        """Queue a frame that has arrived. An empty body closes the link."""
        if body:
            self._bodies.append(body)
        else:
            del self._multiplexer.links[self._number]
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    @property
    def _is_open(self) -> bool:
        return self._number in self._multiplexer.links
