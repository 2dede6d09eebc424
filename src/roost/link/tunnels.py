"""Byte streams over a link, as asyncio transports. Each has its own window, so a slow one holds up no other."""

import asyncio
from collections import deque
from collections.abc import Callable

from roost.core import limits
from roost.link.stream import Link
from roost.link.tunnel_frames import Connect, Consumed, Data, End, TunnelFrame

_WINDOW = 256 * limits.KIB  # of bytes that are sent and not yet consumed


class Tunnels:
    """The open tunnels of one link. They end with it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.open: dict[int, Tunnel] = {}

    def add(self, connect: Connect, protocol: asyncio.Protocol) -> "Tunnel":
        tunnel = self.open[connect.tunnel] = Tunnel(self, connect, protocol)
        protocol.connection_made(tunnel)
        return tunnel

    def receive(self, frame: TunnelFrame, accept: Callable[[Connect], asyncio.Protocol] | None = None) -> None:
        """Passes a frame to its tunnel. Without `accept`, the other end may open none."""
        if not isinstance(frame, Connect):
            if tunnel := self.open.get(frame.tunnel):
                tunnel.receive(frame)
        elif accept and frame.tunnel not in self.open and self._has_room_for(frame):
            self.add(frame, accept(frame))
        else:
            self.link.send(End(frame.tunnel))

    def lose_all(self) -> None:
        for tunnel in list(self.open.values()):
            tunnel.finish(ConnectionResetError("the link was lost"))

    def _has_room_for(self, connect: Connect) -> bool:
        """Model calls have a limit of their own, so that other connections cannot crowd them out."""
        is_a_call = connect.service == "gateway"
        return sum(tunnel.is_a_call == is_a_call for tunnel in self.open.values()) < limits.TUNNELS


class Tunnel(asyncio.Transport):
    """One end of a tunnel."""

    def __init__(self, tunnels: Tunnels, connect: Connect, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self.is_a_call = connect.service == "gateway"
        self._tunnels = tunnels
        self._link = tunnels.link
        self._number = connect.tunnel
        self._protocol = protocol
        self._unsent = bytearray()
        self._unsent_end: End | None = None
        self._room = _WINDOW
        self._unread: deque[Data | End] = deque()
        self._received = 0  # bytes that the other end has yet to hear were consumed
        self._consumed = 0  # those of them that have been
        self._is_reading = self._is_writing = self._is_open = True
        self._is_closing = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._is_closing:
            self._unsent += data
            self._flush()

    def write_eof(self) -> None:
        if not self._is_closing:
            self._unsent_end = End(self._number, half=True)
            self._flush()

    def can_write_eof(self) -> bool:
        return True

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing, self._unsent_end = True, End(self._number)
            self._flush()

    def abort(self) -> None:
        """Closes it so that the other end sees an error, after what has been written."""
        if not self._is_closing:
            self._is_closing, self._unsent_end = True, End(self._number, reset=True)
            self._flush()

    def is_closing(self) -> bool:
        return self._is_closing

    def pause_reading(self) -> None:
        self._is_reading = False

    def resume_reading(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            asyncio.get_running_loop().call_soon(self._deliver)

    def receive(self, frame: Data | Consumed | End) -> None:
        if isinstance(frame, Consumed):
            self._room = max(0, min(self._room + frame.size, _WINDOW))
            # A worker is not trusted. It could claim to have consumed what it has not even taken from the link.
            if self._link.backlog > 2 * limits.TUNNELS * _WINDOW + limits.LINK_FRAME_BYTES:
                self._drop()
            self._flush()
            return
        self._unread.append(frame)
        self._received += len(frame.data) if isinstance(frame, Data) else 0
        if max(self._received, len(self._unread) - 2) > _WINDOW:
            self._drop()
        elif self._is_closing and isinstance(frame, End) and not frame.half:
            self.finish(None)
        self._deliver()

    def finish(self, error: Exception | None) -> None:
        """Forgets the tunnel, without a word to the other end."""
        if self._is_open:
            self._is_open, self._is_closing = False, True
            del self._tunnels.open[self._number]
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, error)

    def _drop(self) -> None:
        self._link.send(End(self._number, reset=True))
        self.finish(ConnectionAbortedError())

    def _flush(self) -> None:
        if not self._is_open:
            return
        if piece := bytes(self._unsent[: self._room]):
            del self._unsent[: len(piece)]
            self._room -= len(piece)
            self._link.send(Data(self._number, piece))
        if not self._unsent and (end := self._unsent_end):
            self._unsent_end = None
            self._link.send(end)
            if not end.half:
                self.finish(None)
        if self._is_writing == bool(self._unsent):
            self._is_writing = not self._unsent
            (self._protocol.resume_writing if self._is_writing else self._protocol.pause_writing)()

    def _deliver(self) -> None:
        while self._unread and self._is_open and (self._is_reading or self._is_closing):
            frame = self._unread.popleft()
            if isinstance(frame, Data):
                self._count_as_consumed(len(frame.data))
                if not self._is_closing:
                    self._protocol.data_received(frame.data)
            elif not frame.half:
                self.finish(ConnectionAbortedError() if frame.reset else None)
            elif not (self._is_closing or self._protocol.eof_received()):
                self.close()

    def _count_as_consumed(self, size: int) -> None:
        self._consumed += size
        if self._consumed >= _WINDOW // 2:
            self._link.send(Consumed(self._number, self._consumed))
            self._received -= self._consumed
            self._consumed = 0
