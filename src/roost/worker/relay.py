"""Joins its standard streams to a worker's socket, and writes one byte once connected: relay.py SOCKET_PATH.

It runs as a script under `python -I -S`, and imports next to nothing, since every first call waits for it.
"""

import _socket
import _thread
import os
import sys
import time

_CONNECT_TIMEOUT_S = 20.0  # the worker may still be loading


def _connect(path: str) -> int:
    deadline = time.monotonic() + _CONNECT_TIMEOUT_S
    while time.monotonic() < deadline:
        link = _socket.socket(_socket.AF_UNIX)
        if link.connect_ex(path) == 0:
            return link.detach()
        link.close()
        time.sleep(0.003)
    sys.exit(f"no worker listens on {path}")


def _copy(source: int, sink: int) -> None:
    """Copy bytes from `source` to `sink`. The end of either direction ends the process."""
    try:
        while data := memoryview(os.read(source, 256 * 1024)):
            while data:
                data = data[os.write(sink, data) :]
    finally:
        os._exit(0)


if __name__ == "__main__":
    worker = _connect(sys.argv[1])
    os.write(1, b"\n")
    _thread.start_new_thread(_copy, (0, worker))
    _copy(worker, 1)
