"""What several of the usage commands need."""

import gc
import logging
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from typing import TYPE_CHECKING

import bide
from bide.cli.output import counted, say
from bide.cli.target import Target
from bide.usage import Collector, Source

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


def collector_of(target: Target) -> Collector:
    return Collector.of(target.app)


def one_line(text: str) -> str:
    """A label or a file's name must not pass for another row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", "\ufffd", text)


def size(count: int) -> str:
    for unit, length in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= length:
            return f"{count / length:.1f} {unit}"
    return counted(count, "byte")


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
    gc.set_threshold(100_000)  # storing a batch makes many small values and no cycles
    logging.getLogger("bide").setLevel(logging.ERROR)  # a source's failure is told afterwards, with its cause
    with _progress_bars() as show:
        return collector_of(target).collect(quick=quick, workers=True, on_progress=show, on_wait=_tell_of_wait)


def _tell_of_wait(source: str, cause: str) -> None:
    say(one_line(f"{source} waits: {cause}"), "yellow", err=True)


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


def warn_of(target: Target, sources: list[Source]) -> None:
    """Say what the numbers may lack."""
    if not sources:
        say(f"No agent's logs were found. Name a folder: {target.hint('bide usage sources add AGENT DIR')}", err=True)
    for source in (source for source in sources if source.state != "disabled"):
        for warning in _warnings(target, source):
            say(one_line(f"{source.name} {warning}"), "yellow", err=True)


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
