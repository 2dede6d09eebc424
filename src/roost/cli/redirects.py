"""Receives the address at which a browser ends an OAuth login: on a loopback port, or pasted by the person."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit

_PAGE = b"Roost has the answer. Close this tab, and see the result in the terminal.\n"


class _Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def handle_error(self, *_: object) -> None:
        """Stay quiet, since browsers open connections that they then drop."""


class Redirects:
    """Holds a free port from the start, because the authorization server has to be told of it."""

    def __init__(self) -> None:
        self._addresses: queue.Queue[str] = queue.Queue()
        self._listener = _Listener(("127.0.0.1", 0), BaseHTTPRequestHandler)
        self.port = self._listener.server_address[1]

    def listen(self, redirect_uri: str) -> bool:
        """Returns whether the redirect can arrive here: a config may name another host, or a port that is taken."""
        expected, addresses = urlsplit(redirect_uri), self._addresses

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if self.path.partition("?")[0] != (expected.path or "/"):
                    self.send_error(404)
                    return
                with contextlib.suppress(OSError):
                    self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n" + _PAGE)
                addresses.put(f"http://{expected.netloc}{self.path}")

            def log_message(self, *_: object) -> None:
                """Stay quiet, since the address holds the code."""

        if expected.scheme != "http" or expected.hostname not in ("127.0.0.1", "localhost"):
            return False
        try:
            if expected.port != self.port:
                self._listener.server_close()
                self._listener = _Listener(("127.0.0.1", expected.port or 80), Handler)
        except (OSError, ValueError):
            return False
        self._listener.RequestHandlerClass = Handler
        threading.Thread(target=self._listener.serve_forever, daemon=True).start()
        return True

    def addresses(self, seconds: float) -> Iterator[str]:
        """Yields each address as it arrives, until the time is up, and "" once when standard input ends."""
        threading.Thread(target=self._read_pasted, daemon=True).start()
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while True:
                yield self._addresses.get(timeout=max(deadline - time.monotonic(), 0))

    def _read_pasted(self) -> None:
        # Unbuffered, since Python aborts at exit if a thread holds the lock of sys.stdin.
        with contextlib.suppress(OSError), os.fdopen(0, "rb", buffering=0, closefd=False) as lines:
            for line in lines:
                if address := line.decode(errors="replace").strip():
                    self._addresses.put(address)
        self._addresses.put("")
