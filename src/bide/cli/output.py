"""Printing for people and for programs."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo

import click
import msgspec

from bide.model.formats import counted as counted
from bide.model.units import roughly

STATE_COLOURS = {"succeeded": "green", "failed": "red", "unknown": "magenta", "running": "cyan", "expired": "yellow"}
Cell = str | tuple[str, str | None]


def plain(text: str) -> str:
    """A job's error must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def say(text: str, colour: str | None = None, *, err: bool = False) -> None:
    click.secho(plain(text), fg=colour, err=err)


def write(output: str) -> None:
    """A job's output, which has been cleaned. What the terminal's encoding lacks is replaced."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(output.encode(encoding, errors="replace").decode(encoding), nl=False)


def agreed(question: str, yes: bool, flag: str = "--yes") -> bool:
    """Nobody at the terminal is a no."""
    try:
        return yes or click.confirm(question)
    except click.Abort:
        raise click.ClickException(f"no answer was given: answer the question, or pass {flag}") from None


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = ((cell, None) if isinstance(cell, str) else cell for cell in row)
        table.add_row(*(Text(plain(text), style=colour or "") for text, colour in cells))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def clock_time(instant: datetime, zone: tzinfo | None = None) -> str:
    local = instant.astimezone(zone)
    return f"{local:%a %Y-%m-%d %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def span(length: timedelta) -> str:
    return roughly(abs(length) // timedelta(milliseconds=1))


def relative(instant: datetime, now: datetime) -> str:
    length = span(max(abs(instant - now), timedelta(seconds=1)))
    return f"in {length}" if instant > now else f"{length} ago"


def moment(instant: datetime, now: datetime) -> str:
    return f"{clock_time(instant)} ({relative(instant, now)})"
