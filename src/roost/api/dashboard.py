"""Serves the dashboard: its own port on loopback, and its files."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from functools import cache
from hashlib import sha256
from pathlib import Path

from aiohttp import web

from roost.api.http.listener import TcpListener, bind
from roost.config.api import ApiConfig, check_host_and_origin
from roost.core.errors import RoostError
from roost.core.runtimes import RUNTIMES
from roost.home.layout import file_error
from roost.home.profiles import shipped_profiles
from roost.supervisor.app import Supervisor

_DEFAULT_PORT = 7412  # a browser's sign-in and a bookmark hold for one port
_FOLDER = Path(__file__).parent.parent / "web"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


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


async def serve_page(hosts: Collection[str], request: web.Request) -> web.Response:
    """Serve one of the dashboard's own files. They hold nothing of the fleet's, so they need no token."""
    check_host_and_origin(request.headers.get("Host"), request.headers.get("Origin"), hosts)
    if (content := (await asyncio.to_thread(_files)).get(request.path)) is None:
        raise web.HTTPNotFound
    suffix = Path(request.path).suffix
    headers = {**_HEADERS, "Cache-Control": "max-age=31536000, immutable" if suffix else "no-cache"}
    return web.Response(body=content, content_type=_TYPES[suffix or ".html"], charset="utf-8", headers=headers)


@cache
def _files() -> dict[str, bytes]:
    """Load the dashboard's files, by path. Paths change with the content, so all but the page can be cached."""
    found = sorted(path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    contents = {str(path.relative_to(_FOLDER)): path.read_bytes() for path in found}
    root = f"/web/{sha256(b''.join(contents.values())).hexdigest()[:12]}/"
    # Without these, the browser would find the modules one level of imports at a time.
    preloads = "".join(f'<link rel="modulepreload" href="/web/{name}" />' for name in contents if name.endswith(".js"))
    page = contents.pop("index.html").decode().replace("</head>", f"{preloads}</head>").replace('"/web/', f'"{root}')
    page = page.replace("{programs}", " ".join(shipped_profiles())).replace("{runtimes}", " ".join(RUNTIMES))
    return {"/": page.encode(), **{root + name: content for name, content in contents.items()}}
