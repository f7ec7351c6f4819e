"""`bide usage daily` and the other reports."""

import io
import os
import sys
from typing import Literal

import click

import bide
from bide.cli.output import counted, print_json, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage import formats
from bide.cli.usage.shared import collect, collector_of, one_line, parse_day, warn_of
from bide.usage import Report

_SYNONYMS = {"agent": "source", "session": "conversation"}


def _report(name: str, period: Literal["day", "week", "month"] | None, label: str | None, about: str) -> click.Command:
    @click.command(name, help=f"{about} It collects what is new first.")
    @click.option("--by", metavar="LABELS", multiple=True, help="Split by source, model, project or conversation.")
    @click.option("--since", metavar="DATE", help="The first day: 2026-03-01, 2026-03, today, yesterday or 7d.")
    @click.option("--until", metavar="DATE", help="The last day.")
    @click.option("--tz", metavar="ZONE", help="The zone whose days count. Default: the setting, or the local one.")
    @click.option("--source", metavar="AGENT", help="Only this agent.")
    @click.option("--model", metavar="NAME", help="Only this model.")
    @click.option("--project", metavar="PATH", help="Only this project.")
    @click.option("--conversation", metavar="ID", help="Only this conversation.")
    @click.option("--no-collect", is_flag=True, help="Report what is stored, without reading any log.")
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets.")
    @json_option
    @pass_target
    def command(
        target: Target,
        /,
        by: tuple[str, ...],
        since: str | None,
        until: str | None,
        tz: str | None,
        no_collect: bool,
        as_csv: bool,
        as_json: bool,
        **only: str | None,
    ) -> None:
        if as_csv and as_json:
            raise bide.InvalidInput("--csv and --json cannot be combined: give one")
        collector = collector_of(target)
        zone = tz or collector.settings().tz
        today = target.app.time().astimezone(bide.find_zone(zone) if zone else None).date()
        first = None if since is None else parse_day(since, "--since", today)
        last = None if until is None else parse_day(until, "--until", today, last=True)
        words = [word.removesuffix("s") for listed in by for word in listed.lower().replace(",", " ").split()]
        labels = [*filter(None, [label]), *(_SYNONYMS.get(word, word) for word in words)]
        wanted = {name: _as_stored(name, value) for name, value in only.items() if value is not None}
        sources = collector.sources() if no_collect else collect(target, quick=True)
        report = collector.report(period, by=labels, since=first, until=last, only=wanted, tz=zone)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        if as_json:
            print_json(formats.as_json(report, sources))
        elif as_csv:
            formats.print_csv(report)
        elif report.rows:
            formats.print_table(report)
        else:
            say(f"No usage {'matches' if wanted or first or last else 'has been collected'}.")
        if not as_json:
            _explain(target, report)
        warn_of(target, sources)

    return command


def _as_stored(label: str, typed: str) -> str:
    if label == "project":
        is_relative = typed in (".", "..") or typed.startswith(("./", "../", "~"))
        return os.path.abspath(os.path.expanduser(typed)) if is_relative else typed.rstrip("/") or typed
    return typed.strip().lower() if label == "source" else typed.strip()


def _explain(target: Target, report: Report) -> None:
    if any(row.uncertain for row in report.rows):
        say("A row of FIRST/LAST holds usage that the log places only somewhere between the two.", err=True)
    if report.unpriced_models:
        calls, models = counted(report.totals.unpriced_calls, "call"), one_line(", ".join(report.unpriced_models))
        remedy = target.hint("bide usage prices set MODEL --input USD --output USD")
        say(f"The cost leaves out {calls} with no known price ({models}). Give one: {remedy}", "yellow", err=True)


COMMANDS = [
    _report("daily", "day", None, "Usage by day."),
    _report("weekly", "week", None, "Usage by week, from Monday."),
    _report("monthly", "month", None, "Usage by month."),
    _report("models", None, "model", "Usage by model."),
    _report("projects", None, "project", "Usage by project."),
    _report("conversations", None, "conversation", "Usage by conversation."),
    _report("total", None, None, "All usage in one row."),
]
