"""OpenAI's `/audio/transcriptions` on loopback. It refuses what OpenAI refuses, and keeps its own bill."""

import contextlib
import io
import json
import math
import threading
import wave
from collections import deque
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

KEY = "sk-for-the-audio-0123456789"
USD_PER_MINUTE = 0.6
EXTENSIONS = ["flac", "m4a", "mp3", "mp4", "mpeg", "mpga", "oga", "ogg", "wav", "webm"]
FORMATS = {
    "whisper-1": ("json", "verbose_json"),
    "gpt-transcribe": ("json",),
    "gpt-4o-transcribe": ("json",),
    "whisper-large-v3-turbo": ("json", "verbose_json"),  # Groq's, which reports no usage
}
_MAX_BYTES = 25 * 1024 * 1024


def wav(seconds=3.0):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(int(seconds * 16000)))
    return file.getvalue()


def write_wav(path, seconds=3.0):
    path.write_bytes(wav(seconds))
    return path


class Transcriptions(ThreadingHTTPServer):
    """Decodes only WAV, and hears `text` in all of it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.text = "Buy oat milk."
        self.key = KEY  # None takes any request
        self.faults = deque()  # a status and a body, for each of the next requests
        self.answer = threading.Event()  # while it is clear, accepted requests wait
        self.answer.set()
        self.calls = []
        self.billed_seconds = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answer.set()
        self.shutdown()
        self.server_close()

    @property
    def usd(self):
        return self.billed_seconds * USD_PER_MINUTE / 60

    def config(self, model="whisper-1", *, provider="", table=""):
        """A config.toml that names this server. Unless `provider` gives it a key, it takes none."""
        self.key = KEY if provider else None
        return (
            f'[providers.ears]\nbase_url = "{self.url}"\n{provider}\n[transcription]\nmodel = "ears:{model}"\n{table}\n'
        )

    def respond(self, call):
        if self.faults:
            return self.faults.popleft()
        if call.path != "/v1/audio/transcriptions":
            return refusal(404, f"Invalid URL (POST {call.path})")
        if self.key and (given := call.headers.get("authorization")) != f"Bearer {self.key}":
            return refusal(401, f"Incorrect API key provided: {given}", "invalid_api_key")
        if not (call.name and "model" in call.fields):
            return refusal(400, "you must provide a model parameter and a file")
        model, shape = call.fields["model"], call.fields.get("response_format", "json")
        if model not in FORMATS:
            return refusal(404, f"The model `{model}` does not exist", "model_not_found")
        if shape not in FORMATS[model]:
            return refusal(400, f"response_format '{shape}' is not compatible with model '{model}'")
        if len(call.data) > _MAX_BYTES:
            return refusal(413, f"Maximum content size limit ({_MAX_BYTES}) exceeded")
        if call.name.rpartition(".")[2] not in EXTENSIONS:
            return refusal(400, f"Invalid file format. Supported formats: {EXTENSIONS}")
        try:
            with wave.open(io.BytesIO(call.data)) as reader:
                seconds = reader.getnframes() / reader.getframerate()
        except (wave.Error, EOFError):
            return refusal(400, "Audio file might be corrupted or unsupported")
        if seconds < 0.1:
            return refusal(400, "Audio file is too short. Minimum audio length is 0.1 seconds.", "audio_too_short")
        self.billed_seconds += math.ceil(seconds)
        self.answer.wait()
        reply = {"text": self.text} | ({"duration": seconds} if shape == "verbose_json" else {})
        if model == "gpt-4o-transcribe":
            reply["usage"] = {"type": "tokens", "input_tokens": 50, "output_tokens": 5, "total_tokens": 55}
        elif model != "whisper-large-v3-turbo":
            reply["usage"] = {"type": "duration", "seconds": math.ceil(seconds)}
        return 200, reply


def refusal(status, message, code=None):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        form = message_from_bytes(
            f"content-type: {self.headers['content-type']}\r\n\r\n".encode() + body, policy=policy.HTTP
        )
        call = SimpleNamespace(path=self.path, headers=self.headers, fields={}, name=None, data=b"", kind=None)
        for part in form.iter_parts() if form.get_content_type() == "multipart/form-data" else ():
            field, value = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
            if field == "file":
                call.name, call.data, call.kind = part.get_filename(), value, part.get_content_type()
            else:
                call.fields[field] = value.decode()
        self.server.calls.append(call)
        status, reply = self.server.respond(call)
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
