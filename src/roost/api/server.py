"""Serves the routes with aiohttp."""

import asyncio
import contextlib
import logging
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from roost.api.routes.shapes import EventPages
from roost.api.routing import ROUTES, Route, StateReport, parse_body
from roost.api.websocket import serve_viewer
from roost.core import limits
from roost.core.errors import HTTP_STATUS, Code, RoostError
from roost.core.parsing import json_object, parse
from roost.core.views import INSTANCE_HEADER
from roost.supervisor.hosting.terminals import Viewer
from roost.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)


class Server:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._changes: set[asyncio.Task[Any]] = set()
        self._readers: set[asyncio.Task[Any]] = set()
        app = web.Application(client_max_size=limits.HTTP_BODY_BYTES, middlewares=[_errors_as_json])
        for route in ROUTES:
            app.router.add_route(route.method, route.path, partial(self._handle, route))
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=2)

    async def start(self) -> None:
        await self._runner.setup()
        await web.UnixSite(self._runner, self._supervisor.home.socket, backlog=1024).start()

    async def close(self) -> None:
        """Changes that were accepted are finished. Waiting clients are cut off, and find the next supervisor."""
        for site in self._runner.sites:
            await site.stop()
        for reader in self._readers:
            reader.cancel()
        await asyncio.gather(*self._changes, return_exceptions=True)
        await self._runner.cleanup()

    async def _handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        # A client names the supervisor that it gave its keys to. A new one must get them before it does anything.
        if request.headers.get(INSTANCE_HEADER, self._supervisor.instance) != self._supervisor.instance:
            raise RoostError("new_supervisor", "the supervisor has been replaced; offer it your keys and try again")
        arguments = await _arguments(route, request)
        if self._supervisor.exit.done():
            raise RoostError("new_supervisor", "the supervisor is shutting down; try again")
        work = route.handler(self._supervisor, **arguments)
        if route.method != "GET" and not route.waits:
            # A client that hangs up must not leave a change committed but not acted on.
            return _json(await asyncio.shield(_tracked(asyncio.ensure_future(work), self._changes)), route.status)
        _tracked(asyncio.current_task(), self._readers)
        answer = await work
        if route.handler.__annotations__["return"] == EventPages:
            return await _stream(request, answer)
        if isinstance(answer, Viewer):
            return await serve_viewer(request, answer)
        return _json(answer, route.status)


def _tracked(task: Any, tasks: set[asyncio.Task[Any]]) -> Any:
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


async def _arguments(route: Route, request: web.Request) -> dict[str, Any]:
    arguments: dict[str, Any] = dict(request.match_info)
    query = dict(request.query)
    if not all(value.isprintable() for value in (*arguments.values(), *query, *query.values())):
        raise RoostError("invalid_input", "the path or query holds characters that no name or id has")
    if route.query:
        if "after" in route.query.__struct_fields__ and request.headers.get("Last-Event-ID", "").isdecimal():
            query["after"] = request.headers["Last-Event-ID"]
        arguments["query"] = parse(query, route.query, strict=False)
    if route.body:
        if (request.content_length or 0) > limits.HTTP_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(limits.HTTP_BODY_BYTES, request.content_length or 0)
        try:
            fields = json_object(await request.read() or b"{}")
        except ValueError as error:
            code: Code = "invalid_payload" if route.body is StateReport else "invalid_input"
            raise RoostError(code, f"the body must be a JSON object ({error})") from None
        arguments["body"] = parse_body(fields, route.body)
    return arguments


async def _stream(request: web.Request, pages: EventPages) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
    await response.prepare(request)
    try:
        async with contextlib.aclosing(pages):
            async for page in pages:
                await response.write(
                    b"".join((b"id: %d\n" % e.seq if e.seq else b"") + b"data: " + e.to_json() + b"\n\n" for e in page)
                )
    except RoostError as error:
        await response.write(b"event: error\ndata: " + msgspec.json.encode(error.to_json()) + b"\n\n")
    except ConnectionError:
        pass
    return response


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RoostError as error:
        return _json(error.to_json(), HTTP_STATUS[error.code])
    except web.HTTPRequestEntityTooLarge:
        limit = limits.HTTP_BODY_BYTES // limits.MIB
        return _json(RoostError("too_large", f"the body is over the limit of {limit} MiB; send less").to_json(), 413)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        missing = RoostError(
            "not_found", f"there is no route {request.method} {request.raw_path[:200]!r}; see /api/openapi.json"
        )
        return _json(missing.to_json(), error.status)
    except Exception as error:
        log.exception("%s %r failed", request.method, request.raw_path)
        return _json(RoostError("internal", f"a bug in Roost ({type(error).__name__}); see roost.log").to_json(), 500)


def _json(value: object, status: int) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
