"""The transport protocol, which is all that differs between the two clients, and its blocking implementation."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar

from roost.core.errors import RoostError

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")

CONNECT_S = 10.0
_LINE_BYTES = 65536
# So that a wait notices within about a minute that the network has gone, as it does when a laptop sleeps.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class TcpAddress:
    """A server on TCP."""

    def __init__(self, host: str, port: int, prefix: str, tls: "ssl.SSLContext | None") -> None:
        self.host = host
        self.port = port
        self.prefix = prefix  # of every path, behind a proxy
        self.tls = tls
        self.authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.url = f"{'https' if tls else 'http'}://{self.authority}{prefix}"

    def failure(self, error: BaseException) -> Exception:
        """Return the exception to raise for this failure to connect."""
        if problem := getattr(error, "verify_message", None):
            fix = "if it is your own, name its file in ROOST_CA_FILE, and use a host name that it lists"
            return RoostError("unavailable", f"the certificate of {self.url} is not trusted ({problem}); {fix}")
        if getattr(error, "library", None) == "SSL" and "EOF" not in str(error):
            return RoostError("unavailable", f"{self.url} does not speak TLS; if it has no certificate, write http://")
        if isinstance(error, ConnectionRefusedError):
            return Unreachable("nothing is listening there")
        return Unreachable(getattr(error, "strerror", None) or "it does not answer")


Address = str | TcpAddress  # the path of a Unix socket, or a server on TCP


def shortest(*timeouts: float | None) -> float | None:
    return min((timeout for timeout in timeouts if timeout is not None), default=None)


def keep_alive(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


class Unreachable(Exception):
    """Nothing is listening, so the request was not sent."""


class ConnectionLost(Exception):
    """The connection was lost, and the request may have been carried out."""


class Response(Protocol):
    """An HTTP response whose body is read in pieces."""

    status: int

    async def read(self, timeout: float | None) -> bytes:
        """Return the next piece of the body, or nothing at its proper end. `timeout` may shorten the request's own."""

    async def close(self) -> None: ...


class Transport(Protocol):
    """Sends HTTP requests.

    `open` and `read` raise Unreachable, ConnectionLost, or TimeoutError after `timeout` seconds of silence.
    """

    async def open(
        self,
        address: Address,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float | None,
    ) -> Response: ...

    async def sleep(self, seconds: float) -> None: ...

    async def blocking(self, function: Callable[[], T]) -> T: ...


class BlockingTransport:
    """A transport whose coroutines never suspend, so they need no event loop, nor the time to import one."""

    async def open(
        self,
        address: Address,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float | None,
    ) -> Response:
        host, prefix = ("roost", "") if isinstance(address, str) else (address.authority, address.prefix)
        fields = {"Host": host, "Connection": "close", "Content-Length": str(len(body or b"")), **headers}
        head = f"{method} {prefix}{url} HTTP/1.1\r\n" + "".join(f"{name}: {text}\r\n" for name, text in fields.items())
        with _connected(address, timeout) as connection:  # its file keeps it open
            file = connection.makefile("rb")
            try:
                with _translated():
                    connection.sendall(f"{head}\r\n".encode() + (body or b""))
                    return _BlockingResponse(connection, file)
            except BaseException:
                file.close()
                raise

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def blocking(self, function: Callable[[], T]) -> T:
        return function()


def _connected(address: Address, timeout: float | None) -> socket.socket:
    if isinstance(address, str):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(timeout)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise Unreachable from None
        return connection
    try:
        connection = keep_alive(socket.create_connection((address.host, address.port), shortest(CONNECT_S, timeout)))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if address.tls:
            connection = address.tls.wrap_socket(connection, server_hostname=address.host)
    except OSError as error:
        raise address.failure(error) from None
    connection.settimeout(timeout)
    return connection


class _BlockingResponse:
    """Parses as much HTTP/1.1 as Roost's server speaks. Importing http.client would add a fifth to a command's time."""

    def __init__(self, connection: socket.socket, file: BinaryIO) -> None:
        self._connection = connection
        self._file = file
        self.status = int(self._line().split()[1])
        headers = dict(line.lower().partition(b":")[::2] for line in iter(self._line, b""))
        self._chunked = b"chunked" in headers.get(b"transfer-encoding", b"")
        self._length = int(headers.get(b"content-length", 0))

    async def read(self, timeout: float | None) -> bytes:
        with _translated():
            if timeout is not None:
                self._connection.settimeout(shortest(timeout, self._connection.gettimeout()))
            length = int(self._line(), 16) if self._chunked else self._length
            self._length = 0
            if len(data := self._file.read(length)) < length:
                raise ConnectionLost
            if self._chunked:
                self._chunked = length > 0
                self._line()
            return data

    async def close(self) -> None:
        self._file.close()

    def _line(self) -> bytes:
        if not (line := self._file.readline(_LINE_BYTES)).endswith(b"\n"):
            raise ConnectionLost
        return line.strip()


@contextmanager
def _translated() -> Iterator[None]:
    """Turn network and parsing errors into `ConnectionLost`, and let the caller's own timeout through."""
    try:
        yield
    except TimeoutError as error:
        if error.errno:  # not the caller's time limit, but the network's
            raise ConnectionLost from None
        raise
    except (OSError, ValueError, IndexError):
        raise ConnectionLost from None
