"""What the collector returns when asked."""

from datetime import date, datetime
from typing import Annotated, Literal

import msgspec

import bide

Rule = bide.Every | bide.Daily | bide.Weekly
SourceState = Literal["new", "current", "behind", "failed", "missing", "disabled", "uncounted"]
Period = Literal["hour", "day", "week", "month"]
SUBFOLDERS = "/**"
"""After a project's path, it selects that folder and all those within it."""


def with_subfolders(project: str) -> str:
    """An agent logs the folder that it is in at each call, which is often one within the project."""
    is_path = "/" in project or "\\" in project
    return project.rstrip("/\\") + SUBFOLDERS if is_path and not project.endswith(SUBFOLDERS) else project


def job_of(source: str) -> str:
    return f"usage/{source}"


class Settings(msgspec.Struct, frozen=True):
    automatic: bool = False
    interval: str = "1h"  # "0s" turns off every automatic trigger.
    watch: bool = False
    manual_roots_only: bool = False
    tz: str | None = None  # This is the zone of reports. None is the local one.
    retention: str | None = None
    refresh_prices: bool = False
    prices_url: str | None = None
    machine: str | None = None  # None is the host's name.
    sync_folder: str | None = None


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
    rule: str | None  # It is in words, and None if the source follows the global interval.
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
    """`columns` names each row's labels. `totals` includes the rows that a limit has `left_out`."""

    columns: list[str]
    rows: list[Row]
    totals: Row
    unpriced_models: list[str]
    tz: str | None
    left_out: int = 0

    def to_csv(self) -> str:
        """With a heading, and with `'` before any label that a spreadsheet would take for a formula."""
        from bide.usage.reports.text import to_csv

        return to_csv(self)


class Pace(msgspec.Struct, frozen=True):
    """The rates between a block's first and last calls, and what it will have used at its end if they hold."""

    tokens_per_minute: float
    cost_usd_per_hour: float | None
    projected_tokens: int
    projected_cost_usd: float | None


class Block(msgspec.Struct, frozen=True):
    """Five hours of Claude's usage, from the whole UTC hour of a call that no earlier block holds.

    Only the active block has `seconds_left`, and a `pace` once its calls span a minute.
    """

    start: datetime
    end: datetime
    usage: Row
    models: list[str]
    active: bool = False
    seconds_left: int | None = None
    pace: Pace | None = None


Percent = Annotated[float, msgspec.Meta(ge=0, le=10**6)]
_Name = Annotated[str, msgspec.Meta(max_length=200)]


class Limit(msgspec.Struct, frozen=True):
    """A reading of one of an agent's own quotas. It is named by its window, such as "5h", "week" or "month"."""

    agent: _Name
    name: _Name
    used_percent: Percent
    read_at: datetime
    resets_at: datetime | None = None
    window_minutes: Annotated[int, msgspec.Meta(ge=0, le=10**7)] | None = None
    plan: _Name | None = None


class Budget(msgspec.Struct, frozen=True):
    """Either `cost_usd` for each day, week or month, or a `percent` of a `limit`, such as "codex/week" or "claude".

    A cost covers all usage, or `only` that with the given labels. A limit's period is its own window.
    """

    name: str
    cost_usd: float | None = None
    per: Literal["day", "week", "month"] | None = None
    only: dict[str, str] = {}
    limit: str | None = None
    percent: float | None = None


class BudgetStatus(msgspec.Struct, frozen=True):
    """`used` is in dollars or in percent, as the budget is. It is None for a limit that has no current reading."""

    budget: Budget
    used: float | None
    crossed: bool
    resets_at: datetime | None
    summary: str


class Quote(msgspec.Struct, frozen=True):
    """The price that a model's calls get today, and its `origin` in words. It has no `price` if they are unpriced.

    `long_prompts` are the prices for prompts of over so many tokens. If it `varies`, other times have other prices.
    """

    model: str
    provider: str | None
    origin: str
    price: Price | None
    long_prompts: dict[int, Price] = {}
    varies: bool = False


class Machine(msgspec.Struct, frozen=True):
    name: str
    is_this_one: bool
    calls: int
    last_used_at: datetime | None  # It is exact to a quarter of an hour.


class Transfer(msgspec.Struct, frozen=True):
    """How many `calls` the files held, and by how many the store grew. `problems` are files that sync passed over."""

    calls: int
    new_calls: int
    machines: list[str]
    problems: list[str] = []


class StatusLine(msgspec.Struct, frozen=True):
    """Claude's usage, for its status line. It is `behind` if recent logs are still unread."""

    conversation: Row
    day: Row
    block: Block | None
    limits: list[Limit]
    behind: bool
