"""Carries a terminal over a WebSocket."""

import contextlib

import msgspec
from aiohttp import WSMsgType, web

from roost.api.routing import Cells, Size
from roost.api.streams import first_of
from roost.core import limits
from roost.core.errors import RoostError
from roost.supervisor.hosted.terminals import Viewer
from roost.supervisor.hosted.watching import ScreenWatcher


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
