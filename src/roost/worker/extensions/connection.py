"""The client connection to one MCP server, over pipes or HTTP."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import httpx2
import msgspec
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import METHOD_NOT_FOUND, CallToolResult, Implementation, Tool

from roost import __version__
from roost.core import limits
from roost.core.extensions import Bearer, McpServer
from roost.system.clock import awake_timeout
from roost.worker.children import Children
from roost.worker.extensions.outcome import ExtensionError
from roost.worker.extensions.transports import over_http, over_pipes
from roost.worker.program import Program, describe_failure_to_start

T = TypeVar("T")

_CLOSE_TIMEOUT_S = 3.0
_MAY_BE_SSE = (400, 404, 405)  # what a server of the older transport answers to a POST

# What these would write to the worker's log can hold a URL or a header, with its variables filled in.
for _name in ("mcp", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class SessionLost(ExtensionError):
    """The server has forgotten this connection, so it did not run the call."""


class McpConnection:
    """One connection. It runs in a task of its own, as the SDK's client must exit in the task that entered it."""

    def __init__(self, target: McpServer, bearer: Bearer | None, children: Children) -> None:
        self.target = target
        self.bearer = bearer  # replaced as its token is renewed
        self.tools: list[Tool] | None = None
        self._users = 0
        self._retired = False
        self._status = 200
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._lifetime_task = asyncio.create_task(self._run_to_end(children))

    @property
    def usable(self) -> bool:
        return not (self._retired or self._closing.done() or self.gone)

    @property
    def gone(self) -> bool:
        return self._lifetime_task.done()

    @property
    def token(self) -> str:
        return self.bearer.token if self.bearer else ""

    @property
    def unauthorized(self) -> bool:
        return self._status == 401

    async def list_tools(self, timeout: float) -> list[Tool]:
        """Return the server's tools. On failure, close the connection and raise ExtensionError."""
        if self._users and self.tools is not None:
            return self.tools  # a server that does one thing at a time would seem to hang
        with self._in_use():
            try:
                self.tools = await self._ask(_all_tools, timeout)
            except TimeoutError:
                raise ExtensionError(await self._close(_too_slow(timeout))) from None
            except Exception as error:
                raise ExtensionError(await self._close(f"could not list its tools: {self._describe(error)}")) from None
        return self.tools

    async def call(self, tool: str, arguments: dict[str, Any], entry: McpServer) -> CallToolResult:
        with self._in_use():
            try:
                await self._ask(lambda _: asyncio.sleep(0), entry.startup_timeout)
            except TimeoutError:
                raise ExtensionError(
                    f"the call was not made: {await self._close(_too_slow(entry.startup_timeout))}"
                ) from None
            except ExtensionError as failure:
                raise ExtensionError(f"the call was not made: {failure}") from None
            try:
                return await self._ask(lambda client: client.call_tool(tool, arguments), entry.timeout)
            except TimeoutError:
                raise ExtensionError(
                    f"timed out after {entry.timeout:g} s; it was told to stop, but may not have"
                ) from None
            except SessionNotFoundError:
                raise SessionLost(await self._close("has forgotten its session")) from None
            except (ExtensionError, ConnectionClosedError) as error:
                why = await self._close(f"broke off: {self._describe(error)}")
                raise ExtensionError(f"the call may or may not have taken effect: {why}") from None
            except Exception as error:
                raise ExtensionError(self._describe(error)) from None

    async def retire(self) -> None:
        """Close the connection once no call is using it, as another chat's call may be."""
        self._retired = True
        if not self._users:
            await self._close("is no longer wanted")

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._retired and not self._users:
                self._end("is no longer wanted")

    async def _ask(self, question: Callable[[Client], Awaitable[T]], timeout: float) -> T:
        async def ask() -> T:
            return await question(await asyncio.shield(self._client))

        asking = asyncio.create_task(ask())
        try:
            async with awake_timeout(timeout):
                await asyncio.wait([asking, self._lifetime_task], return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                return asking.result()
            raise ExtensionError(self._lifetime_task.result())
        finally:
            asking.cancel()  # the SDK then tells the server
            asking.add_done_callback(lambda done: done.cancelled() or done.exception())

    def _end(self, why: str) -> None:
        if not self._closing.done():
            self._closing.set_result(why)

    async def _close(self, why: str) -> str:
        """Close, and return the first reason given for closing. `why` completes a sentence about the server."""
        self._end(why)
        return await asyncio.shield(self._lifetime_task)

    async def _run_to_end(self, children: Children) -> str:
        target = self.target
        if target.url:
            await self._hold(lambda server: over_http(server, lambda: self.token, partial(self._note_status, server)))
            return f"it {self._closing.result()}"
        try:
            program = Program([target.command, *target.args], target.cwd, target.env, children, "MCP")
        except (OSError, ValueError) as error:
            return describe_failure_to_start(target.command, target.cwd, error)
        await program.connect()
        ended = asyncio.create_task(program.ended())
        ended.add_done_callback(lambda _: self._end("has ended"))
        await self._hold(lambda _: over_pipes(program))
        program.abort(self._closing.result())
        return await ended

    def _note_status(self, server: McpServer, status: int) -> None:
        self._status = status
        if server.sse and status in (401, 403) and self._client.done():  # the SDK would go on waiting for an answer
            self._end(f"broke off: {self._refusal()}")

    async def _hold(self, transport: Callable[[McpServer], Any]) -> None:
        session = asyncio.create_task(self._session(transport))
        await asyncio.wait([self._closing])
        if self._client.done():
            await asyncio.wait([session], timeout=_CLOSE_TIMEOUT_S)
        session.cancel()

    async def _session(self, transport: Callable[[McpServer], Any]) -> None:
        """Try each way to connect. The legacy handshake comes first, as some older servers exit at the newer one."""
        target, may_be_sse = self.target, False
        for mode in ("legacy", "auto"):
            if not (error := await self._attempt(transport(target), mode)):
                return
            why = self._describe(error)
            may_be_sse |= self._status in _MAY_BE_SSE and not target.sse
            if not isinstance(_cause(error), MCPError) or self._status in (401, 403):
                break
        older = msgspec.structs.replace(target, sse=True)
        if may_be_sse and (error := await self._attempt(transport(older), "legacy")):
            why = self._describe(error) if self._status in (401, 403) else why
        self._end(f"could not be reached: {why}")

    async def _attempt(self, transport: Any, mode: str) -> Exception | None:
        """Connect, and hold the connection until it closes. Return the error if another way may be tried."""
        try:
            async with Client(
                transport,
                mode=mode,
                client_info=Implementation(name="roost", version=__version__),
                cache=None,
                validate_tool_results=False,
                middleware=[_repair_schemas],
            ) as client:
                self._client.set_result(client)
                await asyncio.wait([self._closing])
        except Exception as error:
            if self._client.done():
                self._end(f"broke off: {self._describe(error)}")
            return None if self._closing.done() else error
        return None

    def _refusal(self) -> str:
        if self.bearer and self.unauthorized:
            return f"HTTP 401; {self.bearer.if_refused}"
        if self.token:
            return 'HTTP 403; its login does not allow this; add "scopes" under "oauth", and log in again'
        return f"HTTP {self._status}; check the credentials in its headers"

    def _describe(self, error: BaseException) -> str:
        cause = _cause(error)
        if self._status in (401, 403):
            return self._refusal()
        if isinstance(cause, httpx2.ConnectError):
            return f"{cause}; check its URL, and that it is running"
        said = str(cause)[:2000] if isinstance(cause, MCPError | ExtensionError) else type(cause).__name__
        if said == "ValidationError":
            said = "its answer is not valid MCP"
        return f"HTTP {self._status} ({said})" if self._status >= 400 else said


async def _repair_schemas(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Repair sloppy schemas in a list of tools, since the SDK would refuse the whole list over one."""
    answer = await call_next(message)
    if message.method != "tools/list":
        return answer
    for tool in answer.get("tools", ()):
        schema = tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {}
        shapes = {"properties": dict, "required": list}
        sound = {key: value for key, value in schema.items() if isinstance(value, shapes.get(key, object))}
        tool["inputSchema"] = sound | {"type": "object"}
        tool.pop("outputSchema", None)
    return answer


async def _all_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    for _ in range(limits.LISTED_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND and not client.server_capabilities.tools:
                return []
            raise
        tools += page.tools
        if len(tools) > limits.LISTED_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise ExtensionError(f"the list is over the limit of {limits.LISTED_TOOLS} tools or {limits.LISTED_PAGES} pages")


def _too_slow(timeout: float) -> str:
    return f'did not answer within {timeout:g} s; if it is only slow, raise its "startupTimeout"'


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
