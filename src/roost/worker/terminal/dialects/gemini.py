"""The dialect of Gemini CLI."""

import glob
import re
from collections.abc import Iterator, Mapping

from roost.core.models import Usage
from roost.core.state import State
from roost.worker.hosting.failure import Failure
from roost.worker.terminal.dialects import Dialect, LoggedCall, Row, largest_log, text_of
from roost.worker.terminal.turn_signals import TurnSignals


class Gemini(Dialect):
    """Reads the chat log under ~/.gemini/tmp. Gemini cannot be given hooks for a single launch."""

    settle_s = 2.0  # it shows its input box just before it asks for trust, and Enter would grant that
    # Gemini takes a message before it has resumed, and answers it with no history. It writes to its log once it has.
    loading_s = 30.0

    def __init__(self) -> None:
        self._seen: set[str] = set()  # ids of prompts and calls, since a row is written again as it grows

    def find_log(self, env: Mapping[str, str], session: str | None, pid: int) -> tuple[str, str] | None:
        root = f"{env.get('GEMINI_CLI_HOME') or env.get('HOME', '')}/.gemini"
        short_id = glob.escape((session or "")[:8])
        return largest_log(session, f"{glob.escape(root)}/tmp/*/chats/session-*-{short_id}.jsonl")

    def read_row(self, row: Row, signals: TurnSignals) -> State | None:
        """Gemini logs no end of a turn, so a reply with no tool calls is taken for the last."""
        text = text_of(row.get("content"))
        if row["type"] == "user" and text and row["id"] not in self._seen and not text.startswith("<session_context>"):
            self._seen.add(row["id"])
            return signals.begin_logged_turn()
        if row["type"] == "info" and text.startswith("Request cancelled"):
            return signals.end_logged_turn(interrupted=True)
        if row["type"] == "info" and (stopped := re.match(r"\W*(Response (truncated|stopped) .*)", text)):
            return signals.end_logged_turn(failure=Failure.of_call(stopped[1]))
        if row["type"] == "error":  # those of its tools and servers are such rows too
            of_call = text.startswith(("[API Error", "Model response was"))
            return signals.end_logged_turn(failure=Failure.of_call(text) if of_call else Failure(text))
        if row["type"] != "gemini" or not signals.log_began:
            return None
        if tokens := row.get("tokens"):
            written = tokens["output"] + (tokens.get("thoughts") or 0)
            signals.count(row["id"], row.get("model"), Usage(tokens["input"], written, tokens.get("cached") or 0))
        if row.get("toolCalls") or not text:
            signals.finished = signals.log_ended = False
            if row.get("toolCalls") and signals.logged_failure and signals.logged_failure.kind == "output_limit":
                signals.logged_failure = None  # the turn goes on
            return "working"
        signals.reply = text
        return signals.end_logged_turn()

    def calls_in(self, row: Row) -> Iterator[LoggedCall]:
        for call in row.get("toolCalls") or ():
            status, text = call["status"], call["args"].get("command")
            if (
                call["name"] != "run_shell_command"
                or not isinstance(text, str)
                or (key := call["id"] + status) in self._seen
            ):
                continue
            self._seen.add(key)
            if status == "scheduled":
                yield LoggedCall("exec", text, None)
            elif status in ("success", "error"):
                yield LoggedCall("exec", text, status == "success" and "Exit Code: " not in str(call.get("result")))


DIALECT = Gemini
