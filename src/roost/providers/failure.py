"""Turns a model server's error response into a classified ModelError."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from roost.core.failures import Kind, Outage, cause_of, classify

_MAX_RETRY_AFTER_S = 7 * 24 * 3600
_CONTEXT_SIZE = re.compile(
    r"(?:maximum (?:context|model|prompt|allowed input) length(?: is| of)?|tokens allowed|context size(?: is)?"
    r"|configured limit of|exceeds the limit of|while limit is|token limit:|context length(?: of(?: only)?)?|n_ctx:?"
    r"|for model with|should be \[1,|must be <=|\d tokens >|context limit: \d+ \+ \d+ >)"
    r" \(?(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})\b",
    re.I,
)
_IMAGES = re.compile(r"image|\bvision|multi.?modal|mmproj", re.I)
# Reasoning is signed or encrypted for one account and one beginning of the conversation.
_STORED_REASONING = re.compile(
    r"invalid_encrypted_content|encrypted content.{0,120}could not be|invalid .?signature.? in|invalid .?data.? in"
    r"|bound to a different conversation|thought.signature is not valid|corrupted thought.signature"
    r"|without its required .reasoning|item with id .rs_|thinking.? blocks.{0,60}cannot be modified",
    re.I,
)
_BUSY_STATUSES = (408, 503, 504, 529)
_NO_SUCH_MODEL = re.compile(r"model_not_found|model.{0,120}(not found|does not exist)|not a valid model", re.I)
_MESSAGE_TEMPLATES: dict[Kind, str] = {
    "too_large": "the request is more than a limit of the account ever lets through ({}); shorten it, "
    "lower max_tokens, or have the limit raised",
    "overflow": "the conversation no longer fits the model's context ({})",
    "unknown_model": "the server does not know this model ({}); check --model and the base URL",
}


class ModelError(Exception):
    """A failed model call. Its `kind` decides whether the call is retried, waited out or given up."""

    def __init__(
        self, kind: Kind, message: str, retry_after: float | None = None, *, context_size: int | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after
        self.context_size = context_size  # of the model, in tokens, if an overflow's error stated it
        self.refusal = ""  # the server's own words, unmasked, if it turned the request down for what was in it
        self.blames_images = False  # ModelClient changes the kind to `image` if the request held images

    def as_outage(self) -> Outage | None:
        """None if the request is at fault, or the key: the keyring knows when another arrives, so nothing probes."""
        if self.kind == "login" or not (cause := cause_of(self.kind)):
            return None
        return Outage(cause, time.time() + self.retry_after if self.retry_after else None)


class Truncated(ModelError):
    """A context overflow that the server did not refuse: it answered from only a part of the request."""

    def __init__(self, read: int, context_size: int) -> None:
        fix = "give it a larger context, which for Ollama is OLLAMA_CONTEXT_LENGTH"
        message = f"the server read only {read:,} tokens of a longer request, so its reply is not used ({fix})"
        super().__init__("overflow", message, context_size=context_size)


def cut_short() -> ModelError:
    return ModelError("broken_reply", "the stream ended before the reply was complete")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        error = body.decode(errors="replace")
    failure = from_error(error, status)
    failure.retry_after = _retry_after(headers)
    if status == 403 and "x-amzn-errortype" in headers:  # how AWS says unknown, expired and not permitted alike
        failure.kind = "login"
    if headers.get("x-should-retry") == "false" and failure.kind == "outage":
        failure.kind = "fatal"
    return failure


def from_error(error: Any, status: int | None = None) -> ModelError:
    """Classify a decoded error body. An error that came inside a stream has no HTTP status of its own."""
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    if status in (None, 200):
        status = fields["code"] if isinstance(fields.get("code"), int) else None
    server_text = next((str(fields[name]) for name in ("message", "Message", "detail", "type") if fields.get(name)), "")
    server_text = " ".join(server_text.split())[:2000]
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        server_text += f" ({' '.join(str(metadata['raw']).split())[:1000]})"  # what OpenRouter was told by the provider
    evidence = " ".join([server_text, *(str(fields.get(name)) for name in ("type", "code", "error_code", "details"))])[
        :4000
    ]
    message = f"HTTP {status}: {server_text}".removesuffix(": ") if status else server_text

    kind = classify(evidence, status) or "outage"  # an error inside a stream, from a server that had taken the request
    if kind in ("fatal", "unknown_model", "outage") and (status or 0) < 500 and _STORED_REASONING.search(evidence):
        kind = "reasoning"
    # An overflow may count image tokens, and a missing model may have "vision" in its name.
    could_be_images = kind in ("fatal", "outage", "unknown_model") and status not in _BUSY_STATUSES
    blames_images = could_be_images and bool(_IMAGES.search(evidence)) and not _NO_SUCH_MODEL.search(evidence)
    if blames_images and kind == "unknown_model":
        kind = "fatal"
    size = _context_size(fields, server_text) if kind == "overflow" else None
    failure = ModelError(kind, _MESSAGE_TEMPLATES.get(kind, "{}").format(message), context_size=size)
    if kind in ("fatal", "overflow", "reasoning"):
        failure.refusal = f"{server_text} {fields.get('param') or ''}"
    failure.blames_images = blames_images or (kind == "overflow" and status == 413)  # 413 is about bytes
    return failure


def _context_size(fields: Mapping[str, Any], server_text: str) -> int | None:
    size = fields.get("n_ctx")
    if type(size) is not int:
        stated = _CONTEXT_SIZE.search(server_text)
        size = int(stated[1].replace(",", "")) if stated else 0
    return size if size > 0 else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    seconds = math.nan
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif headers["retry-after"][:1].isalpha():
            seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
        else:
            seconds = float(headers["retry-after"])
    return None if math.isnan(seconds) else min(max(seconds, 0.0), _MAX_RETRY_AFTER_S)
