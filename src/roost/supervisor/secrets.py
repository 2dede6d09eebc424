"""The stored secrets, and what each agent is granted of them."""

from roost.core.events import Setup
from roost.core.secrets import Secret
from roost.home.layout import Home
from roost.providers.keys import Keyring
from roost.store.store import Store
from roost.supervisor.settings import Environ, Settings


class Secrets:
    def __init__(self, home: Home, store: Store, settings: Settings, keyring: Keyring) -> None:
        self._home = home

    async def start(self) -> None:
        """Before any turn runs."""

    async def close(self) -> None:
        pass

    async def take_password(self, environ: Environ) -> None:
        """Every client's first request brings its environment."""

    async def granted(self, setup: Setup) -> dict[str, str]:
        """The variables for the agent's commands. Raises Obstacle."""
        raise NotImplementedError

    async def listing(self) -> list[Secret]:
        raise NotImplementedError

    async def set(self, name: str, value: str, password: str | None, environ: Environ | None) -> Secret:
        raise NotImplementedError

    async def remove(self, name: str, password: str | None) -> Secret:
        raise NotImplementedError

    async def unlock(self, password: str | None) -> list[Secret]:
        raise NotImplementedError
