"""Chooses between a local and a remote connection. Only the chosen one is imported."""

import os
from collections.abc import Mapping

from roost.client.connection import Connection
from roost.client.transport import Transport
from roost.home.layout import Home


def connect(
    home: str | os.PathLike[str] | None,
    environ: Mapping[str, str],
    url: str | None,
    token: str | None,
    transport: Transport,
) -> Connection:
    """Arguments beat variables, and ROOST_TOKEN goes to no other place than the one that it came with."""
    usual_url, usual_home = environ.get("ROOST_URL") or None, Home.of(environ)
    if url := url or (None if home else usual_url):
        from roost.client.remote import RemoteConnection

        if token is None and usual_url in (url, None):
            token = environ.get("ROOST_TOKEN") or None
        return RemoteConnection(url, token, environ.get("ROOST_CA_FILE"), transport)
    from roost.client.local import LocalConnection

    chosen = Home(home) if home else usual_home
    if token is None and not usual_url and chosen.path == usual_home.path:
        token = environ.get("ROOST_TOKEN") or None
    return LocalConnection(chosen, environ, token, transport)
