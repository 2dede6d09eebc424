"""Reads the OAuth settings in a server's entry, as other clients write them.

They are not part of `McpServer`, which is saved with a turn and sent to a worker, because they may hold a secret.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from roost.config.mcp import folded
from roost.config.mcp_variables import fill_in
from roost.core.mcp_logins import OAuthSettings


class _Settings(msgspec.Struct, rename="camel"):
    client_id: str | int = ""
    client_secret: str = ""
    scopes: tuple[str, ...] | str = ()
    redirect_uri: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0


_FIELDS = {folded(name): name for name in _Settings.__struct_encode_fields__} | {"scope": "scopes"}


def oauth_settings(entry: Mapping[str, Any], variables: Mapping[str, str]) -> OAuthSettings:
    """Returns the settings with their variables filled in. Raises ValueError, which quotes no value."""
    tables = (table for key, table in entry.items() if folded(key) in ("oauth", "auth") and isinstance(table, dict))
    fields = {
        _FIELDS[folded(key)]: value
        for table in tables
        for key, value in table.items()
        if folded(key) in _FIELDS and value not in (None, "")
    }
    try:
        given = msgspec.convert(fields, _Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        field = re.split(r"\W", where)[0]
        raise ValueError(f"oauth: {field}: {problem[0].lower()}{problem[1:]}") from None
    if given.client_secret and not given.client_id:
        raise ValueError('oauth: a "clientSecret" needs its "clientId"')
    scopes = given.scopes if isinstance(given.scopes, str) else " ".join(given.scopes)
    on_port = f"http://localhost:{given.callback_port}/callback" if given.callback_port else ""
    texts = (str(given.client_id), given.client_secret, scopes, given.redirect_uri or on_port)
    client_id, client_secret, scopes, redirect_uri = (fill_in(text, variables).strip() for text in texts)
    if redirect_uri and not re.fullmatch(r"https?://[^\s{}]+", redirect_uri):
        raise ValueError("oauth: redirectUri: write a URL such as http://localhost:7777/callback")
    return OAuthSettings(client_id, client_secret, tuple(scopes.replace(",", " ").split()), redirect_uri)
