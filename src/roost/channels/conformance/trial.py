"""Runs one check: makes the channel as Roost does, and listens on it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from roost.channels.conformance.stand_in import Seen, StandIn
from roost.channels.http import Http
from roost.channels.kinds import ChannelKind, load_kind
from roost.channels.protocol import ButtonPress, ChatMessage, DeliveryError, Post
from roost.core.errors import RoostError

_PATIENCE_S = 30.0
_POLL_S = 0.01


def expect(holds: object, rule: str, found: object) -> None:
    """Fail a check. Not `assert`, which Python may be told to leave out."""
    if not holds:
        raise AssertionError(f"{rule}, but found {found!r}")


class Trial:
    """A channel that is connected to a stand-in. It is that channel's `Receiver`."""

    def __init__(self, kind: ChannelKind, service: StandIn, http: Http) -> None:
        self.kind = kind
        self.service = service
        self.http = http
        self.channel = kind.factory(http, service.access)
        self.is_connected = False
        self.messages: list[ChatMessage] = []
        self.presses: list[ButtonPress] = []
        self.failures_left = 0  # how many messages are to be refused, as by a full disk
        self._listening: asyncio.Task[None] | None = None
        self._last_error: Exception | None = None

    def connected(self) -> None:
        self.is_connected = True

    async def message(self, incoming: ChatMessage) -> None:
        self.messages.append(incoming)
        if self.failures_left:
            self.failures_left -= 1
            raise RoostError("disk_full", "the disk is full")

    async def press(self, press: ButtonPress) -> str:
        self.presses.append(press)
        return "Approved."

    async def until(self, condition: Callable[[], object], what: str) -> None:
        """Listen until a condition holds."""
        listening = self._listening = self._listening or asyncio.create_task(self._listen())
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            expect(time.monotonic() < deadline, f"expected {what}", self._last_error or "nothing")
            if (await asyncio.wait([listening], timeout=_POLL_S))[0]:
                listening.result()

    async def received(self) -> ChatMessage:
        """Return the newest message, once the service has nothing more to deliver."""
        await self.until(lambda: not self.service.unacknowledged(), "the message to be acknowledged")
        expect(self.messages, "a message must be passed to the receiver", "none")
        return self.messages[-1]

    async def shown(self, post: Post) -> Seen:
        """Send a post, and return what it has added to the chat."""
        before = len(self.service.seen())
        reference = await self.channel.send(self.service.chat, "", post)
        expect(isinstance(reference, str) and reference, "send must return a reference", reference)
        expect(len(new := self.service.seen()[before:]) == 1, "a post must be one message in the chat", new)
        return new[0]

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
            ended, _ = await asyncio.wait([self._listening], timeout=_PATIENCE_S)
            expect(ended, "listen must end when it is cancelled", "it still running")

    async def _listen(self) -> None:
        while True:
            try:
                await self.channel.listen(self)
            except (DeliveryError, RoostError) as error:
                self._last_error = error
            await asyncio.sleep(_POLL_S)


class Check(NamedTuple):
    """One rule for channels. If a channel breaks it, calling it raises AssertionError or the channel's own error."""

    steps: Callable[[Trial], Awaitable[None]]
    feature: str = ""  # that a channel must have for the rule to apply

    def __str__(self) -> str:
        return self.steps.__name__

    def __call__(self, kind: str, service: StandIn) -> None:
        asyncio.run(self._run(load_kind(kind), service))

    async def _run(self, kind: ChannelKind, service: StandIn) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((http := Http()).close)
            stack.push_async_callback((trial := Trial(kind, service, http)).close)
            await asyncio.wait_for(self.steps(trial), 3 * _PATIENCE_S)
