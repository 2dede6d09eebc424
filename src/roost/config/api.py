"""The [api] table of config.toml, and the check of a request's Host and Origin headers."""

import re
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address

import msgspec

from roost.core.errors import RoostError

_AUTHORITY = r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*)\.?)"


class ApiConfig(msgspec.Struct, frozen=True):
    """Where the API listens on TCP, and with which certificate and host names."""

    listen: str | int | None = None  # `HOST:PORT`, or a port on loopback; without it, no port is opened
    tls_cert: str | None = None  # a certificate in PEM form, for HTTPS; relative to the home
    tls_key: str | None = None  # its private key, unless that is in the same file
    hosts: tuple[str, ...] = ()  # other names that clients reach it by

    def check(self) -> None:
        if self.listen is not None:
            split_address(self.listen)
        if self.tls_key and not self.tls_cert:
            raise RoostError("invalid_input", "a TLS key needs its certificate; give both")
        for host in self.hosts:
            if _host_in(host) is None:
                raise RoostError("invalid_input", f"hosts: {host[:80]!r} is not a name such as roost.example.org")


def split_address(listen: str | int) -> tuple[str, int]:
    """The host and port of `HOST:PORT`. A port alone means loopback."""
    match = re.fullmatch(rf"(?:{_AUTHORITY}?:)?([0-9]{{1,5}})", str(listen).strip().lower())
    if not match or int(match[3]) > 65535:
        raise RoostError(
            "invalid_input", f"cannot listen on {str(listen)[:80]!r}; write PORT or HOST:PORT, such as 127.0.0.1:7411"
        )
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    address = _as_address(host)
    return address.is_loopback if address else host == "localhost"


def check_host_and_origin(host: str | None, origin: str | None, names: Collection[str] = ()) -> None:
    """Refuses what a page from elsewhere could make a browser send, given a request's Host and Origin headers.

    Loopback is always a good host, and so are `names`. With 0.0.0.0 or :: among them any address is, since only a name
    can be rebound. The port may differ from the listener's, as it does through a tunnel.
    """
    name = _host_in(host or "")
    known = {_host_in(other) or other for other in names}
    if not name or not (is_loopback(name) or name in known or (_as_address(name) and known & {"0.0.0.0", "::"})):
        fix = "if it is one of its names, add it to `hosts` under [api] in config.toml"
        raise RoostError("forbidden", f"this server does not answer to the host {(host or '')[:80]!r}; {fix}")
    if origin is not None and origin.lower() not in (f"http://{host}".lower(), f"https://{host}".lower()):
        raise RoostError("forbidden", f"a page from {origin[:80]!r} may not call this server; call it from a program")


def _host_in(authority: str) -> str | None:
    match = re.fullmatch(rf"{_AUTHORITY}(?::[0-9]{{1,5}})?", authority.lower())
    return match[1] or match[2] if match else None


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
