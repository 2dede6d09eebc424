"""Chooses between a local and a remote connection. Only the chosen one is imported."""

import os
from collections.abc import Mapping

from roost.client.connection import ApiConnection
from roost.client.transport import Transport
from roost.home.layout import Home


def connect(
    home: str | os.PathLike[str] | None,
    environ: Mapping[str, str],
    url: str | None,
    token: str | None,
    transport: Transport,
) -> ApiConnection:
    """Return the connection to a URL or a home.

    Arguments take precedence over variables, and ROOST_TOKEN is sent only to the URL or home that the same environment
    names.
    """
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
