"""A helper process that prints a model's price and context size, from the data that genai-prices bundles."""

import sys
from datetime import UTC, datetime, time
from decimal import Decimal

import msgspec
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from roost.core.models import Listing, Price, Tier
from roost.providers.audio_prices import AudioListing, AudioPrice

_RATES = ("input", "output", "cache_read", "cache_write")


def listing_for(url: str, name: str, now: datetime) -> Listing:
    try:
        _, model = get_snapshot().find_provider_model(name, None, None, url or None)
    except LookupError:
        return Listing()
    prices = _current_and_future_prices(model, now)
    return AudioListing(model.context_window, _highest_price(prices), _highest_audio_price(prices))


def _current_and_future_prices(model: ModelInfo, now: datetime) -> list[ModelPrice]:
    """The prices at every time of day, today and after each change that has been announced."""
    days, times = {now.date()}, {time(tzinfo=UTC)}
    for conditional in model.prices if isinstance(model.prices, list) else ():
        match conditional.constraint:
            case StartDateConstraint(start_date) if start_date > now.date():
                days.add(start_date)
            case TimeOfDateConstraint(start_time, end_time):
                times |= {start_time, end_time}
    return [model.get_prices(datetime.combine(day, at)) for day in days for at in times]


def _highest_price(prices: list[ModelPrice]) -> Price | None:
    def rates(input_tokens: int) -> tuple[float, float, float, float]:
        fresh, output, read, written = (max(_rate(one, name, input_tokens) for one in prices) for name in _RATES)
        return fresh, output, read, written

    if any(one != ModelPrice() and one.input_mtok is None and one.output_mtok is None for one in prices):
        return None  # it is not free, and is not sold by the token
    stated = [getattr(one, f"{name}_mtok") for one in prices for name in _RATES]
    starts = sorted({tier.start for rate in stated if isinstance(rate, TieredPrices) for tier in rate.tiers})
    per_call = max(_rate_at(one.requests_kcount, 0) for one in prices) / 1000
    return Price(*rates(0), tuple(Tier(*rates(start + 1), above=start) for start in starts), per_call)


def _highest_audio_price(prices: list[ModelPrice]) -> AudioPrice | None:
    def highest(name: str) -> float:
        return max(_rate_at(getattr(one, name), 0) for one in prices)

    if per_hour := highest("input_audio_hours") or highest("audio_hours"):
        return AudioPrice(per_hour / 60)
    if per_million := highest("input_audio_mtok"):  # no prompt is sent, so all of the input is audio
        return AudioPrice(by_tokens=Price(per_million, highest("output_mtok")))
    return None


def _rate(price: ModelPrice, name: str, input_tokens: int) -> float:
    rate = getattr(price, f"{name}_mtok")
    return _rate_at(price.input_mtok if rate is None and name.startswith("cache") else rate, input_tokens)


def _rate_at(rate: Decimal | TieredPrices | None, input_tokens: int) -> float:
    if isinstance(rate, TieredPrices):
        rate = next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)
    return float(rate or 0)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(listing_for(sys.argv[1], sys.argv[2], datetime.now(UTC))))
