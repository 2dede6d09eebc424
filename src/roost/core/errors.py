"""The one error that Roost raises on purpose, and what each of its codes means to HTTP and to a shell."""

from collections.abc import Iterable
from typing import Literal, get_args

ReportCode = Literal[
    "invalid_payload",
    "invalid_source",
    "agent_mismatch",
    "invalid_state",
    "invalid_blocked_reason",
    "invalid_ttl",
    "invalid_detail",
    "invalid_metadata",
    "invalid_tokens",
    "invalid_agent_session_id",
    "resume_not_allowed",
    "invalid_resume_argv",
    "resume_agent_mismatch",
    "invalid_activity",
]
Code = Literal[
    ReportCode,
    "invalid_input",
    "invalid_config",
    "invalid_blueprint",
    "unknown_model",
    "missing_extra",
    "unauthorized",
    "forbidden",
    "needs_consent",
    "locked",
    "not_found",
    "conflict",
    "version_conflict",
    "new_supervisor",
    "too_large",
    "inbox_full",
    "internal",
    "unavailable",
    "damaged_database",
    "timed_out",
    "disk_full",
]

HTTP_STATUS: dict[Code, int] = {
    **dict.fromkeys(get_args(ReportCode), 400),
    "invalid_input": 400,
    "invalid_config": 400,
    "invalid_blueprint": 400,
    "unknown_model": 400,
    "missing_extra": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "needs_consent": 403,
    "locked": 423,
    "not_found": 404,
    "conflict": 409,
    "version_conflict": 409,
    "new_supervisor": 412,
    "too_large": 413,
    "inbox_full": 429,
    "internal": 500,
    "unavailable": 503,
    "damaged_database": 503,
    "timed_out": 504,
    "disk_full": 507,
}


class RoostError(Exception):
    """A refusal or a failure. `code` is stable; `message` names the cause and the fix."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def is_bad_input(self) -> bool:
        return HTTP_STATUS.get(self.code, 500) < 500

    def to_json(self) -> dict[str, dict[str, str]]:
        return {"error": {"code": self.code, "message": self.message}}


class BlockedError(RoostError):
    """A problem that a person can fix, such as a stopped container engine. A message waits for the fix."""

    def __init__(self, message: str, reason: Literal["tool_error", "authentication"] = "tool_error") -> None:
        super().__init__("unavailable", message)
        self.reason = reason


class UnpricedError(RoostError):
    """A cap on spending applies, and the cost of a model or a program cannot be known."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_input", message)


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    """Advice for a word that is not known: its likely spelling, or `otherwise`."""
    from difflib import get_close_matches

    close = get_close_matches(word[:100].lower(), list(known), n=1, cutoff=0.7)
    return f"did you mean {close[0]!r}?" if close else otherwise
