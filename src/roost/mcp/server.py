"""The tools on the official SDK, and served over standard input and output."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp_types import CallToolRequestParams, CallToolResult, ListToolsResult

from roost import __version__
from roost.client.caller import CallersFleet
from roost.core.mcp_tools import McpTool, Reply, called, described
from roost.mcp.tools import TOOLS, perform

Context = ServerRequestContext[Any, Any]


def server_for(carry_out: Callable[[Context, McpTool], Awaitable[Reply]]) -> Server[Any]:
    listing = ListToolsResult.model_validate({"tools": described(TOOLS)})

    async def list_tools(*_: object) -> ListToolsResult:
        return listing

    async def call_tool(context: Context, call: CallToolRequestParams) -> CallToolResult:
        result = await called(TOOLS, call.name, call.arguments or {}, partial(carry_out, context))
        return CallToolResult.model_validate(result)

    return Server("roost", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(fleet: CallersFleet) -> None:
    server = server_for(lambda _, tool: perform(fleet, tool))
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
