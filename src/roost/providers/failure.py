"""Sorts what a model server can do wrong by what should be done about it."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

Kind = Literal["transient", "rate_limit", "authentication", "overflow", "image", "fatal"]

_LONGEST_WAIT_S = 7 * 24 * 3600
_OUT_OF_MONEY = re.compile(r"insufficient_quota|spend_limit|credit balance|usage limits|billing_error", re.I)
_BAD_KEY = re.compile(r"authentication_error|invalid_api_key|api.key.(is )?(not valid|invalid)|valid api key", re.I)
# A 403 may as well be about the request: moderation, a region, a firewall.
_BAD_KEY_IF_FORBIDDEN = re.compile(
    r"\b(key|token|credentials?)\b.{0,40}(invalid|expired|revoked|disabled|leaked|suspended)"
    r"|(invalid|incorrect|expired|missing).{0,20}(key|token|credential)|(not |un)authenticated",
    re.I,
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|exceeds the context window|prompt is too long|input is too long"
    r"|input token count.{0,40}exceeds|maximum context length|request_too_large"
    r"|maximum model length|maximum prompt length|exceed context limit|exceeds the available context size",
    re.I,
)
_CONTEXT_SIZE = re.compile(
    r"(?:maximum (?:context|model|prompt) length (?:is|of)|tokens allowed|context size|configured limit of"
    r"|\d tokens >|context limit: \d+ \+ \d+ >) \(?(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})\b",
    re.I,
)
_IMAGES = re.compile(r"image|\bvision|multi.?modal|mmproj", re.I)
_BUSY = (408, 503, 504, 529)
_NO_SUCH_MODEL = re.compile(r"model_not_found|model.{0,120}(not found|does not exist)|not a valid model", re.I)
_REFUSED = re.compile(r"invalid_request_error|invalid_prompt|_policy|permission_error|not_found_error")


class Failure(Exception):
    def __init__(
        self, kind: Kind, message: str, retry_after: float | None = None, *, context_size: int | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after
        self.context_size = context_size  # of the model, in tokens, if an overflow's error stated it
        self.blames_images = False  # the gateway makes this the kind `image` if the request held any


def cut_short() -> Failure:
    return Failure("transient", "the stream ended before the reply was complete")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        error = body.decode(errors="replace")
    failure = from_error(error, status)
    failure.retry_after = _retry_after(headers)
    if status == 403 and "x-amzn-errortype" in headers:  # how AWS says unknown, expired and not permitted alike
        failure.kind = "authentication"
    if headers.get("x-should-retry") == "false" and failure.kind == "transient":
        failure.kind = "fatal"
    return failure


def from_error(error: Any, status: int | None = None) -> Failure:
    """`error` is a decoded error body. One that came inside a stream has no status of its own."""
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    if status in (None, 200):
        status = fields["code"] if isinstance(fields.get("code"), int) else None
    said = next((str(fields[name]) for name in ("message", "Message", "detail", "type") if fields.get(name)), "")
    said = " ".join(said.split())[:2000]
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        said += f" ({' '.join(str(metadata['raw']).split())[:1000]})"  # what OpenRouter was told by the provider
    signs = " ".join([said, *(str(fields.get(name)) for name in ("type", "code", "error_code", "details"))])[:4000]
    message = f"HTTP {status}: {said}".removesuffix(": ") if status else said

    if status == 402 or _OUT_OF_MONEY.search(signs):
        return Failure("fatal", f"the account is out of credit or at its spending limit ({message})")
    # Before overflow, because some throttling errors speak of too many tokens.
    if status == 429 or "rate_limit" in signs:
        return Failure("rate_limit", message)
    if status == 401 or _BAD_KEY.search(signs) or (status == 403 and _BAD_KEY_IF_FORBIDDEN.search(signs)):
        return Failure("authentication", message)
    # An overflow may count image tokens, and a missing model may have "vision" in its name.
    overflows, no_such_model = _OVERFLOW.search(signs), _NO_SUCH_MODEL.search(signs)
    blames_images = bool(_IMAGES.search(signs)) and not (overflows or no_such_model or status in _BUSY)
    if status == 413 or overflows:
        message = f"the conversation no longer fits the model's context ({message})"
        failure = Failure("overflow", message, context_size=_context_size(fields, said))
    elif (status == 404 and not blames_images) or (status == 400 and no_such_model):
        failure = Failure("fatal", f"the server does not know this model ({message}); check --model and the base URL")
    else:
        lasting = (status < 500 and status not in (408, 409)) if status else _REFUSED.search(signs)
        failure = Failure("fatal" if lasting else "transient", message)
    failure.blames_images = blames_images or status == 413  # which is about bytes
    return failure


def _context_size(fields: Mapping[str, Any], said: str) -> int | None:
    if type(size := fields.get("n_ctx")) is not int:
        size = int(stated[1].replace(",", "")) if (stated := _CONTEXT_SIZE.search(said)) else 0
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
    return None if math.isnan(seconds) else min(max(seconds, 0.0), _LONGEST_WAIT_S)
