"""Describes OAuth logins to remote MCP servers, and names the secrets that hold them."""

import re
from typing import Literal

from msgspec import Struct

_SECRET_NAME = re.compile(r"MCP_LOGIN_\w*_[0-9a-f]{12}", re.ASCII)


class OAuthSettings(Struct, frozen=True):
    """What an MCP config says about logging in to a server. With no client id, Roost registers itself."""

    client_id: str = ""
    client_secret: str = ""
    scopes: tuple[str, ...] = ()  # if there are none, those that the server suggests
    redirect_uri: str = ""


class StartedMcpLogin(Struct, frozen=True, kw_only=True):
    """A login that waits for a person to open `url`. Their browser is then sent to `redirect_uri`."""

    url: str
    redirect_uri: str
    expires_in: float  # seconds


class McpLogin(Struct, frozen=True, kw_only=True):
    """A login that has been stored or removed. Its tokens are never shown."""

    server: str
    secret: str  # the name of the stored secret that holds it
    state: Literal["ready", "removed"]
    scopes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def secret_name(url: str) -> str:
    """Names the secret that holds the login for exactly this URL. It shows only the host, as a path may be a key."""
    from hashlib import sha256
    from urllib.parse import urlsplit

    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        host = ""
    label = re.sub(r"\W", "_", host[:100], flags=re.ASCII).upper()
    return f"MCP_LOGIN_{label}_{sha256(url.encode()).hexdigest()[:12]}"


def holds_a_login(secret: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(secret))


def login_command(server: str, agent: str | None) -> str:
    import shlex

    options = ["--agent", agent] if agent else []
    words = [*options, "--", server] if server.startswith("-") else [server, *options]
    return shlex.join(["roost", "mcp", "login", *words])
