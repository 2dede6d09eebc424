"""Parses the head of a request to the proxy. It takes only what has one meaning, since a host is judged by it."""

import contextlib
import re
from ipaddress import IPv6Address
from typing import NamedTuple

from roost.config.addresses import canonical
from roost.core.hosts import entry_for

_HOST = r"\[(?P<ipv6>[\da-fA-F:.]{2,45})]|(?P<name>[\w-]{1,63}(\.[\w-]{1,63}){0,30})\.?"
_AUTHORITY = rf"({_HOST})(:(?P<port>\d{{1,5}}))?"
_VERSION = r"(?P<version>HTTP/1\.[01])"
_CONNECT = re.compile(rf"CONNECT {_AUTHORITY} {_VERSION}", re.ASCII)
_METHOD, _PATH = r"(?!CONNECT)(?P<method>[A-Z-]{1,20})", r"(?P<path>[/?][!-~\x80-\xff]*)?"
_PLAIN = re.compile(rf"{_METHOD} (?i:http)://{_AUTHORITY}{_PATH} {_VERSION}", re.ASCII)
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):([^\0\r\n]*)", re.ASCII)
_NOT_PASSED_ON = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")
_MAX_NAME = 253


class ProxyRequest(NamedTuple):
    """Where a program wants to go."""

    host: str  # a name in lower case, or an address in its plain spelling
    port: int
    line: tuple[str, str, str] | None = None  # the method, path and version of a plain request; None for CONNECT
    headers: tuple[str, ...] = ()  # to pass on
    body_size: int | None = 0  # None if the head does not say

    @property
    def origin(self) -> str:
        return f"{'http' if self.line else 'https'}://{entry_for(self.host, self.port)}"

    def head(self, *, for_a_proxy: bool) -> bytes:
        """Returns the head to send on, without its empty last line."""
        authority = entry_for(self.host, self.port)
        if not self.line:
            return f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n".encode()
        (method, path, version), authority = self.line, authority.removesuffix(":80")
        target = f"http://{authority}{path}" if for_a_proxy else path
        lines = f"{method} {target} {version}", f"Host: {authority}", *self.headers
        return "".join(f"{line}\r\n" for line in lines).encode("latin-1")


def parse(head: bytes) -> ProxyRequest:
    """Takes all that comes before the empty line. Raises ValueError with the reason."""
    first, *lines = head.decode("latin-1").split("\r\n")
    if found := _CONNECT.fullmatch(first):
        return ProxyRequest(_host_in(found), _port_in(found, 443))
    if not (found := _PLAIN.fullmatch(first)):
        raise ValueError("this is a proxy; send CONNECT HOST:PORT, or a request with a whole http:// URL")
    fields = [(match[1].lower(), match[2].strip(" \t")) for line in lines if (match := _HEADER.fullmatch(line))]
    if len(fields) != len(lines):
        raise ValueError("a header is malformed")
    kept = (line for line, (name, _) in zip(lines, fields, strict=True) if name not in _NOT_PASSED_ON)
    # A connection is judged once, and so carries one request.
    connection = "Connection: Upgrade" if "upgrade" in dict(fields) else "Connection: close"
    line = found["method"], "/" + (found["path"] or "").removeprefix("/"), found["version"]
    return ProxyRequest(_host_in(found), _port_in(found, 80), line, (*kept, connection), _body_size(fields))


def _host_in(found: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        if found["ipv6"]:
            address = IPv6Address(found["ipv6"])
            return str(address.ipv4_mapped or address)
        if len(found["name"]) <= _MAX_NAME:
            return canonical(found["name"].lower())
    raise ValueError("the host is malformed")


def _port_in(found: re.Match[str], default: int) -> int:
    if not 0 < (port := int(found["port"] or default)) < 2**16:
        raise ValueError("the port is out of range")
    return port


def _body_size(fields: list[tuple[str, str]]) -> int | None:
    match [field for field in fields if field[0] in ("content-length", "transfer-encoding")]:
        case []:
            return 0
        case [("content-length", size)] if re.fullmatch(r"[0-9]{1,15}", size):
            return int(size)
    return None
