"""Reports by hour, day, week or month, and by label."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from operator import attrgetter

import msgspec

import bide
from bide.usage.reports.sums import LABELS, Selection, Sums
from bide.usage.storage.buckets import QUARTER
from bide.usage.views import Report, Row

_PERIODS: dict[str, Callable[[datetime], str]] = {
    "hour": lambda local: f"{local.date()} {local.hour:02}:00",
    "day": lambda local: local.date().isoformat(),
    "week": lambda local: (local.date() - timedelta(days=local.weekday())).isoformat(),
    "month": lambda local: local.date().isoformat()[:7],
}
_TIMES = (*_PERIODS, "block")
_MEASURES: dict[str, Callable[[Row], float]] = {
    "cost": lambda row: -1 if row.cost_usd is None else row.cost_usd,
    **{name: attrgetter(name) for name in ("total", "calls", "input", "output", "cache_read", "cache_write")},
}
_SECONDS = QUARTER // 1000
_FIRST_DAY, _LAST_DAY = date(1999, 1, 1), date(3000, 1, 2)

Days = tuple[date | None, date | None]
"""The first day and the last."""


def report(
    app: bide.App, period: str | None, by: Sequence[str], days: Days, only: Mapping[str, str], zone: tzinfo | None
) -> Report:
    """Its rows are in the order of their periods, and within one the largest comes first."""
    if period is not None and period not in _PERIODS:
        raise bide.InvalidInput(f"a period is one of {', '.join(_PERIODS)}, not {period!r}")
    check_labels([*by, *only])
    by = list(dict.fromkeys(by))

    def period_of(quarter: int) -> str:
        return _PERIODS[period](datetime.fromtimestamp(quarter * _SECONDS, zone)) if period else ""

    sums = Sums(app, Selection(only, quarters(days, zone)), by, period_of)
    columns = [period, *by] if period else by
    rows = [
        one.row(dict(zip(columns, key if period else key[1:], strict=True)), uncertain="/" in str(key[0]))
        for key, one in sums.rows.items()
    ]
    rows.sort(key=lambda row: (row.labels[period] if period else "", -row.total, repr(row.labels)))
    return Report(columns, rows, sums.total().row({}), sorted(sums.unpriced_models), str(zone) if zone else None)


def arranged(whole: Report, sort: str | None, reverse: bool, limit: int | None) -> Report:
    """A limit keeps the first rows in the order of `sort`. In the order of time, it keeps the latest periods."""
    if limit is not None and limit < 1:
        raise bide.InvalidInput(f"the limit is a number of rows from 1 up, not {limit}")
    rows = whole.rows
    if sort in _MEASURES:
        rows = sorted(rows, key=_MEASURES[sort], reverse=True)
    elif sort in whole.columns:
        rows = sorted(rows, key=lambda row: row.labels[sort] or "")
    elif sort is not None:
        raise bide.InvalidInput(f"rows are sorted by {', '.join([*_MEASURES, *whole.columns])}, not by {sort!r}")
    if reverse:
        rows = rows[::-1]
    if limit and sort is None and (period := next((one for one in whole.columns if one in _TIMES), None)):
        latest = set(sorted({row.labels[period] or "" for row in rows})[-limit:])
        rows = [row for row in rows if row.labels[period] in latest]
    elif limit:
        rows = rows[:limit]
    return msgspec.structs.replace(whole, rows=rows, left_out=len(whole.rows) - len(rows))


def check_labels(labels: Iterable[str]) -> None:
    for label in labels:
        if label not in LABELS:
            raise bide.InvalidInput(f"usage is labelled by {', '.join(LABELS)}, not by {label!r}")


def quarters(days: Days, zone: tzinfo | None) -> tuple[int, int]:
    if days[0] and days[1] and days[0] > days[1]:
        raise bide.InvalidInput(f"the range starts on {days[0]}, after its end on {days[1]}: swap them")
    since, until = (min(max(day, _FIRST_DAY), _LAST_DAY) for day in (days[0] or date.min, days[1] or date.max))
    first, end = (datetime.combine(day, time(), zone).timestamp() for day in (since, until + timedelta(days=1)))
    return int(first) // _SECONDS, int(end) // _SECONDS
