"""Carries streams of events, and terminals, over server-sent events and WebSockets."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Coroutine, Sequence

import msgspec
from aiohttp import WSMsgType, web

from roost.api.http.routing import Cells, Size
from roost.core import limits
from roost.core.errors import RoostError
from roost.store.rows import EventRow
from roost.supervisor.hosted.terminals import Viewer
from roost.supervisor.hosted.watching import ScreenWatcher

Pages = AsyncGenerator[Sequence[msgspec.Struct], None]

_HEARTBEAT_S = 15.0  # a page cannot see pings, so it gets an empty array to tell a quiet fleet from a dead connection


async def serve_stream(request: web.Request, pages: Pages) -> web.StreamResponse:
    """Serve a stream as server-sent events, or over a WebSocket: a browser allows a host only six of the former."""
    socket = web.WebSocketResponse(max_msg_size=1024, compress=False, timeout=1)
    async with contextlib.aclosing(pages):
        return await (_over_socket(request, socket, pages) if socket.can_prepare(request) else _as_sse(request, pages))


async def _as_sse(request: web.Request, pages: Pages) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    await response.prepare(request)
    try:
        async for page in pages:
            await response.write(b"".join(_id_line(item) + b"data: " + _encoded(item) + b"\n\n" for item in page))
    except RoostError as error:
        await response.write(b"event: error\ndata: " + msgspec.json.encode(error.to_json()) + b"\n\n")
    except ConnectionError:
        pass
    return response


async def _over_socket(request: web.Request, socket: web.WebSocketResponse, pages: Pages) -> web.StreamResponse:
    async def send() -> None:
        try:
            async for page in pages:
                await socket.send_frame(b"[%b]" % b",".join(map(_encoded, page)), WSMsgType.TEXT)
        except RoostError as error:
            await socket.send_json(error.to_json())

    async def heartbeat() -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_S)
            await socket.send_str("[]")

    async def wait_for_close() -> None:
        await socket.receive()

    await socket.prepare(request)
    with contextlib.suppress(ConnectionError):
        await first_of(send(), heartbeat(), wait_for_close())
    await socket.close()
    return socket


async def first_of(*coroutines: Coroutine[None, None, str | None]) -> str | None:
    """Run coroutines until one ends, cancel the others, and return its result."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)  # a stream cannot be closed while one of them is reading it
    return next(filter(None, (task.result() for task in done)), None)


def _id_line(item: msgspec.Struct) -> bytes:
    return b"id: %d\n" % item.seq if isinstance(item, EventRow) and item.seq else b""


def _encoded(item: msgspec.Struct) -> bytes:
    return item.to_json() if isinstance(item, EventRow) else msgspec.json.encode(item)


class _TerminalInput(msgspec.Struct):
    text: str = ""
    paste: str = ""
    keys: list[str] = []
    columns: Cells | None = None
    rows: Cells | None = None


async def serve_viewer(request: web.Request, viewer: Viewer | ScreenWatcher) -> web.StreamResponse:
    """Connect a WebSocket to an agent's terminal, as raw bytes or as whole screens."""
    socket = web.WebSocketResponse(max_msg_size=limits.MESSAGE_BYTES, compress=False, timeout=1)
    if not socket.can_prepare(request):
        raise RoostError("invalid_input", "this route needs a WebSocket; for plain text, use .../screen")
    await socket.prepare(request)
    if isinstance(viewer, ScreenWatcher):
        ended = await first_of(_send_screens(viewer, socket), _receive_input(viewer, socket))
    else:
        with viewer.attached():
            ended = await first_of(viewer.ended(), _send_output(viewer, socket), _receive_bytes(viewer, socket))
    if ended:
        with contextlib.suppress(ConnectionError):
            await socket.send_json({"ended": ended})
    await socket.close()
    return socket


async def _send_output(viewer: Viewer, socket: web.WebSocketResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await socket.send_bytes(await viewer.output())


async def _receive_bytes(viewer: Viewer, socket: web.WebSocketResponse) -> None:
    async for message in socket:
        if message.type == WSMsgType.BINARY:
            viewer.type(message.data)
        elif message.type == WSMsgType.TEXT:
            with contextlib.suppress(msgspec.DecodeError):
                size = msgspec.json.decode(message.data, type=Size)
                viewer.resize(size.columns, size.rows)


async def _send_screens(watcher: ScreenWatcher, socket: web.WebSocketResponse) -> str | None:
    with contextlib.suppress(ConnectionError):
        async with contextlib.aclosing(watcher.screens()) as screens:
            async for screen in screens:
                if isinstance(screen, str):
                    return screen
                await socket.send_frame(msgspec.json.encode(screen), WSMsgType.TEXT)
    return None


async def _receive_input(watcher: ScreenWatcher, socket: web.WebSocketResponse) -> None:
    async for message in socket:
        if message.type == WSMsgType.TEXT:
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                given = msgspec.json.decode(message.data, type=_TerminalInput)
                if given.columns and given.rows:
                    await watcher.resize(given.columns, given.rows)
                await watcher.enter(given.text, given.paste, given.keys)
