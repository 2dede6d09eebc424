"""Classifies and describes an ACP agent's errors."""

import itertools
import logging

from acp import RequestError

from roost.core.text import one_line
from roost.worker.hosting.failure import Failure

_AUTHENTICATION_REQUIRED = -32000
_CODE_FIELDS = ("errorKind", "codexErrorInfo")
_MAX_LOGGED = 20


def failure_of(error: RequestError) -> Failure:
    if error.code == _AUTHENTICATION_REQUIRED:
        return Failure(describe(error), "login", free=True)
    codes = [error.data.get(field) for field in _CODE_FIELDS] if isinstance(error.data, dict) else []
    if error.code in range(400, 600):  # Gemini passes on the HTTP status
        codes.append(f"status {error.code}")
    return Failure.of_call(describe(error), " ".join(str(code) for code in codes if code))


def is_authentication(error: RequestError) -> bool:
    return failure_of(error).kind == "login"


def describe(error: RequestError) -> str:
    data = error.data
    details = (data.get("details") or data.get("message")) if isinstance(data, dict) else data
    return one_line(f"{error}: {details}" if details and str(details) not in str(error) else str(error), 1000)


def quieten_sdk() -> None:
    """Limit the SDK's logging, whose traceback for each unknown or invalid notification would fill the disk."""
    count = itertools.count()

    def worth_logging(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if error and type(error).__name__ == "ValidationError":  # the agent's doing, so a traceback would mislead
            record.msg, record.args = "ignored a message from the agent: %s", (one_line(str(error), 200),)
            record.exc_info = None
        return not isinstance(error, RequestError) and next(count) < _MAX_LOGGED

    logging.getLogger("acp.connection").filters = [worth_logging]
