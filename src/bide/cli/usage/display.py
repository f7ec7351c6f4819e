"""Showing a view of usage: once after collecting, or again whenever it changes."""

import io
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import click
import msgspec

import bide
from bide.cli.output import say
from bide.cli.target import Target, json_option
from bide.cli.usage import shared
from bide.usage import Source

Command = TypeVar("Command", bound=Callable[..., Any])
_CLEAR = "\x1b[H\x1b[2J"


class View(NamedTuple):
    """`notes` go to standard error. A view with `usage` is history that the user would be sorry to lose."""

    text: str
    notes: tuple[str, ...] = ()
    usage: bool = False


def view_options(command: Command) -> Command:
    live = click.option("--live", is_flag=True, help="Stay, and redraw whenever a log changes. Ctrl-C ends it.")
    no_collect = click.option("--no-collect", is_flag=True, help="Show what is stored, without reading any log.")
    return live(no_collect(json_option(command)))


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value).decode())


def show(
    target: Target, render: Callable[[list[Source]], View], *, live: bool, no_collect: bool, has_clock: bool = False
) -> None:
    """A live view that `has_clock` shows a time left, and so is also redrawn each minute."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    collector = shared.collector_of(target)

    def refresh() -> list[Source]:
        return collector.sources() if no_collect else shared.collect(target, quick=True)

    sources = refresh()
    view = _with_warnings(target, render(sources), sources)
    if not live:
        _print(view)
        if view.usage and not no_collect and collector.take_reminder():
            _remind(target)
        return
    shown = None
    with suppress(KeyboardInterrupt), collector.watch() as watcher:
        change: str | None = "logs"  # A log may have changed before the watch began.
        while True:
            sources = refresh() if change == "logs" else collector.sources(look=False)
            if (view := _with_warnings(target, render(sources), sources)) != shown:
                _redraw(shown := view)
            change = watcher.wait(60 - time.time() % 60 if has_clock else None)


def _with_warnings(target: Target, view: View, sources: list[Source]) -> View:
    return view._replace(notes=(*view.notes, *shared.warnings(target, sources)))


def _print(view: View) -> None:
    click.echo(view.text)
    for note in view.notes:
        shared.note(note)


def _redraw(view: View) -> None:
    """In a terminal the view replaces the one before, and loses its oldest rows if it is too tall."""
    if sys.stdout.isatty():
        heading, *rows = view.text.splitlines()
        room = max(1, shutil.get_terminal_size().lines - sum(len(shared.lines_of(note)) for note in view.notes) - 2)
        view = view._replace(text="\n".join([_CLEAR + heading, *rows[-room:]]))
    _print(view)


def _remind(target: Target) -> None:
    say("Nothing collects usage automatically, and agents delete old logs. To keep it:", "yellow", err=True)
    say(f"  {target.hint('bide usage enable --service')}", "yellow", err=True)


def refuse_both(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise bide.InvalidInput("--csv and --json cannot be combined: give one")
