"""The connection of one chat channel: it reconnects, and paces what is sent."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from roost.channels.http import Http
from roost.channels.kinds import ChannelKind
from roost.channels.protocol import ButtonPress, Channel, ChannelAccess, ChatMessage, DeliveryError
from roost.config.outlets import ChannelConfig, completed
from roost.core import limits
from roost.core.errors import RoostError
from roost.supervisor.features.outbound.inbound import InboundHandler
from roost.supervisor.features.outbound.pairing_codes import without_codes
from roost.supervisor.features.outbound.pairings import Pairings
from roost.supervisor.features.outbound.tokens import OutletTokens

T = TypeVar("T")

_ANY_CHAT = ""
_MIN_INTERVAL_S = 1 / 25
_FIRST_RETRY_S = 0.5
_MAX_RETRY_S = 60.0

log = logging.getLogger(__name__)


# A channel's code and what it connects with; or why it cannot connect; or None while its plug-in is being loaded.
Means = tuple[ChannelKind, ChannelAccess] | str | None


def means_of(config: ChannelConfig, kind: ChannelKind | RoostError | None, tokens: OutletTokens) -> Means:
    if not isinstance(kind, ChannelKind):
        return tokens.describe(kind) if kind else None
    try:
        config = completed(config, kind.traits)
        return kind, ChannelAccess(
            config.kind, config.base_url, tokens.get(config.token_env), tokens.get(config.app_token_env)
        )
    except (DeliveryError, RoostError) as error:
        return str(error)
    except Exception as error:  # a plug-in's traits may hold anything
        return f"a bug in {kind.blame} ({tokens.describe(error)})"


async def try_listening(channel: Channel) -> None:
    """Check that a channel can connect, which may take another token than posting does. Nothing is acknowledged."""
    probe = _Probe()
    listening = asyncio.create_task(channel.listen(probe))
    try:
        await asyncio.wait([listening, probe.works], timeout=limits.POST_S, return_when=asyncio.FIRST_COMPLETED)
        if not probe.works.done():
            if listening.done():
                listening.result()
            raise DeliveryError("the service did not open a connection")
    finally:
        listening.cancel()
        await asyncio.gather(listening, return_exceptions=True)


class _Probe:
    """A receiver that never finishes taking anything, so that the service delivers it again."""

    def __init__(self) -> None:
        self.works: asyncio.Future[None] = asyncio.Future()

    def connected(self) -> None:
        if not self.works.done():
            self.works.set_result(None)

    async def message(self, incoming: object) -> None:
        self.connected()
        await asyncio.Event().wait()

    async def press(self, press: object) -> None:
        await self.message(press)


class ChannelConnection:
    """Listens on one channel, as its `Receiver`, and keeps calls to it within the service's rate limits."""

    def __init__(
        self, name: str, means: Means, tokens: OutletTokens, http: Http, inbound: InboundHandler, pairings: Pairings
    ) -> None:
        self.name = name
        self.means = means
        self.blame = means[0].blame if isinstance(means, tuple) else "Roost"
        self.error: str | None = None
        self.has_tried = asyncio.Event()
        self._tokens = tokens
        self._inbound = inbound
        self._pairings = pairings
        self._channel: Channel | None = None
        self._free_at: dict[str, float] = defaultdict(float)
        self._chat_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        if isinstance(means, str):
            self._fail(means)
        elif means:
            try:
                self._channel = means[0].factory(http, means[1])
            except Exception as error:
                self._fail(tokens.describe_crash(f"channels.{name}", self.blame, error))

    @property
    def channel(self) -> Channel:
        if not self._channel:
            raise DeliveryError(self.error or "its plug-in is still loading")
        return self._channel

    @property
    def is_up(self) -> bool:
        return self.has_tried.is_set() and not self.error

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
                self._fail(self._tokens.describe_crash(f"channels.{self.name}", self.blame, error))
            if time.monotonic() > began + _MAX_RETRY_S:
                delay = _FIRST_RETRY_S
            await asyncio.sleep(max(delay, retry_after))
            delay = min(2 * delay, _MAX_RETRY_S)

    def connected(self) -> None:
        self.error = None
        self.has_tried.set()

    async def message(self, incoming: ChatMessage) -> None:
        if not await self._pairings.take(self.name, incoming):
            await self._inbound.message(self.name, incoming._replace(quoted=without_codes(incoming.quoted)))

    async def press(self, press: ButtonPress) -> str | None:
        return await self._inbound.press(self.name, press)

    def _pause(self, chat: str, seconds: float) -> None:
        self._free_at[chat] = max(self._free_at[chat], time.monotonic() + seconds)

    def _fail(self, error: str) -> None:
        if error != self.error:
            log.warning("channels.%s cannot listen: %s", self.name, error)
        self.error = error
        self.has_tried.set()
