"""`bide usage sources` and `bide usage schedule`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

import bide
from bide.cli.output import Cell, clock_time, counted, print_json, print_table, relative, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage.shared import collector_of, warn_of
from bide.model.formats import size
from bide.usage import Source
from bide.usage.reports.text import one_line

_COLOURS = {"current": "green", "behind": "yellow", "failed": "red"}
_MOST_FILES_SHOWN = 20


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def sources(ctx: click.Context, as_json: bool) -> None:
    """Show where each source stands and what was skipped, or change the sources."""
    if ctx.invoked_subcommand:
        return
    target: Target = ctx.obj
    found, now = collector_of(target).sources(), target.app.time()
    uncounted = collector_of(target).uncounted()
    if as_json:
        print_json([*found, *uncounted])
        return
    if found:
        _print_sources(found, now)
    else:
        warn_of(target, found)
    for source in uncounted:
        say(f"{source.name} is installed, but cannot be counted: {source.error}.")


def _print_sources(found: list[Source], now: datetime) -> None:
    rows: list[list[Cell]] = [
        [
            source.name,
            (source.state, _COLOURS.get(source.state)),
            relative(source.collected_at, now) if source.collected_at else "never",
            size(source.unread_bytes) if source.unread_bytes else "",
            source.rule or "global",
            one_line(source.root) + (" (manual)" if source.manual else ""),
        ]
        for source in found
    ]
    print_table(("SOURCE", "STATE", "COLLECTED", "UNREAD", "SCHEDULE", "ROOT"), rows)
    for source in found:
        for line in _flaws(source):
            say(one_line(f"{source.name}: {line}"), "yellow")


def _flaws(source: Source) -> Iterator[str]:
    if source.error and not any(file.problem for file in source.skipped):
        yield source.error
    for file in source.skipped[:_MOST_FILES_SHOWN]:
        flaws = [
            file.malformed and counted(file.malformed, "malformed record"),
            file.too_long and f"{counted(file.too_long, 'line')} over 64 MiB",
            file.near and f"the first near byte {file.near:,}",
            file.problem,
        ]
        yield f"{file.path}: {', '.join(str(flaw) for flaw in flaws if flaw)}"
    if more := source.skipped[_MOST_FILES_SHOWN:]:
        yield f"and {counted(len(more), 'more file')}, which --json lists"


@sources.command()
@click.argument("agent")
@click.argument("root", metavar="DIR", type=click.Path())
@pass_target
def add(target: Target, agent: str, root: str) -> None:
    """Also read a folder of an agent such as claude or codex: a backup, say, or that of a container."""
    collector = collector_of(target)
    name = collector.add_source(agent, root)
    source = next(source for source in collector.sources() if source.name == name)
    say(one_line(f"Added {name}: {source.root}"))
    if source.state == "new" and not source.unread_bytes:
        say(f"It holds no logs of {source.agent} yet.", "yellow", err=True)


@sources.command()
@click.argument("source")
@pass_target
def disable(target: Target, source: str) -> None:
    """Stop reading a source. Its history stays."""
    collector_of(target).enable_source(source, False)
    say(f"Disabled {source}. Its history stays.")


@sources.command()
@click.argument("source")
@pass_target
def enable(target: Target, source: str) -> None:
    """Read a disabled source again."""
    collector_of(target).enable_source(source)
    say(f"Enabled {source}.")


@sources.command()
@click.argument("source")
@pass_target
def remove(target: Target, source: str) -> None:
    """Forget a root. Its history stays."""
    collector_of(target).remove_source(source)
    say(f"Removed {source}. Its history stays.")


@click.command()
@click.argument("source")
@click.option("--every", metavar="D", help="An interval from 15s to 24h.")
@click.option("--daily", metavar="HH:MM", help="Each day at this time.")
@click.option("--weekly", metavar="DAY@HH:MM", help="Each week, such as mon@09:00.")
@click.option("--tz", metavar="ZONE", help="The rule's zone, which it keeps. Default: that of reports.")
@click.option("--global", "inherit", is_flag=True, help="Follow the global interval again.")
@json_option
@pass_target
def schedule(
    target: Target, /, source: str, tz: str | None, inherit: bool, as_json: bool, **timing: str | None
) -> None:
    """Give a source a rule of its own, and show its next three times."""
    collector = collector_of(target)
    if tz and not (timing["daily"] or timing["weekly"]):
        raise bide.InvalidInput("--tz has no meaning without --daily or --weekly")
    rules: list[Any] = [bide.parse_schedule(kind, text, tz=tz) for kind, text in timing.items() if text is not None]
    if rules[1:]:
        raise bide.InvalidInput("a source has one rule: give only one of --every, --daily and --weekly")
    if rules and inherit:
        raise bide.InvalidInput("--global cannot be combined with a rule: give one")
    if rules or inherit:
        collector.schedule(source, rules[0] if rules else None)
    times, rule, settings = collector.next_times(source), collector.rule(source), collector.settings()
    automatic = settings.automatic and bide.Duration.parse(settings.interval) > 0
    if as_json:
        print_json({"source": source, "rule": rule and rule.describe(), "next": times, "automatic": automatic})
        return
    say(f"{source}: {rule.describe() if rule else f'the global interval, {settings.interval}'}")
    zone = rule.tz if isinstance(rule, bide.Daily | bide.Weekly) else settings.tz
    for time in times:
        say(f"  {clock_time(time, bide.find_zone(zone) if zone else None)}")
    if not automatic:
        say(f"Automatic collection is off. Turn it on: {target.hint('bide usage enable')}", "yellow")


COMMANDS = [sources, schedule]
