"""The little that differs between the blocking client and the asynchronous one."""

import http.client
import socket
import time
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

T = TypeVar("T")


class Unreachable(Exception):
    """Nothing is listening, so the request was not sent."""


class Broken(Exception):
    """The connection was lost, and the request may have been carried out."""


class Response(Protocol):
    status: int

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its proper end."""

    async def close(self) -> None: ...


class Transport(Protocol):
    """`open` and `read` raise Unreachable, Broken, or TimeoutError after `timeout` seconds of silence."""

    async def open(
        self,
        socket_path: str,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float | None,
    ) -> Response: ...

    async def sleep(self, seconds: float) -> None: ...

    async def blocking(self, function: Callable[[], T]) -> T: ...


class BlockingTransport:
    """Its coroutines never suspend, so they run without an event loop, and without the cost of importing one."""

    async def open(
        self,
        socket_path: str,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float | None,
    ) -> Response:
        connection = http.client.HTTPConnection("roost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        try:
            try:
                connection.sock.connect(socket_path)
            except OSError:
                raise Unreachable from None
            _translated(lambda: connection.request(method, url, body, dict(headers)))
            return _BlockingResponse(connection, _translated(connection.getresponse))
        except BaseException:
            connection.close()
            raise

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def blocking(self, function: Callable[[], T]) -> T:
        return function()


class _BlockingResponse:
    def __init__(self, connection: http.client.HTTPConnection, response: http.client.HTTPResponse) -> None:
        self.status = response.status
        self._connection = connection
        self._response = response

    async def read(self) -> bytes:
        data = _translated(lambda: self._response.read1(256 * 1024))
        if not data and self._response.length:
            raise Broken
        return data

    async def close(self) -> None:
        self._response.close()
        self._connection.close()


def _translated(function: Callable[[], T]) -> T:
    try:
        return function()
    except TimeoutError:
        raise
    except (OSError, http.client.HTTPException):
        raise Broken from None
