"""What the collector returns when asked."""

from datetime import date, datetime
from typing import Literal

import msgspec

import bide

Rule = bide.Every | bide.Daily | bide.Weekly
SourceState = Literal["new", "current", "behind", "failed", "missing", "disabled"]


def job_of(source: str) -> str:
    return f"usage/{source}"


class Settings(msgspec.Struct, frozen=True):
    automatic: bool = False
    interval: str = "1h"  # "0s" turns off every automatic trigger
    watch: bool = False
    manual_roots_only: bool = False
    tz: str | None = None  # of reports; None is the local zone
    retention: str | None = None
    refresh_prices: bool = False
    prices_url: str | None = None


class SkippedInput(msgspec.Struct, frozen=True):
    """What was passed over in one file. `near` is the offset of the first bad line, or of the block that holds it."""

    path: str
    malformed: int
    too_long: int
    near: int | None
    problem: str | None


class Source(msgspec.Struct, frozen=True):
    """One root of one agent."""

    name: str
    agent: str
    root: str
    manual: bool
    state: SourceState
    error: str | None
    unread_bytes: int
    collected_at: datetime | None
    rule: str | None  # in words, if it has its own
    skipped: list[SkippedInput]

    @property
    def job(self) -> str:
        """The name of the job that collects it."""
        return job_of(self.name)


class Price(msgspec.Struct, frozen=True):
    """US dollars for a million tokens. A cache rate that is not given is that of the next broader kind of input."""

    model: str
    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    since: date | None = None


class Row(msgspec.Struct, frozen=True):
    """`cost_usd` leaves out the `unpriced_calls`, and is None if there are no others.

    A row is `uncertain` if its usage happened at some time in several periods. Its period is then "FIRST/LAST".
    """

    labels: dict[str, str | None]
    calls: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    total: int
    cache_write_1h: int
    reasoning: int
    cost_usd: float | None
    unpriced_calls: int
    uncertain: bool = False


class Report(msgspec.Struct, frozen=True):
    columns: list[str]  # the names of each row's labels
    rows: list[Row]
    totals: Row
    unpriced_models: list[str]
    tz: str | None
