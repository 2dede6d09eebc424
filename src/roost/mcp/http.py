"""Serves the MCP tools over streamable HTTP. Each request's token is passed on to the API, which checks its rights."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from roost.client.caller import CallersFleet
from roost.config.api import check_host_and_origin, is_loopback, join_address, split_address
from roost.core import limits
from roost.core.errors import HTTP_STATUS, RoostError
from roost.core.mcp_tools import McpTool, Reply
from roost.mcp.server import Context, perform, server_for
from roost.system.ports import open_port

_TOKENS_HELD = 64


async def serve_http(
    listen: str, hosts: Sequence[str], offered: Sequence[str], announce: Callable[[str, bool], None]
) -> None:
    """Serve until interrupted. `announce` gets the URL, and whether other machines can reach it."""
    host, number = split_address(listen)

    @lru_cache(_TOKENS_HELD)
    def fleet_with(token: str) -> CallersFleet:
        return CallersFleet(token=token).offering(offered)

    def fleet_of(request: Request | None) -> CallersFleet:
        scheme, _, token = (request.headers.get("Authorization", "") if request else "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):  # no token would mean full rights
            fix = "send `Authorization: Bearer TOKEN`; `roost token add NAME --scope mcp` makes one"
            raise RoostError("unauthorized", f"this needs a token; {fix}")
        return fleet_with(token)

    is_local = not os.environ.get("ROOST_URL")
    own = CallersFleet(environ={**os.environ, "ROOST_TOKEN": ""}).offering(offered) if is_local else None

    async def run_tool(context: Context, tool: McpTool) -> Reply:
        """Run a tool. The API takes no directories or variables from the scope mcp, so a local server gives its own."""
        fleet = fleet_of(context.request)
        if own and not tool.reads_only and (await fleet.whoami()).scope == "mcp":
            fleet = own
        return await perform(fleet, tool)

    app = server_for(run_tool).streamable_http_app(
        stateless_http=True,
        json_response=True,
        json_cancel_on_disconnect=True,
        max_request_body_size=limits.MCP_BODY_BYTES,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),  # `_guarded` does this
    )
    with open_port(host, number) as port:
        bound, number = port.getsockname()[:2]
        guarded = _guarded(app, (host, bound, *hosts), fleet_of)
        config = uvicorn.Config(guarded, log_level="error", ws="none", timeout_graceful_shutdown=1, interface="asgi3")
        announce(f"http://{join_address(host, number)}/mcp", not is_loopback(bound))
        await uvicorn.Server(config).serve([port])


def _guarded(app: ASGIApp, hosts: Sequence[str], fleet_of: Callable[[Request], CallersFleet]) -> ASGIApp:
    """Wrap an app so that it refuses a wrong host, origin or token."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] == "http":
            request = Request(scope)
            try:
                check_host_and_origin(request.headers.get("Host"), request.headers.get("Origin"), hosts)
                await fleet_of(request).whoami()  # every time, since it may have been revoked
            except RoostError as error:
                challenge = {"WWW-Authenticate": "Bearer"} if error.code == "unauthorized" else None
                answer = JSONResponse(error.to_json(), HTTP_STATUS.get(error.code, 500), challenge)
        await answer(scope, receive, send)

    return guarded
