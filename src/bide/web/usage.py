"""The page about agents' token usage. It shows the report that `bide usage` gives for the same range and zone."""

import shlex
from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple, cast
from urllib.parse import urlencode

import bide
from bide.usage import Collector, Period, Report, Row
from bide.web.charts import Chart, Part, stacked
from bide.web.formats import dollars
from bide.web.site import Given, Page, Site, choice, field

COLLECTING = "the collection"
LABELS = ("source", "model", "project", "conversation", "machine")
_RANGES = {"7d": "7 days", "30d": "30 days", "90d": "90 days", "12m": "12 months"}
_CHOICES = {
    "view": {"report": "Report", "blocks": "Blocks", "limits": "Limits and budgets", "sources": "Sources and machines"},
    "by": {label: label.capitalize() for label in LABELS},
    "in": {"tokens": "Tokens", "cost": "Cost"},
}
_COMMANDS = {"hour": "hourly", "day": "daily", "week": "weekly", "month": "monthly"}
_NEXT_LABEL = {"machine": "source", "source": "model", "model": "project", "project": "conversation"}
_COLOURS, _MOST_ROWS, _MOST_PERIODS = 6, 50, 1200

Measure = Callable[[Row], float]


class Share(NamedTuple):
    """The rows that have one label or one period. `link` drills down into them."""

    name: str
    calls: int
    tokens: int
    cost: float | None
    fraction: float
    link: str | None
    colour: int = _COLOURS


class Query(NamedTuple):
    """What the address asks for. `typed` is as it was given."""

    typed: dict[str, str]
    since: date
    until: date
    period: Period
    by: str
    only: dict[str, str]
    zone: str

    def link(self, **changes: object) -> str:
        return "?" + urlencode({name: value for name, value in (self.typed | changes).items() if value})

    def between(self, since: date, until: date, **changes: object) -> str:
        return self.link(since=since, until=until, range="", month="", per="", **changes)

    def report(self, collector: Collector) -> Report:
        return collector.report(
            self.period, by=[self.by], since=self.since, until=self.until, only=self.only, tz=self.zone
        )

    def command(self) -> str:
        options = {"by": self.by, "since": self.since, "until": self.until, "tz": self.zone, **self.only}
        words = [f"--{name}={value}" for name, value in options.items()]
        exactly = ["--no-subfolders"] if "project" in self.only else []
        return shlex.join(["bide", "usage", _COMMANDS[self.period], *words, *exactly])


def _query(site: Site, given: Given) -> Query:
    names = ("range", "month", "since", "until", "per", "tz", *_CHOICES, *LABELS)
    typed = {name: field(given, name) for name in names if given.get(name, "").strip()}
    zone = bide.find_zone(name) if (name := typed.get("tz") or site.collector.settings().tz) else bide.local_zone()
    since, until = _days(typed, site.app.time().astimezone(zone).date())
    days = (until - since).days + 1
    usual = "hour" if days == 1 else "day" if days <= 100 else "month"
    period = cast(Period, choice({"per": usual} | typed, "per", _COMMANDS))
    if days / {"hour": 1 / 24, "day": 1, "week": 7, "month": 30}[period] > _MOST_PERIODS:
        raise bide.InvalidInput(
            f"that range has over {_MOST_PERIODS:,} {period}s: shorten it, or choose a longer period"
        )
    only = {label: typed[label] for label in LABELS if label in typed}
    return Query(typed, since, until, period, choice(typed, "by", _CHOICES["by"]), only, zone.key)


def _days(typed: dict[str, str], today: date) -> tuple[date, date]:
    if "month" in typed:
        first = _day(f"{typed['month']}-01", "the month is given as YYYY-MM")
        return first, _last_day(first, "month")
    if "since" in typed or "until" in typed:
        until = _day(typed.get("until", str(today)), "the last day is given as YYYY-MM-DD")
        return _day(typed.get("since", str(until - timedelta(days=29))), "the first day is given as YYYY-MM-DD"), until
    extent = choice({"range": "30d"} | typed, "range", _RANGES)
    if extent.endswith("d"):
        return today - timedelta(days=int(extent[:-1]) - 1), today
    year, month = divmod(today.year * 12 + today.month - int(extent[:-1]), 12)
    return date(year, month + 1, 1), today


def _day(text: str, form: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise bide.InvalidInput(f"{text!r:.30} is no date: {form}") from None
    if not 1999 < day.year < 3000:
        raise bide.InvalidInput(f"{day} is not in the years from 2000 to 2999")
    return day


def _last_day(first: date, period: Period) -> date:
    if period == "month":
        return (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)
    return first + timedelta(days=6 if period == "week" else 0)


def as_csv(site: Site, given: Given) -> str:
    return _query(site, given).report(site.collector).to_csv()


def usage(site: Site, given: Given) -> Page:
    chosen = {name: choice(given, name, choices) for name, choices in _CHOICES.items()}
    try:
        collector = site.collector
        settings = collector.settings()
    except (bide.NotFound, bide.Conflict) as error:
        return {"unavailable": str(error)}
    page: Page = {
        "unavailable": None,
        "chosen": chosen,
        "choices": _CHOICES,
        "ranges": _RANGES,
        "settings": settings,
        "collecting": COLLECTING in site.errands,
        "mishap": site.mishaps.get(COLLECTING),
        "typed": given,
        "refusal": None,
    }
    views = {"report": _report, "blocks": _blocks, "limits": _limits, "sources": _sources}
    try:
        query = _query(site, given)
        return page | {"query": query} | views[chosen["view"]](site, query, chosen["in"] == "cost")
    except bide.InvalidInput as error:  # The form is shown again, with what was typed.
        return page | {"query": _query(site, Given()), "refusal": error}


def _report(site: Site, query: Query, in_dollars: bool) -> Page:
    report = query.report(site.collector)
    measure: Measure = (lambda row: row.cost_usd or 0) if in_dollars else (lambda row: row.total)
    deeper = _NEXT_LABEL.get(query.by, "model")
    shares = _shares(report.rows, query.by, measure, lambda name: query.link(by=deeper, **{query.by: name}))
    shares.sort(key=lambda share: -share.fraction)
    shares = [share._replace(colour=min(rank, _COLOURS)) for rank, share in enumerate(shares)]
    return {
        "report": report,
        "shares": shares[:_MOST_ROWS],
        "left_out": len(shares[_MOST_ROWS:]),
        "periods": _shares(report.rows, query.period, measure, lambda name: _into_period(query, name))[::-1],
        "chart": _chart(report.rows, query, shares, measure, in_dollars),
        "uncertain": sum(row.total for row in report.rows if row.uncertain),
        "has_sources": bool(report.rows or site.collector.sources(look=False)),
        "crossed": [status for status in site.collector.budgets() if status.crossed],
    }


def _blocks(site: Site, query: Query, in_dollars: bool) -> Page:
    blocks = site.collector.blocks(since=query.since, until=query.until, tz=query.zone)[::-1]
    return {
        "blocks": blocks[: 4 * _MOST_ROWS],
        "left_out": len(blocks[4 * _MOST_ROWS :]),
        "zone": bide.find_zone(query.zone),
    }


def _limits(site: Site, query: Query, in_dollars: bool) -> Page:
    return {"limits": site.collector.limits(), "budgets": site.collector.budgets()}


def _sources(site: Site, query: Query, in_dollars: bool) -> Page:
    """Each source's files are looked at, since the store knows only how it stood when it was last read."""
    collector = site.collector
    sources = collector.sources(discover=False)
    jobs = {job.name: job for job in site.status([source.job for source in sources]).jobs}
    return {
        "sources": [
            (source, collector.rule(source.name) if source.rule else None, jobs.get(source.job)) for source in sources
        ],
        "agents": sorted(collector.adapters),
        "machines": collector.machines(),
    }


def _into_period(query: Query, name: str) -> str | None:
    if query.period == "hour" or "/" in name:
        return None
    first = date.fromisoformat(f"{name}-01"[:10])
    by = query.by if "project" in query.only or query.period != "day" else "project"
    return query.between(max(first, query.since), min(_last_day(first, query.period), query.until), by=by)


def _shares(rows: list[Row], label: str, measure: Measure, link: Callable[[str], str | None]) -> list[Share]:
    groups = defaultdict[str | None, list[Row]](list)
    for row in rows:
        groups[row.labels[label]].append(row)
    whole, shares = sum(map(measure, rows)) or 1, []
    for name, alike in groups.items():
        costs = [row.cost_usd for row in alike if row.cost_usd is not None]
        shares.append(
            Share(
                name=name or "(none)",
                calls=sum(row.calls for row in alike),
                tokens=sum(row.total for row in alike),
                cost=sum(costs) if costs else None,
                fraction=sum(map(measure, alike)) / whole,
                link=link(name) if name else None,
            )
        )
    return shares


def _periods(query: Query) -> dict[str, str]:
    """Every period of the range by the name that a report gives it, with its label on the chart."""
    days = [query.since + timedelta(days=number) for number in range((query.until - query.since).days + 1)]
    if query.period == "hour":
        return {
            f"{day} {hour:02}:00": f"{day:%a} " * (len(days) > 1) + f"{hour:02}:00"
            for day in days
            for hour in range(24)
        }
    if query.period == "month":
        return {f"{day:%Y-%m}": f"{day:%b %Y}" for day in days}
    starts = (day - timedelta(days=day.weekday() if query.period == "week" else 0) for day in days)
    return {str(day): f"{day.day} {day:%b}" for day in starts}


def _chart(rows: list[Row], query: Query, shares: list[Share], measure: Measure, in_dollars: bool) -> Chart:
    show: Callable[[float], str] = dollars if in_dollars else bide.formats.compact
    colours, names = (
        {share.name: share.colour for share in shares},
        [*(share.name for share in shares[:_COLOURS]), "others"],
    )
    periods = _periods(query)
    amounts = {period: [0.0] * (_COLOURS + 1) for period in periods}
    for row in (row for row in rows if not row.uncertain):
        amounts[str(row.labels[query.period])][colours[row.labels[query.by] or "(none)"]] += measure(row)
    stacks = [
        [
            Part(amount, colour, f"{period}, {names[colour]}: {show(amount)}")
            for colour, amount in enumerate(stack)
            if amount
        ]
        for period, stack in amounts.items()
    ]
    return stacked(stacks, list(periods.values()), show, least=0.04 if in_dollars else 4)
