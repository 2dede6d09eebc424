"""The dashboard's port. Once on, it is opened again by each supervisor, until `roost down` or `roost web --off`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

from roost.api.listener import TcpListener, bind
from roost.config.api import ApiConfig
from roost.core.errors import RoostError
from roost.home.layout import file_error
from roost.supervisor.app import Supervisor

_DEFAULT_PORT = 7412  # a browser's sign-in and a bookmark hold for one port


class Loopback:
    """The dashboard's port on loopback. Each supervisor opens it again, until `roost down` or `roost web --off`."""

    def __init__(
        self,
        supervisor: Supervisor,
        serve: Callable[[TcpListener], Awaitable[web.AppRunner]],
        stop_serving: Callable[[web.AppRunner], Awaitable[None]],
    ) -> None:
        self._supervisor = supervisor
        self._serve = serve
        self._stop_serving = stop_serving
        self._marker = Path(supervisor.home.web_marker)
        self._runner: web.AppRunner | None = None
        self._changing = asyncio.Lock()

    async def reopen(self) -> None:
        try:
            await self.open(int(await asyncio.to_thread(self._marker.read_text)))
        except (OSError, ValueError, RoostError) as error:
            self._supervisor.warnings.append(f"the dashboard is off ({error}); `roost web` turns it on")

    async def open(self, port: int | None) -> None:
        async with self._changing:
            if url := self._supervisor.web_url:
                if port and not url.endswith(f":{port}"):
                    raise RoostError("conflict", f"the dashboard is at {url}; run `roost web --off` to free it first")
                return
            listener = await asyncio.to_thread(self._bind, port)
            self._runner = await self._serve(listener)
            self._supervisor.web_url = listener.url

    async def close(self) -> None:
        async with self._changing:
            await asyncio.to_thread(self._marker.unlink, missing_ok=True)
            runner, self._runner, self._supervisor.web_url = self._runner, None, None
            if runner:
                await self._stop_serving(runner)

    def _bind(self, port: int | None) -> TcpListener:
        home, listener = self._supervisor.home, None
        if port is None:
            with contextlib.suppress(RoostError):  # another home has it
                listener = bind(home, ApiConfig(_DEFAULT_PORT))
        listener = listener or bind(home, ApiConfig(port or 0))
        try:
            self._marker.write_text(str(listener.port.getsockname()[1]))
        except OSError as error:
            listener.port.close()
            raise file_error(error, f"write {self._marker}", "run `roost doctor`") from None
        return listener
