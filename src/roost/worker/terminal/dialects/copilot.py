"""The dialect of GitHub Copilot CLI."""

import glob
from collections.abc import Iterator, Mapping

from roost.core.models import Usage
from roost.core.state import State
from roost.worker.hosting.failure import Failure
from roost.worker.terminal.dialects import Dialect, LoggedCall, Row, largest_log
from roost.worker.terminal.turn_signals import TurnSignals

_STOPS = {
    "length": Failure("it reached its limit of output tokens", "output_limit"),
    "content_filter": Failure("the model refused to go on"),
}


class Copilot(Dialect):
    """Reads the events under ~/.copilot/session-state."""

    settle_s = 2.0  # it shows its input box just before it asks for trust, and Enter would grant that

    def __init__(self) -> None:
        self._commands: dict[str, str] = {}  # by the id of their call, which is all that their last row names

    def find_log(self, env: Mapping[str, str], session: str | None, pid: int) -> tuple[str, str] | None:
        root = env.get("COPILOT_HOME") or f"{env.get('HOME', '')}/.copilot"
        return largest_log(session, glob.escape(f"{root}/session-state/{session}/events.jsonl"))

    def read_row(self, row: Row, signals: TurnSignals) -> State | None:
        """Its rows call each model call a turn, so a reply with no tool calls is taken for the end of ours."""
        kind, data, of_subagent = row["type"], row["data"], row.get("agentId")
        if kind == "session.usage_record" and signals.log_began:
            call = data["usage"]
            cached = call.get("cacheReadTokens") or 0, call.get("cacheWriteTokens") or 0
            signals.count(row["id"], call.get("model"), Usage(call["inputTokens"], call["outputTokens"], *cached))
            if not of_subagent and call.get("interactionType") == "conversation-agent":
                signals.logged_failure = _STOPS.get(call.get("finishReason"))  # it may yet ask the model to go on
        if of_subagent:
            return None
        match kind:
            case "user.message":
                return signals.begin_logged_turn()
            case "abort":
                return signals.end_logged_turn(interrupted=True)
            case "session.error":
                code = data.get("statusCode")
                return signals.end_logged_turn(failure=Failure.of_call(data["message"], code and f"status {code}"))
            case "assistant.turn_start" if signals.log_began:
                signals.finished = signals.log_ended = False
                return "working"
            case "assistant.message" if signals.log_began and not data.get("toolRequests"):
                signals.reply = data["content"]
                return signals.end_logged_turn()
        return None

    def calls_in(self, row: Row) -> Iterator[LoggedCall]:
        kind, data = row["type"], row["data"]
        if kind == "permission.requested" and data["permissionRequest"]["kind"] == "shell":
            yield LoggedCall("exec", str(data["permissionRequest"]["fullCommandText"]), None)
        elif kind == "tool.execution_start" and data["toolName"] == "bash":
            self._commands[data["toolCallId"]] = str(data["arguments"]["command"])
        elif kind == "tool.execution_complete":
            command = self._commands.pop(data["toolCallId"], None)
            if command and (code := data.get("shellExecution", {}).get("exitCode")) is not None:
                yield LoggedCall("exec", command, code == 0)
            for edit in data.get("fileEdits") or ():
                tool = "write_file" if edit["kind"] == "create" else "edit_file"
                yield LoggedCall(tool, str(edit["path"]), bool(data["success"]))


DIALECT = Copilot
