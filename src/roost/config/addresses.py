"""Decides which addresses web_fetch and the proxy may connect to."""

import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

_NAT64 = IPv6Network("64:ff9b::/96")
_IPV6_UNICAST = IPv6Network("2000::/3")
# Special-purpose ranges that `is_global` lets through in some versions of Python.
_RESERVED = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")))
_HOST_NAME = re.compile(r"([\w-]+\.)*(?!\d+$)[\w-]+", re.ASCII)


def may_connect(host: str, address: str, allow_private: bool | Sequence[str] = False) -> bool:
    """Whether `host`, as a URL names it, may be reached at `address`, which it resolved to."""
    target = ip_address(address)
    if isinstance(target, IPv6Address):
        target = target.ipv4_mapped or target
    if _is_public(target) or allows_host(host, allow_private):
        return True
    return any(not isinstance(entry, str) and target in entry for entry in _entries(allow_private))


def allows_host(host: str, allow_private: bool | Sequence[str]) -> bool:
    """Whether `host` may be reached, whatever address it resolves to."""
    return allow_private is True or host.lower().removesuffix(".") in _entries(allow_private)


def canonical(host: str) -> str:
    """127.1, 0x7f.1 and 2130706433 are addresses too. Spelled plainly, they mean the same to us and to a proxy."""
    try:
        return socket.inet_ntoa(socket.inet_aton(host.removesuffix(".")))
    except OSError:
        if host.replace(".", "").isdigit():
            raise ValueError(host) from None
        return host


def parse_entry(entry: str) -> str | IPv4Network | IPv6Network:
    """One item of `allow_private`, as a host name in ASCII or as a range. Raises ValueError."""
    try:
        return ip_network(entry.strip(), strict=False)
    except ValueError:
        name = entry.strip().removesuffix(".").encode("idna").decode().lower()
        if not _HOST_NAME.fullmatch(name):
            raise
        return name


def _entries(allow_private: bool | Sequence[str]) -> list[str | IPv4Network | IPv6Network]:
    return [] if isinstance(allow_private, bool) else [parse_entry(entry) for entry in allow_private]


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return _is_public(IPv4Address(address.packed[-4:]))
        if address.sixtofour is not None:
            return _is_public(address.sixtofour)
        if address not in _IPV6_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _RESERVED)
