"""Runs the team's MCP server on standard input and output: python -m roost.worker.team SOCKET."""

import asyncio
import sys
from typing import Any

import msgspec
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import CallToolRequestParams, CallToolResult, ListToolsResult

from roost import __version__
from roost.core.errors import RoostError
from roost.core.mcp_tools import McpTool, Reply, called, described
from roost.worker.team.command import SERVER_NAME
from roost.worker.team.tools import TOOLS


async def _pass_on(tool: McpTool) -> Reply:
    try:
        reader, writer = await asyncio.open_unix_connection(sys.argv[1])
        try:
            writer.write(msgspec.json.encode({"team": {"tool": tool.name, "arguments": tool}}))
            writer.write_eof()
            reply = msgspec.json.decode(await reader.read(), type=dict[str, Any])
        finally:
            writer.close()
    except (OSError, msgspec.DecodeError):
        raise RoostError("unavailable", "the worker did not answer; list_agents shows what was done") from None
    if isinstance(problem := reply.get("error"), dict):  # as text, it is a child's
        raise RoostError(problem["code"], problem["message"])
    return reply


async def _list_tools(*_: object) -> ListToolsResult:
    return ListToolsResult.model_validate({"tools": described(TOOLS)})


async def _call_tool(_: object, call: CallToolRequestParams) -> CallToolResult:
    return CallToolResult.model_validate(await called(TOOLS, call.name, call.arguments or {}, _pass_on))


async def _serve() -> None:
    server = Server(SERVER_NAME, version=__version__, on_list_tools=_list_tools, on_call_tool=_call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


asyncio.run(_serve())
