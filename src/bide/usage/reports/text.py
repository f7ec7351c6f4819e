"""Labels and reports as text that stays text, in a terminal and in a spreadsheet."""

import io
import re

from bide.usage.views import Report

FIELDS = (
    *("calls", "input", "output", "cache_read", "cache_write", "total"),
    *("cost_usd", "unpriced_calls", "cache_write_1h", "reasoning"),
)


def one_line(text: str) -> str:
    """A label or a file's name must not pass for another row."""
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", "\ufffd", text)


def to_csv(report: Report) -> str:
    import csv

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*report.columns, *FIELDS])
    for row in report.rows:
        cost = None if row.cost_usd is None else f"{row.cost_usd:.6f}"
        numbers = (cost if name == "cost_usd" else getattr(row, name) for name in FIELDS)
        writer.writerow([*map(_not_a_formula, row.labels.values()), *numbers])
    return text.getvalue()


def _not_a_formula(label: str | None) -> str:
    text = one_line(label or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
