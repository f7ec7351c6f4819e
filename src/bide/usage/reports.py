"""Summing the buckets by period and by label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from operator import add

import bide
from bide.usage.ledger import QUARTER
from bide.usage.prices import PriceBook, model_name
from bide.usage.records import shown
from bide.usage.tariffs import QUARTERS_A_DAY, UNITS_A_DOLLAR, Offer
from bide.usage.views import Report, Row

PERIODS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: (day - timedelta(days=day.weekday())).isoformat(),
    "month": lambda day: day.isoformat()[:7],
}
LABELS = {"source": "agent", "model": "model", "project": "project", "conversation": "conversation"}
_SECONDS = QUARTER // 1000
_FIRST_DAY, _LAST_DAY = date(1999, 1, 1), date(3000, 1, 2)

Key = tuple[str | None, ...]


class _Sum:
    __slots__ = ("cost", "counts", "unpriced")

    def __init__(self) -> None:
        self.counts, self.cost, self.unpriced = [0] * 8, 0, 0

    def add(self, counts: Sequence[int], cost: int | None) -> None:
        self.counts = list(map(add, self.counts, counts))
        if cost is None:
            self.unpriced += counts[0]
        else:
            self.cost += cost

    def row(self, labels: dict[str, str | None], uncertain: bool = False) -> Row:
        calls, fresh, output, read, written, for_an_hour, reasoning, _ = self.counts
        cost = None if calls and self.unpriced == calls else self.cost / UNITS_A_DOLLAR
        tokens = (fresh, output, read, written)
        return Row(labels, calls, *tokens, sum(tokens), for_an_hour, reasoning, cost, self.unpriced, uncertain)


def report(
    app: bide.App,
    period: str | None,
    by: Sequence[str],
    days: tuple[date | None, date | None],
    only: Mapping[str, str],
    zone: tzinfo | None,
) -> Report:
    _check(period, [*by, *only], days)
    by = list(dict.fromkeys(by))
    sums, totals, unpriced = defaultdict[Key, _Sum](_Sum), _Sum(), set[str]()

    @lru_cache(1024)
    def period_of(quarter: int) -> str:
        return PERIODS[period](datetime.fromtimestamp(quarter * _SECONDS, zone).date()) if period else ""

    with app.tables.read() as sql:
        book = PriceBook(app, sql.execute("SELECT DISTINCT provider, model, speed FROM usage_labels").fetchall())
        for key, offer, quarter, band, counts in _alike(sql, by, _quarters(days, zone), only, period_of, book):
            prompt = (counts[1] + counts[3] + counts[4]) / counts[0] if band else 0
            rates = book.rates(offer, quarter, prompt)
            if rates is None:
                unpriced.add(model_name(offer))
            cost = rates.cost(counts) if rates else None
            sums[key if period else key[1:]].add(counts, cost)
            totals.add(counts, cost)
    columns = [period, *by] if period else by
    rows = [
        one.row(dict(zip(columns, key, strict=True)), bool(period) and "/" in str(key[0])) for key, one in sums.items()
    ]
    rows.sort(key=lambda row: (row.labels[period] if period else "", -row.total, repr(row.labels)))
    return Report(columns, rows, totals.row({}), sorted(unpriced), str(zone) if zone else None)


def _check(period: str | None, labels: Iterable[str], days: tuple[date | None, date | None]) -> None:
    if period is not None and period not in PERIODS:
        raise bide.InvalidInput(f"a period is one of {', '.join(PERIODS)}, not {period!r}")
    for label in set(labels) - LABELS.keys():
        raise bide.InvalidInput(f"usage is labelled by {', '.join(LABELS)}, not by {label!r}")
    since, until = days
    if since and until and since > until:
        raise bide.InvalidInput(f"the range starts on {since}, after its end on {until}: swap them")


def _quarters(days: tuple[date | None, date | None], zone: tzinfo | None) -> tuple[int, int]:
    since, until = (min(max(day, _FIRST_DAY), _LAST_DAY) for day in (days[0] or date.min, days[1] or date.max))
    first, end = (datetime.combine(day, time(), zone).timestamp() for day in (since, until + timedelta(days=1)))
    return int(first) // _SECONDS, int(end) // _SECONDS


def _alike(
    sql: bide.HostSql,
    by: Sequence[str],
    quarters: tuple[int, int],
    only: Mapping[str, str],
    period_of: Callable[[int], str],
    book: PriceBook,
) -> Iterator[tuple[Key, Offer, int, int, Sequence[int]]]:
    """Sums of the buckets that share a row of the report and a price. Only one UTC day of them is held at a time."""
    wanted = " AND ".join(f"coalesce({LABELS[name]}, 'unknown') = ?" for name in only)
    query = f"""SELECT quarter, band, span, label, calls, input, output, cache_read, cache_write, cache_write_1h,
        reasoning, searches FROM usage_buckets WHERE quarter >= ? AND quarter < ?
        {wanted and f"AND label + 0 IN (SELECT id FROM usage_labels WHERE {wanted})"} ORDER BY quarter"""
    naming = (
        f"SELECT {', '.join(['provider, model, speed', *map(LABELS.__getitem__, by)])} FROM usage_labels WHERE id = ?"
    )
    groups: defaultdict[tuple[str, Key, int, int], list[Sequence[int]]] = defaultdict(list)

    @lru_cache(1024)  # a join would make the same strings again for each bucket
    def named(label: int) -> tuple[Key, bool]:
        names = sql.execute(naming, (label,)).fetchone()
        return names, names[:3] in book.changing_within_a_day

    def flush() -> Iterator[tuple[Key, Offer, int, int, Sequence[int]]]:
        for (when, (provider, model, speed, *labels), quarter, band), found in groups.items():
            yield (when, *labels), (provider, model, speed), quarter, band, list(map(sum, zip(*found, strict=True)))
        groups.clear()

    midnight, all_day = 0, None
    for row in sql.execute(query, (*quarters, *map(shown, only.values()))):
        quarter = row[0]
        if quarter >= midnight + QUARTERS_A_DAY:
            yield from flush()
            midnight = quarter - quarter % QUARTERS_A_DAY
            all_day = period_of(midnight) if period_of(midnight) == period_of(midnight + QUARTERS_A_DAY - 1) else None
        when = all_day or period_of(quarter)
        if row[2] and (first := period_of(quarter - row[2])) != when:
            when = f"{first}/{when}"
        names, changing = named(row[3])
        groups[when, names, quarter if changing else midnight, row[1]].append(row[4:])
    yield from flush()
