"""Chooses the headers that cross the gateway, and puts a key where the program showed its token."""

import re
from collections.abc import Iterable, Mapping
from hmac import compare_digest

from roost.core import headers
from roost.core.models import Endpoint
from roost.credentials.keys import Key
from roost.providers.transport import check_sendable

Pairs = list[tuple[str, str]]

_KEY_HEADERS = ("x-api-key", "authorization", "x-goog-api-key", "api-key")
_OF_ONE_HOP = r"connection|keep-alive|te|trailer|transfer-encoding|upgrade|proxy-.*|content-(length|encoding)"
# Servers take the last of these for another method or path, or leave the usage out.
_KEPT_FROM_THE_SERVER = re.compile(
    rf"{_OF_ONE_HOP}|host|expect|cookie|accept-encoding|{'|'.join(_KEY_HEADERS)}"
    r"|forwarded|x-(forwarded|original|rewrite|envoy)-.*|x-(http-)?method.*|x-goog-fieldmask"
)
_KEPT_FROM_THE_PROGRAM = re.compile(rf"{_OF_ONE_HOP}|set-cookie|alt-svc")


def header_with(token: str, given: Mapping[str, str], query: Mapping[str, str]) -> str | None:
    """Returns the name of the header that holds the token. Google also takes a key in the query."""
    shown = [(name, given.get(name, "").split(" ")[-1]) for name in _KEY_HEADERS]
    shown.append(("x-goog-api-key", query.get("key", "")))
    return next((name for name, value in shown if token and value.isascii() and compare_digest(value, token)), None)


def for_server(given: Iterable[tuple[str, str]], key_header: str, key: Key, endpoint: Endpoint) -> dict[str, str]:
    """Returns the program's headers with the key and the provider's own. Raises ModelError if a key is malformed."""
    sent: dict[str, str] = {}
    for name, value in ((name.lower(), value) for name, value in given):
        if not _KEPT_FROM_THE_SERVER.fullmatch(name.replace("_", "-")) and value.isprintable():
            sent[name] = f"{sent[name]},{value}" if name in sent else value
    if endpoint.api == "anthropic":  # a CLI is given every key as a bearer token, so that it asks nobody about it
        key_header = "authorization" if key.variable == endpoint.token_env else "x-api-key"
    own = {name: headers.filled(template, key.in_headers) for name, template in endpoint.headers}
    check_sendable(key.secret, *own.values())
    return sent | {key_header: f"Bearer {key.secret}" if key_header == "authorization" else key.secret} | own


def for_program(given: Iterable[tuple[str, str]], key: Key) -> Pairs:
    secrets = [secret for secret in (key.secret, *key.in_headers.values()) if len(secret) >= headers.SHORTEST_KEY]
    return [
        (name, value)
        for name, value in given
        if not (_KEPT_FROM_THE_PROGRAM.fullmatch(name.lower()) or any(secret in value for secret in secrets))
    ]
