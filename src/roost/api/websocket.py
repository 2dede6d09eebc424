"""Carries a terminal over a WebSocket."""

import asyncio
import contextlib

import msgspec
from aiohttp import WSMsgType, web

from roost.api.routing import Size
from roost.core import limits
from roost.core.errors import RoostError
from roost.supervisor.hosting.terminals import Viewer


async def serve_viewer(request: web.Request, viewer: Viewer) -> web.StreamResponse:
    socket = web.WebSocketResponse(max_msg_size=limits.MESSAGE_BYTES, compress=False, timeout=1)
    if not socket.can_prepare(request):
        raise RoostError("invalid_input", "this route needs a WebSocket; for plain text, use .../screen")
    await socket.prepare(request)
    with viewer.attached():
        ended = asyncio.create_task(viewer.ended())
        tasks = [ended, asyncio.create_task(_show(viewer, socket)), asyncio.create_task(_listen(viewer, socket))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
    if ended in done:
        with contextlib.suppress(ConnectionError):
            await socket.send_json({"ended": ended.result()})
    await socket.close()
    return socket


async def _show(viewer: Viewer, socket: web.WebSocketResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await socket.send_bytes(await viewer.output())


async def _listen(viewer: Viewer, socket: web.WebSocketResponse) -> None:
    async for message in socket:
        if message.type == WSMsgType.BINARY:
            viewer.type(message.data)
        elif message.type == WSMsgType.TEXT:
            with contextlib.suppress(msgspec.DecodeError):
                size = msgspec.json.decode(message.data, type=Size)
                viewer.resize(size.columns, size.rows)
