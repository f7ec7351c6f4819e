"""The page about agents' token usage."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

import bide
from bide.usage import Collector, Row, Rule, Source
from bide.web.formats import compact, dollars
from bide.web.site import Given, Page, Site, choice, field

COLLECTING = "the collection"
_CHOICES = {
    "range": {"7d": "7 days", "30d": "30 days", "90d": "90 days", "12m": "12 months"},
    "by": {"source": "Source", "model": "Model", "project": "Project"},
    "in": {"tokens": "Tokens", "cost": "Cost"},
}
_COLOURS, _MOST_SHARES, _TICKS = 6, 50, 6

Measure = Callable[[Row], float]


class Share(NamedTuple):
    name: str
    colour: int
    calls: int
    tokens: int
    cost: float | None
    fraction: float


class Bar(NamedTuple):
    """In percent of the chart, from its top left."""

    x: float
    y: float
    width: float
    height: float
    colour: int
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]


def usage(site: Site, given: Given) -> Page:
    chosen = {name: choice({"range": "30d", **given}, name, choices) for name, choices in _CHOICES.items()}
    try:
        collector = site.collector
        settings = collector.settings()
    except (bide.NotFound, bide.Conflict) as error:
        return {"unavailable": str(error)}
    zone, now = bide.find_zone(settings.tz) if settings.tz else bide.local_zone(), site.app.time()
    period, starts = _periods(chosen["range"], now.astimezone(zone).date())
    report = collector.report(period, by=[chosen["by"]], since=starts[0], until=now.astimezone(zone).date())
    in_dollars = chosen["in"] == "cost"
    measure: Measure = (lambda row: row.cost_usd or 0) if in_dollars else (lambda row: row.total)
    shares = _shares(report.rows, chosen["by"], measure)
    jobs = site.status(site.collecting_jobs()).jobs
    scheduled = {job.name: job.next_times for job in jobs}
    return {
        "unavailable": None,
        "chosen": chosen,
        "choices": _CHOICES,
        "report": report,
        "shares": shares[:_MOST_SHARES],
        "left_out": len(shares[_MOST_SHARES:]),
        "chart": _chart(
            report.rows, (period, chosen["by"]), starts, shares, measure, dollars if in_dollars else compact
        ),
        "uncertain": sum(row.total for row in report.rows if row.uncertain),
        "settings": settings,
        "zone": zone.key,
        "sources": [_schedule(collector, source, scheduled, now) for source in collector.sources(look=False)],
        "paused": {job.name for job in jobs if job.paused or job.quarantined},
        "collecting": COLLECTING in site.errands,
        "mishap": site.mishaps.get(COLLECTING),
    }


def _periods(extent: str, today: date) -> tuple[Literal["day", "month"], list[date]]:
    ages = range(int(extent[:-1]) - 1, -1, -1)
    if extent.endswith("d"):
        return "day", [today - timedelta(days=age) for age in ages]
    months = (divmod(today.year * 12 + today.month - 1 - age, 12) for age in ages)
    return "month", [date(year, month + 1, 1) for year, month in months]


def _name(row: Row, label: str) -> str:
    return row.labels[label] or "(none)"


def _shares(rows: list[Row], label: str, measure: Measure) -> list[Share]:
    groups = defaultdict[str, list[Row]](list)
    for row in rows:
        groups[_name(row, label)].append(row)
    whole, shares = sum(map(measure, rows)) or 1, list[Share]()
    for name, alike in sorted(groups.items(), key=lambda group: -sum(map(measure, group[1]))):
        costs = [row.cost_usd for row in alike if row.cost_usd is not None]
        sums = sum(row.calls for row in alike), sum(row.total for row in alike), sum(costs) if costs else None
        shares.append(Share(name, min(len(shares), _COLOURS), *sums, sum(map(measure, alike)) / whole))
    return shares


def _chart(
    rows: list[Row],
    labels: tuple[str, str],
    starts: list[date],
    shares: list[Share],
    measure: Measure,
    show: Callable[[float], str],
) -> Chart:
    period, label = labels
    colours, names = {share.name: share.colour for share in shares}, [share.name for share in shares[:_COLOURS]]
    stacks = {start.isoformat()[: 10 if period == "day" else 7]: [0.0] * (_COLOURS + 1) for start in starts}
    for row in (row for row in rows if not row.uncertain):
        stacks[str(row.labels[period])][colours[_name(row, label)]] += measure(row)
    top, slot, bars = _round_up(max(map(sum, stacks.values()))), 100 / len(starts), list[Bar]()
    for number, (when, stack) in enumerate(stacks.items()):
        y = 100.0
        for colour, amount in enumerate(stack):
            if amount:
                y -= (height := 100 * amount / top)
                title = f"{when}, {names[colour] if colour < _COLOURS else 'others'}: {show(amount)}"
                bars.append(Bar((number + 0.14) * slot, y, 0.72 * slot, height, colour, title))
    every = math.ceil(len(starts) / _TICKS)
    ticks = [
        ((number + 0.5) * slot, f"{start.day} {start:%b}" if period == "day" else f"{start:%b}")
        for number, start in enumerate(starts)
        if number % every == every // 2
    ]
    return Chart(bars, [(100 - 25 * step, show(top * step / 4)) for step in range(5)], ticks)


def _round_up(highest: float) -> float:
    """To a number whose quarters are round too."""
    highest = max(highest, 0.04)
    power = 10.0 ** math.floor(math.log10(highest))
    return next(power * factor for factor in (1, 1.2, 1.6, 2, 4, 6, 8, 10) if power * factor >= highest)


def _schedule(
    collector: Collector, source: Source, scheduled: dict[str, list[datetime]], now: datetime
) -> tuple[Source, Rule | None, list[datetime]]:
    """While collection is not automatic, a source's own rule is previewed as it would run."""
    rule, times = collector.rule(source.name) if source.rule else None, scheduled.get(source.job, [])
    while rule and len(times) < 3:
        last = times[-1] if times else now
        following = (
            last + timedelta(milliseconds=rule.interval) if isinstance(rule, bide.Every) else rule.next_after(last)
        )
        times = [*times, following]
    return source, rule, times


def rule_from(form: Given) -> Rule | None:
    zone = form.get("zone", "").strip() or None
    rules: dict[str, Callable[[], Rule | None]] = {
        "global": lambda: None,
        "every": lambda: bide.Every(field(form, "interval")),
        "daily": lambda: bide.Daily(field(form, "time"), tz=zone),
        "weekly": lambda: bide.Weekly(field(form, "day"), field(form, "time"), tz=zone),
    }
    return rules[choice(form, "kind", rules)]()
