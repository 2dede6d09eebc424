"""The worker's own socket, for hooks, `roost report` and a team's calls: one JSON object in, and one out."""

import asyncio
import contextlib
import inspect
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.parsing import json_object
from roost.system.background import Background

_READ_TIMEOUT_S = 5.0
_HOOK_BYTES = 16 * limits.MIB  # a hook carries a tool's whole input and result

Handler = Callable[[Any], object]


class HookListener:
    """Listens on the socket, and passes each request to the handler that its key names."""

    def __init__(self, path: str, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers
        self._answers = Background()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        # Bound at once, since the program's first hook may come before the loop next runs.
        listening = socket.socket(socket.AF_UNIX)
        listening.bind(path)
        listening.listen()
        self._task = asyncio.create_task(self._serve(listening))

    def close(self) -> None:
        self._task.cancel()

    async def _serve(self, listening: socket.socket) -> None:
        """Read one request at a time, so that hooks are handled in the order in which they came."""
        loop = asyncio.get_running_loop()
        listening.setblocking(False)
        with listening:
            while True:
                connection, _ = await loop.sock_accept(listening)
                with connection, contextlib.suppress(OSError):
                    async with asyncio.timeout(_READ_TIMEOUT_S):
                        data = bytearray()
                        while len(data) < _HOOK_BYTES and (chunk := await loop.sock_recv(connection, 1 << 16)):
                            data += chunk
                        if inspect.isawaitable(answer := self._handle(bytes(data))):
                            self._answers.start(_answer_later(connection.dup(), answer))
                        else:
                            await loop.sock_sendall(connection, msgspec.json.encode(answer))

    def _handle(self, data: bytes) -> object:
        try:
            envelope = json_object(data)
            for name, handler in self._handlers.items():
                if isinstance(envelope.get(name), dict):
                    return handler(envelope[name]) or {}
            raise ValueError("it has no report")
        except (ValueError, msgspec.ValidationError) as error:
            return RoostError("invalid_payload", f"the report must be a JSON object ({error})").to_json()
        except RoostError as error:
            return error.to_json()


async def _answer_later(connection: socket.socket, coming: Awaitable[object]) -> None:
    with connection, contextlib.suppress(OSError):
        try:
            answer = await coming
        except RoostError as error:
            answer = error.to_json()
        await asyncio.get_running_loop().sock_sendall(connection, msgspec.json.encode(answer))
