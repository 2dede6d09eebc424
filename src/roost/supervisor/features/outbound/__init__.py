"""Notifications and chat channels. The rest of this package is loaded only once the config has one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from roost.core.errors import RoostError
from roost.supervisor.specs.config_source import ConfigSource

if TYPE_CHECKING:
    from roost.supervisor.features.outbound.manager import OutletManager


class Outbound:
    def __init__(self, source: ConfigSource, new_manager: "Callable[[], OutletManager]") -> None:
        self._source = source
        self._new_manager = new_manager
        self._manager: OutletManager | None = None
        self._serving = False
        source.reloaded.connect(self.configure)

    def configure(self) -> None:
        """The config or a token may have changed. From here on, every commit adds the posts that it causes."""
        config = self._source.config
        if self._manager or config.notify or config.channels:
            self._manager = self._manager or self._new_manager()
            self._manager.configure(serve=self._serving)

    def start(self) -> None:
        """Only now may messages come in."""
        self._serving = True
        self.configure()

    async def close(self) -> None:
        self._serving = False
        if self._manager:
            await self._manager.close()

    async def warnings(self) -> list[str]:
        """Only names, since any token may ask for the status."""
        try:
            outlets = await self._manager.outlets_now() if self._manager else []
        except RoostError:  # a damaged database must not hide that the supervisor runs
            return []
        if not (failing := [outlet.name for outlet in outlets if outlet.state == "failing"]):
            return []
        return [f"{' and '.join(failing)} {'are' if failing[1:] else 'is'} failing; `roost notify` says why"]

    async def manager(self) -> "OutletManager":
        """For a person who asks, and who should hear of a broken config."""
        self._manager = self._manager or self._new_manager()
        await self._source.reload()
        return self._manager
