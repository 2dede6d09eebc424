"""The dashboard's own files. They hold nothing of the fleet's, so they need no token."""

import asyncio
from collections.abc import Collection
from functools import cache
from hashlib import sha256
from pathlib import Path

from aiohttp import web

from roost.config.api import check_host_and_origin
from roost.home.profiles import shipped_profiles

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
    page = page.replace("{programs}", " ".join(shipped_profiles()))
    return {"/": page.encode(), **{root + name: content for name, content in contents.items()}}
