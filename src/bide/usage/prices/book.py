"""The prices that a report uses: the user's own, or else those of the price list."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from importlib.util import find_spec

import msgspec

import bide
from bide.usage.prices.tariffs import QUARTERS_A_DAY, UNITS_A_DOLLAR, UNKNOWN, Offer, Rates, Tariff, rates
from bide.usage.storage import records
from bide.usage.storage.buckets import QUARTER
from bide.usage.views import Price, Quote

_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_DEAREST = 1_000_000
_EPOCH = date(1970, 1, 1)
_SAVE = "INSERT OR REPLACE INTO usage_tariffs VALUES (?, ?, ?)"


def model_name(offer: Offer) -> str:
    """What an override calls it."""
    _, model, speed = offer
    return (model or "unknown") + (f"@{speed}" if speed else "")


class PriceBook:
    """Unless it is `patient`, what it learns from the price list is not kept if the store is locked."""

    def __init__(self, app: bide.App, offers: Iterable[Offer], *, patient: bool = True) -> None:
        self._overrides: defaultdict[str, list[tuple[int, Rates]]] = defaultdict(list)
        for price in overrides(app):
            first = ((price.since or _EPOCH) - _EPOCH).days * QUARTERS_A_DAY
            self._overrides[price.model].insert(0, (first, rates({kind: getattr(price, kind) for kind in _KINDS})))
        self._tariffs = _tariffs(app, set(offers), patient)
        self.changing_within_a_day = {offer for offer, tariff in self._tariffs.items() if tariff.quarters[1:]}

    def rates(self, offer: Offer, quarter: int, prompt: float) -> Rates | None:
        own = self._overrides.get(model_name(offer).lower(), ())
        listed = self._tariffs[offer]
        return next((rates for first, rates in own if first <= quarter), None) or listed.at(quarter, prompt)


def _edition() -> str:
    """It changes when genai-prices is upgraded, and is quicker to learn than the package's version."""
    spec = find_spec("genai_prices")
    if spec is None:
        raise bide.Conflict("the price list needs Bide's `usage` extra: install it with pip install '.[usage]'")
    # In a frozen app the package is no file, but part of the program.
    installed = os.stat(sys.executable if getattr(sys, "frozen", False) else str(spec.origin))
    return f"{installed.st_size} {installed.st_mtime_ns}"


def _key(offer: Offer) -> str:
    return msgspec.json.encode(offer).decode()


def _tariffs(app: bide.App, offers: set[Offer], patient: bool) -> dict[Offer, Tariff]:
    edition = _edition() if offers else ""
    with app.tables.read() as sql:
        stored = {key: rest for key, *rest in sql.execute("SELECT offer, edition, tariff FROM usage_tariffs")}
    found, stale = {}, []
    for offer in offers:
        its_edition, packed = stored.get(_key(offer), (None, None))
        found[offer] = msgspec.json.decode(packed, type=Tariff) if packed else UNKNOWN
        if its_edition != edition:
            stale.append(offer)
    if stale:
        from bide.usage.prices import price_list

        for offer in stale:
            listed = price_list.tariff(price_list.bundled(), offer, price_list.BUNDLED)
            if listed is not UNKNOWN:  # Otherwise a refresh may have known more.
                found[offer] = listed
        rows = [(_key(offer), edition, msgspec.json.encode(found[offer])) for offer in stale]
        with suppress(bide.StoreBusy), app.tables.write(wait=patient) as sql:
            sql.executemany(_SAVE, rows)
    return found


def refresh(app: bide.App, url: str | None) -> int:
    """Download the price list, and keep what it says of the models seen so far. Returns how many it knows."""
    edition, now = _edition(), app.time()
    from bide.usage.prices import price_list

    snapshot, name = price_list.download(url), f"the list that was downloaded on {now.date()}"
    with app.tables.read() as sql:
        listed = {offer: price_list.tariff(snapshot, offer, name) for offer in _offers_seen(sql)}
    known = {offer: tariff for offer, tariff in listed.items() if tariff is not UNKNOWN}
    with app.tables.write() as sql:
        sql.executemany(_SAVE, [(_key(offer), edition, msgspec.json.encode(one)) for offer, one in known.items()])
        sql.execute("UPDATE usage_settings SET prices_refreshed_at = ?", (records.millis(now),))
    return len({model_name(offer) for offer, tariff in known.items() if any(map(any, tariff.tiers))})


def _offers_seen(sql: bide.HostSql) -> list[Offer]:
    return list(sql.execute("SELECT DISTINCT provider, model, speed FROM usage_labels ORDER BY 2, 3, 1"))


def quotes(app: bide.App, given: str, day: date | None) -> list[Quote]:
    """One for each provider and tier at which the model has been used, or else for the name as it is given."""
    name = records.shown(given).strip().lower()
    if not name:
        raise bide.InvalidInput("a price needs the name of a model: give it as reports name it")
    with app.tables.read() as sql:
        offers = [one for one in _offers_seen(sql) if name in (model_name(one).lower(), (one[1] or "").lower())]
    model, _, speed = name.rpartition("@")
    offers = offers or [(None, model, speed) if model and speed.isalpha() else (None, name, None)]
    now = records.millis(app.time()) // QUARTER
    quarter = now if day is None else max(0, (day - _EPOCH).days) * QUARTERS_A_DAY + now % QUARTERS_A_DAY
    own, tariffs = overrides(app), _tariffs(app, set(offers), patient=True)
    return [_quote(offer, own, tariffs[offer], quarter) for offer in offers]


def _quote(offer: Offer, overridden: list[Price], tariff: Tariff, quarter: int) -> Quote:
    name, day = model_name(offer), _EPOCH + timedelta(days=quarter // QUARTERS_A_DAY)
    own = [price for price in overridden if price.model == name.lower()]
    if holding := [price for price in own if (price.since or _EPOCH) <= day]:
        price = _as_price(name, rates({kind: getattr(holding[-1], kind) for kind in _KINDS}))
        since = f", since {holding[-1].since}" if holding[-1].since else ""
        return Quote(name, offer[0], f"your own price{since}", price, varies=len(own) > 1 or bool(since))
    tiers = {start: _as_price(name, one) for start, one in tariff.tiers_at(quarter)}
    varies = bool(own or tariff.days[1:] or tariff.quarters[1:])
    return Quote(name, offer[0], tariff.origin, tiers.pop(-1, None), tiers, varies)


def _as_price(model: str, units: Rates) -> Price:
    dollars = {kind: getattr(units, kind) * 10**6 / UNITS_A_DOLLAR for kind in _KINDS}
    return Price(model, since=None, **dollars)


def overrides(app: bide.App) -> list[Price]:
    with app.tables.read() as sql:
        rows = sql.execute("SELECT price FROM usage_overrides ORDER BY model, since").fetchall()
    return [msgspec.json.decode(price, type=Price) for (price,) in rows]


def override(app: bide.App, price: Price) -> None:
    for kind in _KINDS:
        if (dollars := getattr(price, kind)) is not None and not 0 <= dollars <= _DEAREST:
            raise bide.InvalidInput(f"the {kind} price must be from 0 to {_DEAREST:,} dollars, not {dollars}")
    price = msgspec.structs.replace(price, model=records.shown(price.model).strip().lower())
    if not price.model:
        raise bide.InvalidInput("a price needs the name of a model: give it as reports name it")
    row = (price.model, str(price.since or ""), msgspec.json.encode(price).decode())
    with app.tables.write() as sql:
        sql.execute("INSERT OR REPLACE INTO usage_overrides VALUES (?, ?, ?)", row)


def drop_overrides(app: bide.App, model: str) -> None:
    with app.tables.write() as sql:
        name = records.shown(model).strip().lower()
        if not sql.execute("DELETE FROM usage_overrides WHERE model = ?", (name,)).rowcount:
            raise bide.NotFound(f"you have set no price for {model!r}")
