"""A web site on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Site(ThreadingHTTPServer):
    def __init__(self, address, tls=None):
        super().__init__((address, 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_port
        self.url = f"http://{address}:{self.port}"
        self.pages, self.requests = {}, []
        self.closing = threading.Event()

    def serve(self, path, body=b"", kind="text/plain", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        body = body.encode() if isinstance(body, str) else body
        self.pages[path] = status, ({"Content-Type": kind} if kind else {}) | headers, body
        return self.url + path

    def redirect(self, path, target, **headers):
        return self.serve(path, status=302, Location=target, **headers)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages[urlsplit(self.path).path]
        status, headers, body = page() if callable(page) else page
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)
        if self.path == "/endless":
            self.server.closing.wait()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Site("127.0.0.1") as site:
        threading.Thread(target=site.serve_forever, args=(0.02,)).start()
        try:
            yield site
        finally:
            site.shutdown()
