"""One channel while it runs: its connection, kept up, and the pace of what is sent over it."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from roost.channels.http import Http
from roost.channels.protocol import Channel, DeliveryError, Incoming, Press
from roost.channels.slack import Slack
from roost.channels.telegram import Telegram
from roost.config.outlets import ChannelConfig
from roost.core.errors import RoostError
from roost.supervisor.features.outbound.inbound import InboundHandler
from roost.supervisor.features.outbound.tokens import OutletTokens

T = TypeVar("T")

_ANY_CHAT = ""
_BETWEEN_ANY_TWO_S = 1 / 25
_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 60.0

log = logging.getLogger(__name__)


def access(config: ChannelConfig, tokens: OutletTokens) -> tuple[str, ...] | str:
    """All that a connection depends on, or what is missing."""
    try:
        return config.kind, config.base_url, tokens.get(config.token_env), tokens.get(config.app_token_env)
    except DeliveryError as trouble:
        return str(trouble)


class ChannelConnection:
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
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        if isinstance(self.access, str):
            self._fail(self.access)
        else:
            kind, url, token, app_token = self.access
            self._channel = Slack(http, url, token, app_token) if kind == "slack" else Telegram(http, url, token)

    @property
    def channel(self) -> Channel:
        if not self._channel:
            raise DeliveryError(str(self.access))
        return self._channel

    def wait_for(self, chat: str) -> float:
        return max(self._free_at[chat], self._free_at[_ANY_CHAT]) - time.monotonic()

    async def paced(self, chat: str, call: Callable[[Channel], Awaitable[T]], *, is_post: bool = True) -> T:
        """Raises Trouble. When the service asks for a pause, every chat takes it."""
        channel = self.channel
        async with self._turns[chat]:
            while (wait := self.wait_for(chat if is_post else _ANY_CHAT)) > 0:  # noqa: ASYNC110 (it may be put off)
                await asyncio.sleep(wait)
            self._hold(_ANY_CHAT, _BETWEEN_ANY_TWO_S)
            try:
                return await call(channel)
            except DeliveryError as trouble:
                self._hold(_ANY_CHAT, trouble.retry_after)
                raise
            finally:
                self._hold(chat, channel.interval(chat) * is_post)

    async def listen(self) -> None:
        delay = _FIRST_RETRY_S
        while self._channel:
            began, asked = time.monotonic(), 0.0
            try:
                await self._channel.listen(self)
            except (DeliveryError, RoostError) as error:  # what was not committed was not acknowledged, and comes again
                self._fail(self._tokens.shown(error))
                asked = error.retry_after if isinstance(error, DeliveryError) else 0.0
            except Exception as error:
                log.exception("channels.%s crashed", self.name)
                self._fail(f"a bug in Roost ({type(error).__name__}); see roost.log")
            if time.monotonic() > began + _LONGEST_RETRY_S:
                delay = _FIRST_RETRY_S
            await asyncio.sleep(max(delay, asked))
            delay = min(2 * delay, _LONGEST_RETRY_S)

    def connected(self) -> None:
        self.error = None
        self.has_tried.set()

    async def message(self, incoming: Incoming) -> None:
        await self._inbound.message(self.name, incoming)

    async def press(self, press: Press) -> str | None:
        return await self._inbound.press(self.name, press)

    def _hold(self, chat: str, seconds: float) -> None:
        self._free_at[chat] = max(self._free_at[chat], time.monotonic() + seconds)

    def _fail(self, error: str) -> None:
        if error != self.error:
            log.warning("channels.%s cannot listen: %s", self.name, error)
        self.error = error
        self.has_tried.set()
