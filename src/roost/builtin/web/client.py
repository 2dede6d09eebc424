"""Makes bounded GET requests. Each has its own session, so no connection, cookie or address outlives its check."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from roost import __version__
from roost.config.addresses import allows_host, canonical, may_connect
from roost.config.web import WebConfig
from roost.core import limits
from roost.core.hosts import HostList
from roost.providers.connector import Connector
from roost.providers.transport import proxy_for

_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_ACCEPT = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}


class WebError(Exception):
    """A web tool failed. The message tells the model what went wrong, and what might help."""


class WebResponse(NamedTuple):
    """An HTTP response, with its body cut to the download limit."""

    url: str
    status: int
    media_type: str = ""  # empty if the server named none
    charset: str | None = None
    body: bytes = b""
    cut: bool = False  # there was more than the limit
    location: str | None = None  # where it redirects to
    redirected: bool = False


class Client:
    """The HTTP client of the web tools."""

    def __init__(self) -> None:
        # A lookup cannot be cancelled, and slow ones must not fill the pool that the supervisor's file work uses.
        self._lookups = ThreadPoolExecutor(limits.WEB_CALLS_AT_ONCE, "lookup")

    def close(self) -> None:
        self._lookups.shutdown(wait=False, cancel_futures=True)

    async def fetch(self, wanted: str, config: WebConfig, hosts: HostList) -> WebResponse:
        """Fetches a URL that a model chose. The address of every redirect is checked too."""
        url = _parse(wanted)
        async with _time_limit(config.timeout, url):
            for hop in range(limits.REDIRECTS + 1):
                try:
                    if not hosts.lists((url.raw_host or "").removesuffix("."), url.port or 0):
                        raise WebError(f"Refused: {url.raw_host} is not in allow_hosts. The user can add it there.")
                    response = await _get(url, _ACCEPT, *await self._route(url, config.allow_private))
                except WebError as error:
                    raise WebError(f"Redirected to {str(url)[:500]}. {error}" if hop else str(error)) from None
                if response.location is None:
                    return response._replace(redirected=hop > 0)
                url = _parse(response.location, url)
        raise WebError(f"Gave up after {limits.REDIRECTS} redirects, the last to {url}")

    async def query_service(
        self, service: str, query: Mapping[str, str], headers: Mapping[str, str], timeout: float
    ) -> WebResponse:
        """Queries a server that the user named, even a private one. Follows no redirect, which would leak the key."""
        url = _parse(service).with_query(query)
        async with _time_limit(timeout, url):
            return await _get(url, headers, *await self._route(url, True))

    async def _route(self, url: URL, allow_private: bool | Sequence[str]) -> tuple[str | None, list[str]]:
        return await asyncio.get_running_loop().run_in_executor(self._lookups, _route, url, allow_private)


@contextlib.asynccontextmanager
async def _time_limit(seconds: float, url: URL) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise WebError(f"No complete answer from {url.host} within {seconds:g} s.") from None


def _parse(text: str, redirected_from: URL | None = None) -> URL:
    refusal = f"{redirected_from} redirects to a URL that is refused" if redirected_from else "This URL is refused"
    try:
        url = redirected_from.join(URL(text.strip())) if redirected_from else URL(text.strip())
        if url.scheme not in ("http", "https") or not (url.raw_host and url.host):
            raise WebError(f"{refusal}: it must start with http:// or https:// and name a host.")
        if url.raw_user is not None or url.raw_password is not None:
            raise WebError(f"{refusal}: it holds a user name or password.")
        return url.with_host(canonical(url.raw_host)).with_fragment(None)
    except (ValueError, IndexError):  # yarl raises the second for some stray brackets
        raise WebError(f"{refusal}: its host or port is malformed.") from None


def _route(url: URL, allow_private: bool | Sequence[str]) -> tuple[str | None, list[str]]:
    """The proxy to go through, or else the addresses to connect to. Blocks."""
    host = url.raw_host or ""
    proxy = proxy_for(str(url.origin()))
    if proxy and allows_host(host, allow_private):
        return proxy, []
    try:
        found = [str(info[4][0]) for info in socket.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)]
    except (OSError, ValueError) as error:
        raise WebError(f"Cannot find the host {host}: {error}") from None
    refused = [address for address in found if not may_connect(host, address, allow_private)]
    # A proxy makes its own choice among them.
    if refused and (proxy or len(refused) == len(found)):
        subject = host if host == refused[0] else f"{host} leads to {refused[0]}, which"
        raise WebError(
            f"Refused: {subject} is not a public address. "
            "The user can list it in allow_private, under [web] in Roost's config.toml."
        )
    return proxy, [address for address in found if address not in refused]


class _PinnedResolver(AbstractResolver):
    """Answers with the addresses that were checked, since a second lookup could give others."""

    def __init__(self, addresses: list[str]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_UNSPEC) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


async def _get(url: URL, headers: Mapping[str, str], proxy: str | None, addresses: list[str]) -> WebResponse:
    session = aiohttp.ClientSession(
        connector=Connector(resolver=None if proxy else _PinnedResolver(addresses), use_dns_cache=False),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"roost/{__version__}", "Accept-Encoding": "gzip, deflate"},
        max_field_size=64 * 1024,  # some sites send a security policy of more than the default
    )
    try:
        async with session, session.get(url, headers=headers, proxy=proxy, allow_redirects=False) as response:
            return await _read(url, response)
    except aiohttp.ClientSSLError as error:
        raise WebError(f"No secure connection to {url.host}: {error}") from None
    # The text of the next three may hold the proxy's password.
    except aiohttp.ClientHttpProxyError as error:
        raise WebError(f"The proxy answered HTTP {error.status} for {url.host}.") from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, ValueError):
        raise WebError(f"Cannot reach {url.host}: its URL or the proxy's is malformed.") from None
    except aiohttp.ClientResponseError:
        raise WebError(f"{url.host} did not answer in valid HTTP.") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise WebError(f"The request to {url.host} failed: {error}") from None


async def _read(url: URL, response: aiohttp.ClientResponse) -> WebResponse:
    if response.status in _REDIRECT_STATUSES and "Location" in response.headers:
        return WebResponse(str(url), response.status, location=response.headers["Location"])
    body = bytearray()
    while len(body) <= limits.DOWNLOAD_BYTES and (chunk := await response.content.read(64 * 1024)):
        body += chunk
    media_type = response.content_type if "Content-Type" in response.headers else ""
    cut = len(body) > limits.DOWNLOAD_BYTES
    del body[limits.DOWNLOAD_BYTES :]
    return WebResponse(str(url), response.status, media_type, response.charset, bytes(body), cut)
