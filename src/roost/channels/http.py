"""The HTTP client of channels, notifiers and forges. Their URLs may hold a token, so no error repeats a URL."""

import contextlib
import io
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from roost import __version__
from roost.channels.protocol import DeliveryError
from roost.core import limits
from roost.providers.connector import Connector
from roost.providers.transport import proxy_for

T = TypeVar("T")

_MAX_RESPONSE_BYTES = 8 * limits.MIB
_MAX_RETRY_AFTER_S = 3600.0


class HttpResponse(NamedTuple):
    """A service's response, with the pause that it asks for in seconds."""

    status: int
    retry_after: float
    body: bytes
    headers: Mapping[str, str]

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError):
            problem = f"HTTP {self.status}, with a body that is not the service's"
            raise DeliveryError(problem, retry_after=self.retry_after) from None


class Http:
    """One HTTP session for all outlets. Network failures are raised as DeliveryError."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=Connector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"roost/{__version__}"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def post(
        self, url: str, body: object, headers: Mapping[str, str] | None = None, timeout_s: float = limits.POST_S
    ) -> HttpResponse:
        """Post `body` as JSON. Bytes are taken to be JSON already."""
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json; charset=utf-8", **(headers or {})}
        response = await self.request("POST", url, data, headers, timeout_s, _MAX_RESPONSE_BYTES)
        return response._replace(body=response.body[:_MAX_RESPONSE_BYTES])

    async def post_form(self, url: str, fields: Mapping[str, str], headers: Mapping[str, str]) -> HttpResponse:
        return await self.request("POST", url, aiohttp.FormData(fields), headers, limits.POST_S, _MAX_RESPONSE_BYTES)

    async def upload(self, url: str, fields: Mapping[str, str], field: str, name: str, data: bytes) -> HttpResponse:
        """Post a form with a file in it."""
        form = aiohttp.FormData(fields, quote_fields=False)  # a server need not decode a name's %20
        form.add_field(field, io.BytesIO(data), filename=re.sub(r'[\x00-\x1f\x7f";\\]', "_", name))
        response = await self.request("POST", url, form, {}, limits.UPLOAD_S, _MAX_RESPONSE_BYTES)
        if response.status == 413:  # perhaps from a proxy, and so not in the service's format
            raise DeliveryError("it is too large for the service", final=True)
        return response

    async def download(self, url: str, headers: Mapping[str, str] | None = None) -> bytes:
        response = await self.request("GET", url, None, headers or {}, limits.POST_S, limits.ATTACHMENT_BYTES)
        if response.status != 200:
            final = response.status < 500 and response.status != 429
            raise DeliveryError(f"HTTP {response.status}", final=final, retry_after=response.retry_after)
        if len(response.body) > limits.ATTACHMENT_BYTES:
            raise DeliveryError(f"it is over the limit of {limits.ATTACHMENT_BYTES // limits.MIB} MiB", final=True)
        return response.body

    @contextlib.asynccontextmanager
    async def socket(self, url: str) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        with _as_delivery_errors(url):
            async with self._session.ws_connect(url, heartbeat=30, proxy=_proxy(url)) as socket:
                yield socket

    async def tail(self, url: str, headers: Mapping[str, str], size: int, timeout_s: float) -> HttpResponse:
        """Fetch a body of any length, and keep only its last `size` bytes."""
        timeout, body = aiohttp.ClientTimeout(total=timeout_s), b""
        with _as_delivery_errors(url):
            async with self._session.get(
                url, headers=headers, timeout=timeout, proxy=_proxy(url), allow_redirects=False
            ) as response:
                while chunk := await response.content.readany():
                    body = (body + chunk)[-size:]
        return HttpResponse(response.status, 0.0, body, response.headers)

    async def request(
        self,
        method: str,
        url: str,
        data: bytes | aiohttp.FormData | None,
        headers: Mapping[str, str],
        timeout_s: float,
        max_bytes: int,
    ) -> HttpResponse:
        """Make a request, reading only just past `max_bytes`. Follows no redirect, or the token would go too."""
        timeout, body = aiohttp.ClientTimeout(total=timeout_s), bytearray()
        with _as_delivery_errors(url):
            async with self._session.request(
                method, url, data=data, headers=headers, timeout=timeout, proxy=_proxy(url), allow_redirects=False
            ) as response:
                while len(body) <= max_bytes and (chunk := await response.content.readany()):
                    body += chunk
        retry_after = response.headers.get("Retry-After", "")
        default_wait = 1.0 if response.status == 429 else 0.0
        wait = float(retry_after) if retry_after.isdecimal() else default_wait
        return HttpResponse(response.status, bounded_wait(wait), bytes(body), response.headers)


def bounded_wait(seconds: float) -> float:
    return max(0.0, min(seconds, _MAX_RETRY_AFTER_S))


def _proxy(url: str) -> str | None:
    parts = URL(url)
    return proxy_for(str(parts.origin().with_scheme(parts.scheme.replace("ws", "http"))))


@contextlib.contextmanager
def _as_delivery_errors(url: str) -> Iterator[None]:
    try:
        host = URL(url).origin().host
    except ValueError:
        raise DeliveryError("the address is not a URL", final=True) from None
    try:
        yield
    except TimeoutError:
        raise DeliveryError(f"{host} did not answer in time") from None
    except aiohttp.ClientSSLError:
        raise DeliveryError(f"no secure connection to {host}; check its certificate") from None
    except aiohttp.ClientConnectorError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise DeliveryError(f"cannot connect to {host}:{error.port} ({why})") from None
    except (aiohttp.ClientError, ConnectionError) as error:
        raise DeliveryError(f"the connection to {host} broke ({type(error).__name__})") from None
