"""What genai-prices says of a model. Importing this is slow, so its answers are kept in the store."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

from genai_prices import UpdatePrices, __version__, data_snapshot, types

import bide
from bide.usage.prices import model_names
from bide.usage.prices.tariffs import UNKNOWN, Offer, Tariff, Tiers, rates, unpriced

_KEYS = {
    **{name: f"{name}_mtok" for name in ("input", "output", "cache_read", "cache_write", "cache_write_1h")},
    "reasoning": "output_reasoning_mtok",
    "search": "web_searches_kcount",
    "call": "requests_kcount",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LOCAL_PROVIDERS = ("ollama", "lmstudio", "llama.cpp", "oss")
_VARIANTS = ("speed", "service_tier", "processing")
"""Each provider has its own word for the tier at which a call is served."""
BUNDLED = f"the list that came with genai-prices {__version__}"
bundled = data_snapshot.get_snapshot


def download(url: str | None) -> data_snapshot.DataSnapshot:
    updater = UpdatePrices() if url is None else UpdatePrices(url=url)
    try:
        snapshot = updater.fetch()
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise bide.BideError(f"no price list came from {updater.url} ({cause}): the prices stay as they were") from None
    assert snapshot is not None
    return snapshot


def tariff(snapshot: data_snapshot.DataSnapshot, offer: Offer, edition: str) -> Tariff:
    """`edition` names the list, in words."""
    provider, name, speed = offer
    if provider in _LOCAL_PROVIDERS:
        return unpriced(f"{provider} serves it on your own machine")
    name = model_names.without_context(name or "")
    found = list(_matches(snapshot, provider, name))
    exact = [(seller, model) for seller, model, reference in found if model_names.means(reference, model)]
    if not exact and name.endswith("-fast") and speed in (None, "fast"):
        fast = tariff(snapshot, (provider, name.removesuffix("-fast"), "fast"), edition)
        if fast is not UNKNOWN:
            return fast
    if not exact:
        return unpriced(f"the nearest in {edition} is {found[0][1].id}, which is another model") if found else UNKNOWN
    seller, model = exact[0]
    return _tariff_of(model, speed, f"{model.id} of {seller.name}, in {edition}")


def _tariff_of(model: types.ModelInfo, speed: str | None, origin: str) -> Tariff:
    contexts = [{key: speed} for key in _VARIANTS]
    variants = [variant for variant in model.price_variants or () if speed and variant.when in contexts]
    if speed and not variants:
        return unpriced(f"there is no {speed} price for {origin}")
    conditional: list[Any] = [*(model.prices if isinstance(model.prices, list) else ()), *variants]
    days, quarters = {0}, {0}
    for constraint in (price.constraint for price in conditional):
        if isinstance(constraint, types.StartDateConstraint):
            days.add((constraint.start_date - _EPOCH.date()).days)
        elif isinstance(constraint, types.TimeOfDateConstraint):
            for time in (constraint.start_time, constraint.end_time):
                utc = datetime.combine(date(2000, 1, 2), time, time.tzinfo or UTC).astimezone(UTC)
                quarters.add(utc.hour * 4 + utc.minute // 15)

    def tiers_at(instant: datetime) -> Tiers:
        if speed and not any(variant.constraint is None or variant.constraint.active(instant) for variant in variants):
            return []  # The list does not say what this tier cost at that time.
        return _tiers(model.get_prices(instant, variants[0].when if speed else None))

    table = [
        [tiers_at(_EPOCH + timedelta(days=day, minutes=15 * quarter)) for quarter in sorted(quarters)]
        for day in sorted(days)
    ]
    return Tariff(sorted(days), sorted(quarters), table, f"the {speed} price of {origin}" if speed else origin)


def _matches(
    snapshot: data_snapshot.DataSnapshot, provider: str | None, name: str
) -> Iterator[tuple[types.Provider, types.ModelInfo, str]]:
    """Each with the name that matched. A gateway that the list does not know is taken to charge what the maker does."""
    on_bedrock = [("aws", name)] if "anthropic." in name else []  # Claude Code's logs name no provider.
    for seller, reference in ((provider, name), *on_bedrock, (None, name), (None, name.rpartition("/")[2])):
        with suppress(LookupError):
            yield *snapshot.find_provider_model(reference, None, seller, None), reference


def _tiers(price: types.ModelPrice) -> Tiers:
    listed = {name: getattr(price, key, None) for name, key in _KEYS.items()}
    if all(one is None for one in listed.values()) and any(one is not None for one in vars(price).values()):
        return []  # It is sold by the hour, page or character, which no log counts.
    starts = {tier.start for one in listed.values() if isinstance(one, types.TieredPrices) for tier in one.tiers}
    return [
        (start, rates({name: _dollars(one, start) for name, one in listed.items()})) for start in sorted({-1, *starts})
    ]


def _dollars(price: Any, start: int) -> float | None:
    if isinstance(price, types.TieredPrices):
        return float(next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base))
    return None if price is None else float(price)
