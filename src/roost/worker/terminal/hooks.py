"""Interprets hook events. Claude Code and Codex share one vocabulary, and Roost's own plug-ins use it too."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from roost.core.models import Usage
from roost.core.reports import Activity, clean
from roost.core.state import Reason, State
from roost.worker.hosting.edits import Edit, from_arguments, from_patch
from roost.worker.hosting.failure import Failure
from roost.worker.terminal.turn_signals import TurnSignals

PATCH = "apply_patch"
REFUSALS = "refusals"  # the question that a hook asks after a tool call, if there is a proxy
_COMMANDS = ("bash", "shell", "exec_command", "run_shell_command")
_FILE_TOOLS = {
    "write": "write_file",
    "write_file": "write_file",
    "edit": "edit_file",
    "multiedit": "edit_file",
    "read": "read_file",
}
STATES: dict[str, tuple[State, Reason | None]] = {
    "UserPromptSubmit": ("working", None),
    "PermissionRequest": ("blocked", "approval"),
    "PostToolUse": ("working", None),
    "Stop": ("done", None),
    "StopFailure": ("done", None),
    "Interrupt": ("idle", None),
}


class PendingCall(NamedTuple):
    """A call that the CLI wants permission for."""

    tool: str
    subject: str | None  # the exact command or the real path
    text: str
    shown: str  # what its dialog is sure to show
    only_whole: bool = False  # it may have run unasked, so only an exact match with the dialog counts
    edits: tuple[Edit, ...] = ()


class Hook(msgspec.Struct):
    """One event from a CLI's hook."""

    hook_event_name: str
    session_id: str | None = None
    transcript_path: str | None = None
    cwd: str | None = None
    source: Any = None
    model: Any = None
    tool_name: str = ""
    tool_input: Any = None
    tool_response: Any = None
    prompt: Any = None
    last_assistant_message: str | None = None  # after a failure, the words of the error
    partial_reply: str | None = None  # what the model had written by then
    error: Any = None
    background_tasks: list[Any] | None = None
    usage: dict[str, tuple[int, int, int, int]] = {}
    models: dict[str, str | None] = {}  # by the same keys

    def mark(self, signals: TurnSignals, known_tasks: set[str]) -> None:
        """Record the event in `signals`. `known_tasks` were already running in the background before this turn."""
        for call, counts in self.usage.items():
            signals.count(call, self.models.get(call), Usage(*counts))
        match self.hook_event_name:
            case "UserPromptSubmit":
                signals.submitted = signals.worked = True
                if isinstance(self.model, str):  # Codex's log has named it already, in the part that is skipped
                    signals.model = self.model
            case "Stop":
                signals.finished, signals.hooked_failure, signals.announced_failure = True, None, None
                signals.reply = self.last_assistant_message or signals.reply
                signals.background = [name for key, name in self.tasks().items() if key not in known_tasks]
            case "StopFailure":
                said = self.last_assistant_message or str(self.error or "it failed")
                signals.hooked_failure = Failure.of_call(said, self.error)
                signals.reply = self.partial_reply or signals.reply
            case "PermissionRequest" | "PostToolUse" | "PostToolUseFailure":
                signals.acted = True
            case "Interrupt":
                signals.interrupted = True

    def tasks(self) -> dict[str, str]:
        """Return the names of the background tasks that are still running, by id."""
        tasks = (task if isinstance(task, dict) else {"id": task} for task in self.background_tasks or ())
        return {
            str(task.get("id", task)): clean(str(task.get("command") or task.get("description") or task.get("id")))
            for task in tasks
            if task.get("status") in (None, "running", "pending")
        }

    def activity(self) -> Activity | None:
        tool, subject = self._call()
        if not (self.hook_event_name.startswith("PostToolUse") and subject and tool != "read_file"):
            return None
        if self.tool_input.get("run_in_background"):
            return None  # it has only started
        code = self.tool_response.get("exit_code") if isinstance(self.tool_response, dict) else None
        return Activity(tool, clean(subject, 500), self.hook_event_name == "PostToolUse" and not code)

    def asked(self, directory: str) -> PendingCall:
        tool, subject = self._call()
        if tool == "exec" and subject:
            return PendingCall(tool, subject, subject, subject)
        match tool, self.tool_input:
            case "apply_patch", {"command": str(patch)} if edits := from_patch(patch, self.cwd or directory):
                return PendingCall(PATCH, None, patch, "make the following edits?", edits=edits)
        arguments = msgspec.json.encode(self.tool_input).decode()
        if not subject or "\0" in subject:
            return PendingCall(self.tool_name, None, f"{self.tool_name} {arguments}", self.tool_name)
        path = os.path.realpath(os.path.join(self.cwd or directory, subject))
        kind = "read_file" if tool == "read_file" else "write_file"
        edits = from_arguments(path, self.tool_input) if kind == "write_file" else ()
        return PendingCall(kind, path, f"{tool} {path}\n{arguments}", os.path.basename(subject), edits=edits)

    def _call(self) -> tuple[str, str | None]:
        name = self.tool_name.lower()
        arguments: Mapping[str, Any] = self.tool_input if isinstance(self.tool_input, dict) else {}
        keys = ("command", "cmd") if name in _COMMANDS else ("file_path", "filePath", "filepath", "path")
        subject = next((arguments[key] for key in keys if isinstance(arguments.get(key), str)), None)
        if name in _COMMANDS:
            return "exec", subject
        return (_FILE_TOOLS[name], subject) if name in _FILE_TOOLS else (name, None)
