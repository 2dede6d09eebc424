"""The connection of one chat channel: it reconnects, and paces what is sent."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pkgutil import resolve_name
from typing import TypeVar

from roost.channels.http import Http
from roost.channels.protocol import ButtonPress, Channel, ChannelAccess, ChatMessage, DeliveryError
from roost.config.outlets import CHANNEL_TYPES, ChannelConfig
from roost.core.errors import RoostError
from roost.supervisor.features.outbound.inbound import InboundHandler
from roost.supervisor.features.outbound.tokens import OutletTokens

T = TypeVar("T")

_ANY_CHAT = ""
_MIN_INTERVAL_S = 1 / 25
_FIRST_RETRY_S = 0.5
_MAX_RETRY_S = 60.0

log = logging.getLogger(__name__)


def access(config: ChannelConfig, tokens: OutletTokens) -> ChannelAccess | str:
    """Look up a channel's tokens. Returns the error's text instead if one is missing."""
    try:
        return ChannelAccess(
            config.kind, config.base_url, tokens.get(config.token_env), tokens.get(config.app_token_env)
        )
    except DeliveryError as error:
        return str(error)


class ChannelConnection:
    """Listens on one channel, as its `Receiver`, and keeps calls to it within the service's rate limits."""

    def __init__(
        self, name: str, config: ChannelConfig, tokens: OutletTokens, http: Http, inbound: InboundHandler
    ) -> None:
        self.name = name
        self.access = access(config, tokens)
        self.error: str | None = None
        self.has_tried = asyncio.Event()
        self._tokens = tokens
        self._inbound = inbound
        self._channel: Channel | None = None
        self._free_at: dict[str, float] = defaultdict(float)
        self._chat_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        if isinstance(self.access, str):
            self._fail(self.access)
        else:
            self._channel = resolve_name(CHANNEL_TYPES[config.kind].factory)(http, self.access)

    @property
    def channel(self) -> Channel:
        if not self._channel:
            raise DeliveryError(str(self.access))
        return self._channel

    def delay_for(self, chat: str) -> float:
        """Return the seconds until a post to this chat may be sent."""
        return max(self._free_at[chat], self._free_at[_ANY_CHAT]) - time.monotonic()

    async def paced(self, chat: str, call: Callable[[Channel], Awaitable[T]], *, is_post: bool = True) -> T:
        """Make a call once the rate limits allow it. A pause that the service asks for applies to all chats."""
        channel = self.channel
        async with self._chat_locks[chat]:
            while (wait := self.delay_for(chat if is_post else _ANY_CHAT)) > 0:  # noqa: ASYNC110 (it may be extended)
                await asyncio.sleep(wait)
            self._pause(_ANY_CHAT, _MIN_INTERVAL_S)
            try:
                return await call(channel)
            except DeliveryError as error:
                self._pause(_ANY_CHAT, error.retry_after)
                raise
            finally:
                self._pause(chat, channel.interval(chat) if is_post else 0.0)

    async def listen(self) -> None:
        """Receive until cancelled, reconnecting with backoff."""
        delay = _FIRST_RETRY_S
        while self._channel:
            began, retry_after = time.monotonic(), 0.0
            try:
                await self._channel.listen(self)
            except (DeliveryError, RoostError) as error:  # what was not committed was not acknowledged, and comes again
                self._fail(self._tokens.describe(error))
                retry_after = error.retry_after if isinstance(error, DeliveryError) else 0.0
            except Exception as error:
                log.exception("channels.%s crashed", self.name)
                self._fail(f"a bug in Roost ({type(error).__name__}); see roost.log")
            if time.monotonic() > began + _MAX_RETRY_S:
                delay = _FIRST_RETRY_S
            await asyncio.sleep(max(delay, retry_after))
            delay = min(2 * delay, _MAX_RETRY_S)

    def connected(self) -> None:
        self.error = None
        self.has_tried.set()

    async def message(self, incoming: ChatMessage) -> None:
        await self._inbound.message(self.name, incoming)

    async def press(self, press: ButtonPress) -> str | None:
        return await self._inbound.press(self.name, press)

    def _pause(self, chat: str, seconds: float) -> None:
        self._free_at[chat] = max(self._free_at[chat], time.monotonic() + seconds)

    def _fail(self, error: str) -> None:
        if error != self.error:
            log.warning("channels.%s cannot listen: %s", self.name, error)
        self.error = error
        self.has_tried.set()
