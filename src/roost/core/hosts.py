"""The entries of `allow_hosts`, and which connections they cover."""

import contextlib
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from roost.core.errors import RoostError

ANY_PUBLIC = "*"

_WITH_PORT = re.compile(r"(?P<host>\[[^]]*](/\d+)?|[^:]*):(?P<port>\d{1,5})", re.ASCII)
_NAME = re.compile(r"([\w*-]{1,63}\.){0,30}[\w*-]{1,63}", re.ASCII)
_PARTIAL_ADDRESS = re.compile(r"\d[\d.*]*", re.ASCII)
# No stranger can own such a name, and so make it lead into the user's network.
_LOCAL_NAME = re.compile(r"[^.*]+|.*\.(localhost|local|lan|internal|intranet|corp|home|home\.arpa|svc|test)")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class HostRule(NamedTuple):
    """One entry: a name with wildcards, or an address or range; with a port, or for all ports."""

    host: str | IPv4Network | IPv6Network
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> "HostRule":
        """Raises RoostError."""
        host, port = entry.strip(), None
        if found := _WITH_PORT.fullmatch(host):
            host, port = found["host"], int(found["port"])
        if port is None or 0 < port < 2**16:
            if host.strip("[]").lower() in _LOOPBACK:
                if not port:  # the agent's own loopback has the other ports
                    raise RoostError("invalid_input", f"allow_hosts: {host} needs a port, as in localhost:5432")
                return cls("localhost", port)
            with contextlib.suppress(ValueError):
                return cls(ip_network(host.replace("[", "").replace("]", ""), strict=False), port)
            with contextlib.suppress(ValueError):
                name = host.removesuffix(".").encode("idna").decode().lower()
                if _NAME.fullmatch(name) and not _PARTIAL_ADDRESS.fullmatch(name):
                    return cls(name, port)
        examples = "example.com, *.example.com, localhost:5432 or 10.0.0.0/8"
        raise RoostError("invalid_input", f"allow_hosts: {entry[:80]!r} is not a host; write {examples}, with no URL")

    @property
    def is_private(self) -> bool:
        """Whether it opens private addresses. A public name does not, since its owner chooses where it leads."""
        return not isinstance(self.host, str) or bool(_LOCAL_NAME.fullmatch(self.host))

    def covers(self, host: str, port: int) -> bool:
        """Whether it names this host, which is a name in lower case or an address."""
        if self.port not in (None, port):
            return False
        if isinstance(self.host, str):
            return host in _LOOPBACK if self.host == "localhost" else fnmatchcase(host, self.host)
        try:
            return ip_address(host) in self.host
        except ValueError:
            return False


class HostList:
    """The hosts that an agent may reach. With no entries, those are all the public ones."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._rules = [HostRule.parse(entry) for entry in entries] or [HostRule(ANY_PUBLIC, None)]

    def lists(self, host: str, port: int) -> bool:
        """Whether the host may be looked up, and reached at a public address."""
        return any(rule.covers(host, port) for rule in self._rules)

    def names(self, host: str, port: int) -> bool:
        """Whether an entry other than `*` covers the host."""
        return any(rule.covers(host, port) for rule in self._rules if rule.host != ANY_PUBLIC)

    def opens(self, host: str, address: str, port: int) -> bool:
        """Whether the host may be reached at this private address."""
        return any(rule.covers(address, port) or rule.covers(host, port) for rule in self._rules if rule.is_private)

    def includes(self, other: "HostList") -> bool:
        """Whether it surely has all that the other has."""
        has_all_public = HostRule(ANY_PUBLIC, None) in self._rules
        return all(
            rule in self._rules or HostRule(rule.host, None) in self._rules or (has_all_public and not rule.is_private)
            for rule in other._rules
        )

    @property
    def loopback_ports(self) -> list[int]:
        return sorted({rule.port for rule in self._rules if rule.host == "localhost" and rule.port})


def entry_for(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
