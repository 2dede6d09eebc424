"""Notifications and chat channels. The rest of this package is loaded only once the config has one."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from roost.core.errors import RoostError
from roost.home.layout import Home
from roost.supervisor.specs.config_source import ConfigSource

if TYPE_CHECKING:
    from roost.supervisor.features.outbound.manager import OutletManager
    from roost.supervisor.features.outbound.pairings import Pairings


class Outbound:
    """Creates the `OutletManager` when it is first needed, and keeps it in step with the config."""

    def __init__(self, home: Home, source: ConfigSource, new_manager: "Callable[[], OutletManager]") -> None:
        self._source = source
        self._new_manager = new_manager
        self._manager: OutletManager | None = None
        self._serving = False
        self._was_pairing = os.path.exists(home.pairings)
        source.reloaded.connect(self.configure)

    def configure(self) -> None:
        """Apply the current config and tokens. From here on, every commit queues the posts that it causes."""
        config = self._source.config
        if self._manager or self._was_pairing or config.notify or config.channels:
            self._manager = self._manager or self._new_manager()
            self._manager.configure(serve=self._serving)

    def start(self) -> None:
        """Start sending posts and accepting messages from chats."""
        self._serving = True
        self.configure()

    async def close(self) -> None:
        self._serving = False
        if self._manager:
            await self._manager.close()

    async def warnings(self) -> list[str]:
        """Warn of failing outlets. It gives only their names, since any token may ask for the status."""
        try:
            outlets = await self._manager.outlets_now() if self._manager else []
        except RoostError:  # a damaged database must not hide that the supervisor runs
            return []
        if not (failing := [outlet.name for outlet in outlets if outlet.state == "failing"]):
            return []
        is_locked = any("roost secret unlock" in (outlet.error or "") for outlet in outlets)
        advice = "run `roost secret unlock`" if is_locked else "`roost notify` says why"
        return [f"{' and '.join(failing)} {'are' if len(failing) > 1 else 'is'} failing; {advice}"]

    def pairings(self) -> "Pairings":
        """Return the pairings. Even with a broken config, one can be cancelled."""
        self._manager = self._manager or self._new_manager()
        return self._manager.pairings

    async def manager(self) -> "OutletManager":
        """Return the manager for an API request. Reloads the config, so that a broken one is reported."""
        self._manager = self._manager or self._new_manager()
        await self._source.reload()
        return self._manager
