"""The client's end of a terminal agent's WebSocket: following its screen, and attaching to it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

import aiohttp
import msgspec

from roost.client.async_transport import open_session
from roost.client.connection import url_of
from roost.client.fleet import AsyncFleet
from roost.core.errors import RoostError
from roost.core.views import Screen


async def follow_screens(fleet: AsyncFleet, name: str) -> AsyncGenerator[Screen, None]:
    """Yield a terminal's screen in colour, at once and whenever it changes, through restarts of the supervisor.

    It starts and resizes nothing. When there are no more, it raises a RoostError that says why.
    """
    api = fleet._api
    while True:
        await fleet.up()
        session, root = open_session(api.address, None)
        async with session:
            try:
                socket = await session.ws_connect(
                    root + url_of("agents", name, "terminal"),
                    params={"styled": "true"},
                    headers=api.credentials,
                    max_msg_size=0,
                )
                async for message in socket:
                    if message.type != aiohttp.WSMsgType.TEXT:
                        break
                    if "ended" in (fields := msgspec.json.decode(message.data)):
                        raise RoostError("conflict", fields["ended"])
                    yield msgspec.convert(fields, Screen)
            except aiohttp.WSServerHandshakeError as error:
                if error.status != 412:
                    await fleet.screen(name)  # most likely fails for the same reason, and says it
                    raise RoostError("unavailable", f"cannot follow {name}; a token needs the scope full") from None
            except (aiohttp.ClientConnectionError, ConnectionError):
                pass
        await asyncio.sleep(0.1)
        if api.is_down():
            raise RoostError("unavailable", "the supervisor was stopped")
        await api.wait_to_retry()


class AttachedTerminal:
    """A two-way link to an agent's terminal that lasts through restarts of the supervisor.

    What is typed while there is no supervisor is dropped, not buffered.
    """

    def __init__(self, fleet: AsyncFleet, name: str, size: Callable[[], tuple[int, int]]) -> None:
        self._fleet = fleet
        self._api = fleet._api
        self._name = name
        self._size = size
        self._outgoing: asyncio.Queue[bytes | None] = asyncio.Queue()

    def type(self, data: bytes) -> None:
        self._outgoing.put_nowait(data)

    def resized(self) -> None:
        self._outgoing.put_nowait(None)

    async def run(self, show: Callable[[bytes], None]) -> str:
        """Relay input and output until the program ends, and return the reason."""
        while True:
            await self._fleet.up()
            with contextlib.suppress(aiohttp.ClientConnectionError, ConnectionError):
                if ended := await self._relay(show):
                    return ended
            await asyncio.sleep(0.1)
            if self._api.is_down():
                return "the supervisor was stopped"
            await self._api.wait_to_retry()
            self._outgoing = asyncio.Queue()

    async def _relay(self, show: Callable[[bytes], None]) -> str | None:
        session, root = open_session(self._api.address, None)
        url = root + url_of("agents", self._name, "terminal")
        async with session:
            try:
                socket = await session.ws_connect(
                    url, params=self._dimensions(), headers=self._api.credentials, max_msg_size=0
                )
            except aiohttp.WSServerHandshakeError as error:
                if error.status == 412:
                    return None
                await self._fleet.keys(self._name)  # fails for the same reason, and says it
                raise RoostError("unavailable", f"cannot attach to {self._name}; try again") from None
            sending = asyncio.create_task(self._send(socket))
            try:
                async for message in socket:
                    if message.type == aiohttp.WSMsgType.BINARY:
                        show(message.data)
                    elif message.type == aiohttp.WSMsgType.TEXT:
                        return str(message.json()["ended"])
            finally:
                sending.cancel()
        return None

    async def _send(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with contextlib.suppress(aiohttp.ClientConnectionError, ConnectionError):
            while True:
                data = await self._outgoing.get()
                await (socket.send_json(self._dimensions()) if data is None else socket.send_bytes(data))

    def _dimensions(self) -> dict[str, int]:
        columns, rows = self._size()
        return {"columns": columns, "rows": rows}
