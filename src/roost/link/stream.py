"""Sends and receives length-prefixed frames over a byte stream."""

import asyncio
from typing import Protocol

import msgspec

from roost.core import limits
from roost.link.frames import Frame

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Frame).decode


class LinkLost(Exception):
    """The stream ended or sent something invalid. This says nothing about the process at its other end."""


class NetworkLost(LinkLost):
    """The network in between failed, through no fault of the other end."""


class Link(Protocol):
    """One connection between the supervisor and a worker."""

    def send(self, frame: Frame) -> None:
        """Send a frame. This never fails, because both ends resend whatever matters after a reconnect."""

    @property
    def backlog(self) -> int:
        """Bytes that have been sent, but not yet taken by the other end."""

    async def receive(self) -> Frame:
        """Wait for the next frame. Raises LinkLost."""

    def close(self) -> None:
        """Close the link at once, even if the other end has stopped reading."""


class StreamLink:
    """A link that has a byte stream to itself."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, frame: Frame) -> None:
        self.send_bytes(encode(frame))

    def send_bytes(self, body: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(len(body).to_bytes(4) + body)

    @property
    def backlog(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    async def receive(self) -> Frame:
        return decode(await self.receive_bytes())

    async def receive_bytes(self) -> bytes:
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            if size > limits.LINK_FRAME_BYTES:
                raise LinkLost(f"a frame of {size} bytes is over the limit")
            return await self._reader.readexactly(size)
        except (EOFError, OSError) as error:
            raise LinkLost(str(error)) from None

    def close(self) -> None:
        self._writer.transport.abort()


def decode(body: bytes) -> Frame:
    try:
        frame: Frame = _decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise LinkLost(str(error)) from None
    return frame
