"""One stream to the shared worker, which carries a link for each of its tenants. It opens with `Hello`."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

import msgspec

from roost.link.frames import Frame
from roost.link.stream import LinkLost, StreamLink, decode, encode


class Admit(msgspec.Struct, frozen=True, tag="admit"):
    agent_id: str
    outputs: str
    idle_seconds: float


class Enter(msgspec.Struct, frozen=True, tag="enter"):
    """Opens a lane to a tenant. A number is used once."""

    agent_id: str
    link_number: int = msgspec.field(name="lane")


class Evict(msgspec.Struct, frozen=True, tag="evict"):
    agent_id: str


class Evicted(msgspec.Struct, frozen=True, tag="evicted"):
    """With `lingering`, something of it is still running, and another of these follows if that ever ends."""

    agent_id: str
    lingering: str | None = None


class _Carried(msgspec.Struct, frozen=True, tag="carried"):
    link_number: int = msgspec.field(name="lane")
    body: bytes  # a frame, or nothing to close the lane


Control = Admit | Enter | Evict | Evicted

_decode = msgspec.msgpack.Decoder(Control | _Carried).decode


class Multiplexer:
    def __init__(self, channel: StreamLink) -> None:
        self.channel = channel
        self.lanes: dict[int, TenantLink] = {}

    def send(self, frame: Control | _Carried) -> None:
        self.channel.send_bytes(encode(frame))

    def lane(self, number: int) -> "TenantLink":
        link = self.lanes[number] = TenantLink(self, number)
        return link

    async def pump(self, on_control: Callable[[Control], None]) -> None:
        """Until the stream is lost, and every lane with it."""
        try:
            with contextlib.suppress(LinkLost, msgspec.DecodeError):
                while True:
                    frame = _decode(await self.channel.receive_bytes())
                    if not isinstance(frame, _Carried):
                        on_control(frame)
                    elif link := self.lanes.get(frame.link_number):
                        link.take(frame.body)
        finally:
            self.channel.close()
            for link in list(self.lanes.values()):
                link.take(b"")


class TenantLink:
    """A link that shares its stream."""

    def __init__(self, multiplexer: Multiplexer, number: int) -> None:
        self._multiplexer = multiplexer
        self._number = number
        self._bodies: deque[bytes] = deque()
        self._arrived: asyncio.Future[None] | None = None

    def send(self, frame: Frame) -> None:
        if self._is_open:
            self._multiplexer.send(_Carried(self._number, encode(frame)))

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
            self._multiplexer.send(_Carried(self._number, b""))
            self.take(b"")

    def take(self, body: bytes) -> None:
        if body:
            self._bodies.append(body)
        else:
            del self._multiplexer.lanes[self._number]
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    @property
    def _is_open(self) -> bool:
        return self._number in self._multiplexer.lanes
