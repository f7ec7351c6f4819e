"""What several of the usage commands need."""

import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

import click

import bide
from bide.cli.output import counted, say
from bide.cli.target import Target
from bide.model.formats import size
from bide.usage import Collector, Source, with_subfolders
from bide.usage.reports.text import one_line

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

Command = Callable[..., Any]


def collector_of(target: Target) -> Collector:
    return Collector.of(target.app)


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


range_options = _options(
    click.option("--since", metavar="DATE", help="The first day: 2026-03-01, 2026-03, today, yesterday or 7d."),
    click.option("--until", metavar="DATE", help="The last day."),
    click.option("--tz", metavar="ZONE", help="The zone whose days count. Default: the setting, or the local one."),
)
label_options = _options(
    click.option("--source", metavar="AGENT", help="Only this agent."),
    click.option("--model", metavar="NAME", help="Only this model."),
    click.option("--project", metavar="PATH", help="Only this project, with its subfolders."),
    click.option("--no-subfolders", is_flag=True, help="Leave out the calls made in the project's subfolders."),
    click.option("--conversation", metavar="ID", help="Only this conversation."),
    click.option("--machine", metavar="NAME", help="Only this machine."),
)
order_options = _options(
    click.option("--sort", metavar="COLUMN", help="By cost, total, calls or another count, largest first, or a label."),
    click.option("--reverse", is_flag=True, help="Turn the order round."),
    click.option("--limit", metavar="N", type=int, help="Only the first N rows, or the latest N periods."),
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets."),
)


def labels_as_stored(given: Mapping[str, str | None], no_subfolders: bool) -> dict[str, str]:
    labels = {label: _as_stored(label, typed) for label, typed in given.items() if typed is not None}
    if "project" in labels and not no_subfolders:
        labels["project"] = with_subfolders(labels["project"])
    return labels


def _as_stored(label: str, typed: str) -> str:
    if label == "project":
        # A bare word is no path, since some agents log only a project's name.
        is_path = (
            typed in (".", "..") or typed.startswith(("./", "../", "~")) or ("/" in typed and os.path.isdir(typed))
        )
        return os.path.abspath(os.path.expanduser(typed)) if is_path else typed.rstrip("/") or typed
    return typed.strip().lower() if label == "source" else typed.strip()


def zone_of(target: Target, tz: str | None) -> tzinfo | None:
    """None is the local zone."""
    name = tz or collector_of(target).settings().tz
    return bide.find_zone(name) if name else None


def parse_days(target: Target, since: str | None, until: str | None, tz: str | None) -> tuple[date | None, date | None]:
    today = target.app.time().astimezone(zone_of(target, tz)).date()
    first = None if since is None else parse_day(since, "--since", today)
    return first, None if until is None else parse_day(until, "--until", today, last=True)


def parse_dollars(given: str, what: str) -> float:
    text = given.strip().strip("$").strip()
    if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", text):
        raise bide.InvalidInput(f"{what} {given!r} is not a price: give dollars with a decimal point, such as 1.25")
    return float(text)


def parse_day(given: str, what: str, today: date, *, last: bool = False) -> date:
    """A month stands for its first day, or its `last`."""
    text = given.strip().lower()
    try:
        if text in ("today", "yesterday"):
            return today - timedelta(days=text == "yesterday")
        if match := re.fullmatch(r"([0-9]{1,4}) ?(d|days?|w|weeks?)(?: ago)?", text):
            return today - timedelta(days=int(match[1]) * (7 if match[2][0] == "w" else 1))
        if match := re.fullmatch(r"([0-9]{4})(?:[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})|([0-9]{2})([0-9]{2}))", text):
            return date(*(int(part) for part in match.groups() if part))
        if match := re.fullmatch(r"([0-9]{4})[-/.]([0-9]{1,2})", text):
            first = date(int(match[1]), int(match[2]), 1)
            return (first + timedelta(days=31)).replace(day=1) - timedelta(days=1) if last else first
    except (ValueError, OverflowError):
        pass
    examples = "2026-03-31 (the year first), 2026-03, today, yesterday or 7d"
    raise bide.InvalidInput(f"{what} {given!r} is not a date: write it as {examples}")


def collect(target: Target, *, quick: bool) -> list[Source]:
    """With a progress bar, if there is a terminal and it takes long enough to need one."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("bide").setLevel(logging.CRITICAL)  # A source's failure is told afterwards, with its cause.
    with _progress_bars() as show:
        return collector_of(target).collect(quick=quick, workers=True, on_progress=show, on_wait=_tell_of_wait)


def _tell_of_wait(source: str, cause: str) -> None:
    note(f"{source} waits: {cause}")


@contextmanager
def _progress_bars() -> Iterator[Callable[[dict[str, bide.Progress]], None] | None]:
    bars: list[Progress] = []
    tasks: dict[str, TaskID] = {}

    def show(progress: dict[str, bide.Progress]) -> None:
        if progress and not bars:
            bars.append(stack.enter_context(_new_bars()))
        for name, now in progress.items():
            if name not in tasks:
                tasks[name] = bars[0].add_task(name, total=now.total)
            bars[0].update(tasks[name], completed=now.done, total=now.total)
        for name in tasks.keys() - progress.keys():
            bars[0].remove_task(tasks.pop(name))

    with ExitStack() as stack:
        yield show if sys.stderr.isatty() else None


def _new_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading {task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


def lines_of(text: str) -> list[str]:
    """In a terminal a note is broken between words. Anywhere else it stays one line, for programs."""
    if not sys.stderr.isatty():
        return [one_line(text)]
    import textwrap

    room = shutil.get_terminal_size().columns
    return textwrap.wrap(one_line(text), room, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def note(text: str) -> None:
    say("\n".join(lines_of(text)), "yellow", err=True)


def warn_of(target: Target, sources: list[Source]) -> None:
    for warning in warnings(target, sources):
        note(warning)


def warnings(target: Target, sources: list[Source]) -> Iterator[str]:
    """What the numbers may lack."""
    collector = collector_of(target)
    if not sources and len(collector.machines()) == 1:
        yield f"No agent's logs were found. Name a folder: {target.hint('bide usage sources add AGENT DIR')}"
    for source in (source for source in sources if source.state != "disabled"):
        yield from (f"{source.name} {warning}" for warning in _warnings(target, source))
    if collector.settings().sync_folder:
        yield from (f"sync is incomplete: {problem}" for problem in collector.sync_problems())


def _warnings(target: Target, source: Source) -> Iterator[str]:
    if source.state == "failed":
        yield f"failed, so its usage is incomplete: {source.error}"
    elif source.state == "behind" or (source.state == "new" and source.unread_bytes):
        yield f"is behind by {size(source.unread_bytes)}: {source.error or target.hint('bide usage collect')}"
    elif source.state == "missing" and source.manual:
        yield f"was not read, as {source.root} does not exist"
    counts = (
        (sum(file.malformed for file in source.skipped), "malformed record"),
        (sum(file.too_long for file in source.skipped), "overlong line"),
        (sum(bool(file.problem) for file in source.skipped) if source.state != "failed" else 0, "unreadable file"),
    )
    if skipped := [counted(count, noun) for count, noun in counts if count]:
        yield f"skipped {' and '.join(skipped)}: {target.hint('bide usage sources')} shows where"
