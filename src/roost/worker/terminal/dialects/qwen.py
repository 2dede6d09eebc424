"""The dialect of Qwen Code."""

import os
import sys

from roost.core.models import Usage
from roost.core.state import State
from roost.worker.terminal.dialects import PLUGINS, Dialect, Row
from roost.worker.terminal.turn_signals import TurnSignals

_SYSTEM = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
_SYSTEM_FILES = {
    "QWEN_CODE_SYSTEM_DEFAULTS_PATH": f"{_SYSTEM}/system-defaults.json",
    "QWEN_CODE_SYSTEM_SETTINGS_PATH": f"{_SYSTEM}/settings.json",
}


class Qwen(Dialect):
    """Passes hooks in qwen_settings.json, and reads from the log what they leave out: usage and interruptions."""

    settle_s = 2.0  # it shows its input box just before it asks for trust, and Enter would grant that

    def __init__(self) -> None:
        self._answered = False  # a model call has run to its end since the last reply

    def install_hooks(self, hook: str, env: dict[str, str], user_args: list[str]) -> list[str]:
        """Stand in for one of its two system-wide files, but never for one that an administrator has written."""
        for variable, usual in _SYSTEM_FILES.items():
            if not os.path.exists(env.get(variable) or usual):
                if variable.endswith("SETTINGS_PATH"):  # it would otherwise look for the defaults beside our file
                    env.setdefault(*next(iter(_SYSTEM_FILES.items())))
                env |= {variable: str(PLUGINS / "qwen_settings.json"), "ROOST_HOOK": hook}
                break
        return []

    def read_row(self, row: Row, signals: TurnSignals) -> State | None:
        if row["type"] == "system":
            call = row["systemPayload"]["uiEvent"]
            if call["event.name"] == "qwen-code.api_response" and signals.log_began:
                self._answered = True
                usage = Usage(call["input_token_count"], call["output_token_count"], call["cached_content_token_count"])
                signals.count(row["uuid"], call.get("model"), usage)
        elif row["type"] == "user":
            self._answered = False
        elif row["type"] == "tool_result" and row["toolCallResult"]["status"] == "cancelled":
            return signals.end_logged_turn(interrupted=True)
        elif row["type"] == "assistant":
            answered, self._answered = self._answered, False
            if not (answered or row.get("usageMetadata")):
                return signals.end_logged_turn(interrupted=True)
            # Only the Stop hook proves the end, since it may ask the model to go on.
            signals.log_ended = not any("functionCall" in part for part in row["message"]["parts"])
        return None


DIALECT = Qwen
