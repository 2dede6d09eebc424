"""The link to a worker, over the WebSocket of an `exec` that runs the relay in its pod."""

import asyncio
import contextlib

import aiohttp

from roost.core import limits
from roost.link.frames import Frame
from roost.link.stream import LinkLost, NetworkLost, decode, encode
from roost.system.background import Background

_STDIN, _STDOUT, _STATUS = b"\0", b"\1", b"\3"  # each message begins with the number of its stream
_CHUNK_BYTES = 64 * 1024  # so that a ping is never far back in the queue
_CLOSING_S = 1.0

_background = Background()


class ExecLink:
    """Sends and receives frames on the standard streams of an `exec`."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._received = bytearray()
        self._unsent = bytearray()
        self._sending: asyncio.Task[None] | None = None
        self._closed = False

    async def until_relayed(self) -> None:
        """Waits for the byte that the relay writes once it has reached the worker. Raises LinkLost."""
        if await self._read(1) != b"\n":
            raise LinkLost("that is not the relay")

    def send(self, frame: Frame) -> None:
        if self._closed:
            return
        body = encode(frame)
        self._unsent += len(body).to_bytes(4) + body
        if not self._sending or self._sending.done():
            self._sending = _background.start(self._flush())

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    async def receive(self) -> Frame:
        if (size := int.from_bytes(await self._read(4))) > limits.LINK_FRAME_BYTES:
            raise LinkLost(f"a frame of {size} bytes is over the limit")
        return decode(await self._read(size))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            _background.start(self._close())

    async def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            message = None if self._closed else await self._socket.receive()
            if self._closed or not message:
                raise LinkLost("it was closed")
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise NetworkLost("the connection to the cluster broke")
            stream, data = message.data[:1], message.data[1:]
            if stream == _STDOUT:
                self._received += data
            elif stream == _STATUS and data:
                raise LinkLost("the relay ended")
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    async def _flush(self) -> None:
        with contextlib.suppress(OSError, aiohttp.ClientError):  # `receive` reports the loss
            while chunk := bytes(self._unsent[:_CHUNK_BYTES]):
                del self._unsent[:_CHUNK_BYTES]
                await self._socket.send_bytes(_STDIN + chunk)

    async def _close(self) -> None:
        if self._sending:
            self._sending.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._socket.close(), _CLOSING_S)
