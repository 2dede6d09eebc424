"""The transport of AsyncFleet. Connecting to a Unix socket costs so little that no connection is kept."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import aiohttp

from roost.client.transport import Broken, Response, Unreachable

T = TypeVar("T")


class AsyncTransport:
    async def open(
        self,
        socket_path: str,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float | None,
    ) -> Response:
        session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(socket_path), timeout=aiohttp.ClientTimeout(sock_read=timeout)
        )
        try:
            with _translated():
                return _Response(
                    session, await session.request(method, f"http://roost{url}", headers=headers, data=body)
                )
        except BaseException:
            await session.close()
            raise

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def blocking(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)


class _Response:
    def __init__(self, session: aiohttp.ClientSession, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self._session = session
        self._response = response

    async def read(self) -> bytes:
        with _translated():
            return await self._response.content.readany()

    async def close(self) -> None:
        self._response.close()
        await self._session.close()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except aiohttp.ClientConnectorError:
        raise Unreachable from None
    except (aiohttp.ClientError, OSError):
        raise Broken from None
