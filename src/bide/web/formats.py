"""Numbers, times and names as pages show them."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import bide
from bide.web.site import COUNT_TO

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def span(length: timedelta) -> str:
    """To its two largest units."""
    seconds = abs(length.total_seconds())
    if seconds < 1:
        return f"{int(seconds * 1000)} ms"
    for (unit, size), (lesser, small) in pairwise(_UNITS):
        if seconds >= size:
            rest = int(seconds % size // small)
            return f"{int(seconds // size)}{unit}" + (f" {rest}{lesser}" if rest else "")
    return f"{int(seconds)}s"


def relative(instant: datetime, now: datetime) -> str:
    """dashboard.js keeps these up to date, in the same words."""
    seconds = abs((instant - now).total_seconds())
    length = span(timedelta(seconds=max(1, seconds) if seconds < 60 else seconds // 60 * 60))
    return f"in {length}" if instant > now else f"{length} ago"


def clock(instant: datetime, exact: bool = False) -> str:
    local = instant.astimezone()
    return local.strftime(f"%a {local.day} %b %H:%M{':%S' * exact} %Z")


def count(amount: int) -> str:
    return f"{amount:,}{'+' * (amount >= COUNT_TO)}"


def counted(amount: int, noun: str) -> str:
    return f"{count(amount)} {noun}{'s' * (amount != 1)}"


def seconds(amount: float) -> str:
    return f"{amount:.2g}s" if 1 <= amount < 10 or not amount else span(timedelta(seconds=amount))


def dollars(amount: float | None) -> str:
    return "no price" if amount is None else bide.formats.dollars(amount)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


def job_path(name: str) -> str:
    return f"/jobs/{quote(name, safe='')}"  # Unquoted, a name such as a/../b would be resolved by the browser.


def queue_path(name: str) -> str:
    return f"/queues/{quote(name, safe='')}"


def extension_path(id: str) -> str:
    return f"/extensions#{quote(f'extension-{id}')}"


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (span, relative, clock, count, counted, dollars, sentence)},
    "compact": bide.formats.compact,
    "size": bide.formats.size,
    "job_path": job_path,
    "queue_path": queue_path,
    "extension_path": extension_path,
    "words": lambda name: str(name).replace("_", " "),
    "grouped": lambda amount: f"{amount:,.12g}",
    "millis": lambda length: span(timedelta(milliseconds=length)),
    "reading": lambda value: "unknown" if value is None else {"True": "yes", "False": "no"}.get(str(value), value),
}
