"""The logs that coding CLIs keep of their own conversations: the source of replies, usage and the native tier."""

import contextlib
import glob
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from roost.core import limits
from roost.core.models import Usage
from roost.core.state import State
from roost.worker.terminal.signs import Signs

Row = dict[str, Any]

LIFETIMES_S: dict[State, float] = {"working": 15, "done": 120, "idle": 120}
# Gemini takes a message before it has resumed, and answers it with no history. It writes to its log once it has.
LOADING_S: dict[str | None, float] = {"gemini": 30}
_READ_BYTES = 16 * limits.MIB


class Call(NamedTuple):
    tool: str
    subject: str
    ok: bool | None  # None: it has yet to run


class Log:
    """Follows one file from where it ended when the program started, and turns its new rows into signs."""

    def __init__(self, dialect: str, path: str, *, skip_old: bool) -> None:
        self.path = path
        self.state: State | None = None
        self.written_at = 0.0
        self._interpret = _DIALECTS[dialect]
        self._offset = os.path.getsize(path) if skip_old and os.path.isfile(path) else 0
        self._seen: set[str] = set()
        self._calls: list[Call] = []
        self._calls_in = _CALLS.get(dialect)

    def take_calls(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def read(self, signs: Signs) -> bool:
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
        for line in data[:whole].splitlines():
            # These formats are nobody's contract, so a row of an unexpected shape is passed over.
            with contextlib.suppress(
                msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError
            ):
                row = msgspec.json.decode(line)
                self.state = self._interpret(row, signs, self._seen) or self.state
                self._calls += self._calls_in(row, self._seen) if self._calls_in else ()
        return bool(whole)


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


def _begin(signs: Signs) -> State:
    signs.log_began, signs.log_ended, signs.submitted = True, False, True
    return "working"


def _end(signs: Signs, *, interrupted: bool = False, failure: str | None = None) -> State:
    if signs.log_began:  # or it is the late end of an earlier turn
        signs.log_ended = True
        signs.interrupted |= interrupted
        signs.failure = failure or signs.failure
        signs.finished |= not (interrupted or failure)
    return "idle" if interrupted else "done"


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())


def _claude(row: Row, signs: Signs, seen: set[str]) -> State | None:
    if row["type"] == "system" and row.get("subtype") == "turn_duration":
        return _end(signs)
    if row["type"] not in ("user", "assistant") or row.get("isMeta"):
        return None
    message, text = row["message"], _text(row["message"]["content"])
    if row["type"] == "assistant" and (usage := message.get("usage")) and signs.log_began:
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        counted = Usage(usage["input_tokens"] + read + written, usage["output_tokens"], read, written)
        signs.count(message["id"], message.get("model"), counted)
    if row.get("isSidechain"):
        return None
    if row["type"] == "user":
        if text.startswith("[Request interrupted by user"):
            return _end(signs, interrupted=True)
        return _begin(signs) if text and not text.startswith(("<command-", "<local-command-", "<bash-")) else None
    if row.get("isApiErrorMessage"):
        return _end(signs, failure=text or "the model call failed")
    if message.get("stop_reason") == "end_turn" and text and signs.log_began:
        signs.reply = text
        return _end(signs)
    return "working"


def _codex(row: Row, signs: Signs, seen: set[str]) -> State | None:
    if row["type"] == "turn_context":
        signs.model = row["payload"]["model"]
    event = row["payload"] if row["type"] == "event_msg" else {}
    match event.get("type"):
        case "task_started":
            return _begin(signs)
        case "token_count" if signs.log_began:
            last, total = event["info"]["last_token_usage"], str(event["info"]["total_token_usage"])
            counted = Usage(last["input_tokens"], last["output_tokens"], last.get("cached_input_tokens") or 0)
            signs.count(total, signs.model, counted)
        case "turn_aborted":
            return _end(signs, interrupted=True)
        case "task_complete":
            error = event.get("error")
            signs.reply = (event.get("last_agent_message") if signs.log_began else None) or signs.reply
            return _end(signs, failure=error and str(error.get("message") if isinstance(error, dict) else error))
    return None


def _gemini(row: Row, signs: Signs, seen: set[str]) -> State | None:
    """It has no row for the end of a turn, and writes a row again as it grows. A reply with no calls is the last."""
    text = _text(row.get("content"))
    if row["type"] == "user" and text and row["id"] not in seen and not text.startswith("<session_context>"):
        seen.add(row["id"])
        return _begin(signs)
    if row["type"] == "info" and text.startswith("Request cancelled"):
        return _end(signs, interrupted=True)
    if row["type"] == "error":
        return _end(signs, failure=text)
    if row["type"] != "gemini" or not signs.log_began:
        return None
    if tokens := row.get("tokens"):
        written = tokens["output"] + (tokens.get("thoughts") or 0)
        signs.count(row["id"], row.get("model"), Usage(tokens["input"], written, tokens.get("cached") or 0))
    if row.get("toolCalls") or not text:
        signs.finished = signs.log_ended = False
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
_DIALECTS: dict[str, Callable[[Row, Signs, set[str]], State | None]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
}
