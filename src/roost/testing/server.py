"""The scripted model's server: real HTTP on loopback, in threads of the calling process."""

import contextlib
import json
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from roost.testing import bedrock
from roost.testing.reading import read_request
from roost.testing.script import Cut, HttpError, ModelRequest, RawStream, Reply, Script, Step, ToolCall
from roost.testing.streams import error_body, error_event, overflow, stream_of
from roost.testing.strictness import refusal_of

_APIS = {"/v1/chat/completions": "openai-chat", "/v1/responses": "openai-responses", "/v1/messages": "anthropic"}


class ScriptedModel:
    """A model server that answers from a script. Use it in a `with` block, and give its `environ` to a Fleet.

    It speaks OpenAI Chat Completions, OpenAI Responses, Anthropic Messages and Bedrock's form of that, streaming only.
    `url` is its address, and `requests` lists what it has received.

    The script is a function of the request, or a list. A list is indexed by how many replies the request already
    holds for its last user message, so a retried call gets the same step; past its end, the last step repeats.

    With a `context_size`, a request of more tokens is refused. A token is four bytes of the body, and images are free.

    Under the name of a real model, it refuses some of what that model does, such as `temperature` for a new Claude.
    """

    def __init__(
        self, script: Script = ("Done.",), *, key: str = "sk-scripted-dummy-key", context_size: int | None = None
    ) -> None:
        self.script = script
        self.key = key  # any other is refused with 401
        self.aws_keys: dict[str, str] = {}  # the secret of each access key id that may sign a request to Bedrock
        self.context_size = context_size
        self.requests: list[ModelRequest] = []
        self.refused: list[ModelRequest] = []  # those that were too large or unsupported, which are not in `requests`
        self._injected: deque[Step] = deque()
        self._lock = threading.Lock()
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    @property
    def environ(self) -> dict[str, str]:
        """The variables that point `openai:` (the default here) and `anthropic:` models at this server."""
        return {
            "ROOST_MODEL": "openai:scripted",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": self.key,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": self.key,
        }

    @property
    def bedrock_environ(self) -> dict[str, str]:
        """The variables that point `bedrock:` models, and the default, at this server. They hold no credentials."""
        return {
            "ROOST_MODEL": "bedrock:scripted",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def inject(self, *steps: Step) -> None:
        """Answer the next requests with these steps, ahead of the script. This is mostly for injecting faults."""
        self._injected.extend(steps)

    def _answer(self, api: str, path: str, headers: Mapping[str, str], data: bytes) -> tuple[int, str, Step]:
        """Check and record a request. Return its number, the model that it names, and the step to answer it with."""
        try:
            body = json.loads(data)
            model = bedrock.model_in(path) or body.get("model", "")
            request = read_request(api, headers, body, model)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return 0, "", HttpError(400, f"invalid request: {error}")
        given = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        refusal = None
        if api == "bedrock":
            admitted = given == self.key or bedrock.is_signed(path, headers, data, self.aws_keys)
            refusal = bedrock.check(body) if admitted else HttpError(403, f"invalid credentials: {given}")
        elif given != self.key:
            refusal = HttpError(401, f"incorrect API key: {given}")
        elif not body.get("stream"):
            refusal = HttpError(400, "this server only streams")
        tokens = math.ceil((len(data) - sum(4 * math.ceil(len(image) / 3) for image in request.images)) / 4)
        with self._lock:
            if not refusal and self.context_size is not None and tokens > self.context_size:
                self.refused.append(request)
                return 0, model, overflow(api, tokens, self.context_size)
            if not refusal and (unsupported := refusal_of(request)):
                self.refused.append(request)
                return 0, model, unsupported
            self.requests.append(request)
            serial = len(self.requests)
            if refusal:
                return serial, model, refusal
            if self._injected:
                return serial, model, self._injected.popleft()
        script = self.script
        return serial, model, script(request) if callable(script) else script[min(request.step, len(script) - 1)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.closed = False
        self.connections: set[socket.socket] = set()

    def close(self) -> None:
        self.closed = True
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # clients are cancelled and killed here on purpose
            super().handle()

    def finish(self) -> None:
        self.server.connections.discard(self.connection)
        with contextlib.suppress(ConnectionError):
            super().finish()

    def log_message(self, *_: Any) -> None:
        """Log nothing."""

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0].removeprefix("/openai")  # as on Azure
        if (api := "bedrock" if bedrock.model_in(self.path) else _APIS.get(path)) is None:
            self._refuse("openai-chat", HttpError(404, f"no such path: {self.path}"))
            return
        serial, model, step = self.server.model._answer(
            api, self.path, {k.lower(): v for k, v in self.headers.items()}, data
        )
        if isinstance(step, HttpError):
            self._refuse(api, step)
            return
        self.send_response(200)
        self.send_header("Content-Type", bedrock.CONTENT_TYPE if api == "bedrock" else "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if isinstance(step, RawStream):
            self._send(api, step.events)
        else:
            self._play(api, step, model, serial)
        if not self.close_connection or not isinstance(step, Cut):
            self.wfile.write(b"0\r\n\r\n")

    def _play(self, api: str, step: str | ToolCall | Reply | Cut, model: str, serial: int) -> None:
        reply = step.reply if isinstance(step, Cut) else step
        if isinstance(reply, str):
            reply = Reply(reply)
        elif isinstance(reply, ToolCall):
            reply = Reply(calls=[reply])
        stream = stream_of(api, reply, model, serial)
        for event in stream.content:
            self._send(api, [event])
            if reply.pace:
                self.wfile.flush()
                time.sleep(reply.pace)
        if reply.hold:
            self.wfile.flush()
            while not reply.hold.wait(0.1):
                if self.server.closed:
                    raise ConnectionAbortedError
        if not isinstance(step, Cut):
            self._send(api, [*stream.ending, *([b"data: [DONE]\n\n"] if api == "openai-chat" else [])])
        elif step.how == "error":
            error = bedrock.exception(503, "overloaded") if api == "bedrock" else error_event(api, len(stream.content))
            self._send(api, [error])
        elif step.how == "drop":
            self.close_connection = True

    def _send(self, api: str, events: Sequence[Mapping[str, Any] | bytes]) -> None:
        for event in events:
            if not isinstance(event, bytes) and api == "bedrock":
                event = bedrock.chunk(event)
            elif not isinstance(event, bytes):
                name = f"event: {event['type']}\n" if "type" in event else ""
                event = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def _refuse(self, api: str, error: HttpError) -> None:
        body = json.dumps(error_body(api, error)).encode()
        self.send_response(error.status)
        if api == "bedrock":
            self.send_header("x-amzn-ErrorType", error.code or bedrock.error_type(error.status))
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **error.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
