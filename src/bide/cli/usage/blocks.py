"""`bide usage blocks`."""

from collections.abc import Iterator
from datetime import timedelta, tzinfo

import click
import msgspec

from bide import formats
from bide.cli.target import Target, pass_target
from bide.cli.usage import amounts, display, reports, shared, tables
from bide.usage import Block, Report, Row, Source
from bide.usage.reports.periods import arranged
from bide.usage.reports.text import FIELDS


@click.command()
@click.option("--active", is_flag=True, help="Only the block that has not ended.")
@shared.range_options
@shared.order_options
@display.view_options
@pass_target
def blocks(
    target: Target,
    active: bool,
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
) -> None:
    """Claude's five-hour windows, with the active one's burn rate, projection and time left."""
    display.refuse_both(as_csv, as_json)
    zone, order = shared.zone_of(target, tz), sort and sort.strip().lower()
    shared.parse_days(target, since, until, tz)

    def render(sources: list[Source]) -> display.View:
        first, last = shared.parse_days(target, since, until, tz)
        every = shared.collector_of(target).blocks(since=first, until=last, tz=tz)
        chosen = [block for block in every if block.active or not active]
        rows = [msgspec.structs.replace(block.usage, labels={"block": _name(block, zone)}) for block in chosen]
        report = arranged(Report(["block"], rows, _total(rows), [], str(zone) if zone else None), order, reverse, limit)
        if as_json:
            of_row = {id(row): block for row, block in zip(rows, chosen, strict=True)}
            shown = [_as_json(of_row[id(row)]) for row in report.rows]
            return display.View(display.as_json({"blocks": shown, "totals": reports.fields(report.totals)}))
        if as_csv:
            return display.View(report.to_csv().removesuffix("\n"))
        if not rows:
            return display.View("No block is active." if active else "No usage of Claude Code matches.")
        lines = [tables.table(report, order or "total"), *_about_active(target, every, zone)]
        return display.View("\n".join(lines), tuple(reports.notes(target, report)), usage=True)

    display.show(target, render, live=live, no_collect=no_collect, has_clock=True)


def _name(block: Block, zone: tzinfo | None) -> str:
    return f"{block.start.astimezone(zone):%Y-%m-%d %H:%M}"


def _total(rows: list[Row]) -> Row:
    counts = {name: sum(getattr(row, name) for row in rows) for name in FIELDS if name != "cost_usd"}
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    return msgspec.convert({"labels": {}, "cost_usd": sum(costs) if costs or not rows else None, **counts}, Row)


def _as_json(block: Block) -> dict[str, object]:
    about = {name: getattr(block, name) for name in ("start", "end", "active", "seconds_left", "pace", "models")}
    return about | reports.fields(block.usage)


def _about_active(target: Target, every: list[Block], zone: tzinfo | None) -> Iterator[str]:
    block = next((block for block in every if block.active), None)
    if block is None:
        return
    left = amounts.time_left(timedelta(seconds=block.seconds_left or 0))
    yield f"\nActive      until {block.end.astimezone(zone):%H:%M}, {left} left"
    if pace := block.pace:
        hourly = "" if pace.cost_usd_per_hour is None else f", {formats.dollars(pace.cost_usd_per_hour)} an hour"
        yield f"Burn rate   {amounts.compact(pace.tokens_per_minute)} tokens a minute{hourly}"
        cost = "" if pace.projected_cost_usd is None else f", {formats.dollars(pace.projected_cost_usd)}"
        largest = max((one.usage.total for one in every if not one.active), default=0)
        comparison = f" ({pace.projected_tokens / largest:.0%} of the largest block before)" if largest else ""
        yield f"Projected   {amounts.compact(pace.projected_tokens)} tokens{cost}{comparison}"
    else:
        yield "Burn rate   not known until the block's calls span a minute"
    for limit in shared.collector_of(target).limits():
        if (limit.agent, limit.name) == ("claude", "5h"):
            yield f"Limit       {limit.used_percent:.0f}% used, as Claude Code last told the status line"


COMMANDS = [blocks]
