"""Shows a chat that a turn is running. Progress is not stored, and gives way to every real post."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Mapping

from roost.channels.protocol import Channel, DeliveryError, Post
from roost.core import events as e
from roost.core.text import one_line
from roost.store.outbox import Address
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.features.outbound.connection import ChannelConnection
from roost.supervisor.features.outbound.origins import id_in_chat, origin_of
from roost.supervisor.features.outbound.sender import OutboxSender
from roost.supervisor.specs.config_source import ConfigSource
from roost.system.background import Background

_START_EVENTS = {e.MessageStarted.type, e.FollowUpStarted.type, e.MessageResumed.type}
_END_EVENTS = {e.MessageEnded.type, e.TurnEnded.type, e.MessageBlocked.type, e.RequestOpened.type}
_FIRST_DELAY_S = 0.2  # a reply that is ready at once needs no indicator
_BUSY_S = 0.5
_INTERVAL_S = 4.0  # "typing" lasts for 5
_CALLS_SHOWN = 5


class _TurnProgress:
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.calls: deque[str] = deque(maxlen=_CALLS_SHOWN)
        self.shown = ""
        self.reference = ""


class ProgressReporter:
    """Shows the typing indicator and the latest tool calls of each turn that came from a chat."""

    def __init__(
        self, store: Store, source: ConfigSource, connections: Mapping[str, ChannelConnection], sender: OutboxSender
    ) -> None:
        self._store = store
        self._source = source
        self._connections = connections
        self._sender = sender
        self._turns: dict[str, _TurnProgress] = {}
        self._background = Background()

    async def close(self) -> None:
        await self._background.cancel()

    def on_event(self, event: EventRow) -> None:
        if not (message_id := event.message_id):
            return
        turn = self._turns.get(message_id)
        if event.type in _START_EVENTS and not turn and self._connections:
            turn = self._turns[message_id] = _TurnProgress()
            turn.task = self._background.start(self._report(message_id, turn))
        elif turn and event.type == e.ToolStarted.type and isinstance(started := event.payload, e.ToolStarted):
            turn.calls.append(one_line(started.hint, 200))
        elif turn and event.type in _END_EVENTS and not getattr(event.payload, "automatic", False):
            self._turns.pop(message_id).task.cancel()

    async def _report(self, message_id: str, turn: _TurnProgress) -> None:
        def read(db: Queries) -> tuple[Address | None, str]:
            message = db.message(message_id)
            if not message or message.parent_id or db.data_at(message.seq, e.MessageQueued).quiet:
                return None, ""
            return origin_of(db, message, self._source.config), id_in_chat(db, message)

        await asyncio.sleep(_FIRST_DELAY_S)
        origin, in_hand = await self._store.read(read)
        is_long = False  # a short turn gets no list of calls
        while origin and (connection := self._connections.get(origin.lane.partition(":")[0])):
            if self._sender.is_busy(origin.lane):
                await asyncio.sleep(_BUSY_S)
                continue
            if self._source.config.channels[connection.name].progress:
                if is_long:
                    await _list_calls(connection, origin, turn)
                await _show_typing(connection, origin, in_hand)
            await asyncio.sleep(_INTERVAL_S)
            is_long = True


async def _list_calls(connection: ChannelConnection, origin: Address, turn: _TurnProgress) -> None:
    """Update the post of latest calls. It lists only the past, so it stays true after a crash."""

    async def update(channel: Channel) -> None:
        if turn.reference:
            await channel.edit(chat, turn.reference, post)
        else:
            turn.reference = await channel.send(chat, origin.thread, post)
        turn.shown = post.exact

    chat, post = origin.lane.partition(":")[2], Post("", "\n".join(turn.calls), quiet=True)
    if post.exact != turn.shown and connection.delay_for(chat) <= 0:
        with contextlib.suppress(DeliveryError):
            await connection.paced(chat, update)


async def _show_typing(connection: ChannelConnection, origin: Address, in_hand: str) -> None:
    chat = origin.lane.partition(":")[2]
    with contextlib.suppress(DeliveryError):
        await connection.paced(chat, lambda channel: channel.show_typing(chat, origin.thread, in_hand), is_post=False)
