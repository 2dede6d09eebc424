"""Chooses the proxy for a request. NO_PROXY has no standard, so the forms of Go, curl and Python are all accepted."""

import contextlib
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

_PORTS = {"http": 80, "https": 443}
_NUMERIC = re.compile(r"[0-9][0-9.*]*")
_WITH_PORT = re.compile(r"(\[.*]|[^:]*):([0-9]{1,5})")


def proxy_in(environ: Mapping[str, str], url: str) -> str | None:
    """Returns the proxy that the variables name for the URL, or None for a direct connection."""

    def setting(name: str) -> str:
        return environ.get(name, environ.get(name.upper(), "")).strip()

    parts = urlsplit(url)
    if not (proxy := setting(f"{parts.scheme}_proxy")):
        return None
    host, port = (parts.hostname or "").rstrip("."), parts.port or _PORTS.get(parts.scheme)
    direct = ["localhost", "127.0.0.1", "::1", *setting("no_proxy").lower().replace(",", " ").split()]
    if any(_covers(entry, host, port) for entry in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Whether one entry of NO_PROXY matches the host and port."""
    if found := _WITH_PORT.fullmatch(entry):
        if int(found[2]) != port:
            return False
        entry = found[1]
    entry = entry.replace("[", "").replace("]", "").strip(".")
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    if _NUMERIC.fullmatch(entry):  # part of an address, such as 10.*, which says nothing of a name
        return bool(_NUMERIC.fullmatch(host)) and fnmatchcase(host, entry)
    return bool(entry) and (fnmatchcase(host, entry) or host.endswith(f".{entry}"))
