"""Joins one TCP connection of a program to a tunnel, and holds it while there is no supervisor."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable
from typing import cast

from roost.core import limits
from roost.link.tunnel_frames import Connect
from roost.link.tunnels import Tunnel, Tunnels

_KEPT_BYTES = limits.HTTP_BODY_BYTES + limits.MIB
_NO_LINGER = struct.pack("ii", 1, 0)


class Connection(asyncio.Protocol):
    """The program's side of a connection.

    The gateway takes one call on each. Until its answer begins, the request is kept, and goes to the next supervisor
    if this one dies. Other connections are only cut, since to repeat them could repeat a side effect.
    """

    _socket: asyncio.Transport

    def __init__(
        self, connect: Connect, on_change: Callable[["Connection"], None], on_answer: Callable[[bytes], None]
    ) -> None:
        """`on_change` is called when it opens or closes, or has lost its tunnel. `on_answer` gets the first bytes."""
        self.connect = connect
        self.tunnel: Tunnel | None = None
        self.was_cut = False  # by the loss of the link
        self._on_change = on_change
        self._on_answer = on_answer
        self._is_a_call = connect.service == "gateway"
        self._kept: bytearray | None = bytearray()  # what a new tunnel would have to be sent; None if it is too late
        self._is_answered = self._program_is_done = self._supervisor_is_done = False

    @property
    def is_open(self) -> bool:
        return not self._socket.is_closing()

    def start(self, tunnels: Tunnels) -> None:
        """Opens its tunnel, and sends all that has come so far."""
        assert self._kept is not None
        tunnels.link.send(self.connect)
        self._socket.resume_reading()
        self.tunnel = tunnels.add(self.connect, _SupervisorSide(self))
        self.tunnel.write(self._kept)
        if not self._is_a_call:
            self._kept = None
        if self._program_is_done:
            self.tunnel.write_eof()

    def abort(self) -> None:
        """Resets the connection. After a plain close, half of a download could pass for all of it."""
        if self.is_open:
            with contextlib.suppress(OSError):
                self._socket.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._on_change(self)

    def data_received(self, data: bytes) -> None:
        if self.tunnel:
            self.tunnel.write(data)
        if self._kept is not None:
            self._kept += data
            if len(self._kept) > _KEPT_BYTES and self.tunnel:
                self._kept = None
            elif len(self._kept) > _KEPT_BYTES:
                self._socket.pause_reading()

    def eof_received(self) -> bool:
        self._program_is_done = True
        if self._is_a_call or self._supervisor_is_done:  # an HTTP client that stops writing has hung up
            return False
        if self.tunnel:
            self.tunnel.write_eof()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.tunnel:
            (self.tunnel.abort if exc else self.tunnel.close)()
        self._on_change(self)

    def pause_writing(self) -> None:
        if self.tunnel:
            self.tunnel.pause_reading()

    def resume_writing(self) -> None:
        if self.tunnel:
            self.tunnel.resume_reading()

    def take_answer(self, data: bytes) -> None:
        if not self._is_answered:
            self._is_answered, self._kept = True, None
            self._on_answer(data)
        if self.is_open:
            self._socket.write(data)

    def take_end_of_answer(self) -> None:
        self._supervisor_is_done = True
        if self._program_is_done:
            self._socket.close()
        else:
            with contextlib.suppress(OSError):  # the program has reset the connection, and the loop has yet to see it
                self._socket.write_eof()

    def lose_tunnel(self, error: Exception | None) -> None:
        self.tunnel = None
        if not (error and self.is_open):
            self._socket.close()
        elif isinstance(error, ConnectionAbortedError):  # by the other end, whereas a lost link may come back
            self.abort()
        elif self._kept is None:
            self.was_cut = True
            self.abort()
        else:
            self._on_change(self)

    def set_reading(self, is_reading: bool) -> None:
        (self._socket.resume_reading if is_reading else self._socket.pause_reading)()


class _SupervisorSide(asyncio.Protocol):
    """Passes what happens in a tunnel to its connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def data_received(self, data: bytes) -> None:
        self._connection.take_answer(data)

    def eof_received(self) -> bool:
        self._connection.take_end_of_answer()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.lose_tunnel(exc)

    def pause_writing(self) -> None:
        self._connection.set_reading(False)

    def resume_writing(self) -> None:
        self._connection.set_reading(True)
