"""Has a waiting message tried at once when a key arrives for one of its fallbacks."""

from collections.abc import Callable

from roost.core.models import Endpoint
from roost.credentials.keys import Key, Keyring
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.turns.outages import Outages
from roost.system.background import Background


class FallbackKeys:
    """Tells `Outages` of the keys that may end a wait."""

    def __init__(self, store: Store, keyring: Keyring, outages: Outages) -> None:
        self._store = store
        self._keyring = keyring
        self._outages = outages
        self._background = Background()

    def start(self) -> None:
        """Call it once the waits are known. A key may have come with this supervisor."""
        self._keyring.arrived.connect(self._on_key)
        self._try_those_with(lambda fallback: fallback.lacked_key and self._keyring.holds_key_for(fallback))

    async def close(self) -> None:
        await self._background.cancel()

    def _on_key(self, new: Key) -> None:
        def takes_it(fallback: Endpoint) -> bool:
            return any(new.secret in (key.secret, *key.in_headers.values()) for key in self._keyring.keys_for(fallback))

        self._try_those_with(takes_it)

    def _try_those_with(self, has_a_new_key: Callable[[Endpoint], bool]) -> None:
        async def try_them() -> None:
            for head in await self._store.read(Queries.heads):
                if head.cause and any(map(has_a_new_key, head.resolved.fallbacks)):
                    self._outages.probe_now((head.agent_id, head.chat))

        if self._outages.any_is_down:
            self._background.start(try_them())
