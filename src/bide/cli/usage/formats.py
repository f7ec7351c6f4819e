"""A report as a table, as CSV and as JSON."""

import shutil
import sys
from collections.abc import Callable

import click
import msgspec

from bide.cli.usage.shared import one_line
from bide.usage import Report, Row, Source

_COUNTS = ("calls", "input", "output", "cache_read", "cache_write", "total")
_FIELDS = (*_COUNTS, "cost_usd", "unpriced_calls", "cache_write_1h", "reasoning")
_LONGEST_BAR, _SHORTEST_BAR, _SHORTEST_LABEL = 20, 6, 12
_EIGHTHS = " ▏▎▍▌▋▊▉"


def _fields(row: Row) -> dict[str, object]:
    return {**row.labels, **{name: getattr(row, name) for name in _FIELDS}}


def as_json(report: Report, sources: list[Source]) -> dict[str, object]:
    return {
        "rows": [_fields(row) | ({"uncertain": True} if row.uncertain else {}) for row in report.rows],
        "totals": _fields(report.totals),
        "tz": report.tz,
        "unpriced_models": report.unpriced_models,
        "sources": msgspec.to_builtins(sources),
    }


def print_csv(report: Report) -> None:
    import csv

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*report.columns, *_FIELDS])
    for row in report.rows:
        cost = None if row.cost_usd is None else f"{row.cost_usd:.6f}"
        numbers = (cost if name == "cost_usd" else getattr(row, name) for name in _FIELDS)
        writer.writerow([*map(_as_text, row.labels.values()), *numbers])


def _as_text(label: str | None) -> str:
    """A spreadsheet would take it for a formula."""
    text = one_line(label or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def print_table(report: Report) -> None:
    """Laid out here, since loading rich would take as long as the rest of the report."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    labels = len(report.columns)
    lines = _cells(report, "{:,}".format)
    if _length(widths := _widths(lines)) + _SHORTEST_BAR >= room:
        lines = _cells(report, _compact)
        lines[0] = [heading.removeprefix("CACHE ") for heading in lines[0]]
        widths = _widths(lines)
    while _length(widths) >= room and (widest := max(widths[:labels], default=0)) > _SHORTEST_LABEL:
        widths[widths.index(widest)] -= 1
    bar_room = min(_LONGEST_BAR, room - _length(widths) - 3)
    most = max((row.total for row in report.rows), default=0)
    bars = ["", *(_bar(row.total / (most or 1), bar_room) for row in report.rows if labels), ""]
    text = []
    for number, (cells, bar) in enumerate(zip(lines, bars, strict=True)):
        fitted = (_fit(cell, width, at < labels) for at, (cell, width) in enumerate(zip(cells, widths, strict=True)))
        line = click.style("  ".join(fitted).rstrip(), bold=number in (0, len(lines) - 1) or None)
        text.append(f"{line}  {click.style(bar, fg='cyan')}" if bar else line)
    click.echo("\n".join(text))


def _cells(report: Report, number: Callable[[int], str]) -> list[list[str]]:
    def cells(labels: list[str], row: Row) -> list[str]:
        return [*labels, *(number(getattr(row, name)) for name in _COUNTS), _cost(row)]

    rows = report.rows if report.columns else ()
    return [
        [name.upper().replace("_", " ") for name in (*report.columns, *_COUNTS, "cost")],
        *(cells([one_line(label or "unknown") for label in row.labels.values()], row) for row in rows),
        cells(["" if position else "Total" for position in range(len(report.columns))], report.totals),
    ]


def _cost(row: Row) -> str:
    if row.cost_usd is None:
        return "unpriced"
    if row.unpriced_calls:
        return f">${row.cost_usd:,.2f}"
    return "<$0.01" if 0 < row.cost_usd < 0.005 else f"${row.cost_usd:,.2f}"


def _compact(count: int) -> str:
    for unit, length in (("T", 10**12), ("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= length * 0.99995:
            return f"{count / length:.1f}{unit}"
    return str(count)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _widths(lines: list[list[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*lines, strict=True)]


def _length(widths: list[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def _fit(text: str, width: int, is_label: bool) -> str:
    if _width(text) > width:  # the end of a path or of a model's name says the most
        text = text[-width:]
        while _width(text) >= width:
            text = text[1:]
        text = f"…{text}"
    padding = " " * (width - _width(text))
    return text + padding if is_label else padding + text


def _bar(share: float, room: int) -> str:
    if room < 1:
        return ""
    whole, rest = divmod(max(1, round(share * room * 8)), 8)
    return ("█" * whole + _EIGHTHS[rest]).rstrip()
