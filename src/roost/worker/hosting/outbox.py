"""Sends a hosted program's events and status to the supervisor, and holds them while none is connected."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

import msgspec

from roost.core import events as e
from roost.core import kinds, limits
from roost.core.errors import RoostError
from roost.core.models import Usage
from roost.core.names import new_id
from roost.core.tools import HostedTool, arguments_of
from roost.link.frames import Dropped
from roost.link.hosting import ORDER, Delta, FromHost, Note, Open, ProgramStatus, StoreToolCall, StoreToolResult
from roost.link.stream import Link
from roost.worker.network.calls import GatewayCalls


class Outbox:
    """The unacknowledged notes and the latest status of one hosted program."""

    def __init__(self, channel: Link | None, calls: GatewayCalls) -> None:
        self.message: str | None = None  # the one being worked on, which notes are attributed to
        self.kind = ""
        self.notional = False  # the program pays by a subscription
        self.status: ProgramStatus | None = None
        self.on_status: Callable[[], None] = lambda: None
        self.take_refusals: Callable[[], list[str]] = list  # why the proxy has refused hosts since the last time
        self._channel = channel
        self._calls = calls
        self._notes: deque[Note] = deque()
        self._count = 0
        self._dropping = False
        self._pending_calls: dict[str, asyncio.Future[StoreToolResult]] = {}
        self._opened = self._fingerprint = ""

    @property
    def holds_notes(self) -> bool:
        return bool(self._notes)

    @property
    def congested(self) -> bool:
        return self._channel is None or self._channel.backlog > limits.VIEWER_BACKLOG_BYTES

    def note(self, event: e.EventData, *, unattributed: bool = False) -> None:
        """Log an event, once and in order, whatever happens to the supervisor. `unattributed` ties it to no message."""
        if self.notional and isinstance(event, e.HostedSpending):
            event = msgspec.structs.replace(event, notional=True)
        if len(self._notes) < limits.HELD_NOTES or not isinstance(event, e.ToolStarted | e.ToolFinished):
            is_python = kinds.traits_of(self.kind).has_main
            self._keep(event.type, self._calls.without_counted_usage(event, pays_for_more=is_python), unattributed)
        elif not self._dropping:
            self._dropping = True
            self.warn(f"some of its tool calls are not in the log: {limits.HELD_NOTES:,} events awaited the supervisor")

    def warn(self, warning: str) -> None:
        self.note(e.MessageWarned((warning,)))

    def note_nothing_spent(self) -> None:
        """Log a cost of zero. A turn that ends with no report of its usage has an unknown cost."""
        self.note(e.UsageReported(None, Usage(0, 0), 0.0))

    async def call_store_tool(self, tool: HostedTool, *, unattributed: bool = False) -> str:
        """Have the supervisor run a store tool, once, however long it is away. Raises RoostError if it refuses."""
        request = StoreToolCall(new_id("c"), tool.name, arguments_of(tool))
        limits.check_size("the order", len(msgspec.json.encode(request)), 4 * limits.MESSAGE_BYTES, "send less")
        self._keep(ORDER, request, unattributed)
        self._pending_calls[request.call] = asyncio.get_running_loop().create_future()
        try:
            result = await self._pending_calls[request.call]
        finally:
            del self._pending_calls[request.call]
        if not result.ok:
            raise RoostError("invalid_input", result.output)
        return result.output

    def resolve_call(self, result: StoreToolResult) -> None:
        if (waiting := self._pending_calls.get(result.call)) and not waiting.done():
            waiting.set_result(result)

    def set_status(self, status: ProgramStatus) -> None:
        """Send the program's status if it has changed."""
        if status != self.status:
            self.status = status
            self._send_status()
            self.on_status()

    def stream(self, offset: int, text: str) -> None:
        """Send a piece of the reply that is being written. Offsets start again after each ModelReplied."""
        if self.message and not self.congested:
            self.send(Delta(self.message, offset, text))

    def send(self, frame: FromHost | Dropped) -> None:
        if self._channel:
            self._channel.send(frame)

    def confirm(self, open_frame: Open, *, started: bool) -> None:
        """Send the status again, in answer to an `Open` frame."""
        self._opened = open_frame.id
        self._fingerprint = open_frame.fingerprint if started else self._fingerprint
        self._send_status()

    def acknowledge(self, number: int) -> None:
        while self._notes and self._notes[0].number <= number:
            self._notes.popleft()
            self._dropping = False

    def connect(self, channel: Link | None) -> None:
        self._channel = channel
        for note in self._notes:
            self.send(note)
        self._send_status()

    def _keep(self, event: str, data: e.EventData | StoreToolCall, unattributed: bool) -> None:
        encoded = msgspec.json.encode(data)
        self._count += 1
        self._notes.append(Note(self._count, None if unattributed else self.message, event, encoded))
        self.send(self._notes[-1])

    def _send_status(self) -> None:
        if self.status:
            stamps = {"kind": self.kind, "opened": self._opened, "fingerprint": self._fingerprint}
            self.send(msgspec.structs.replace(self.status, now=time.monotonic(), **stamps))
