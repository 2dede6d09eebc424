"""The dashboard's port, and signing in to it."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.access import Cookie
from roost.api.http.routing import Environ, ServerControl, route
from roost.core.errors import RoostError
from roost.core.views import SignInCode, Status, Token
from roost.supervisor.app import Supervisor
from roost.supervisor.features.tokens import is_browser


class Opening(Struct):
    """The port to serve the dashboard on."""

    port: Annotated[int, Meta(ge=0, le=65535, description="0 takes any that is free.")] | None = None
    environ: Environ = None


@route("POST", "/api/web")
async def open_web(supervisor: Supervisor, body: Opening, server: ServerControl) -> Status:
    """Serve the dashboard and the API on loopback, at `web_url`. Agents that are made there get `environ`."""
    await server.open_web(body.port)
    supervisor.browsers.environ = body.environ
    return supervisor.status()


@route("DELETE", "/api/web")
async def close_web(supervisor: Supervisor, server: ServerControl) -> Status:
    """Close that port, and sign every browser out."""
    await server.close_web()
    await supervisor.browsers.sign_all_out()
    return supervisor.status()


@route("POST", "/api/sign-in-codes", 201)
async def add_sign_in_code(supervisor: Supervisor) -> SignInCode:
    """Make a code that signs one browser in, at `/#/sign-in/CODE` on any TCP listener."""
    return supervisor.browsers.new_code()


class Invitation(Struct):
    """A sign-in code."""

    code: str


class SignedIn(Struct):
    """The half of a browser's token that is not in the cookie."""

    page_key: Annotated[str, Meta(description="To send with the cookie, as Roost-Page-Key or in a WebSocket's query.")]


@route("POST", "/api/sign-in", public=True)
async def sign_in(supervisor: Supervisor, body: Invitation, caller: Token, cookie: Cookie) -> SignedIn:
    """Exchange a code for a cookie and a page key, which together are a token with the scope full."""
    cookie.value, page_key = await supervisor.browsers.sign_in(body.code, caller)
    return SignedIn(page_key)


@route("POST", "/api/sign-out")
async def sign_out(supervisor: Supervisor, caller: Token, cookie: Cookie) -> Token:
    """Revoke the calling browser's token."""
    if not is_browser(caller):
        raise RoostError("invalid_input", "only a browser can sign out; `roost token rm` revokes any other token")
    cookie.value = ""
    return await supervisor.tokens.revoke(str(caller.name))
