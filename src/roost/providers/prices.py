"""Looks up the price of a model."""

import os
import re
import shlex
from collections.abc import Callable
from functools import lru_cache

from roost.config.config import Config
from roost.core.models import Endpoint, Price
from roost.providers.audio_prices import AudioPrice
from roost.providers.catalog import Catalog

_FREE = Price(0.0, 0.0)


class Prices:
    """Takes a model's price from config.toml, or else from the catalog."""

    def __init__(self, catalog: Catalog, config: Callable[[], Config]) -> None:
        self.catalog = catalog
        self._config = config

    async def of(self, endpoint: Endpoint) -> Price | None:
        if price := self._config().prices.get(endpoint.name):
            return price
        return _FREE if endpoint.is_local else (await self.catalog.lookup(endpoint)).price

    async def of_audio(self, endpoint: Endpoint) -> AudioPrice | None:
        """Return the price of transcribing."""
        config = self._config()
        if (per_minute := config.transcription.usd_per_minute) is not None:
            return AudioPrice(per_minute)
        if price := config.prices.get(endpoint.name):
            return AudioPrice(by_tokens=price)
        return AudioPrice(0.0) if endpoint.is_local else await self.catalog.audio_price(endpoint)

    async def of_call(self, program: str, endpoint: Endpoint) -> Price | None:
        """Return the price for a call that a hosted program makes through the gateway."""
        own = self._config().prices.get(program_key(program))
        return own or await self.of(endpoint) or await self.of_program(program, endpoint.model)

    async def of_program(self, program: str, model: str | None) -> Price | None:
        """Return the price for a hosted program, which may name its model with or without a provider."""
        prices = self._config().prices
        if price := prices.get(program_key(program)) or prices.get(model or ""):
            return price
        if not model:
            return None
        provider, _, rest = model.partition(":")
        # A name without a provider may have a colon too, as in qwen3:8b.
        name = rest if provider in self._config().providers else model
        same_name = (price for key, price in prices.items() if key.partition(":")[2] == name)
        return next(same_name, None) or (await self.catalog.lookup_by_name(name)).price


@lru_cache(maxsize=256)
def program_key(program: str) -> str:
    is_a_class = re.fullmatch(r"/.*\.py:\w+", program)  # whose path is not quoted
    return f"program:{os.path.basename(program if is_a_class else shlex.split(program)[0])}"
