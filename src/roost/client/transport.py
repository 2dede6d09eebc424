"""The little that differs between the blocking client and the asynchronous one."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, Protocol, TypeVar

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
        fields = {"Host": "roost", "Connection": "close", "Content-Length": str(len(body or b"")), **headers}
        head = f"{method} {url} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        with socket.socket(socket.AF_UNIX) as connection:  # its file keeps it open
            connection.settimeout(timeout)
            try:
                connection.connect(socket_path)
            except OSError:
                raise Unreachable from None
            file = connection.makefile("rb")
            try:
                with _translated():
                    connection.sendall(f"{head}\r\n".encode() + (body or b""))
                    return _BlockingResponse(file)
            except BaseException:
                file.close()
                raise

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def blocking(self, function: Callable[[], T]) -> T:
        return function()


class _BlockingResponse:
    """As much of HTTP/1.1 as our own server speaks. Importing http.client would be a fifth of a command's time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.status = int(self._line().split()[1])
        headers = dict(line.lower().partition(b":")[::2] for line in iter(self._line, b""))
        self._chunked = b"chunked" in headers.get(b"transfer-encoding", b"")
        self._length = int(headers.get(b"content-length", 0))

    async def read(self) -> bytes:
        with _translated():
            length, self._length = int(self._line(), 16) if self._chunked else self._length, 0
            if len(data := self._file.read(length)) < length:
                raise Broken
            if self._chunked:
                self._chunked = length > 0
                self._line()
            return data

    async def close(self) -> None:
        self._file.close()

    def _line(self) -> bytes:
        if not (line := self._file.readline()).endswith(b"\n"):
            raise Broken
        return line.strip()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except (OSError, ValueError, IndexError):
        raise Broken from None
