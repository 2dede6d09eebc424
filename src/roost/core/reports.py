"""Checks a state report that comes from outside. docs/reference/profiles.md has the contract."""

import re
from collections.abc import Collection, Mapping
from typing import Any, get_args

import msgspec

from roost.core.errors import Code, RoostError
from roost.core.state import TIER_RANKS, Display, Reason, Report, State

DEFAULT_TTL_MS, MAX_TTL_MS = 30_000, 120_000

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_OTHER_COMMANDS = {"cursor": "cursor-agent", "antigravity": "agy"}


class Activity(msgspec.Struct, frozen=True):
    """A finished tool call."""

    tool: str  # exec, write_file or edit_file
    subject: str
    ok: bool = True


class Submission(msgspec.Struct, frozen=True):
    """The content of a state report that has passed the checks."""

    report: Report | None  # None when it only identifies a conversation
    session_id: str | None
    resume_argv: tuple[str, ...]
    activity: Activity | None


def check_report(body: Mapping[str, Any], programs: Collection[str], now: float) -> Submission:
    """Check a report's body. `programs` are those that process detection finds in the terminal."""
    source, agent, state = body.get("source"), body.get("agent"), body.get("state")
    tiers = [tier for tier in TIER_RANKS if tier != "heuristic"]
    _require(
        _matches(source, rf"(?:{'|'.join(tiers)}):[a-z0-9_.-]{{1,40}}"),
        "invalid_source",
        f"source must be TIER:NAME, with a tier of {', '.join(tiers)} and 1 to 40 of a-z0-9_.-",
    )
    _require(
        isinstance(agent, str) and _base_name(agent) in map(_base_name, programs),
        "agent_mismatch",
        f"agent must name the program in that terminal ({', '.join(programs) or 'none is running'})",
    )
    _require(
        state in get_args(State) or (state is None and body.get("agent_session_id") is not None),
        "invalid_state",
        f"state must be one of {', '.join(get_args(State))}",
    )
    reason = body.get("blocked_reason")
    _require(
        reason is None or (state == "blocked" and reason in get_args(Reason)),
        "invalid_blocked_reason",
        f"blocked_reason goes only with the state blocked, and must be one of {', '.join(get_args(Reason))}",
    )
    ttl_ms = DEFAULT_TTL_MS if body.get("ttl_ms") is None else body["ttl_ms"]
    _require(type(ttl_ms) is int and ttl_ms > 0, "invalid_ttl", "ttl_ms must be a positive integer")
    detail, display = _optional_text(body, "detail", "invalid_detail"), _display(body.get("metadata"))
    session_id, argv = _resume(body, str(source), str(agent))
    ttl = min(ttl_ms, MAX_TTL_MS) / 1000
    report = Report(str(source), state, now, ttl, reason, detail, display) if state else None
    return Submission(report, session_id, argv, _activity(body.get("activity")))


def clean(text: str, max_chars: int = 120) -> str:
    return _CONTROL.sub(" ", text).strip()[:max_chars]


def is_session_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 200 and not _CONTROL.search(value)


def _display(metadata: Any) -> Display | None:
    if metadata is None:
        return None
    _require(isinstance(metadata, dict), "invalid_metadata", "metadata must be an object")
    texts = {
        name: _optional_text(metadata, name, "invalid_metadata") for name in ("title", "display_agent", "state_label")
    }
    tokens = {} if metadata.get("tokens") is None else metadata["tokens"]
    _require(
        isinstance(tokens, dict)
        and len(tokens) <= 8
        and all(
            _matches(key, "[a-z][a-z0-9_.-]{0,31}") and type(value) in (str, int, float)
            for key, value in tokens.items()
        ),
        "invalid_tokens",
        "tokens must hold at most 8 texts or numbers, under keys of up to 32 of a-z0-9_.- that start with a letter",
    )
    return Display(**texts, tokens={key: clean(str(value), 40) for key, value in tokens.items()})


def _resume(body: Mapping[str, Any], source: str, agent: str) -> tuple[str | None, tuple[str, ...]]:
    session_id, argv = body.get("agent_session_id"), body.get("resume_argv")
    if session_id is None and argv is None:
        return None, ()
    _require(
        is_session_id(session_id),
        "invalid_agent_session_id",
        "agent_session_id must be 1 to 200 characters with no control characters, and resume_argv needs one",
    )
    _require(
        source.startswith(("integration:", "native:")),
        "resume_not_allowed",
        "only an integration or native source may give agent_session_id",
    )
    words = argv if isinstance(argv, list) and all(isinstance(word, str) for word in argv) else []
    _require(
        0 < len(words) <= 16
        and len("".join(words).encode()) <= 1024
        and not _CONTROL.search("".join(words))
        and _matches(words[0], r"[A-Za-z0-9_][\w.+-]*"),
        "invalid_resume_argv",
        "resume_argv must be 1 to 16 texts, 1,024 bytes in all, no control characters, the first a bare program name",
    )
    _require(
        _base_name(words[0]) in (_base_name(agent), _OTHER_COMMANDS.get(_base_name(agent))),
        "resume_agent_mismatch",
        f"resume_argv must run the agent's own program, {agent}",
    )
    return session_id, tuple(words)


def _activity(activity: Any) -> Activity | None:
    match activity:
        case None:
            return None
        case {"command": str(command)} if clean(command) and type(activity.get("ok", True)) is bool:
            return Activity("exec", clean(command, 500), activity.get("ok", True))
        case {"file": str(file)} if clean(file) and "command" not in activity:
            return Activity("write_file" if activity.get("change") == "write" else "edit_file", clean(file, 300))
    raise RoostError("invalid_activity", "activity must be {command, ok} or {file, change}")


def _optional_text(fields: Mapping[str, Any], name: str, code: Code) -> str | None:
    value = fields.get(name)
    _require(value is None or isinstance(value, str), code, f"{name} must be text")
    return clean(value or "") or None


def _base_name(program: str) -> str:
    return program.lower().removesuffix(".exe").removesuffix(".cmd")


def _matches(value: object, pattern: str) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _require(condition: object, code: Code, message: str) -> None:
    if not condition:
        raise RoostError(code, message)
