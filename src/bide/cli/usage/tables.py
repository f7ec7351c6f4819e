"""A report as a table that fits the terminal. It is laid out here, since loading rich would double a report's time."""

import shutil
from collections.abc import Callable, Sequence

import click

from bide.cli.usage import amounts
from bide.usage import Report, Row
from bide.usage.reports.text import one_line

_LAYOUTS = (
    ("calls", "input", "output", "cache_read", "cache_write", "total"),
    ("calls", "input", "output", "cache", "total"),
    ("calls", "output", "total"),
    ("calls", "total"),
    ("total",),
)
"""A narrow terminal gets the first that fits."""
_LONGEST_BAR, _SHORTEST_BAR = 20, 4
_LABEL_WORTH_COLUMNS, _SHORTEST_LABEL = 36, 4
"""Columns of numbers are left out to show so much of a label, which is the length of a conversation's id."""
_GAP = 2


def table(report: Report, measure: str = "total") -> str:
    """Each row's share is of the `measure`. Its bar is drawn to the scale of the largest row."""
    labels, room = len(report.columns), shutil.get_terminal_size().columns
    parts = [_measured(row, measure) for row in report.rows] if labels else []
    lines, widths = _layout(report, [part / (_measured(report.totals, measure) or 1) for part in parts], room)
    bar_room, most = min(_LONGEST_BAR, room - _length(widths) - 1), max(parts, default=0) or 1
    bars = ["", *(amounts.bar(part / most, bar_room) if bar_room > 0 else "" for part in parts), ""]
    text = []
    for number, (cells, bar) in enumerate(zip(lines, bars, strict=True)):
        fitted = (_fit(cell, width, at < labels) for at, (cell, width) in enumerate(zip(cells, widths, strict=True)))
        line = click.style((" " * _GAP).join(fitted).rstrip(), bold=number in (0, len(lines) - 1) or None)
        text.append(f"{line} {click.style(bar, fg='cyan')}" if bar else line)
    return "\n".join(text)


def _measured(row: Row, measure: str) -> float:
    amount: float = (row.cost_usd or 0) if measure == "cost" else getattr(row, measure, row.total)
    return amount


def _layout(report: Report, shares: list[float], room: int) -> tuple[list[list[str]], list[int]]:
    """Numbers are shortened first, then columns are left out, and labels are cut last."""
    labels = len(report.columns)
    room -= _SHORTEST_BAR + 1 if labels else 0
    lines = _cells(report, shares, _LAYOUTS[0], "{:,}".format)
    if _length(widths := _widths(lines)) <= room:
        return lines, widths
    for counts in _LAYOUTS:
        lines = _cells(report, shares, counts, amounts.compact)
        lines[0] = [heading.removeprefix("CACHE ") for heading in lines[0]]
        widths = _widths(lines)
        if _length([min(width, _LABEL_WORTH_COLUMNS) for width in widths]) <= room:
            break
    while _length(widths) > room and (widest := max(widths[:labels], default=0)) > _SHORTEST_LABEL:
        widths[widths.index(widest)] -= 1
    return lines, widths


def _cells(report: Report, shares: list[float], counts: Sequence[str], number: Callable[[int], str]) -> list[list[str]]:
    def amounts_of(row: Row) -> list[str]:
        values = (row.cache_read + row.cache_write if name == "cache" else getattr(row, name) for name in counts)
        return [*map(number, values), amounts.cost(row)]

    headings = [name.upper().replace("_", " ") for name in (*report.columns, *counts, "cost")]
    if not report.columns:
        return [headings, amounts_of(report.totals)]
    rows = (
        [*(one_line(label or "unknown") for label in row.labels.values()), *amounts_of(row), f"{share:.0%}"]
        for row, share in zip(report.rows, shares, strict=True)
    )
    return [[*headings, "%"], *rows, ["Total", *[""] * len(report.columns[1:]), *amounts_of(report.totals), ""]]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _widths(lines: list[list[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*lines, strict=True)]


def _length(widths: list[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _fit(text: str, width: int, is_label: bool) -> str:
    if _width(text) > width:  # The end of a path or of a model's name says the most.
        text = text[-width:]
        while _width(text) >= width:
            text = text[1:]
        text = f"…{text}"
    padding = " " * (width - _width(text))
    return text + padding if is_label else padding + text
