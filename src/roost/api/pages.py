"""The dashboard's own files. They hold nothing of the fleet's, so they need no token."""

import asyncio
import zlib
from collections.abc import Collection
from functools import cache
from pathlib import Path

from aiohttp import web

from roost.core.network import check_host_and_origin

_FOLDER = Path(__file__).parent.parent / "web"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def serve_page(hosts: Collection[str], request: web.Request) -> web.Response:
    check_host_and_origin(request.headers.get("Host"), request.headers.get("Origin"), hosts)
    name = request.match_info.get("file", "index.html")
    if (content := (await asyncio.to_thread(_files)).get(name)) is None:
        raise web.HTTPNotFound
    headers = {**_HEADERS, "ETag": f'"{zlib.crc32(content):08x}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=content, content_type=_TYPES[Path(name).suffix], charset="utf-8", headers=headers)


@cache
def _files() -> dict[str, bytes]:
    """All at once, so that an upgrade on disk cannot give a page that is newer than the API."""
    return {str(path.relative_to(_FOLDER)): path.read_bytes() for path in _FOLDER.rglob("*") if path.suffix in _TYPES}
