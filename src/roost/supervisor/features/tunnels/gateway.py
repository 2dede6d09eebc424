"""The gateway's HTTP side: checks a program's token, route and body, and answers errors as its provider would."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.http import HttpProcessingError

from roost.core import limits
from roost.core.errors import RoostError
from roost.link.tunnel_frames import Connect
from roost.providers.passthrough import headers
from roost.providers.passthrough.paths import QUERY_NAMES, Format, error_body, target_of
from roost.runtimes.handle import Handle
from roost.supervisor.features.tunnels.caller import Caller, CallServices
from roost.supervisor.features.tunnels.model_call import ModelCall, Refused
from roost.supervisor.features.tunnels.relay import Incoming

_STATUSES = {"too_large": 413, "invalid_input": 400, "unknown_model": 400}
_FORMATS: dict[str | None, Format] = {"x-api-key": "anthropic", "x-goog-api-key": "gemini"}

log = logging.getLogger(__name__)
_unheard = logging.Logger(__name__)  # a program could fill the supervisor's log with malformed requests
_unheard.disabled = True


class Gateway:
    """Takes one request on each tunnel."""

    def __init__(self, services: CallServices) -> None:
        self._services = services
        self._callers: dict[Handle, Caller] = {}
        self._answering: set[asyncio.Task[object]] = set()
        services.keyring.changed.connect(self._on_key)
        services.source.reloaded.connect(self._on_config)

    def accept(self, agent_id: str, handle: Handle, connect: Connect) -> asyncio.Protocol:
        if handle not in self._callers:
            self._callers[handle] = Caller(self._services, agent_id, handle)
            handle.when_gone(lambda _: self._callers.pop(handle))
        answer = partial(self._answer, self._callers[handle], connect)
        return web.Server(answer, handler_cancellation=True, access_log=None, logger=_unheard)()

    async def close(self) -> None:
        """Waits until the calls that were cut with their links are counted."""
        for task in self._answering:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._answering, return_exceptions=True)
        for caller in list(self._callers.values()):
            await caller.close()

    def _on_config(self) -> None:
        for caller in self._callers.values():
            caller.forget_routes()

    def _on_key(self) -> None:
        for caller in self._callers.values():
            caller.on_key()

    async def _answer(self, caller: Caller, connect: Connect, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._answering.add(task)
        provider, slash, below = request.rel_url.raw_path[1:].partition("/")
        target = target_of(request.method, slash + below)
        key_header = headers.header_with(connect.token, request.headers, request.query)
        usual: Format = "anthropic" if provider == "anthropic" else _FORMATS.get(key_header, "openai-chat")
        api = (target and target.format) or usual
        response: web.StreamResponse
        try:
            if not key_header:
                raise Refused(401, "that is not this agent's token; send the value of its key's variable")
            if not target:
                raise Refused(404, "the gateway opens only model calls, token counts and lists of models")
            query = urlencode([pair for pair in request.query.items() if pair[0] in QUERY_NAMES])
            async with _body_of(request, caller) as body:
                incoming = Incoming(request, connect.tunnel, provider, slash + below, query, target, key_header, body)
                response = await ModelCall(self._services, caller, incoming).answer()
        except Refused as refused:
            response = _error(api, refused.status, str(refused))
        except RoostError as error:
            response = _error(api, _STATUSES.get(error.code, 503), error.message)
        except Exception as error:
            log.exception("a call of %s crashed", caller.agent_id)
            response = _error(api, 500, f"a bug in Roost ({type(error).__name__}); see the supervisor's log")
        finally:
            self._answering.discard(task)
        response.force_close()
        return response


@contextlib.asynccontextmanager
async def _body_of(request: web.BaseRequest, caller: Caller) -> AsyncIterator[bytes]:
    """Reads the body, which counts towards the caller's share of memory while the block runs."""
    too_large = Refused(413, f"the request is over the limit of {limits.in_units(limits.HTTP_BODY_BYTES)}; send less")
    if (request.content_length or 0) > limits.HTTP_BODY_BYTES:
        raise too_large
    pieces, size = [], 0
    try:
        try:
            async for piece in request.content.iter_any():
                pieces.append(piece)
                size += len(piece)
                caller.bytes_under_way += len(piece)
                if size > limits.HTTP_BODY_BYTES:
                    raise too_large
                if caller.bytes_under_way > limits.GATEWAY_BYTES:
                    most = limits.in_units(limits.GATEWAY_BYTES)
                    raise Refused(429, f"this agent has over {most} of requests under way; send fewer at once")
        except (HttpProcessingError, web.RequestPayloadError, ConnectionError):
            raise Refused(400, "the request's body is cut short, or wrongly encoded") from None
        body, pieces = b"".join(pieces), []
        yield body
    finally:
        caller.bytes_under_way -= size


def _error(api: Format, status: int, message: str) -> web.Response:
    advice = {} if status == 429 or status >= 500 else {"x-should-retry": "false"}
    body = error_body(api, status, f"Roost: {message}")
    return web.Response(status=status, body=body, content_type="application/json", headers=advice)
