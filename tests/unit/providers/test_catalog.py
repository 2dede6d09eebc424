"""Prices and context sizes. The library that they come from is the judge."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import genai_prices
import pytest
from genai_prices.data import providers

from roost.core.models import PROVIDERS, Listing, Price, Provider, Tier, Usage, resolve
from roost.providers import catalog
from roost.providers.catalog import Catalog
from roost.providers.listings import listing_for

NOW = datetime(2026, 12, 25, tzinfo=UTC)
URLS = {name: PROVIDERS[name].base_url for name in ("openai", "anthropic", "deepseek", "openrouter")} | {
    "google": PROVIDERS["gemini"].base_url,
    "aws": "https://bedrock-runtime.us-east-1.amazonaws.com",
}


def endpoint(model, **environ):
    rows = {"mine": Provider(base_url="https://api.deepseek.com/v1"), "lan": Provider(base_url="http://127.0.0.1:1")}
    return resolve(model, PROVIDERS | rows, environ)


def charged(usage, model, provider, when):
    counts = genai_prices.Usage(**{name: getattr(usage, name) for name in usage.__struct_fields__})
    return float(genai_prices.calc_price(counts, model, provider_id=provider, genai_request_timestamp=when).total_price)


def test_every_price_agrees_with_the_library():
    compared = []
    for provider in (one for one in providers if one.id in URLS):
        for model in provider.models:
            listing = listing_for(URLS[provider.id], model.id, NOW)
            if not (price := listing.price):
                continue
            compared.append(price)
            found = provider.find_model(model.id.lower(), all_providers=providers)
            assert listing.context_window == found.context_window
            varies = isinstance(found.prices, list)
            hours = (*range(0, 24, 2), 24 * 3650) if varies else (0,)
            for size in (1000, *(tier.above + more for tier in price.tiers for more in (0, 1))):
                for usage in (Usage(size, 70), Usage(size, 70, 600, 300)):
                    dearest = max(charged(usage, model.id, provider.id, NOW + timedelta(hours=one)) for one in hours)
                    assert price.of(usage) == pytest.approx(dearest), (provider.id, model.id, usage)
                    assert price.of(usage) <= price.most_for(size, 70)
    assert len(compared) > 1000
    assert sum(bool(price.tiers) for price in compared) > 50


def test_the_most_that_a_call_can_cost():
    price = Price(3, 15, 0.3, 4, (Tier(6, 20, above=2_000_000), Tier(1, 1, above=3_000_000)))
    assert [price.most_for(millions * 10**6, 10**6) for millions in (1, 2, 3, 4)] == [19, 23, 38, 38]


def test_a_model_is_looked_up_once(tmp_path, monkeypatch):
    async def counted(*command, **options):
        started.append(command[-1])
        assert "OPENAI_API_KEY" not in options["env"]
        return await start(*command, **options)

    async def scenario():
        first = Catalog(str(path))
        assert first.known(sonnet) is None
        quitter, *callers = (asyncio.create_task(first.lookup(sonnet)) for _ in range(3))
        await asyncio.sleep(0)
        quitter.cancel()
        assert await asyncio.gather(*callers) == [expected, expected]
        assert first.known(sonnet) == expected
        proxied = endpoint("anthropic:claude-sonnet-4-5", ANTHROPIC_BASE_URL="http://127.0.0.1:1")
        assert await Catalog(str(path)).lookup(proxied) == expected
        for local in ("ollama:gpt-4o", "lan:gpt-4o"):
            assert first.known(endpoint(local)) == await first.lookup(endpoint(local)) == Listing()
        assert started == ["claude-sonnet-4-5"]
        assert (await first.lookup(endpoint("mine:deepseek-chat"))).price

        # Another version's file is not believed, and a failure is not written down.
        path.write_text(stale := json.dumps(json.loads(path.read_text()) | {"version": "0"}))
        monkeypatch.setattr(catalog, "_TIME_LIMIT_S", 0)
        assert await Catalog(str(path)).lookup(sonnet) == Listing()
        assert path.read_text() == stale
        path.write_text("{torn")
        assert await Catalog(str(path)).lookup(sonnet) == Listing()

    path, started, start = tmp_path / "catalog.json", [], asyncio.create_subprocess_exec
    sonnet = endpoint("anthropic:claude-sonnet-4-5")
    expected = listing_for(sonnet.base_url, sonnet.model, datetime.now(UTC))
    assert expected.context_window and expected.price.input == 3
    assert listing_for(sonnet.base_url, "unheard-of", NOW) == Listing()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy")
    monkeypatch.setattr(asyncio, "create_subprocess_exec", counted)
    asyncio.run(scenario())

    check = "import sys, roost.providers.catalog as c; c.Catalog('')._load(); sys.exit('genai_prices' in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", check], check=True, env={})
