"""Opens a TCP port to listen on."""

import os
import socket

from roost.config.api import join_address
from roost.core.errors import RoostError


def open_port(host: str, number: int) -> socket.socket:
    """Returns a listening socket, or raises RoostError. Blocks."""
    try:
        return socket.create_server((host, number), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the name is not known"
        fix = "choose a free port, and an address of this machine"
        raise RoostError("unavailable", f"cannot listen on {join_address(host, number)}: {cause}; {fix}") from None
