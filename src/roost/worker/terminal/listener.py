"""The worker's own socket, for hooks and `roost report`: one JSON object in, and one out."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from typing import Any

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.parsing import json_object

_PATIENCE_S = 5.0
_HOOK_BYTES = 16 * limits.MIB  # a hook carries a tool's whole input and result


class Listener:
    def __init__(self, path: str, on_hook: Callable[[Any], None], on_report: Callable[[Any], None]) -> None:
        self._on_hook = on_hook
        self._on_report = on_report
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
        """One at a time, so that hooks are taken in the order in which they came."""
        loop = asyncio.get_running_loop()
        listening.setblocking(False)
        with listening:
            while True:
                connection, _ = await loop.sock_accept(listening)
                with connection, contextlib.suppress(OSError):
                    async with asyncio.timeout(_PATIENCE_S):
                        data = bytearray()
                        while len(data) < _HOOK_BYTES and (chunk := await loop.sock_recv(connection, 1 << 16)):
                            data += chunk
                        await loop.sock_sendall(connection, msgspec.json.encode(self._handle(bytes(data))))

    def _handle(self, data: bytes) -> object:
        try:
            envelope = json_object(data)
            if "hook" in envelope:
                self._on_hook(envelope["hook"])
            elif isinstance(envelope.get("report"), dict):
                self._on_report(envelope["report"])
            else:
                raise ValueError("it has no report")
        except (ValueError, msgspec.ValidationError) as error:
            return RoostError("invalid_payload", f"the report must be a JSON object ({error})").to_json()
        except RoostError as error:
            return error.to_json()
        return {}
