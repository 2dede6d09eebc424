"""Frames over a byte stream."""

import asyncio

import msgspec

from roost.core import limits
from roost.link.frames import Frame

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Frame).decode


class LinkLost(Exception):
    """The stream ended or stopped making sense. This says nothing about the process at its other end."""


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, frame: Frame) -> None:
        """Never fails: both ends send again whatever matters after a reconnect."""
        if not self._writer.is_closing():
            body = _encode(frame)
            self._writer.write(len(body).to_bytes(4) + body)

    @property
    def backlog(self) -> int:
        """Bytes that have been sent, but not yet taken by the other end."""
        return self._writer.transport.get_write_buffer_size()

    async def receive(self) -> Frame:
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            if size > limits.LINK_FRAME_BYTES:
                raise LinkLost(f"a frame of {size} bytes is over the limit")
            frame: Frame = _decode(await self._reader.readexactly(size))
        except (EOFError, OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise LinkLost(str(error)) from None
        return frame

    def close(self) -> None:
        """At once, even if the other end has stopped reading."""
        self._writer.transport.abort()
