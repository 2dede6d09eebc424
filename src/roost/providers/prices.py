"""What a model costs: by the config, or else by the catalog."""

import os
import re
import shlex
from collections.abc import Callable, Mapping

from roost.core.models import Endpoint, Price
from roost.providers.catalog import Catalog


class Prices:
    def __init__(self, catalog: Catalog, configured: Callable[[], Mapping[str, Price]]) -> None:
        self.catalog = catalog
        self._configured = configured

    def at_hand(self, endpoint: Endpoint) -> bool:
        """Whether `of` will answer at once."""
        return _key(endpoint) in self._configured() or self.catalog.known(endpoint) is not None

    async def of(self, endpoint: Endpoint) -> Price | None:
        return self._configured().get(_key(endpoint)) or (await self.catalog.lookup(endpoint)).price

    async def of_program(self, program: str, model: str | None) -> Price | None:
        """A program names its model, if at all, without a provider."""
        prices = self._configured()
        if price := prices.get(program_key(program)):
            return price
        if not model:
            return None
        same_name = (price for key, price in prices.items() if key.partition(":")[2] == model)
        return next(same_name, None) or (await self.catalog.lookup_by_name(model)).price


def program_key(program: str) -> str:
    is_a_class = re.fullmatch(r"/.*\.py:\w+", program)  # whose path is not quoted
    return f"program:{os.path.basename(program if is_a_class else shlex.split(program)[0])}"


def _key(endpoint: Endpoint) -> str:
    return f"{endpoint.provider}:{endpoint.model}"
