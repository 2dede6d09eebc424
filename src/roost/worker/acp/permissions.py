"""Queues an ACP agent's permission requests, and passes them to the supervisor one at a time."""

import asyncio
import json
import os
from collections import deque
from collections.abc import Callable

from acp import schema

from roost.core.events import RequestClosed, RequestOpened
from roost.core.names import new_id
from roost.core.tools import Exec, GiveUp, ReadFile, WriteFile
from roost.link.hosting import Decide
from roost.worker.acp.calls import AcpCall
from roost.worker.diffs import CHANGED_MEANWHILE, versions_of
from roost.worker.hosting.edits import Edit, paths_of, preview
from roost.worker.hosting.outbox import Outbox
from roost.worker.team.command import SERVER_NAME

_MAX_WAITING = 32
CANCELLED = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class _PendingRequest:
    """One permission request in the queue."""

    def __init__(self, call: AcpCall, workspace: str, lasting: str | None) -> None:
        """`lasting` is the name of the only approval on offer, if that is for more than this call."""
        self.approved: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()  # None: turn over
        self.request: RequestOpened | None = None  # made when it is first in the queue, from the files as they are then
        self._call_id = call.id
        self._text, self._tool, self._subject = _describe(call, workspace)
        self._edits: tuple[Edit, ...] = () if call.kind == "execute" else call.edits(workspace)
        covered = {_real(workspace, path) for path in paths_of(self._edits)}
        if covered and call.kind == "edit" and call.whole and covered >= {_real(workspace, p) for p in call.paths}:
            self._text = ""  # the diff says it all
        self._version = self._remark = ""
        if lasting is not None:  # no pattern for one command or path may grant that
            self._remark, self._tool, self._subject = f"(it offers only a lasting approval: {lasting})", None, None

    @property
    def is_outdated(self) -> bool:
        return versions_of(paths_of(self._edits)) != self._version

    def build_request(self) -> RequestOpened:
        """Build the request from the files as they are now."""
        diff, self._version = preview(self._edits)
        text = "\n".join(filter(None, [self._text, diff, self._remark, CHANGED_MEANWHILE if self.request else ""]))
        self.request = RequestOpened(new_id("r"), "approval", text, self._call_id, self._tool, subject=self._subject)
        return self.request


class Permissions:
    """The queue of permission requests. Only the first is open."""

    def __init__(self, outbox: Outbox, workspace: str, on_change: Callable[[], None], *, has_team: bool) -> None:
        self._has_team = has_team
        self._outbox = outbox
        self._workspace = workspace
        self._on_change = on_change
        self._queue: deque[_PendingRequest] = deque()

    @property
    def open(self) -> RequestOpened | None:
        return self._queue[0].request if self._queue else None

    async def ask(self, call: AcpCall, options: list[schema.PermissionOption]) -> schema.RequestPermissionResponse:
        """Wait for a decision on the call, and return the matching option."""
        by_kind = {option.kind: option for option in reversed(options)}
        allow = by_kind.get("allow_once") or by_kind.get("allow_always")
        if not allow or len(self._queue) >= _MAX_WAITING:
            return CANCELLED
        if self._has_team and allow.kind == "allow_once" and _gives_up(call):
            return _selected(allow)
        lasting = allow.name[:200] if allow.kind == "allow_always" else None
        pending = _PendingRequest(call, self._workspace, lasting)
        self._queue.append(pending)
        if len(self._queue) == 1:
            self._show_first()
        try:
            approved = await pending.approved
        except asyncio.CancelledError:  # the agent took it back
            if pending.request and self.open is pending.request:
                self._outbox.note(RequestClosed(pending.request.request, "closed"))
                self._queue.popleft()
                self._show_first()
            elif pending in self._queue:
                self._queue.remove(pending)
            raise
        call.denied = approved is False
        if approved:
            return _selected(allow)
        if call.denied and "reject_once" in by_kind:
            return _selected(by_kind["reject_once"])
        return CANCELLED

    def decide(self, decision: Decide) -> bool:
        """Apply a decision, and return whether it was about the open request."""
        if not (self.open and self.open.request == decision.request) or self._queue[0].approved.done():
            return False
        approved = decision.outcome == "approved"
        if not (approved and self._queue[0].is_outdated):
            self._queue.popleft().approved.set_result(approved)
        self._show_first()
        return True

    def withdraw(self) -> None:
        """Cancel every request in the queue."""
        if self.open and not self._outbox.message:  # the end of a message expires its requests
            self._outbox.note(RequestClosed(self.open.request, "closed"))
        while self._queue:
            if not (approved := self._queue.popleft().approved).done():
                approved.set_result(None)

    def _show_first(self) -> None:
        if self._queue:
            self._outbox.note(self._queue[0].build_request())
        self._on_change()


def _selected(choice: schema.PermissionOption) -> schema.RequestPermissionResponse:
    return schema.RequestPermissionResponse(
        outcome=schema.AllowedOutcome(outcome="selected", option_id=choice.option_id)
    )


def _gives_up(call: AcpCall) -> bool:
    """Whether the call is certainly the team server's give_up. A title alone is no proof: the model may choose it."""
    ours, named = (SERVER_NAME, GiveUp.name), (call.arguments.get("server"), call.arguments.get("tool"))
    by_claude = call.kind == "other" and call.title == "mcp__{}__{}".format(*ours)
    by_codex = named == ours and call.title == "{}: {}".format(*ours)
    return (by_claude or by_codex) and not (call.command or call.paths)


def _describe(call: AcpCall, workspace: str) -> tuple[str, str | None, str | None]:
    """Return the text for a person, and the built-in tool and subject that the call certainly amounts to, if any."""
    workspace = os.path.realpath(workspace)
    if call.kind == "execute" and call.command:
        if call.cwd and _real(workspace, call.cwd) != workspace:  # elsewhere, the same words do something else
            return f"{call.command}\n(in {call.cwd})", None, None
        return (call.command, Exec.name, call.command) if call.whole else (call.command, None, None)
    paths = sorted({_real(workspace, path) for path in call.paths})
    tool = {"edit": WriteFile.name, "read": ReadFile.name}.get(call.kind)
    if tool and paths:
        text = f"{call.kind} {', '.join(paths)}"
        # What a relative path starts from is unknown, unless it gave the whole path as well.
        if call.whole and len(paths) == 1 and "\0" not in paths[0] and any(map(os.path.isabs, call.paths)):
            return text, tool, paths[0]
        return text if call.whole else f"{text} and more", None, None
    arguments = json.dumps(call.arguments, ensure_ascii=False) if call.arguments else ""
    return "\n".join(filter(None, [call.title or call.name, *paths, arguments])), None, None


def _real(workspace: str, path: str) -> str:
    return path if "\0" in path else os.path.realpath(os.path.join(workspace, path))
