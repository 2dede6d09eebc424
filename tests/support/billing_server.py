"""A provider that speaks all four formats, streamed or not, obeys output limits, and keeps its own bill."""

import contextlib
import json
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

KEY = "sk-the-real-key-0123456789"
INPUT_USD, OUTPUT_USD = 3.0, 15.0  # per million tokens
PRICES = "".join(
    f'[prices."{provider}:m"]\ninput = {INPUT_USD}\noutput = {OUTPUT_USD}\n'
    for provider in ("anthropic", "openai", "gemini")
)
FORMATS = ("anthropic", "openai-responses", "openai-chat", "gemini")
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


class BillingServer(ThreadingHTTPServer):
    """Bills a token for every four bytes of a body, and `output` tokens a reply, once it has accepted a request."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.pace = 0.0  # seconds between the events of a stream
        self.output = 1000
        self.key = KEY
        self.faults = deque()  # a status and a message, for each of the next requests
        self.refuse = lambda body: None  # gives the message of a 400
        self.finish = threading.Event()  # while it is clear, replies stop short of their end
        self.finish.set()
        self.hold_from = None  # the number of the billed call that clears it
        self.events = deque()  # for each of the next streams, in place of the usual ones
        self.calls = []
        self.billed = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.finish.set()
        self.shutdown()
        self.server_close()

    @property
    def usd(self):
        return sum(self.billed)

    @property
    def environ(self):
        keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), KEY)
        urls = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1", "GOOGLE_GEMINI_BASE_URL": self.url}
        return keys | urls


def request_for(api, *, stream=True, limit=None, text="hello", model="m"):
    """The variables of its base URL and key, its path, and its body."""
    if api == "gemini":
        body = {
            "contents": [{"parts": [{"text": text}]}],
            **({"generationConfig": {"maxOutputTokens": limit}} if limit else {}),
        }
        action = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", f"/v1beta/models/{model}:{action}", body
    body = {"model": model, "stream": stream}
    if api == "openai-responses":
        body |= {"input": text, **({"max_output_tokens": limit} if limit else {})}
        return "OPENAI_BASE_URL", "OPENAI_API_KEY", "/responses", body
    body["messages"] = [{"role": "user", "content": text}]
    if api == "anthropic":
        return "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", body | {"max_tokens": limit or 8000}
    return "OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/completions", body | ({"max_tokens": limit} if limit else {})


def key_header(api, key):
    return {_KEY_HEADERS[api]: key} if api in _KEY_HEADERS else {"authorization": f"Bearer {key}"}


def limit_in(body):
    settings = body.get("generationConfig", body)
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    return next((settings[name] for name in names if name in settings), None)


def reply_to(api, body, read, written):
    """The events of a streamed reply, and the same reply in one piece."""
    if api == "anthropic":
        message = {"type": "message", "model": "m", "content": [], "usage": {"input_tokens": read, "output_tokens": 1}}
        events = [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi."}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": written}},
            {"type": "message_stop"},
        ]
        usage = {"input_tokens": read, "output_tokens": written}
        return events, message | {"content": [{"type": "text", "text": "Hi."}], "usage": usage}
    if api == "openai-responses":
        whole = {
            "model": "m",
            "status": "completed",
            "output": [],
            "usage": {"input_tokens": read, "output_tokens": written},
        }
        events = [{"type": "response.output_text.delta", "output_index": 0, "delta": "Hi."}]
        return [*events, {"type": "response.completed", "response": whole}], whole
    if api == "gemini":
        counts = {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": read + written}
        content = {"content": {"parts": [{"text": "Hi."}]}}
        whole = {"candidates": [content | {"finishReason": "STOP"}], "usageMetadata": counts, "modelVersion": "m"}
        return [{"candidates": [content], "usageMetadata": {"promptTokenCount": read}}, whole], whole
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    events = [{"choices": [{"delta": {"content": "Hi."}}]}, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]
    events += [{"choices": [], "usage": usage}] if body.get("stream_options", {}).get("include_usage") else []
    return [*events, "[DONE]"], {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}], "usage": usage}


def framed(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        server, size = self.server, int(self.headers.get("Content-Length", 0))
        if len(data := self.rfile.read(size)) < size:
            return
        call = SimpleNamespace(
            path=self.path, headers={k.lower(): v for k, v in self.headers.items()}, data=data, reply=b""
        )
        server.calls.append(call)
        endings = {"/messages": "anthropic", "/responses": "openai-responses", "/chat/completions": "openai-chat"}
        path = self.path.partition("?")[0]
        api = "gemini" if "enerateContent" in path else endings.get(path.removeprefix("/v1"))
        call.body = body = json.loads(data or "{}")
        shown = [
            call.headers.get(name, "").removeprefix("Bearer ") for name in (*_KEY_HEADERS.values(), "authorization")
        ]
        if server.key not in shown or (api and not key_header(api, server.key).items() <= call.headers.items()):
            self._whole(call, {"error": {"message": f"Incorrect API key provided: {max(shown)}"}}, 401)
        elif server.faults:
            status, message = server.faults.popleft()
            self._whole(call, {"error": {"message": message}}, status)
        elif refusal := server.refuse(body):
            self._whole(call, {"error": {"message": refusal, "type": "invalid_request_error"}}, 400)
        elif server.events:
            self._stream(call, server.events.popleft())
        elif not api:
            self._whole(call, {"path": self.path})
        else:
            read, written = len(data) // 4, min(server.output, limit_in(body) or server.output)
            server.billed.append((read * INPUT_USD + written * OUTPUT_USD) / 1e6)
            if server.hold_from and len(server.billed) >= server.hold_from:
                server.hold_from = None
                server.finish.clear()
            events, whole = reply_to(api, body, read, written)
            if body.get("stream") or "stream" in path:
                self._stream(call, events)
            else:
                server.finish.wait()
                self._whole(call, whole)

    do_GET = do_POST

    def _whole(self, call, value, status=200):
        call.reply = json.dumps(value, indent=1).encode()
        self._head(status, {"Content-Type": "application/json", "Content-Length": len(call.reply)})
        self.wfile.write(call.reply)

    def _stream(self, call, events):
        pieces = [b": a comment\n\n" + framed(events[0]), *map(framed, events[1:])]
        call.reply = b"".join(pieces)
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for piece in (*pieces, b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.server.finish.wait()
            time.sleep(self.server.pace)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"request-id": "req_1"}).items():
            self.send_header(name, str(value))
        self.end_headers()
