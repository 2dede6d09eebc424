"""Sends one request to a model, and reads its streamed reply."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Final, Generic, TypeVar

import aiohttp
import msgspec
from aiohttp.connector import Connection
from yarl import URL

from roost import __version__
from roost.core import limits
from roost.core.failures import Kind
from roost.providers.aws import Signer
from roost.providers.connector import Connector
from roost.providers.failure import ModelError, from_response
from roost.providers.prompt import Prompt
from roost.providers.think import ThinkFilter
from roost.providers.wire import Framing, ModelReply, StreamReader, UsageReader
from roost.system.proxies import proxy_in

R = TypeVar("R", bound=UsageReader, covariant=True)

NO_TLS = "no secure connection"
_ERROR_BODY_BYTES = 64 * limits.KIB
LINGER_S = 0.25  # for the end of a body after its last event, which lets the connection be used again
_EARLY_CLOSE_S = 1.0  # a connection that closes unanswered this soon was stale, or led to no server
# What parsing an event of the wrong shape can raise.
PARSE_ERRORS = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


class Attempt(Generic[R]):
    """The progress of one request, which decides what it may have cost, however it ends."""

    def __init__(self, reader: R) -> None:
        self.reader: Final[R] = reader
        self.was_answered = False  # with any status
        self.sent_at: float | None = None  # None while nothing can have been billed: it is unsent, or was refused


_ATTEMPT = ContextVar[Attempt[UsageReader]]("attempt")


class _TimedConnector(Connector):
    """Records when the current attempt got its connection."""

    async def connect(self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(req, *arguments, **options)
        _ATTEMPT.get().sent_at = time.monotonic()
        return connection


class ModelTransport:
    """The HTTP session that all model calls share."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=_TimedConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json", "User-Agent": f"roost/{__version__}"},
        )

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, attempt: Attempt[UsageReader]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request, and notes in `attempt` whether it may be billed. Raises ModelError if the network fails."""
        _ATTEMPT.set(attempt)
        try:
            # A redirect is not followed, because the key would go with it.
            async with self._session.request(
                method, url, data=body or None, headers=headers, proxy=proxy_for(url), allow_redirects=False
            ) as response:
                attempt.was_answered = True
                if response.status != 200:
                    attempt.sent_at = None
                yield response
        except aiohttp.ClientSSLError as error:
            raise ModelError("network", f"{NO_TLS}: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if not attempt.was_answered and time.monotonic() - (attempt.sent_at or 0) < _EARLY_CLOSE_S:
                attempt.sent_at = None
            kind: Kind = "broken_reply" if attempt.reader.written else "network"
            raise ModelError(kind, str(error) or "it does not answer") from None

    async def stream(
        self,
        prompt: Prompt,
        key: str | Signer,
        extra_headers: dict[str, str],
        attempt: Attempt[StreamReader],
        on_text: Callable[[int, str], None],
    ) -> tuple[str, ModelReply]:
        """Raises ModelError. `extra_headers` has lower-case names, and overrides the wire format's headers."""
        check_sendable(*extra_headers.values(), *([key] if isinstance(key, str) else key.parts))
        url = prompt.endpoint.base_url + prompt.wire.path
        body = prompt.body()
        # What is signed has to be the URL as aiohttp will spell it.
        headers = prompt.wire.headers(key) if isinstance(key, str) else await key.headers(str(URL(url)), body)
        headers = {name: value for name, value in headers.items() if name.lower() not in extra_headers} | extra_headers
        reader, think = attempt.reader, ThinkFilter()
        shown = written = 0

        def on_piece(text: str) -> None:
            nonlocal shown, written
            if reader.written > written:  # keep-alives must not extend the timeout
                written = reader.written
                silence.reschedule(asyncio.get_running_loop().time() + limits.MODEL_SILENCE_S)
            if text := think.feed(text):
                on_text(shown, text)
                shown += len(text)

        try:
            async with (
                asyncio.timeout(limits.MODEL_SILENCE_S) as silence,
                self.send("POST", url, headers, body, attempt) as response,
            ):
                if response.status != 200:
                    raise from_response(response.status, response.headers, await read_error_body(response))
                await _read_events(response, prompt.wire.framing(), attempt, on_piece)
            reply = reader.finish()
        except TimeoutError:
            raise ModelError("broken_reply", f"the reply made no progress for {limits.MODEL_SILENCE_S} s") from None
        except PARSE_ERRORS as error:
            raise ModelError("broken_reply", f"the server sent a malformed event ({error!r})") from None
        text = think.text(is_cut=reply.stop != "end")
        size = len(text) + sum(len(call.arguments) for call in reply.calls)
        if size > limits.MODEL_CONTENT_CHARS:
            limit = limits.in_units(limits.MODEL_CONTENT_CHARS)
            raise ModelError("fatal", f"the reply's text and calls are over the limit of {limit}")
        return text, reply


def check_sendable(*secrets: str) -> None:
    if not all(secret.isascii() and secret.isprintable() for secret in secrets):
        raise ModelError("login", "it holds characters that no key has")


async def _read_events(
    response: aiohttp.ClientResponse, framing: Framing, attempt: Attempt[StreamReader], on_piece: Callable[[str], None]
) -> None:
    reader, size = attempt.reader, 0
    before_events: bytes | None = b""
    # The reader decides whether a stream that broke off was already complete.
    with contextlib.suppress(aiohttp.ClientPayloadError):
        while not reader.done and (chunk := await response.content.readany()):
            size += len(chunk)
            if size > limits.MODEL_REPLY_BYTES:
                raise ModelError(
                    "fatal", f"the reply is over the limit of {limits.MODEL_REPLY_BYTES // limits.MIB} MiB"
                )
            if events := framing.feed(chunk):
                before_events = None
                on_piece("".join([reader.feed(data) for data in events if data]))
            elif before_events is not None:
                before_events = (before_events + chunk)[:_ERROR_BODY_BYTES]
    if before_events and before_events.lstrip().startswith((b"{", b"[", b"<")):
        if b'"error"' in before_events:
            attempt.sent_at = None
            raise from_response(response.status, response.headers, before_events)
        raise ModelError("fatal", f"{response.url} did not answer with a stream of events; check the base URL")
    if reader.done and not response.content.is_eof():
        # The connection can be used again only if the end of the body, which is on its way, is read.
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(LINGER_S):
                await response.content.readany()


async def read_error_body(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    with contextlib.suppress(aiohttp.ClientPayloadError):
        while len(body) < _ERROR_BODY_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return body


@lru_cache(maxsize=256)
def proxy_for(url: str) -> str | None:
    """Replaces aiohttp's `trust_env`, which would use a thread for every request and send ~/.netrc too."""
    return proxy_in(os.environ, url)
