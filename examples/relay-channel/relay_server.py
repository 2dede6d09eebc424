"""Relay, a chat server that exists only for this example. It is also the `StandIn` for the conformance checks."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from roost.channels.conformance import Seen
from roost.channels.protocol import ChannelAccess


class RelayServer(ThreadingHTTPServer):
    user, chat = "u1", "dm1"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.access = ChannelAccess("relay", f"http://127.0.0.1:{self.server_port}", "dummy-relay-token", "")
        self._inbox, self._posts, self._failures = {}, [], []
        self._ids = map(str, itertools.count(1))
        self._changed = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def write(self, text, room=chat):
        with self._changed:
            message = {"id": next(self._ids), "user": self.user, "room": room, "text": text}
            self._inbox[message["id"]] = message | {"direct": room == self.chat}
            self._changed.notify_all()

    def write_in_group(self, text, *, mention):
        self.write(f"@roost {text}" if mention else text, room="lobby")

    def unacknowledged(self):
        return len(self._inbox)

    def seen(self):
        return [Seen(text) for room, text in self._posts if room == self.chat]

    def fail_next_post(self, trouble):
        self._failures.append({"outage": 503, "rate_limit": 429, "refusal": 400}[trouble])

    def answer(self, method, fields):
        """Return the status and the body for one call of the bot's."""
        with self._changed:
            match method:
                case "me":
                    return 200, {"name": "roost"}
                case "inbox":
                    self._changed.wait_for(lambda: self._inbox, fields["wait"])
                    return 200, {"messages": list(self._inbox.values())}
                case "ack":
                    self._inbox.pop(fields["id"], None)
                    return 200, {}
                case "send" if self._failures:
                    return self._failures.pop(), {}
                case "send":
                    self._posts.append((fields["room"], fields["text"]))
                    return 200, {"id": next(self._ids)}
        return 404, {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_the_bot = self.headers["Authorization"] == f"Bearer {self.server.access.token}"
        status, body = self.server.answer(self.path[1:], fields) if is_the_bot else (401, {})
        try:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())
        except ConnectionError:
            pass  # the bot has stopped listening

    def log_message(self, *_):
        pass
