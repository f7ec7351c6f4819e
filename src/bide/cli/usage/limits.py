"""`bide usage limits` and `bide usage budgets`."""

import re
from datetime import datetime, tzinfo
from typing import Literal

import click

import bide
from bide.cli.output import print_json, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage import amounts, display, shared
from bide.usage import Budget, BudgetStatus, Limit, Source
from bide.usage.reports.text import one_line

_BAR = 10
_NO_READINGS = """No limit has a current reading.
Codex logs its limits as it works, and Copilot keeps a cache of its own.
Claude Code tells its limits only to a status line: see `bide usage statusline`."""


@click.command()
@display.view_options
@pass_target
def limits(target: Target, live: bool, no_collect: bool, as_json: bool) -> None:
    """The newest readings of Codex's, Claude's and Copilot's own quotas, and when each is reset."""

    def render(sources: list[Source]) -> display.View:
        readings, now, zone = shared.collector_of(target).limits(), target.app.time(), shared.zone_of(target, None)
        if as_json:
            return display.View(display.as_json({"limits": readings}))
        if not readings:
            return display.View(_NO_READINGS)
        rows = [["AGENT", "LIMIT", "USED", "", "RESETS", "READ"], *(_row(reading, now, zone) for reading in readings)]
        return display.View(_columns(rows))

    display.show(target, render, live=live, no_collect=no_collect, has_clock=True)


def _row(reading: Limit, now: datetime, zone: tzinfo | None) -> list[str]:
    used, resets = reading.used_percent, "unknown"
    if reading.resets_at:
        resets = f"{reading.resets_at.astimezone(zone):%Y-%m-%d %H:%M}, in {amounts.time_left(reading.resets_at - now)}"
    read = f"{amounts.time_left(now - reading.read_at)} ago"
    return [reading.agent, one_line(reading.name), f"{used:5.1f}%", _gauge(used / 100), resets, read]


def _gauge(share: float) -> str:
    return amounts.bar(share, _BAR).ljust(_BAR, "·")


def _columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def budgets(ctx: click.Context, as_json: bool) -> None:
    """Show where your budgets stand, or change them. One that is crossed raises an alert, once in its period."""
    if ctx.invoked_subcommand:
        return
    target: Target = ctx.obj
    shared.collect(target, quick=True)
    statuses = shared.collector_of(target).budgets()
    if as_json:
        print_json(statuses)
    elif statuses:
        say(_columns([["BUDGET", "", "USED", ""], *map(_budget_row, statuses)]))
    else:
        say(f"You have no budgets. Set one: {target.hint('bide usage budgets set daily --cost 20 --per day')}")


def _budget_row(status: BudgetStatus) -> list[str]:
    share = (status.used or 0) / (status.budget.cost_usd or status.budget.percent or 1)
    return [status.budget.name, _gauge(share), one_line(status.summary), "crossed" if status.crossed else ""]


@budgets.command("set")
@click.argument("name")
@click.option("--cost", metavar="USD", help="Alert when usage has cost this much.")
@click.option("--per", type=click.Choice(["day", "week", "month"], case_sensitive=False), help="The period.")
@click.option("--limit", metavar="AGENT/WINDOW", help="Or watch a limit, such as codex/week, or any of claude's.")
@click.option("--share", metavar="PERCENT", help="Alert when so much of the limit is used.")
@shared.label_options
@pass_target
def set_(
    target: Target,
    /,
    name: str,
    cost: str | None,
    per: Literal["day", "week", "month"] | None,
    limit: str | None,
    share: str | None,
    no_subfolders: bool,
    **only: str | None,
) -> None:
    """Add a budget, or replace the one with this name."""
    dollars = None if cost is None else shared.parse_dollars(cost, "--cost")
    percent = None if share is None else _percent(share)
    collector = shared.collector_of(target)
    labels = shared.labels_as_stored(only, no_subfolders)
    collector.set_budget(Budget(name, dollars, per, labels, limit, percent))
    shared.collect(target, quick=True)
    (status,) = (status for status in collector.budgets() if status.budget.name == name.strip().lower())
    say(one_line(f"Set the budget {status.budget.name}: {status.summary}."))
    if labels and not collector.report(None, only=labels).totals.calls:
        listing = target.hint(f"bide usage total --by {','.join(labels)}")
        shared.note(f"No call so far matches it, so it may never alert. For the exact names: {listing}")
    triggers = (trigger for job in target.app.definitions() for trigger in job.on)
    if not any(isinstance(trigger, bide.OnAlert) and "warning" in trigger.kinds for trigger in triggers):
        say(f"Nothing shows its alert yet. For the desktop: {target.hint('bide notify on')}", "yellow")
    if collector.is_unattended():
        say(f"It is checked only when something collects: {target.hint('bide usage enable --service')}", "yellow")


def _percent(given: str) -> float:
    text = given.strip().removesuffix("%").strip()
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) or (float(text) < 1 and "%" not in given):
        raise bide.InvalidInput(f"--share {given!r} is not a percentage: write it as 80 or 80%")
    return float(text)


@budgets.command()
@click.argument("name")
@pass_target
def remove(target: Target, name: str) -> None:
    """Drop a budget."""
    shared.collector_of(target).remove_budget(name)
    say(one_line(f"Removed the budget {name}."))


COMMANDS = [limits, budgets]
