"""Routes for the API's tokens."""

from msgspec import Struct

from roost.api.http.routing import Name, route
from roost.core.views import NewToken, Token
from roost.supervisor.app import Supervisor
from roost.supervisor.features.tokens import Scope


@route("GET", "/api/token", scopes=("read", "send", "mcp"))
async def whoami(supervisor: Supervisor, caller: Token) -> Token:
    """The name and scope of the token in use. Without one, on the socket, the name is null."""
    return caller


@route("GET", "/api/tokens", scopes=())
async def list_tokens(supervisor: Supervisor) -> list[Token]:
    """List the tokens, oldest first, without their secrets."""
    return supervisor.tokens.listing()


class TokenOrder(Struct):
    """The name and scope of a new token."""

    name: Name
    scope: Scope


@route("POST", "/api/tokens", 201)
async def add_token(supervisor: Supervisor, body: TokenOrder) -> NewToken:
    """Make a token. Only this answer holds its secret."""
    return await supervisor.tokens.add(body.name, body.scope)


@route("DELETE", "/api/tokens/{name}")
async def remove_token(supervisor: Supervisor, name: str) -> Token:
    """Revoke a token, and end its open streams, waits and terminals."""
    return await supervisor.tokens.revoke(name)
