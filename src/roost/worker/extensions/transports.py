"""The ways to reach an MCP server, in the form that the SDK's client takes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import INTERNAL_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from roost.core import limits
from roost.core.extensions import McpServer
from roost.core.limits import MIB
from roost.system.proxies import proxy_in
from roost.system.tls import trusting
from roost.worker.extensions.outcome import ExtensionError
from roost.worker.program import Program


@contextlib.asynccontextmanager
async def over_pipes(program: Program) -> AsyncIterator[Any]:
    """Connect over a program's pipes. The SDK's own transport would start a process that the worker does not reap."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, said = anyio.create_memory_object_stream[SessionMessage]()

    async def read_messages() -> None:
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while message := await program.receive():
                try:
                    await to_client.send(
                        SessionMessage(jsonrpc_message_adapter.validate_python(message, by_name=False))
                    )
                except ValueError:
                    if "method" not in message and type(message.get("id")) in (int, str):
                        error = ErrorData(code=INTERNAL_ERROR, message="its answer is not valid JSON-RPC")
                        await to_client.send(SessionMessage(JSONRPCError(jsonrpc="2.0", id=message["id"], error=error)))

    async def write_messages() -> None:
        with contextlib.suppress(anyio.ClosedResourceError):
            async for each in said:
                await program.send(each.message.model_dump(mode="json", by_alias=True, exclude_unset=True))

    with to_client, incoming, outgoing, said:
        pumps = [asyncio.create_task(read_messages()), asyncio.create_task(write_messages())]
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            await asyncio.wait(pumps)


@contextlib.asynccontextmanager
async def over_http(
    server: McpServer, token: Callable[[], str], note_status: Callable[[int], None]
) -> AsyncIterator[Any]:
    """Connect over HTTP. `note_status` gets each status, which shows a wrong token but is not in the SDK's errors.

    `token` is asked at each request, so that a session outlasts the access token with which it began.
    """

    def authorize(request: httpx2.Request) -> httpx2.Request:
        if token():
            request.headers["Authorization"] = f"Bearer {token()}"
        return request

    async def watch(response: httpx2.Response) -> None:
        if response.request.method == "POST" or server.sse:
            note_status(response.status_code)
        if "text/event-stream" not in response.headers.get("content-type", ""):  # the SDK bounds each event
            response.stream = _Bounded(response.stream)

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        file, folder = server.env.get("SSL_CERT_FILE"), server.env.get("SSL_CERT_DIR")
        return httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", **server.headers},  # so that the bound below holds
            auth=None if httpx2.URL(server.url).userinfo else authorize,  # a user and password in the URL come first
            timeout=httpx2.Timeout(limits.STARTUP_S, read=None),
            verify=trusting(file=file, folder=folder),
            proxy=proxy_in(server.env, server.url),  # by the agent's variables, as for its commands
            event_hooks={"response": [watch]},
        )

    if server.sse:
        async with sse_client(server.url, httpx_client_factory=client) as streams:
            yield streams
    else:
        async with (
            client() as http,
            streamable_http_client(
                server.url, http_client=http, max_sse_event_size=limits.PROGRAM_LINE_BYTES
            ) as streams,
        ):
            yield streams


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: Any) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > limits.PROGRAM_LINE_BYTES:
                raise ExtensionError(f"its answer is over the limit of {limits.PROGRAM_LINE_BYTES // MIB} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
