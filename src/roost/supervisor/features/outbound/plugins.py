"""Loads the code of channel kinds when a channel first needs it. Plug-ins are loaded off the event loop."""

import asyncio
from collections.abc import Callable

from roost.channels.kinds import ChannelKind, load_kind
from roost.config.outlets import CHANNEL_TYPES
from roost.core import limits
from roost.core.errors import RoostError
from roost.system.background import Background


class ChannelKinds:
    """Remembers each kind that has been loaded, or why it could not be."""

    def __init__(self, on_loaded: Callable[[], None]) -> None:
        self._on_loaded = on_loaded
        self._known: dict[str, ChannelKind | RoostError] = {}
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._background = Background()

    def now(self, name: str) -> ChannelKind | RoostError | None:
        """Return what is known of a kind. If that is nothing, it starts loading, and `on_loaded` follows."""
        if name in CHANNEL_TYPES:
            return load_kind(name)
        if name not in self._known:
            self._start(name)
        return self._known.get(name)

    async def load(self, name: str) -> ChannelKind:
        """Return a kind, or raise RoostError. One that failed is tried again, since it may be installed by now."""
        if not isinstance(self.now(name), ChannelKind):
            await asyncio.wait([self._start(name)], timeout=limits.POST_S)
        if isinstance(found := self.now(name), ChannelKind):
            return found
        raise RoostError(*found.args) if found else RoostError("timed_out", f"the plug-in for {name} is still loading")

    async def close(self) -> None:
        await self._background.cancel()

    def _start(self, name: str) -> asyncio.Task[None]:
        if name not in self._loading:
            self._loading[name] = self._background.start(self._load(name))
        return self._loading[name]

    async def _load(self, name: str) -> None:
        try:
            self._known[name] = await asyncio.to_thread(load_kind, name)
        except RoostError as error:
            self._known[name] = error
        finally:
            del self._loading[name]
        self._on_loaded()
