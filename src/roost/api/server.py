"""Serves the routes with aiohttp."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from roost.api import routes  # noqa: F401 (they register themselves)
from roost.api.http.access import PAGE_KEY, Cookie, authorize
from roost.api.http.paging import PageQuery, serve_listing
from roost.api.http.routing import KEY_HEADER, ROUTES, Route, StateReport, Text, parse_body
from roost.api.http.streams import serve_stream, serve_viewer
from roost.core import limits
from roost.core.errors import HTTP_STATUS, Code, RoostError
from roost.core.parsing import json_object, parse
from roost.core.views import INSTANCE_HEADER
from roost.supervisor.app import Supervisor
from roost.supervisor.features.tokens import is_browser
from roost.supervisor.hosted.terminals import Viewer
from roost.supervisor.hosted.watching import ScreenWatcher

if TYPE_CHECKING:
    from roost.api.dashboard import Loopback
    from roost.api.http.listener import TcpListener

_READERS = web.AppKey("readers", set[asyncio.Task[Any]])  # the requests of one listener that change nothing

log = logging.getLogger(__name__)


class Server:
    """Serves the API on the home's socket, and on any TCP listeners."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._changes: set[asyncio.Task[Any]] = set()
        self._runners: list[web.AppRunner] = []

    async def start(self) -> None:
        await web.UnixSite(await self._runner(None), self._supervisor.home.socket, backlog=1024).start()

    async def listen(self, listener: "TcpListener") -> None:
        """Serve on TCP too."""
        await self._serve(listener)
        self._supervisor.url = listener.url

    async def reopen_web(self) -> None:
        await self._loopback.reopen()

    async def open_web(self, port: int | None) -> None:
        await self._loopback.open(port)

    async def close_web(self) -> None:
        await self._loopback.close()

    def openapi_document(self) -> dict[str, Any]:
        from roost.api.openapi import document

        return document()

    async def close(self) -> None:
        """Stop serving. Accepted changes are finished; waiting clients are cut off, and find the next supervisor."""
        for runner in list(self._runners):
            await _stop_listening(runner)
        await asyncio.gather(*self._changes, return_exceptions=True)
        await asyncio.gather(*(runner.cleanup() for runner in self._runners))

    @cached_property
    def _loopback(self) -> "Loopback":
        from roost.api.dashboard import Loopback

        return Loopback(self._supervisor, self._serve, self._stop_serving)

    async def _serve(self, listener: "TcpListener") -> web.AppRunner:
        runner = await self._runner(listener.hosts)
        await web.SockSite(runner, listener.port, ssl_context=listener.tls, backlog=1024).start()
        return runner

    async def _stop_serving(self, runner: web.AppRunner) -> None:
        self._runners.remove(runner)
        await _stop_listening(runner)
        _tracked(asyncio.create_task(runner.cleanup()), self._changes)  # it may wait for the request that asks for it

    async def _runner(self, hosts: Collection[str] | None) -> web.AppRunner:
        app = web.Application(client_max_size=limits.HTTP_BODY_BYTES, middlewares=[_errors_as_json])
        app[_READERS] = set()
        for route in ROUTES:
            app.router.add_route(route.method, route.path, partial(self._handle, route, hosts))
        if hosts is not None:
            from roost.api.dashboard import serve_page

            for path in ("/", "/web/{file:.+}"):
                app.router.add_get(path, partial(serve_page, hosts))
        runner = web.AppRunner(
            app, access_log=None, logger=log, handler_cancellation=True, shutdown_timeout=2, auto_decompress=False
        )
        await runner.setup()
        self._runners.append(runner)
        return runner

    async def _handle(self, route: Route, hosts: Collection[str] | None, request: web.Request) -> web.StreamResponse:
        tokens, cookie = self._supervisor.tokens, Cookie(self._supervisor.home.path)
        authorize(request, route, tokens, cookie, hosts)  # before a byte of the body is kept
        # A client names the supervisor that it gave its keys to. A new one must get them before it does anything.
        if request.headers.get(INSTANCE_HEADER, self._supervisor.instance) != self._supervisor.instance:
            raise RoostError("new_supervisor", "the supervisor has been replaced; offer it your keys and try again")
        arguments = await _arguments(route, request)
        caller = authorize(request, route, tokens, cookie, hosts)  # it may have been revoked meanwhile
        arguments.update(caller=caller, cookie=cookie, server=self)
        if self._supervisor.exit.done():
            raise RoostError("new_supervisor", "the supervisor is shutting down; try again")
        if is_browser(caller) and getattr(arguments.get("body"), "environ", ...) is None:
            arguments["body"] = msgspec.structs.replace(arguments["body"], environ=self._supervisor.browsers.environ)
        taken = {name: value for name, value in arguments.items() if route.takes(name)}
        work = route.handler(self._supervisor, **taken)
        if route.method != "GET" and not route.waits:
            # A client that hangs up must not leave a change committed but not acted on.
            response = _json(await asyncio.shield(_tracked(asyncio.ensure_future(work), self._changes)), route.status)
            cookie.set_on(response, request)
            return response
        with tokens.in_use(caller, _tracked(asyncio.current_task(), request.app[_READERS]).cancel):
            result = await work
            if route.is_stream:
                return await serve_stream(request, result)
            if isinstance(result, Viewer | ScreenWatcher):
                return await serve_viewer(request, result)
            if route.is_listing:
                return await serve_listing(request, arguments["page"], result)
        if isinstance(result, Text):
            return web.Response(body=result.text.encode(), headers={"Content-Type": result.content_type})
        return _json(result, route.status)


async def _stop_listening(runner: web.AppRunner) -> None:
    for site in list(runner.sites):
        await site.stop()
    for reader in runner.app[_READERS]:
        reader.cancel()


def _tracked(task: Any, tasks: set[asyncio.Task[Any]]) -> Any:
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


async def _arguments(route: Route, request: web.Request) -> dict[str, Any]:
    arguments: dict[str, Any] = dict(request.match_info)
    query: dict[str, Any] = {name: value for name, value in request.query.items() if name != PAGE_KEY}
    if not all(value.isprintable() for value in (*arguments.values(), *query, *request.query.values())):
        raise RoostError("invalid_input", "the path or query holds characters that no name or id has")
    if route.is_listing:
        paging = {name: query.pop(name) for name in PageQuery.__struct_fields__ if name in query}
        arguments["page"] = parse(paging, PageQuery, strict=False)
    if route.query:
        if "after" in route.query.__struct_fields__ and request.headers.get("Last-Event-ID", "").isdecimal():
            query["after"] = request.headers["Last-Event-ID"]
        query |= {name: request.query.getall(name) for name in route.repeated_parameters if name in query}
        arguments["query"] = parse(query, route.query, strict=False)
    if route.body:
        fields = await _fields(route, request)
        if route.takes_key and KEY_HEADER in request.headers:
            key = request.headers[KEY_HEADER].strip('"')  # the standard quotes it, and few senders do
            if fields.get("key") not in (None, key):
                raise RoostError("invalid_input", f"`key` and the {KEY_HEADER} header differ; give only one")
            fields["key"] = key
        arguments["body"] = parse_body(fields, route.body)
    return arguments


async def _fields(route: Route, request: web.Request) -> dict[str, Any]:
    limit = limits.PUBLIC_BODY_BYTES if route.public else limits.HTTP_BODY_BYTES
    limits.check_size("the body", request.content_length or 0, limit, "send less")
    try:
        body = await (request.clone(client_max_size=limit) if route.public else request).read()
        limits.check_marks(body)
        return json_object(body or b"{}")
    except web.HTTPRequestEntityTooLarge:
        limits.check_size("the body", limit + 1, limit, "send less")
        raise
    except (ValueError, web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        code: Code = "invalid_payload" if route.body is StateReport else "invalid_input"
        raise RoostError(code, f"the body must be a JSON object ({error})") from None


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RoostError as error:
        challenge = {"WWW-Authenticate": "Bearer"} if error.code == "unauthorized" else None
        return _json(error.to_json(), HTTP_STATUS[error.code], challenge)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        problem = f"there is no route {request.method} {request.raw_path[:200]!r}; see /api/openapi.json"
        allowed = {"Allow": error.headers["Allow"]} if error.status == 405 else None
        return _json(RoostError("not_found", problem).to_json(), error.status, allowed)
    except Exception as error:
        log.exception("%s %r failed", request.method, request.raw_path)
        return _json(RoostError("internal", f"a bug in Roost ({type(error).__name__}); see roost.log").to_json(), 500)


def _json(value: object, status: int, headers: Mapping[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Filter out aiohttp's records of malformed requests, which could fill the log or put a token in it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


log.addFilter(_is_our_fault)
