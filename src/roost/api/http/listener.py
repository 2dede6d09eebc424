"""The TCP port, and its TLS."""

import os
import socket
import ssl
from typing import NamedTuple

from roost.config.api import ApiConfig, is_loopback, join_address, split_address
from roost.core.errors import RoostError
from roost.home.layout import Home
from roost.system.ports import open_port


class TcpListener(NamedTuple):
    """A bound TCP port that the API can be served on."""

    port: socket.socket
    tls: ssl.SSLContext | None
    address: str  # with the port that it got, if 0 was asked for
    hosts: tuple[str, ...]
    is_exposed: bool  # beyond loopback, without TLS

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}"


def bind(home: Home, config: ApiConfig) -> TcpListener:
    """Open the port that the config names. Blocks."""
    host, number = split_address(config.listen or 0)
    tls = load_tls(home, config)
    port = open_port(host, number)
    bound, number = port.getsockname()[:2]
    is_local = is_loopback(bound)
    hosts = (host, bound, *config.hosts)
    if not is_local:
        hosts += (socket.gethostname(),)
    return TcpListener(port, tls, join_address(host, number), hosts, not (tls or is_local))


def load_tls(home: Home, config: ApiConfig) -> ssl.SSLContext | None:
    def in_home(path: str) -> str:
        path = os.path.join(home.path, os.path.expanduser(path))
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise RoostError("invalid_config", f"cannot read the TLS file {path[:500]}; check its path and permissions")
        return path

    if not config.tls_cert:
        return None
    certificate, key = in_home(config.tls_cert), in_home(config.tls_key or config.tls_cert)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask a terminal for one
    except OSError:
        fix = "they must be a certificate and its own key, in PEM form and without a password"
        raise RoostError("invalid_config", f"cannot use {certificate} and {key} for TLS; {fix}") from None
    return context
