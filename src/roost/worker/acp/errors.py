"""What an agent's errors mean."""

import itertools
import logging
import re

from acp import RequestError

from roost.core.text import one_line

_AUTHENTICATION_CODES = (-32000, 401)  # the protocol's, and the HTTP status that Gemini passes on
_AUTHENTICATION_WORDS = re.compile(
    r"\b401\b|unauthori[sz]ed|(in(valid|correct)|missing) (x-)?api.key|api.key (is )?(not valid|invalid|missing)",
    re.IGNORECASE,
)
_LOGGED = 20


def is_authentication(error: RequestError) -> bool:
    return error.code in _AUTHENTICATION_CODES or bool(_AUTHENTICATION_WORDS.search(str(error)))


def describe(error: RequestError) -> str:
    data = error.data
    details = (data.get("details") or data.get("message")) if isinstance(data, dict) else data
    return one_line(f"{error}: {details}" if details and str(details) not in str(error) else str(error), 1000)


def quieten_sdk() -> None:
    """It logs a traceback for each notification that it does not know or cannot read, which would fill the disk."""
    count = itertools.count()

    def worth_logging(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if error and type(error).__name__ == "ValidationError":  # the agent's doing, so a traceback would mislead
            record.msg, record.args = "ignored a message from the agent: %s", (one_line(str(error), 200),)
            record.exc_info = None
        return not isinstance(error, RequestError) and next(count) < _LOGGED

    logging.getLogger("acp.connection").filters = [worth_logging]
