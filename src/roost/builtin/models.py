"""Model calls, with what each costs."""

from collections.abc import Callable

from roost.core.background import Background
from roost.core.models import Endpoint, Price
from roost.providers.catalog import Catalog
from roost.providers.gateway import Gateway, Watcher
from roost.providers.prompt import Prompt
from roost.providers.wire import Reply


class _Unwatched:
    def text(self, offset: int, text: str) -> None:
        """Nobody is waiting to read it."""

    async def retrying(self, error: str, delay: float) -> None:
        """Nor to hear of this."""


class Models:
    def __init__(
        self, gateway: Gateway, catalog: Catalog, configured_price: Callable[[Endpoint], Price | None]
    ) -> None:
        self._gateway = gateway
        self._catalog = catalog
        self._configured_price = configured_price
        self._lookups = Background()

    async def close(self) -> None:
        await self._lookups.cancel()
        await self._catalog.close()
        await self._gateway.close()

    def context_window(self, endpoint: Endpoint) -> int | None:
        """Does not wait: the first answer for a model is None, and starts a lookup."""
        if listing := self._catalog.known(endpoint):
            return listing.context_window
        self._lookups.start(self._catalog.lookup(endpoint))
        return None

    async def call(self, prompt: Prompt, watcher: Watcher | None = None) -> tuple[str, Reply, float | None]:
        """The text, the reply and its cost. Raises Failure."""
        text, reply = await self._gateway.call(prompt, watcher or _Unwatched())
        price = self._configured_price(prompt.endpoint)
        return text, reply, price.of(reply.usage) if price and reply.usage else None
