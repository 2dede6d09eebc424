"""Routes for OAuth logins to remote MCP servers."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, SecretsPassword, route
from roost.core.mcp_logins import McpLogin, StartedMcpLogin
from roost.supervisor.app import Supervisor


class RemoteServer(Struct, kw_only=True):
    """A server in an MCP config."""

    server: Annotated[str, Meta(description="Its name in the config.", examples=["docs"])]
    agent: Annotated[str | None, Meta(description="Whose server it is. Default: one in the home's mcp.json.")] = None
    password: SecretsPassword = None
    environ: Environ = None


class NewMcpLogin(RemoteServer, kw_only=True):
    """A server to log in to."""

    port: Annotated[int, Meta(ge=1, le=65535, description="On loopback, for the redirect, if the config has none.")]


@route("POST", "/api/mcp-logins/start")
async def start_mcp_login(supervisor: Supervisor, body: NewMcpLogin) -> StartedMcpLogin:
    """Start a login to a remote MCP server, and give the link that a person has to open."""
    return await supervisor.mcp_logins.start(body.server, body.agent, body.port, body.password, body.environ)


class Redirect(Struct):
    """The end of a login in the browser."""

    redirected_to: Annotated[str, Meta(description="The whole address that the browser was sent to.")]


@route("POST", "/api/mcp-logins/finish")
async def finish_mcp_login(supervisor: Supervisor, body: Redirect) -> McpLogin:
    """Finish a login, and store it as a secret."""
    return await supervisor.mcp_logins.finish(body.redirected_to)


@route("DELETE", "/api/mcp-logins")
async def remove_mcp_login(supervisor: Supervisor, body: RemoteServer) -> McpLogin:
    """Delete the login to a server, and ask the server to revoke it."""
    return await supervisor.mcp_logins.log_out(body.server, body.agent, body.password, body.environ)
