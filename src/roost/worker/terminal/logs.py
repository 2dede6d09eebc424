"""The logs that coding CLIs keep of their own conversations: the source of replies, usage and the native tier."""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from roost.core import limits
from roost.core.models import Usage
from roost.core.state import State
from roost.worker.hosting.failure import Failure
from roost.worker.terminal.turn_signals import TurnSignals

Row = dict[str, Any]

LIFETIMES_S: dict[State, float] = {"working": 15, "done": 120, "idle": 120}
# Gemini takes a message before it has resumed, and answers it with no history. It writes to its log once it has.
LOADING_S: dict[str | None, float] = {"gemini": 30}
_READ_BYTES = 16 * limits.MIB
_LOOK_BACK_BYTES = {"codex": limits.MIB}  # for a log whose rows are understood only after those before them
_CLAUDE_STOPS = {
    "max_tokens": Failure("it reached its limit of output tokens", "output_limit"),
    "refusal": Failure("the model refused to go on"),
}


class Call(NamedTuple):
    tool: str
    subject: str
    ok: bool | None  # None: it has yet to run


@dataclass
class _Memory:
    """What outlasts a turn."""

    seen: set[str] = field(default_factory=set)
    total: Usage | None = None  # over the whole conversation


class Log:
    """Follows one file from where it ended when the program started, and turns its new rows into signs."""

    def __init__(self, dialect: str, path: str, *, skip_old: bool) -> None:
        self.path = path
        self.state: State | None = None
        self.written_at = 0.0
        self._interpret = _DIALECTS[dialect]
        self._offset = os.path.getsize(path) if skip_old and os.path.isfile(path) else 0
        self._memory = _Memory()
        self._calls: list[Call] = []
        self._calls_in = _CALLS.get(dialect)
        if back := min(self._offset, _LOOK_BACK_BYTES.get(dialect, 0)):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                file.seek(self._offset - back)
                self._take(file.read(back), TurnSignals())
            self.state, self._calls = None, []

    def take_calls(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def read(self, signs: TurnSignals) -> bool:
        """Whether there was anything new."""
        try:
            found = os.stat(self.path)
            if found.st_size <= self._offset:
                return False
            with open(self.path, "rb") as file:
                file.seek(self._offset)
                data = file.read(_READ_BYTES)
        except OSError:
            return False
        whole = data.rfind(b"\n") + 1 or (len(data) if len(data) == _READ_BYTES else 0)
        self._offset += whole
        self.written_at = found.st_mtime
        self._take(data[:whole], signs)
        return bool(whole)

    def _take(self, data: bytes, signs: TurnSignals) -> None:
        for line in data.splitlines():
            # These formats are nobody's contract, so a row of an unexpected shape is passed over.
            with contextlib.suppress(
                msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError
            ):
                row = msgspec.json.decode(line)
                self.state = self._interpret(row, signs, self._memory) or self.state
                self._calls += self._calls_in(row, self._memory.seen) if self._calls_in else ()


def find_log(dialect: str, env: Mapping[str, str], session: str | None, pid: int) -> tuple[str, str] | None:
    """The conversation's id and log, for a CLI that no hook has told us of."""
    home = env.get("HOME", "")
    if dialect == "claude":
        root = env.get("CLAUDE_CONFIG_DIR") or f"{home}/.claude"
        with (
            contextlib.suppress(OSError, msgspec.DecodeError, LookupError, TypeError),
            open(f"{root}/sessions/{pid}.json", "rb") as file,
        ):
            session = str(msgspec.json.decode(file.read(limits.MIB))["sessionId"])
        pattern = f"{glob.escape(root)}/projects/*/{glob.escape(session or '')}.jsonl"
    elif dialect == "gemini":
        root = f"{env.get('GEMINI_CLI_HOME') or home}/.gemini"
        pattern = f"{glob.escape(root)}/tmp/*/chats/session-*-{glob.escape((session or '')[:8])}.jsonl"
    else:
        return None
    try:  # a resume leaves a stub beside the real one
        return (session, max(glob.glob(pattern), key=os.path.getsize)) if session else None
    except (OSError, ValueError):
        return None


def _begin(signs: TurnSignals) -> State:
    signs.log_began, signs.log_ended, signs.submitted = True, False, True
    signs.logged_failure, signs.reply_before = None, ""
    return "working"


def _end(signs: TurnSignals, *, interrupted: bool = False, failure: Failure | None = None) -> State:
    if signs.log_began:  # or it is the late end of an earlier turn
        signs.log_ended = True
        signs.interrupted |= interrupted
        signs.logged_failure = failure or signs.logged_failure
        signs.finished |= not (interrupted or signs.logged_failure)
    return "idle" if interrupted else "done"


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())


def _claude(row: Row, signs: TurnSignals, memory: _Memory) -> State | None:
    if row["type"] == "system" and row.get("subtype") == "turn_duration":
        return _end(signs)
    if row["type"] not in ("user", "assistant") or row.get("isMeta"):
        return None
    message, text = row["message"], _text(row["message"]["content"])
    is_error = row.get("isApiErrorMessage")  # its usage is made up
    if row["type"] == "assistant" and (usage := message.get("usage")) and signs.log_began and not is_error:
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        counted = Usage(usage["input_tokens"] + read + written, usage["output_tokens"], read, written)
        signs.count(message["id"], message.get("model"), counted)
    if row.get("isSidechain"):
        return None
    if row["type"] == "user":
        if text.startswith("[Request interrupted by user"):
            return _end(signs, interrupted=True)
        return _begin(signs) if text and not text.startswith(("<command-", "<local-command-", "<bash-")) else None
    if is_error:
        quota = row.get("quotaLimits") or {}
        until = quota.get("resetsAt") if quota.get("status") == "rejected" else None
        until = until if isinstance(until, int) and until < 2**33 else None
        return _end(signs, failure=Failure.of_call(text or "the model call failed", row.get("error"), until))
    if not signs.log_began:
        return "working"
    stop = message.get("stop_reason")
    signs.logged_failure = _CLAUDE_STOPS.get(stop)  # it may yet ask the model to go on, or ask another
    if stop == "max_tokens":
        signs.reply_before += text
    elif stop == "tool_use":
        signs.reply_before = ""
    elif stop == "end_turn" and text:
        signs.reply = text
        return _end(signs)
    return "working"


def _codex(row: Row, signs: TurnSignals, memory: _Memory) -> State | None:
    if row["type"] == "turn_context":
        signs.model = row["payload"]["model"]
    event = row["payload"] if row["type"] == "event_msg" else {}
    match event.get("type"):
        case "task_started":
            return _begin(signs)
        case "token_count":
            # A refused call repeats the row of the one before it, and one that was cut off is only in the total.
            last, total = (_codex_usage(event["info"][key]) for key in ("last_token_usage", "total_token_usage"))
            before, memory.total = memory.total, total
            if before and total.input_tokens >= before.input_tokens:
                last = Usage(*(max(0, new - old) for new, old in zip(astuple(total), astuple(before), strict=True)))
            elif not before and not last.input_tokens:
                last = total
            if signs.log_began and total != before:
                signs.count(str(total), signs.model, last)
        case "turn_aborted":
            return _end(signs, interrupted=True)
        case "task_complete":
            error = event.get("error")
            signs.reply = (event.get("last_agent_message") if signs.log_began else None) or signs.reply
            said, code = (
                (error.get("message"), error.get("codex_error_info")) if isinstance(error, dict) else (error, None)
            )
            return _end(signs, failure=Failure.of_call(str(said), code) if error else None)
    return None


def _codex_usage(counts: Row) -> Usage:
    return Usage(counts["input_tokens"], counts["output_tokens"], counts.get("cached_input_tokens") or 0)


def _gemini(row: Row, signs: TurnSignals, memory: _Memory) -> State | None:
    """It has no row for the end of a turn, and writes a row again as it grows. A reply with no calls is the last."""
    text = _text(row.get("content"))
    if row["type"] == "user" and text and row["id"] not in memory.seen and not text.startswith("<session_context>"):
        memory.seen.add(row["id"])
        return _begin(signs)
    if row["type"] == "info" and text.startswith("Request cancelled"):
        return _end(signs, interrupted=True)
    if row["type"] == "info" and (stopped := re.match(r"\W*(Response (truncated|stopped) .*)", text)):
        return _end(signs, failure=Failure.of_call(stopped[1]))
    if row["type"] == "error":  # those of its tools and servers are such rows too
        of_call = text.startswith(("[API Error", "Model response was"))
        return _end(signs, failure=Failure.of_call(text) if of_call else Failure(text))
    if row["type"] != "gemini" or not signs.log_began:
        return None
    if tokens := row.get("tokens"):
        written = tokens["output"] + (tokens.get("thoughts") or 0)
        signs.count(row["id"], row.get("model"), Usage(tokens["input"], written, tokens.get("cached") or 0))
    if row.get("toolCalls") or not text:
        signs.finished = signs.log_ended = False
        if row.get("toolCalls") and signs.logged_failure and signs.logged_failure.kind == "output_limit":
            signs.logged_failure = None  # the turn goes on
        return "working"
    signs.reply = text
    return _end(signs)


def _codex_calls(row: Row, seen: set[str]) -> Iterator[Call]:
    """Its hook does not say whether a command failed."""
    item = row["payload"]["item"] if row["payload"]["type"] == "item_completed" else {}
    if item.get("status") not in ("completed", "failed"):
        return
    if item["type"] == "CommandExecution":
        yield Call("exec", str(item["command"][-1]), item["status"] == "completed")
    elif item["type"] == "FileChange":
        for path, change in item["changes"].items():
            yield Call("write_file" if change["type"] == "add" else "edit_file", path, item["status"] == "completed")


def _gemini_calls(row: Row, seen: set[str]) -> Iterator[Call]:
    for call in row.get("toolCalls") or ():
        status, text = call["status"], call["args"].get("command")
        if call["name"] != "run_shell_command" or not isinstance(text, str) or (key := call["id"] + status) in seen:
            continue
        seen.add(key)
        if status == "scheduled":
            yield Call("exec", text, None)
        elif status in ("success", "error"):
            yield Call("exec", text, status == "success" and "Exit Code: " not in str(call.get("result")))


_CALLS = {"codex": _codex_calls, "gemini": _gemini_calls}
_DIALECTS: dict[str, Callable[[Row, TurnSignals, _Memory], State | None]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
}
