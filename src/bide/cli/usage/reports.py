"""`bide usage daily` and the other reports."""

from collections.abc import Iterator

import click

from bide.cli.output import counted
from bide.cli.target import Target, pass_target
from bide.cli.usage import display, shared, tables
from bide.usage import Period, Report, Row, Source
from bide.usage.reports.text import FIELDS

_SYNONYMS = {
    "agent": "source",
    "session": "conversation",
    "host": "machine",
    "token": "total",
    "call": "calls",
    "cost_usd": "cost",
}


def _report(name: str, period: Period | None, label: str | None, about: str) -> click.Command:
    @click.command(name, help=f"{about} It collects what is new first.")
    @click.option(
        "--by", metavar="LABELS", multiple=True, help="Split by source, model, project, conversation, machine."
    )
    @shared.range_options
    @shared.label_options
    @shared.order_options
    @display.view_options
    @pass_target
    def command(
        target: Target,
        /,
        by: tuple[str, ...],
        since: str | None,
        until: str | None,
        tz: str | None,
        sort: str | None,
        reverse: bool,
        limit: int | None,
        live: bool,
        no_collect: bool,
        as_csv: bool,
        as_json: bool,
        no_subfolders: bool,
        **only: str | None,
    ) -> None:
        display.refuse_both(as_csv, as_json)
        words = [word for listed in by for word in listed.replace(",", " ").split()]
        labels, wanted = [*filter(None, [label]), *map(_as_named, words)], shared.labels_as_stored(only, no_subfolders)
        order = None if sort is None else _as_named(sort)
        if order in ("date", "time"):
            order = period or order
        shared.parse_days(target, since, until, tz)  # A slip should be told before a long collection, not after.

        def render(sources: list[Source]) -> display.View:
            first, last = shared.parse_days(target, since, until, tz)
            report = shared.collector_of(target).report(
                period, by=labels, since=first, until=last, only=wanted, tz=tz, sort=order, reverse=reverse, limit=limit
            )
            if as_json:
                return display.View(display.as_json(_as_json(report, sources)))
            if as_csv:
                return display.View(report.to_csv().removesuffix("\n"), tuple(notes(target, report)))
            if not report.rows:
                return display.View(f"No usage {'matches' if wanted or first or last else 'has been collected'}.")
            return display.View(tables.table(report, order or "total"), tuple(notes(target, report)), usage=True)

        display.show(target, render, live=live, no_collect=no_collect)

    return command


def _as_named(typed: str) -> str:
    word = typed.strip().lower().replace("-", "_").removesuffix("s")
    return _SYNONYMS.get(word, word)


def fields(row: Row) -> dict[str, object]:
    return {**row.labels, **{name: getattr(row, name) for name in FIELDS}}


def _as_json(report: Report, sources: list[Source]) -> dict[str, object]:
    return {
        "rows": [fields(row) | ({"uncertain": True} if row.uncertain else {}) for row in report.rows],
        "totals": fields(report.totals),
        "tz": report.tz,
        "unpriced_models": report.unpriced_models,
        "left_out": report.left_out,
        "sources": sources,
    }


def notes(target: Target, report: Report) -> Iterator[str]:
    if report.left_out:
        yield f"The total includes {counted(report.left_out, 'more row')}."
    if any(row.uncertain for row in report.rows):
        yield "A row of FIRST/LAST holds usage that the log places only between the two."
    if report.unpriced_models:
        calls, models = counted(report.totals.unpriced_calls, "call"), ", ".join(report.unpriced_models)
        remedy = target.hint("bide usage prices set MODEL --input USD --output USD")
        yield f"The cost leaves out {calls} with no known price ({models}). Give one: {remedy}"
    for status in shared.collector_of(target).budgets():
        if status.crossed:
            yield f"The budget {status.budget.name} has been crossed: {status.summary}."


COMMANDS = [
    _report("hourly", "hour", None, "Usage by hour."),
    _report("daily", "day", None, "Usage by day."),
    _report("weekly", "week", None, "Usage by week, from Monday."),
    _report("monthly", "month", None, "Usage by month."),
    _report("models", None, "model", "Usage by model."),
    _report("projects", None, "project", "Usage by project."),
    _report("conversations", None, "conversation", "Usage by conversation."),
    _report("total", None, None, "All usage in one row."),
]
