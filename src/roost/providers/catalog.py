"""Looks up models' context sizes and prices. genai-prices is large and slow to load, so a helper process reads it."""

import asyncio
import contextlib
import logging
import os
import re

import msgspec

from roost.core.environ import for_worker
from roost.core.models import BEDROCK_URL, PROVIDERS, Endpoint, Listing
from roost.providers.audio_prices import AudioListing, AudioPrice
from roost.system.subprocesses import run_module

_TIME_LIMIT_S = 20.0
_MAX_MODELS = 1000
_VENDOR_MODEL_NAMES = re.compile(r"gpt|^o\d|codex|computer-use|^whisper-1$|claude", re.I)

log = logging.getLogger(__name__)


class _CacheFile(msgspec.Struct):
    version: str  # of the library
    listings: dict[str, AudioListing] = {}


class Catalog:
    """Caches the listings of genai-prices, in memory and in a file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._saved: _CacheFile | None = None
        self._known: dict[str, Listing] = {}  # failures too, so that each costs one wait
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()

    async def close(self) -> None:
        for task in self._lookups.values():
            task.cancel()
        await asyncio.gather(*self._lookups.values(), return_exceptions=True)

    def known(self, endpoint: Endpoint) -> Listing | None:
        """Return the cached listing, or None if a lookup is needed."""
        return self._known.get(query) if (query := _query_for(endpoint)) else Listing()

    async def lookup(self, endpoint: Endpoint) -> Listing:
        """Empty if the model is not listed, or the list cannot be read."""
        return await self._lookup(query) if (query := _query_for(endpoint)) else Listing()

    async def audio_price(self, endpoint: Endpoint) -> AudioPrice | None:
        listing = await self.lookup(endpoint)
        return listing.audio if isinstance(listing, AudioListing) else None

    async def lookup_by_name(self, model: str) -> Listing:
        """Look up a model that a hosted program names, whose server is unknown."""
        return await self._lookup(f" {model}") if model.isprintable() and len(model) < 200 else Listing()

    async def _lookup(self, query: str) -> Listing:
        if query not in self._known:
            if len(self._known) + len(self._lookups) >= _MAX_MODELS:  # a program can make up any number of names
                return Listing()
            if query not in self._lookups:
                self._lookups[query] = asyncio.create_task(self._fetch(query))
            await asyncio.shield(self._lookups[query])
        return self._known[query]

    async def _fetch(self, query: str) -> None:
        try:
            async with self._one_at_a_time:
                if not self._saved:
                    self._saved = await asyncio.to_thread(self._load)
                    self._known |= self._saved.listings
                if query not in self._known:
                    self._saved.listings[query] = await _read_listing(query)
                    await asyncio.to_thread(self._save)
                    self._known[query] = self._saved.listings[query]
        except (OSError, ValueError, ImportError, msgspec.DecodeError) as error:
            log.warning("no price or context size for %s: %s", query, error)
            self._known[query] = Listing()
        finally:
            del self._lookups[query]

    def _load(self) -> _CacheFile:
        from importlib.metadata import version

        current = version("genai-prices")
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError), open(self._path, "rb") as file:
            if (saved := msgspec.json.decode(file.read(), type=_CacheFile)).version == current:
                return saved
        return _CacheFile(current)

    def _save(self) -> None:
        """The write is not atomic, since a lost or damaged file costs only another lookup."""
        with contextlib.suppress(OSError), open(self._path, "wb") as file:
            file.write(msgspec.json.encode(self._saved))


def _query_for(endpoint: Endpoint) -> str | None:
    """Return "URL MODEL", or None if the server is not a public one. The library knows providers by their URLs."""
    url = endpoint.base_url
    if endpoint.provider in ("ollama", "llamacpp", "vllm", "lmstudio"):
        return None
    if endpoint.provider in ("openai", "anthropic"):
        url = PROVIDERS[endpoint.provider].base_url
        # A proxy passes the model's name on. Any other name is a compatible server's own, and not worth a process.
        if url != endpoint.base_url and not _VENDOR_MODEL_NAMES.search(endpoint.model):
            return None
    elif endpoint.aws:
        url = BEDROCK_URL.format(region=endpoint.aws.region)
    return f"{url} {endpoint.model}" if url.startswith("https://") else None


async def _read_listing(query: str) -> AudioListing:
    output = await run_module("roost.providers.listings", query.split(" ", 1), for_worker(os.environ), _TIME_LIMIT_S)
    return msgspec.json.decode(output, type=AudioListing)
