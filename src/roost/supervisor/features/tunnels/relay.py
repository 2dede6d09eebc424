"""Carries a program's request to its provider, and the reply's bytes back through a meter."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

import aiohttp
from aiohttp import web

from roost.core import limits
from roost.core.environ import KEY_MASK
from roost.core.headers import SHORTEST_KEY
from roost.core.text import one_line
from roost.credentials.keys import Key
from roost.providers.failure import ModelError, from_response
from roost.providers.passthrough import headers
from roost.providers.passthrough.meter import Meter, model_in
from roost.providers.passthrough.paths import Target, url_for
from roost.providers.transport import LINGER_S, Attempt, ModelTransport, read_error_body
from roost.supervisor.specs.key_routes import Upstream

_GATHER_S = 0.025
_QUICK_S, _QUICK_PIECES = _GATHER_S / 2, 5  # so many in a row, each so soon after the last, make a stream a fast one
_TOO_LONG = f"the reply is over the limit of {limits.in_units(limits.MODEL_REPLY_BYTES)}"


class Incoming(NamedTuple):
    """A program's request, once its token and its route have been checked."""

    http: web.BaseRequest
    tunnel: int
    provider: str
    path: str  # below the provider's base URL
    query: str
    target: Target
    key_header: str  # the one that held its token
    body: bytes


class Relay:
    """Makes the attempts at one request. It keeps back a reply's end, so that the cost can be committed first."""

    def __init__(
        self, incoming: Incoming, transport: ModelTransport, mask: Callable[[str], str], on_model: Callable[[str], None]
    ) -> None:
        """`on_model` is called with the model that a reply names."""
        self.response: web.StreamResponse | None = None  # to the last attempt, if the server gave one
        self._incoming = incoming
        self._transport = transport
        self._mask = mask
        self._on_model = on_model
        self._is_named = False
        self._end: bytes | None = None  # of a stream; None if it broke off

    async def send(self, upstream: Upstream, body: bytes, attempt: Attempt[Meter], *, streams: bool) -> bool:
        """Returns whether the reply came whole. Raises ModelError, but only while the program has had none of it."""
        for key in upstream.keys:
            self.response = None
            try:
                await self._send_with(key, upstream, body, attempt, streams=streams)
                return attempt.reader.is_whole
            except ModelError as failure:
                if self.response is not None and self.response.prepared:
                    return attempt.reader.is_whole
                if failure.kind != "login" or key is upstream.keys[-1]:
                    failure.message = one_line(self._mask(failure.message), 500)
                    raise
        raise AssertionError("an upstream has a key")

    async def finish(self) -> web.StreamResponse:
        """Passes on the end of the reply, or cuts the connection as the server did."""
        assert self.response is not None
        if self._end is None and (transport := self._incoming.http.transport):
            transport.close()
        elif self._end and self.response.prepared:
            with contextlib.suppress(ConnectionError):
                await self.response.write_eof(self._end)
        return self.response

    async def _send_with(
        self, key: Key, upstream: Upstream, body: bytes, attempt: Attempt[Meter], *, streams: bool
    ) -> None:
        incoming, meter = self._incoming, attempt.reader
        url = url_for(upstream.endpoint, incoming.path) + (incoming.query and f"?{incoming.query}")
        sent = headers.for_server(incoming.http.headers.items(), incoming.key_header, key, upstream.endpoint)
        try:
            async with (
                asyncio.timeout(limits.MODEL_SILENCE_S) as silence,
                self._transport.send(incoming.http.method, url, sent, body, attempt) as reply,
            ):
                passed = headers.for_program(reply.headers.items(), key)
                if reply.status != 200:
                    error = await read_error_body(reply)
                    masked = self._mask(error.decode(errors="replace")).encode()
                    self.response = web.Response(status=reply.status, body=masked, headers=passed)
                    raise from_response(reply.status, reply.headers, error)
                if reply.content_type == "text/event-stream" or (streams and reply.content_type != "application/json"):
                    await self._stream(reply, passed, meter, silence, key)
                else:
                    meter.feed_whole(whole := await _read_whole(reply))
                    self._name_the_model(whole)
                    self.response, self._end = web.Response(body=_without(key, whole), headers=passed), b""
        except TimeoutError:
            raise ModelError("broken_reply", f"the reply made no progress for {limits.MODEL_SILENCE_S} s") from None
        if meter.failure and not (meter.written or meter.usage()):
            attempt.sent_at = None  # some servers send a refusal as the first event of a stream

    async def _stream(
        self, reply: aiohttp.ClientResponse, passed: headers.Pairs, meter: Meter, silence: asyncio.Timeout, key: Key
    ) -> None:
        pieces, size, renewed, now = _Pieces(reply), 0, 0.0, asyncio.get_running_loop().time
        while True:
            chunk = await pieces.next()
            if (size := size + len(chunk)) > limits.MODEL_REPLY_BYTES:
                raise ModelError("fatal", _TOO_LONG)
            written = meter.written
            meter.feed(chunk)
            self._name_the_model(chunk)
            chunk = _without(key, chunk)
            if self.response is None:
                self.response = web.StreamResponse(headers=passed)
                self.response.force_close()
                await self.response.prepare(self._incoming.http)
            if meter.is_over or not chunk:
                break
            await self.response.write(chunk)
            if meter.written > written and now() > renewed + 1:  # a keep-alive is no progress, and a timer is costly
                silence.reschedule((renewed := now()) + limits.MODEL_SILENCE_S)
        self._end = chunk
        if not reply.content.at_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(LINGER_S):
                    self._end += await reply.content.readany()

    def _name_the_model(self, start: bytes) -> None:
        if not self._is_named and (model := model_in(start)):
            self._is_named = True
            self._on_model(model)


class _Pieces:
    """Reads a stream. It lets a fast one gather in the socket, since waking up costs far more than a piece does."""

    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply
        self._quick = 0

    async def next(self) -> bytes:
        connection, now = self._reply.connection, asyncio.get_running_loop().time
        if ready := self._reply.content.read_nowait():
            return ready
        if self._quick >= _QUICK_PIECES and connection and (transport := connection.transport):
            transport.pause_reading()
            try:
                await asyncio.sleep(_GATHER_S)
            finally:
                if not transport.is_closing():
                    transport.resume_reading()
        began = now()
        piece = await self._reply.content.readany()
        is_quick = now() - began < _QUICK_S and (self._quick < _QUICK_PIECES or piece.count(b"data:") > 1)
        self._quick = self._quick + 1 if is_quick else 0
        return piece


def _without(key: Key, data: bytes) -> bytes:
    """A server may quote the key in an error, even with the status 200."""
    return data.replace(key.secret.encode(), KEY_MASK.encode()) if len(key.secret) >= SHORTEST_KEY else data


async def _read_whole(reply: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for piece in reply.content.iter_any():
        body += piece
        if len(body) > limits.MODEL_REPLY_BYTES:
            raise ModelError("fatal", _TOO_LONG)
    return bytes(body)
