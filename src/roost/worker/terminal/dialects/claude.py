"""The dialect of Claude Code."""

import contextlib
import glob
import json
import re
from collections.abc import Mapping

import msgspec

from roost.core import limits
from roost.core.models import Usage
from roost.core.state import State
from roost.link.tunnel_frames import PROXY_VARIABLE
from roost.worker.hosting.failure import Failure
from roost.worker.terminal.dialects import PLUGINS, Dialect, Row, largest_log, text_of
from roost.worker.terminal.hooks import REFUSALS
from roost.worker.terminal.turn_signals import TurnSignals

_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PermissionRequest"),
    *("PostToolUse", "PostToolUseFailure", "Stop", "StopFailure"),
)
_STOPS = {
    "max_tokens": Failure("it reached its limit of output tokens", "output_limit"),
    "refusal": Failure("the model refused to go on"),
}


class Claude(Dialect):
    """Passes hooks as settings or as a plug-in, and reads the transcript under ~/.claude/projects."""

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        # Claude Code reads only the last --settings, so ours would replace the user's.
        if any(word.partition("=")[0] == "--settings" for word in user_args):
            env["ROOST_HOOK"] = hook
            return ["--plugin-dir", str(PLUGINS / "claude_plugin")]
        handlers = [{"hooks": [{"type": "command", "command": hook}]}]
        asking = [{"hooks": [{"type": "command", "command": f"{hook} {REFUSALS}"}]}] if PROXY_VARIABLE in env else []
        by_event = {event: handlers + (asking if event.startswith("PostToolUse") else []) for event in _EVENTS}
        return ["--settings", json.dumps({"hooks": by_event})]

    def find_log(self, env: Mapping[str, str], session: str | None, pid: int) -> tuple[str, str] | None:
        root = _config_dir(env)
        with (
            contextlib.suppress(OSError, msgspec.DecodeError, LookupError, TypeError),
            open(f"{root}/sessions/{pid}.json", "rb") as file,
        ):
            session = str(msgspec.json.decode(file.read(limits.MIB))["sessionId"])
        return largest_log(session, f"{glob.escape(root)}/projects/*/{glob.escape(session or '')}.jsonl")

    def place_for_log(self, env: Mapping[str, str], directory: str, session: str) -> str | None:
        return f"{_config_dir(env)}/projects/{re.sub('[^a-zA-Z0-9]', '-', directory)[:200]}/{session}.jsonl"

    def read_row(self, row: Row, signals: TurnSignals) -> State | None:
        if row["type"] == "system" and row.get("subtype") == "turn_duration":
            return signals.end_logged_turn()
        if row["type"] not in ("user", "assistant") or row.get("isMeta"):
            return None
        message, text = row["message"], text_of(row["message"]["content"])
        is_error = row.get("isApiErrorMessage")  # its usage is made up
        if row["type"] == "assistant" and (usage := message.get("usage")) and signals.log_began and not is_error:
            read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
            counted = Usage(usage["input_tokens"] + read + written, usage["output_tokens"], read, written)
            signals.count(message["id"], message.get("model"), counted)
        if row.get("isSidechain"):
            return None
        if row["type"] == "user":
            if text.startswith("[Request interrupted by user"):
                return signals.end_logged_turn(interrupted=True)
            return (
                signals.begin_logged_turn()
                if text and not text.startswith(("<command-", "<local-command-", "<bash-"))
                else None
            )
        if is_error:
            quota = row.get("quotaLimits") or {}
            until = quota.get("resetsAt") if quota.get("status") == "rejected" else None
            until = until if isinstance(until, int) and until < 2**33 else None
            return signals.end_logged_turn(
                failure=Failure.of_call(text or "the model call failed", row.get("error"), until)
            )
        if not signals.log_began:
            return "working"
        stop = message.get("stop_reason")
        signals.logged_failure = _STOPS.get(stop)  # it may yet ask the model to go on, or ask another
        if stop == "max_tokens":
            signals.reply_before += text
        elif stop == "tool_use":
            signals.reply_before = ""
        elif stop == "end_turn" and text:
            signals.reply = text
            return signals.end_logged_turn()
        return "working"


def _config_dir(env: Mapping[str, str]) -> str:
    return env.get("CLAUDE_CONFIG_DIR") or f"{env.get('HOME', '')}/.claude"


DIALECT = Claude
