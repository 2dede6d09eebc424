"""Sorts what a model server can do wrong by what should be done about it."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

Kind = Literal["transient", "rate_limit", "authentication", "overflow", "fatal"]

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
    r"|input token count.{0,40}exceeds|maximum context length|request_too_large",
    re.I,
)
_NO_SUCH_MODEL = re.compile(r"model_not_found|model.{0,120}(not found|does not exist)|not a valid model", re.I)
_REFUSED = re.compile(r"invalid_request_error|invalid_prompt|_policy|permission_error|not_found_error")


class Failure(Exception):
    def __init__(self, kind: Kind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after


def cut_short() -> Failure:
    return Failure("transient", "the stream ended before the reply was complete")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    try:
        error = msgspec.json.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        error = body.decode(errors="replace")
    failure = from_error(error, status)
    failure.retry_after = _retry_after(headers)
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
    said = " ".join(str(fields.get("message") or fields.get("detail") or fields.get("type") or "").split())[:2000]
    signs = " ".join([said, *(str(fields.get(name)) for name in ("type", "code", "error_code", "details"))])[:4000]
    message = f"HTTP {status}: {said}".removesuffix(": ") if status else said

    if status == 402 or _OUT_OF_MONEY.search(signs):
        return Failure("fatal", f"the account is out of credit or at its spending limit ({message})")
    # Before overflow, because some throttling errors speak of too many tokens.
    if status == 429 or "rate_limit" in signs:
        return Failure("rate_limit", message)
    if status == 401 or _BAD_KEY.search(signs) or (status == 403 and _BAD_KEY_IF_FORBIDDEN.search(signs)):
        return Failure("authentication", message)
    if status == 413 or _OVERFLOW.search(signs):
        return Failure("overflow", f"the conversation no longer fits the model's context ({message})")
    if status == 404 or (status == 400 and _NO_SUCH_MODEL.search(signs)):
        return Failure("fatal", f"the server does not know this model ({message}); check --model and the base URL")
    lasting = (status < 500 and status not in (408, 409)) if status else _REFUSED.search(signs)
    return Failure("fatal" if lasting else "transient", message)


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
