"""The prices that a report uses: the user's own, or else those of the price list."""

import os
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from importlib.util import find_spec

import msgspec

import bide
from bide.usage import records
from bide.usage.tariffs import QUARTERS_A_DAY, UNKNOWN, Offer, Rates, Tariff, rates
from bide.usage.views import Price

_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_DEAREST = 1_000_000
_EPOCH = date(1970, 1, 1)
_SAVE = "INSERT OR REPLACE INTO usage_tariffs VALUES (?, ?, ?)"


def model_name(offer: Offer) -> str:
    """What an override calls it."""
    _, model, speed = offer
    return (model or "unknown") + (f"@{speed}" if speed else "")


class PriceBook:
    def __init__(self, app: bide.App, offers: Iterable[Offer]) -> None:
        self._overrides: defaultdict[str, list[tuple[int, Rates]]] = defaultdict(list)
        for price in overrides(app):
            first = ((price.since or _EPOCH) - _EPOCH).days * QUARTERS_A_DAY
            self._overrides[price.model].insert(0, (first, rates({kind: getattr(price, kind) for kind in _KINDS})))
        self._tariffs = _tariffs(app, set(offers))
        self.changing_within_a_day = {offer for offer, tariff in self._tariffs.items() if tariff.quarters[1:]}

    def rates(self, offer: Offer, quarter: int, prompt: float) -> Rates | None:
        own = self._overrides.get(model_name(offer).lower(), ())
        listed = self._tariffs[offer]
        return next((rates for first, rates in own if first <= quarter), None) or listed.at(quarter, prompt)


def _edition() -> str:
    """It changes when genai-prices is upgraded, and is quicker to learn than the package's version."""
    spec = find_spec("genai_prices")
    assert spec is not None
    installed = os.stat(str(spec.origin))
    return f"{installed.st_size} {installed.st_mtime_ns}"


def _key(offer: Offer) -> str:
    return msgspec.json.encode(offer).decode()


def _tariffs(app: bide.App, offers: set[Offer]) -> dict[Offer, Tariff]:
    edition = _edition()
    with app.tables.read() as sql:
        stored = {key: rest for key, *rest in sql.execute("SELECT offer, edition, tariff FROM usage_tariffs")}
    found, stale = {}, []
    for offer in offers:
        its_edition, packed = stored.get(_key(offer), (None, None))
        found[offer] = msgspec.json.decode(packed, type=Tariff) if packed else UNKNOWN
        if its_edition != edition:
            stale.append(offer)
    if stale:
        from bide.usage import price_list

        for offer in stale:
            listed = price_list.tariff(price_list.bundled(), offer)
            found[offer] = found[offer] if listed is UNKNOWN else listed  # a refresh may have known more
        with app.tables.write() as sql:
            sql.executemany(_SAVE, [(_key(offer), edition, msgspec.json.encode(found[offer])) for offer in stale])
    return found


def refresh(app: bide.App, url: str | None) -> int:
    """Download the price list, and keep what it says of the models seen so far. Returns how many it knows."""
    from bide.usage import price_list

    snapshot, edition, now = price_list.download(url), _edition(), records.millis(app.time())
    with app.tables.read() as sql:
        offers = sql.execute("SELECT DISTINCT provider, model, speed FROM usage_labels").fetchall()
    known = {offer: listed for offer in offers if (listed := price_list.tariff(snapshot, offer)) is not UNKNOWN}
    with app.tables.write() as sql:
        sql.executemany(_SAVE, [(_key(offer), edition, msgspec.json.encode(one)) for offer, one in known.items()])
        sql.execute("UPDATE usage_settings SET prices_refreshed_at = ?", (now,))
    return len({model_name(offer) for offer in known})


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
