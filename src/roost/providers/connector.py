"""The aiohttp connector for models, chat services and the web."""

import asyncio
import threading
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from roost.system import tls

_TLS = tls.for_the_system()
_TLS.set_alpn_protocols(["http/1.1"])
_loading, _loaded = threading.Lock(), threading.Event()


class Connector(aiohttp.TCPConnector):
    """Loads the system's certificates only when a connection first needs TLS."""

    def __init__(self, **options: Any) -> None:
        super().__init__(ssl=_TLS, **options)

    async def connect(self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any) -> Connection:
        if not _loaded.is_set() and (req.is_ssl() or (req.proxy and req.proxy.scheme == "https")):
            await asyncio.to_thread(_load_certificates)
        return await super().connect(req, *arguments, **options)


def _load_certificates() -> None:
    with _loading:
        if not _loaded.is_set():
            _TLS.load_default_certs()
            _loaded.set()
