"""One attempt at one streamed model call."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from functools import lru_cache

import aiohttp
import msgspec
from yarl import URL

from roost import __version__
from roost.core import limits
from roost.providers.aws import Signer
from roost.providers.connector import Connector
from roost.providers.failure import Failure, from_response
from roost.providers.prompt import Prompt
from roost.providers.think import ThinkFilter
from roost.providers.wire import Framing, Reader, Reply

_ERROR_BODY_BYTES = 64 * limits.KIB
_LINGER_S = 0.25
# What picking apart an event of the wrong shape can raise.
_MALFORMED = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Transport:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=Connector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=limits.MODEL_SILENCE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json", "User-Agent": f"roost/{__version__}"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def stream(self, prompt: Prompt, key: str | Signer, on_text: Callable[[int, str], None]) -> tuple[str, Reply]:
        """Raises Failure."""
        if not all(part.isascii() and part.isprintable() for part in ([key] if isinstance(key, str) else key.parts)):
            raise Failure("authentication", "it holds characters that no key has")
        url = prompt.endpoint.base_url + prompt.wire.path
        body = prompt.body()
        # What is signed has to be the URL as aiohttp will spell it.
        headers = prompt.wire.headers(key) if isinstance(key, str) else await key.headers(str(URL(url)), body)
        reader, think = prompt.wire.reader(), ThinkFilter()
        shown = 0

        def take(text: str) -> None:
            nonlocal shown
            if text := think.feed(text):
                on_text(shown, text)
                shown += len(text)

        try:
            # A redirect is not followed, because the key would go with it.
            async with self._session.post(
                url, data=body, headers=headers, proxy=proxy_for(url), allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise from_response(response.status, response.headers, await _start_of(response))
                await _read_events(response, prompt.wire.framing(), reader, take)
            reply = reader.finish()
        except aiohttp.ClientSSLError as error:
            raise Failure("fatal", f"no secure connection to {url}: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Failure("transient", str(error) or "the server went silent") from None
        except _MALFORMED as error:
            raise Failure("transient", f"the server sent a malformed event ({error!r})") from None
        size = len(text := think.text()) + sum(len(call.arguments) for call in reply.calls)
        if size > limits.MODEL_CONTENT_CHARS:
            most = limits.in_units(limits.MODEL_CONTENT_CHARS)
            raise Failure("fatal", f"the reply's text and calls are over the limit of {most}")
        return text, reply


async def _read_events(
    response: aiohttp.ClientResponse, framing: Framing, reader: Reader, take: Callable[[str], None]
) -> None:
    size = 0
    before_events: bytes | None = b""
    # Whether a broken stream had already said everything is for the reader to judge.
    with contextlib.suppress(aiohttp.ClientPayloadError):
        while not reader.done and (chunk := await response.content.readany()):
            if (size := size + len(chunk)) > limits.MODEL_REPLY_BYTES:
                raise Failure("fatal", f"the reply is over the limit of {limits.MODEL_REPLY_BYTES // limits.MIB} MiB")
            if events := framing.feed(chunk):
                before_events = None
                take("".join([reader.feed(data) for data in events if data]))
            elif before_events is not None:
                before_events = (before_events + chunk)[:_ERROR_BODY_BYTES]
    if before_events and before_events.lstrip().startswith((b"{", b"[", b"<")):
        if b'"error"' in before_events:
            raise from_response(response.status, response.headers, before_events)
        raise Failure("fatal", f"{response.url} did not answer with a stream of events; check the base URL")
    if reader.done and not response.content.is_eof():
        # The connection can be used again only if the end of the body, which is on its way, is read.
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_LINGER_S):
                await response.content.readany()


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    with contextlib.suppress(aiohttp.ClientPayloadError):
        while len(body) < _ERROR_BODY_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return body


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """aiohttp's own `trust_env` would look this up in a thread for every request, and send ~/.netrc too."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.parse import urlsplit
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    return getproxies().get(parts.scheme)
