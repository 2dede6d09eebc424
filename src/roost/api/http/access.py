"""Authenticates a request, and checks that its token may call the route."""

import contextlib
import os
import zlib
from collections.abc import Collection

from aiohttp import web

from roost.api.http.routing import Route
from roost.config.api import check_host_and_origin
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.views import Token
from roost.supervisor.features.tokens import OWNER, Tokens, is_browser

PAGE_KEY = "page_key"  # in the query, for a WebSocket, which a page cannot give headers
_PAGE_KEY_HEADER = "Roost-Page-Key"
_ANONYMOUS = Token(None, "none", None)


class Cookie:
    """A browser's half of its token. A handler sets `value` to change it."""

    def __init__(self, home: str) -> None:
        self.name = f"roost_{zlib.crc32(os.fsencode(home)):08x}"  # the homes of a machine share a browser's jar
        self.value: str | None = None

    def set_on(self, response: web.Response, request: web.Request) -> None:
        """Set the cookie on a response, if a handler has changed it."""
        if self.value is not None:
            secure = request.secure or request.headers.get("Origin", "").startswith("https:")  # behind a proxy
            age = limits.BROWSER_S if self.value else 0
            response.set_cookie(
                self.name, self.value, max_age=age, path="/api", httponly=True, samesite="Strict", secure=secure
            )


def authorize(
    request: web.Request, route: Route, tokens: Tokens, cookie: Cookie, hosts: Collection[str] | None
) -> Token:
    """Return the request's token, or refuse it.

    `hosts` are the names of the TCP listener that the request came to, and None for the home's socket.
    """
    if hosts is not None:
        check_host_and_origin(request.headers.get("Host"), request.headers.get("Origin"), hosts)
    if (page_key := request.headers.get(_PAGE_KEY_HEADER, request.query.get(PAGE_KEY))) is not None:
        with contextlib.suppress(RoostError):
            if is_browser(browser := tokens.identify(request.cookies.get(cookie.name, "") + page_key)):
                return browser
    if route.public:
        return _ANONYMOUS
    if page_key is not None:
        raise RoostError("unauthorized", "this browser is not signed in; run `roost web`")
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
