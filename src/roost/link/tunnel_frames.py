"""Frames that carry a program's TCP connections to the supervisor's gateway and proxy, and the variables for them."""

from typing import Literal

import msgspec

from roost.core.failures import Cause

# In the value of a variable, the worker replaces these with what only it knows.
GATEWAY_URL = "{roost-gateway}"
GATEWAY_TOKEN = "{roost-token}"
PROXY_URL = "{roost-proxy}"
PROXY_VARIABLE = "ROOST_PROXY"  # set beside the usual ones, which could name any proxy
# The ports of the host's loopback that the worker is to offer on its own, separated by commas.
HOST_PORTS_VARIABLE = "ROOST_HOST_PORTS"
# How the proxy's status line begins when it refuses a host. The reason follows.
REFUSAL = b"HTTP/1.1 403 Roost: "


class KeyRoute(msgspec.Struct, frozen=True):
    """One provider whose key a program reaches through the gateway."""

    url: str  # the gateway's base URL for it
    upstream: str  # the key's own base URL
    key_variables: tuple[str, ...]  # those that hold the token
    url_variables: dict[str, str | None]  # those that hold `url`, with the values that they had


class Connect(msgspec.Struct, frozen=True, tag="connect"):
    """Opens a tunnel for a connection that the worker has accepted. Each number is used once on a link."""

    tunnel: int
    service: Literal["gateway", "proxy", "host_port"]
    token: str = ""  # the one that a call to the gateway must show
    port: int = 0  # on the host's loopback


class Data(msgspec.Struct, frozen=True, tag="data"):
    """Bytes in a tunnel, in either direction."""

    tunnel: int
    data: bytes


class Consumed(msgspec.Struct, frozen=True, tag="consumed"):
    """Says that this many bytes have been passed on, so that as many more may be sent."""

    tunnel: int
    size: int


class End(msgspec.Struct, frozen=True, tag="end"):
    """Closes a tunnel. With `half`, the sender still reads. With `reset`, its bytes were cut short."""

    tunnel: int
    half: bool = False
    reset: bool = False


class CallStatus(msgspec.Struct, frozen=True, tag="call"):
    """What has become of the model call in a tunnel. It arrives ahead of the bytes that it is about."""

    tunnel: int
    model: str  # whose usage the supervisor counts
    is_held: bool = False  # it waits, for the service or for room under a cap
    trouble: Cause | None = None  # the failure of the service that it has met


TunnelFrame = Connect | Data | Consumed | End
