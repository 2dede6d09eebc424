"""Who is calling, and whether they may."""

from collections.abc import Collection

from aiohttp import web

from roost.api.routing import Route
from roost.core.errors import RoostError
from roost.core.network import check_host_and_origin
from roost.core.views import Token
from roost.supervisor.tokens import OWNER, Tokens

_NOBODY = Token(None, "none", None)


def admit(request: web.Request, route: Route, tokens: Tokens, hosts: Collection[str] | None) -> Token:
    """`hosts` are the names of the TCP listener that the request came to, and None for the home's socket."""
    if hosts is not None:
        check_host_and_origin(request.headers.get("Host"), request.headers.get("Origin"), hosts)
    if route.public:
        return _NOBODY
    if hosts is None and "Authorization" not in request.headers:
        return OWNER
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        fix = "set ROOST_TOKEN, or send `Authorization: Bearer TOKEN`. `roost token add` on the server makes one"
        raise RoostError("unauthorized", f"this needs a token; {fix}")
    caller = tokens.identify(secret.strip())
    if caller.scope not in route.scopes:
        raise refusal(caller, f"{route.method} {route.path}", " or ".join(route.scopes))
    return caller


def refusal(caller: Token, what: str, needed: str = "full") -> RoostError:
    return RoostError(
        "forbidden", f"the token {caller.name!r} has the scope {caller.scope}; {what} needs one with {needed}"
    )
