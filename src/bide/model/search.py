"""What a search for runs asks, and what searches and sums answer."""

import re
from datetime import datetime, timedelta
from typing import Any, TypedDict

import msgspec

from bide.model.errors import ErrorClass, gist
from bide.model.states import Ending, State
from bide.model.units import DurationLike, Millis

DURATION_BOUNDS: tuple[Millis, ...] = (5, 25, 100, 500, 1000, 5000, 30_000, 120_000, 600_000, 3_600_000, 21_600_000)
"""The upper bounds of a histogram's buckets. Stored totals depend on them."""
OTHER = "(other)"
_LONGEST_KIND = 200


def error_kind(error: str, error_class: ErrorClass | None) -> str:
    """The kind of a failure that no exception of the handler's own names."""
    return bare_type(gist(error, error_class))[:_LONGEST_KIND]


def bare_type(kind: str) -> str:
    """A traceback gives a type with its module, which differs between threads and workers."""
    return kind.rpartition(".")[2] if re.fullmatch(r"\w+(\.\w+)+", kind) else kind


class RunFilters(TypedDict, total=False):
    """What `App.runs` and `App.select` take besides a job and a state. A run must match all that are given."""

    tags: dict[str, Any] | None
    queue: str | None
    partition: object
    error: str | None
    since: datetime | DurationLike | None
    until: datetime | DurationLike | None
    workflow: int | None
    step: str | None
    ids: list[int] | None


class Criteria(msgspec.Struct, frozen=True):
    """Filters that have been checked, in the store's terms."""

    job: str | None = None
    states: tuple[State, ...] = tuple(State)
    tags: tuple[str, ...] = ()
    queue: str | None = None
    partition: str | None = None
    error: str | None = None
    since: Millis | None = None
    until: Millis | None = None
    workflow: int | None = None
    step: str | None = None
    ids: tuple[int, ...] | None = None
    with_extensions: bool = False
    created_by: Millis | None = None
    unchanged_since: Millis | None = None


class FailureGroup(msgspec.Struct, frozen=True):
    """The runs of a job that ended `failed`, or `unknown`, with one kind of error. `open` of them await a person."""

    job: str
    error: str | None
    state: State
    count: int
    open: int
    first_at: datetime
    last_at: datetime


class RunDetails(msgspec.Struct, frozen=True):
    """A run's own data as JSON text, with what is redacted replaced. None is what the store does not have."""

    arguments: str | None
    checkpoint: str | None
    result: str | None


class Activity(msgspec.Struct, frozen=True):
    """The attempts that ended in one period. One that was deferred, stopped or cancelled is in `attempts` alone.

    A wait lasts from when the run fell due until the attempt started. All four times are in seconds.
    """

    start: datetime
    length: timedelta
    attempts: int
    succeeded: int
    failed: int
    mean_wait: float | None
    longest_wait: float | None
    mean_duration: float | None
    longest_duration: float | None


class Histogram(msgspec.Struct, frozen=True):
    """How many took at most each number of seconds, the last being infinity, and the seconds of them all."""

    at_most: dict[float, int]
    seconds: float


class JobTotals(msgspec.Struct, frozen=True):
    """All attempts of one job in one queue. Past a bound on their number, pairs share the name "(other)"."""

    job: str
    queue: str
    attempts: dict[Ending, int]
    waits: Histogram
    durations: Histogram


class JobCounts(msgspec.Struct, frozen=True):
    """What the store knows of a job without judging it. `counts` is of the runs that are active or await a person."""

    name: str
    extension: str | None
    queue: str
    paused: bool
    quarantined: bool
    needs_review: bool
    counts: dict[State, int]
