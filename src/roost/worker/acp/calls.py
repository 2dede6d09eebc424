"""Assembles the tool calls that an ACP agent describes piece by piece, and logs their start and end."""

import json
import os
import shlex
from collections.abc import Iterator
from typing import Any

from acp import schema

from roost.core import limits
from roost.core.events import ToolFinished, ToolStarted
from roost.core.names import new_id
from roost.core.text import one_line
from roost.core.tools import hint_of
from roost.worker.hosting.edits import Edit, Replacement, from_arguments
from roost.worker.hosting.outbox import Outbox
from roost.worker.tags import WORKER_TAG

Update = schema.ToolCallStart | schema.ToolCallUpdate

_EDGE_CHARS = 4 * limits.KIB
_MAX_OPEN_CALLS = 100
_MAX_PATHS = 50
_PATH_FIELDS = ("path", "file_path", "filePath", "filepath")


class AcpCall:
    """What is known so far about one tool call."""

    def __init__(self) -> None:
        self.id = new_id("c")
        self.kind = "other"
        self.title = ""
        self.arguments: dict[str, Any] = {}
        self.command: str | None = None
        self.cwd: str | None = None
        self.paths: set[str] = set()  # every path that any update has named
        self.whole = True  # nothing has been left out of the command or the paths
        self.denied = False
        self.output = ""
        self.noted_as: tuple[str, str] | None = None  # its name and hint, once its start is in the log
        self._name: str | None = None
        self._given: dict[str, Any] = {}
        self._diffs: list[schema.FileEditToolCallContent] = []

    @property
    def name(self) -> str:
        return self._name or self.kind

    @property
    def subject(self) -> str | None:
        return self.command if self.kind == "execute" else ", ".join(sorted(self.paths))

    @property
    def hint(self) -> str:
        return hint_of(self.name, self.subject or self.title)

    def edits(self, workspace: str) -> tuple[Edit, ...]:
        """Return the call's file changes.

        Arguments are preferred, as a diff does not say if every match is replaced.
        """
        paths = {os.path.normpath(os.path.join(workspace, path)) for path in self.paths}
        if self.kind == "edit" and len(paths) == 1 and (edits := from_arguments(min(paths), self._given)):
            return edits
        by_path: dict[str, Edit] = {}
        for diff in self._diffs:
            path = os.path.normpath(os.path.join(workspace, diff.path))
            if (diff.field_meta or {}).get("kind") == "delete":
                by_path[path] = Edit(path, deletes=True)
            elif not diff.old_text:
                by_path[path] = Edit(path, content=diff.new_text)
            else:  # the whole file, or one piece of it
                earlier = by_path.get(path, Edit(path)).steps
                by_path[path] = Edit(path, (*earlier, Replacement(diff.old_text, diff.new_text)))
        # Codex names a moved file's source only among the locations.
        arrivals = [edit for edit in by_path.values() if edit.steps and not os.path.lexists(edit.path)]
        sources = paths - by_path.keys()
        if len(arrivals) == 1 and len(sources) == 1:
            by_path[arrivals[0].path] = arrivals[0]._replace(source=min(sources))
        return tuple(by_path.values())

    def merge(self, update: Update) -> None:
        """Merge an update into the call."""
        self.kind = update.kind or self.kind
        self._name = one_line(update.name, limits.LABEL_CHARS) if update.name else self._name
        if title := update.title:  # Gemini gives a command nowhere else, and a person must see all that they approve
            self.title = title if len(title) <= limits.MESSAGE_BYTES else clip(title)
        given = update.raw_input if isinstance(update.raw_input, dict) else {}
        if given:
            self._take_input(given)
        self._given = given or self._given
        diffs = [item for item in update.content or () if isinstance(item, schema.FileEditToolCallContent)]
        self._diffs = diffs or self._diffs
        for path in _paths_in(update, given):
            self.whole &= len(path) <= _EDGE_CHARS and len(self.paths) < _MAX_PATHS
            if self.whole:
                self.paths.add(path)
        self._take_output(update)

    def _take_input(self, given: dict[str, Any]) -> None:
        if limits.nests_too_deep(given):
            self.arguments = {}
        else:
            text = json.dumps(given)
            self.arguments = given if len(text) <= 2 * _EDGE_CHARS else {"input": clip(text)}
        command = given.get("command")
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            command = shlex.join(command)
        if isinstance(command, str):
            self.whole &= len(command) <= limits.MESSAGE_BYTES
            self.command = command if len(command) <= limits.MESSAGE_BYTES else clip(command)
        if isinstance(cwd := given.get("cwd") or given.get("workdir") or given.get("dir_path"), str):
            self.cwd = clip(cwd)

    def _take_output(self, update: Update) -> None:
        # Codex and pi send a command's output only in these extensions, a piece at a time.
        for field in ("terminal_output", "terminal_output_delta"):
            piece = (update.field_meta or {}).get(field)
            if isinstance(piece, dict) and isinstance(data := piece.get("data"), str):
                self.output = clip(self.output + data)
        if update.status in ("completed", "failed"):
            blocks = (item.content for item in update.content or () if isinstance(item, schema.ContentToolCallContent))
            text = "\n".join(block.text for block in blocks if isinstance(block, schema.TextContentBlock))
            self.output = clip(update.raw_output if isinstance(update.raw_output, str) else text) or self.output


class AcpCalls:
    """The open tool calls of one agent."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._open: dict[str, AcpCall] = {}

    @property
    def activity(self) -> str | None:
        return next((call.hint for call in reversed(self._open.values())), None)

    def update(self, update: Update) -> None:
        if isinstance(update, schema.ToolCallProgress) and update.tool_call_id not in self._open:
            return  # about a call that has ended
        call = self._take(update)
        if update.status in ("completed", "failed"):
            self._finish(update.tool_call_id, ok=update.status == "completed" and not call.denied)
        elif update.status == "in_progress" or call.subject:  # Claude's calls are pending until they end
            self._start(call)

    def start_for_permission(self, update: Update) -> AcpCall:
        """Log the start of a call that needs permission, and return the call."""
        call = self._take(update)
        self._start(call)
        return call

    def abandon(self) -> None:
        """Log every open call as failed."""
        for key in list(self._open):
            self._finish(key, ok=False, note="The agent never reported the end of this call.")

    def _take(self, update: Update) -> AcpCall:
        if update.tool_call_id not in self._open and len(self._open) >= _MAX_OPEN_CALLS:
            self._finish(next(iter(self._open)), ok=False, note="Too many calls were open to follow this one.")
        call = self._open.setdefault(update.tool_call_id, AcpCall())
        call.merge(update)
        return call

    def _start(self, call: AcpCall) -> tuple[str, str]:
        if not call.noted_as:
            call.noted_as = call.name, call.hint
            self._outbox.note(ToolStarted(call.id, call.name, call.arguments, call.hint, os.environ[WORKER_TAG]))
        return call.noted_as

    def _finish(self, key: str, *, ok: bool, note: str | None = None) -> None:
        call = self._open.pop(key)
        name, hint = self._start(call)
        self._outbox.note(ToolFinished(call.id, name, hint, ok, call.output, "It was denied." if call.denied else note))


def clip(text: str) -> str:
    return text if len(text) <= 2 * _EDGE_CHARS else f"{text[:_EDGE_CHARS]}\n[…]\n{text[-_EDGE_CHARS:]}"


def _paths_in(update: Update, given: dict[str, Any]) -> Iterator[str]:
    yield from (location.path for location in update.locations or ())
    yield from (item.path for item in update.content or () if isinstance(item, schema.FileEditToolCallContent))
    yield from (path for field in _PATH_FIELDS if isinstance(path := given.get(field), str))
