"""The dialect of Codex."""

import hashlib
import json
from collections.abc import Iterator, Mapping

from msgspec.structs import astuple

from roost.core import limits
from roost.core.models import Usage
from roost.core.state import State
from roost.link.tunnel_frames import PROXY_VARIABLE
from roost.worker.hosting.failure import Failure
from roost.worker.terminal.dialects import Dialect, LoggedCall, Row
from roost.worker.terminal.hooks import REFUSALS
from roost.worker.terminal.turn_signals import TurnSignals

_EVENTS = {
    "UserPromptSubmit": "user_prompt_submit",
    "PermissionRequest": "permission_request",
    "Stop": "stop",
    "Interrupt": "interrupt",
}


class Codex(Dialect):
    """Passes hooks as `-c` settings, and reads the log that they name."""

    look_back_bytes = limits.MIB  # a call's usage is worked out from the total before it

    def __init__(self) -> None:
        self._total: Usage | None = None  # over the whole conversation

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        """Pass the hooks with their hashes, as Codex runs only trusted ones. The trust lasts for this launch."""
        arguments, trusted = [], []
        asking = [("PostToolUse", "post_tool_use", f"{hook} {REFUSALS}")] if PROXY_VARIABLE in env else []
        for event, key, command in [*((event, key, hook) for event, key in _EVENTS.items()), *asking]:
            quoted = json.dumps(command, ensure_ascii=False)
            arguments += ["-c", f'hooks.{event}=[{{hooks=[{{type="command",command={quoted}}}]}}]']
            handler = {
                "async": False,
                "command": command,
                "timeout": 1 if key == "interrupt" else 600,
                "type": "command",
            }
            canonical = json.dumps({"event_name": key, "hooks": [handler]}, separators=(",", ":"), ensure_ascii=False)
            digest = hashlib.sha256(canonical.encode()).hexdigest()
            trusted.append(f'"/<session-flags>/config.toml:{key}:0:0"={{trusted_hash="sha256:{digest}"}}')
        return [*arguments, "-c", f"hooks.state={{{','.join(trusted)}}}"]

    def place_for_log(self, env: Mapping[str, str], directory: str, session: str) -> str | None:
        """Codex finds a log by the id in its name. The date there is fixed, so that the place is always the same."""
        root = env.get("CODEX_HOME") or f"{env.get('HOME', '')}/.codex"
        return f"{root}/sessions/2025/01/01/rollout-2025-01-01T00-00-00-{session}.jsonl"

    def read_row(self, row: Row, signals: TurnSignals) -> State | None:
        if row["type"] == "turn_context":
            signals.model = row["payload"]["model"]
        event = row["payload"] if row["type"] == "event_msg" else {}
        match event.get("type"):
            case "task_started":
                return signals.begin_logged_turn()
            case "token_count":
                # A refused call repeats the row of the one before it, and one that was cut off is only in the total.
                last, total = (_usage(event["info"][key]) for key in ("last_token_usage", "total_token_usage"))
                before, self._total = self._total, total
                if before and total.input_tokens >= before.input_tokens:
                    last = Usage(*(max(0, new - old) for new, old in zip(astuple(total), astuple(before), strict=True)))
                elif not before and not last.input_tokens:
                    last = total
                if signals.log_began and total != before:
                    signals.count(str(total), signals.model, last)
            case "turn_aborted":
                return signals.end_logged_turn(interrupted=True)
            case "task_complete":
                error = event.get("error")
                signals.reply = (event.get("last_agent_message") if signals.log_began else None) or signals.reply
                said, code = error, None
                if isinstance(error, dict):
                    said, code = error.get("message"), error.get("codex_error_info")
                return signals.end_logged_turn(failure=Failure.of_call(str(said), code) if error else None)
        return None

    def calls_in(self, row: Row) -> Iterator[LoggedCall]:
        """Yield finished commands and file changes, since Codex's hook does not say whether they failed."""
        item = row["payload"]["item"] if row["payload"]["type"] == "item_completed" else {}
        if item.get("status") not in ("completed", "failed"):
            return
        if item["type"] == "CommandExecution":
            yield LoggedCall("exec", str(item["command"][-1]), item["status"] == "completed")
        elif item["type"] == "FileChange":
            for path, change in item["changes"].items():
                tool = "write_file" if change["type"] == "add" else "edit_file"
                yield LoggedCall(tool, path, item["status"] == "completed")


def _usage(counts: Row) -> Usage:
    return Usage(counts["input_tokens"], counts["output_tokens"], counts.get("cached_input_tokens") or 0)


DIALECT = Codex
