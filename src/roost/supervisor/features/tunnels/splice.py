"""Copies bytes between a program and the server that the proxy has connected it to."""

import asyncio
import contextlib
import re
import time

from roost.core import limits
from roost.supervisor.features.tunnels.proxy_request import ProxyRequest

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_PIECE_BYTES = 64 * limits.KIB
_SILENCE_S = 30.0  # after a program has stopped writing, which looks the same as its having gone
_STUCK_S = 600.0  # while a server reads nothing, the program's going would not be seen
_ABOUT_THE_CONNECTION = re.compile(rb"\r\n((proxy-)?connection|keep-alive):[^\r]*", re.IGNORECASE)


async def join(program: Streams, server: Streams, request: ProxyRequest, *, is_through_a_proxy: bool) -> None:
    """Returns once both directions have ended. If the server's side is cut, so is the program's."""
    # Another proxy would take further bytes for a new request, to any host, unless it has opened a tunnel.
    if is_through_a_proxy and not request.line and await _pass_head(server[0], program[1], is_a_tunnel=True) != 200:
        return
    download = _Download(server[0], program[1])
    receiving = asyncio.create_task(download.run(has_a_head=bool(request.line)))
    try:
        await _upload(program[0], server[1], request.body_size if is_through_a_proxy and request.line else None)
        download.moved_at = time.monotonic()
        while not receiving.done() and (left := download.moved_at + _SILENCE_S - time.monotonic()) > 0:
            await asyncio.wait([receiving], timeout=left)
    finally:
        if receiving.cancel():
            program[1].transport.abort()


async def _upload(program: asyncio.StreamReader, server: asyncio.StreamWriter, most: int | None) -> None:
    """Reads to the end even if the server takes no more, since it may have answered early."""
    while piece := await program.read(_PIECE_BYTES):
        if most is not None:
            piece = piece[:most]
            most -= len(piece)
        if not server.is_closing():
            try:
                server.write(piece)
                async with asyncio.timeout(_STUCK_S):
                    await server.drain()
            except OSError:
                server.transport.abort()
    if server.can_write_eof():
        with contextlib.suppress(OSError):
            server.write_eof()


class _Download:
    def __init__(self, server: asyncio.StreamReader, program: asyncio.StreamWriter) -> None:
        self.moved_at = 0.0
        self._server = server
        self._program = program

    async def run(self, *, has_a_head: bool) -> None:
        try:
            while has_a_head and (status := await _pass_head(self._server, self._program)) < 200 and status != 101:
                pass
            while piece := await self._server.read(_PIECE_BYTES):
                self._program.write(piece)
                await self._program.drain()
                self.moved_at = time.monotonic()
            self._program.write_eof()
        except OSError:
            self._program.transport.abort()


async def _pass_head(server: asyncio.StreamReader, program: asyncio.StreamWriter, *, is_a_tunnel: bool = False) -> int:
    """Passes on a reply's head, and returns its status. A final one tells the program to send no more requests."""
    try:
        head = await server.readuntil(b"\r\n\r\n")
        status = int(head.split(maxsplit=2)[1])
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, ValueError, IndexError):
        raise ConnectionError("the server did not answer in HTTP") from None
    if status >= 200 and not (is_a_tunnel and status == 200):
        head = _ABOUT_THE_CONNECTION.sub(b"", head[:-4]) + b"\r\nConnection: close\r\n\r\n"
    program.write(head)
    return status
