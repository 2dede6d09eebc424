"""The transport of AsyncFleet, on aiohttp."""

import asyncio
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import aiohttp

from roost.client.transport import CONNECT_S, Address, ConnectionLost, Response, TcpAddress, Unreachable, keep_alive

T = TypeVar("T")


class AsyncTransport:
    """Sends each request on a new connection, so there is nothing to close afterwards."""

    async def open(
        self,
        address: Address,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float | None,
    ) -> Response:
        session, root = open_session(address, timeout)
        try:
            with _translated(), _connecting(address):
                # aiohttp's limit on reading begins only once it has connected and sent everything.
                async with asyncio.timeout(timeout):
                    sent = await session.request(method, root + url, headers=headers, data=body, allow_redirects=False)
                return _Response(session, sent)
        except BaseException:
            await session.close()
            raise

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def blocking(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)


def open_session(address: Address, timeout: float | None) -> tuple[aiohttp.ClientSession, str]:
    """Return a new session for the address, and the base URL that paths are added to."""
    if isinstance(address, str):
        timeouts = aiohttp.ClientTimeout(sock_read=timeout)
        return aiohttp.ClientSession(connector=aiohttp.UnixConnector(address), timeout=timeouts), "http://roost"
    connector = aiohttp.TCPConnector(
        ssl=address.tls or True, socket_factory=lambda found: keep_alive(socket.socket(*found[:3]))
    )
    timeouts = aiohttp.ClientTimeout(connect=CONNECT_S, sock_read=timeout)
    return aiohttp.ClientSession(connector=connector, timeout=timeouts), address.url


class _Response:
    def __init__(self, session: aiohttp.ClientSession, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self._session = session
        self._response = response

    async def read(self, timeout: float | None) -> bytes:
        with _translated():
            async with asyncio.timeout(timeout):
                return await self._response.content.readany()

    async def close(self) -> None:
        self._response.close()
        await self._session.close()


@contextmanager
def _connecting(address: Address) -> Iterator[None]:
    """Translate aiohttp's failures to connect into the transport's own errors."""
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise address.failure(error.__cause__ or error) if isinstance(address, TcpAddress) else Unreachable from None


@contextmanager
def _translated() -> Iterator[None]:
    """Turn network errors into `ConnectionLost`, and let the caller's own timeout through."""
    try:
        yield
    except TimeoutError as error:
        if error.errno:  # not the caller's time limit, but the network's
            raise ConnectionLost from None
        raise
    except (aiohttp.ClientError, OSError):
        raise ConnectionLost from None
