"""Follows the events of one chat."""

import asyncio
import os
from collections.abc import Callable

from roost.cli.chat.page import ChatPage
from roost.cli.render.narration import Narrator
from roost.client.fleet import AsyncFleet
from roost.core.errors import RoostError
from roost.core.state import OPEN_STATUSES
from roost.core.views import Event

_EXCHANGES = 3
_ENTRIES = 200
# The events that are shown of an exchange that ended before this session began.
_RECALLED = ("message.queued", "model.replied", "message.told", "child.reported", "message.ended")
# The events that are shown of a quiet run, unless it ends with nothing to report.
_NEWS = ("message.told", "request.opened", "message.ended")


class Transcript:
    """Shows a chat's events on the page, and tracks which of its messages are open or queued."""

    def __init__(self, fleet: AsyncFleet, name: str, chat: str, page: ChatPage) -> None:
        self._fleet = fleet
        self._name = name
        self._chat = chat
        self._page = page
        self._cursor = 0
        self._advanced = asyncio.Event()
        self._steering: set[str] = set()
        self._open_resets: set[str] = set()
        self._quiet: dict[str, str] = {}  # the schedules of open quiet runs
        self.open: dict[str, Narrator] = {}  # by message, oldest first
        self.queued: set[str] = set()
        self.has_unread = False

    @property
    def can_be_steered(self) -> bool:
        """Whether a new message may steer. Not while a /new is open: it would overtake that and be archived by it."""
        return bool(self.open) and not self._open_resets

    async def show_recent(self) -> None:
        """Show the last few exchanges, and all of what is under way."""
        entries = await self._fleet.messages(self._name, chat=self._chat, last=_ENTRIES, peek=True)
        begun = [entry for entry in entries if entry.status != "queued" and not entry.undone]
        wanted = list(dict.fromkeys(entry.message for entry in begun))[-_EXCHANGES:]
        still_open = [entry.message for entry in entries if entry.status in OPEN_STATUSES][:1]
        receipts = [await self._fleet.result(message) for message in (*wanted, *still_open)]
        receipts += [r for r in await self._fleet.wait(self._name, timeout=0) if r.chat == self._chat and not r.ended]
        self._cursor = min((receipt.seq - 1 for receipt in receipts), default=0)
        events = [event async for event in self._fleet.events(self._name, after=self._cursor)]
        known = {entry.message for entry in entries}
        over = {event.message for event in events if event.type == "message.ended"}
        newest = max((event.seq or 0 for event in events if event.message in known), default=0)
        for event in events:
            # Also show a message that was queued after the entries were read, unless it is only a command.
            if event.type == "message.queued" and (event.seq or 0) > newest and not event.data.get("command"):
                wanted.append(event.message or "")
            if event.message not in over or (event.message in wanted and event.type in _RECALLED):
                self._show(event)
            elif event.type == "message.joined" and event.message in wanted and event.data["host"] in wanted:
                self._join(event)
            self._cursor = event.seq or self._cursor
        self.has_unread = True

    async def follow(self, on_event: Callable[[Event], None]) -> None:
        async for event in self._fleet.events(self._name, after=self._cursor, follow=True, deltas=True):
            if event.type == "agent.removed":
                raise RoostError("unavailable", f"{self._name} was removed; `roost trash restore` brings it back")
            self._show(event)
            self._cursor = event.seq or self._cursor
            self._advanced.set()
            on_event(event)

    async def catch_up(self, seq: int) -> None:
        """Wait until the events up to `seq` have been shown."""
        while self._cursor < seq:
            self._advanced.clear()
            await self._advanced.wait()

    def _show(self, event: Event) -> None:
        if event.chat != self._chat:
            return
        if not (message := event.message) or event.type in ("memory.failed", "memory.consolidated", "chat.compacted"):
            Narrator(self._page).show_event(event)  # these may come after their message has ended
            return
        if event.type == "message.queued":
            self._queued(message, event)
        elif event.type != "text.delta":
            self.queued.discard(message)
        if event.type == "message.joined":
            self._join(event)
        narrator = self.open.setdefault(message, Narrator(self._page))
        if message not in self._quiet:
            narrator.show_event(event)
        elif event.type in _NEWS and not event.data.get("silent"):
            if schedule := self._quiet[message]:
                self._page.aside(f"from schedule {schedule}")
            self._quiet[message] = ""  # named once
            narrator.show_event(event)
        self.has_unread |= event.type in ("message.told", "turn.ended", "message.ended")
        if event.type == "message.ended":
            status, error = event.data["status"], event.data["error"] or ""
            if status != "ok" and message not in self._steering and not error.endswith("/stop"):
                self._page.warn(f"{status}: {error}" if error else status)
            del self.open[message]
            self._quiet.pop(message, None)
            self._steering.discard(message)
            self._open_resets.discard(message)

    def _queued(self, message: str, event: Event) -> None:
        data = event.data
        self.queued.add(message)
        if data.get("command") == "/new":
            self._open_resets.add(message)
        if data.get("quiet"):
            self._quiet[message] = data["schedule"]
            return
        self._page.quote(data["text"])
        if data.get("schedule") or data.get("parent"):
            self._page.aside(f"from schedule {data['schedule']}" if data["schedule"] else "from its parent")
        for attachment in data.get("attachments", ()):
            self._page.aside(f"with {os.path.basename(attachment['path'])}")

    def _join(self, event: Event) -> None:
        if event.message and (host := self.open.get(event.data["host"])):
            self.open[event.message] = host
            self._steering.add(event.message)
