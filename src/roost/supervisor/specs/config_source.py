"""The current config and CLI profiles."""

import asyncio
import contextlib
import os

from roost.config.profiles import Profile, command_for
from roost.core.errors import RoostError
from roost.core.signal import Signal
from roost.core.spec import Spec
from roost.home.files import load_config
from roost.home.layout import Home
from roost.home.profiles import load_profiles


class ConfigSource:
    """Holds config.toml and the profiles as they were last read, and reads them again on request."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._version = _version_of(home.config)
        self.config = load_config(home)
        self.profiles = load_profiles(home)
        self.reloaded: Signal[()] = Signal()

    async def reload(self) -> None:
        """Raises RoostError if a file is broken, and then keeps what it had."""
        self._version, self.config, self.profiles = await asyncio.to_thread(
            lambda: (_version_of(self._home.config), load_config(self._home), load_profiles(self._home))
        )
        self.reloaded.emit()

    async def refresh(self) -> None:
        """Reloads if the config has changed. A broken one is ignored, so that agents stay reachable."""
        if await asyncio.to_thread(self.is_stale):
            with contextlib.suppress(RoostError):
                await self.reload()

    def is_stale(self) -> bool:
        """Whether the file has changed since it was read. It blocks."""
        return _version_of(self._home.config) != self._version

    def profile_for(self, spec: Spec) -> Profile | None:
        """Returns the profile of the CLI that the agent runs, if it has one."""
        if spec.kind_traits.program != "command":
            return None
        return self.profiles.get(command_for(spec.program or "", spec.kind, self.profiles)[1] or "")


def _version_of(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_mtime_ns, found.st_size
