"""An agent as one archive, and back."""

from collections.abc import Mapping
from typing import Any

from roost.core.snapshots import Restored, Snapshot
from roost.home.layout import Home
from roost.providers.keys import Keyring
from roost.store.store import Store
from roost.supervisor.settings import Environ, Settings
from roost.supervisor.status import Statuses
from roost.supervisor.trees import Trees


class Snapshots:
    def __init__(
        self, home: Home, store: Store, settings: Settings, keyring: Keyring, trees: Trees, statuses: Statuses
    ) -> None:
        self._home = home

    async def write(self, name: str, file: str) -> Snapshot:
        raise NotImplementedError

    async def restore(
        self, file: str, name: str | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> Restored:
        raise NotImplementedError
