"""Reading the sums of attempts, for charts and metrics."""

from collections.abc import Mapping
from datetime import timedelta
from itertools import accumulate

from bide.model.errors import InvalidInput
from bide.model.search import DURATION_BOUNDS, Activity, Histogram, JobTotals
from bide.model.states import Ending
from bide.model.units import DAY, HOUR, MINUTE, Duration, Millis, to_datetime
from bide.store import sums
from bide.store.base import Connection
from bide.store.sums import Sum

_LENGTHS = {2 * HOUR: MINUTE, 7 * DAY: HOUR, 90 * DAY: DAY}
_NOTHING = Sum(0, 0, 0, 0, 0, 0, 0, 0)


def activity(db: Connection, within: Duration, job: str | None, queue: str | None) -> list[Activity]:
    if job is not None and queue is not None:
        raise InvalidInput("activity is summed for a job or for a queue: give one of them")
    length = next((length for longest, length in _LENGTHS.items() if within <= longest), None)
    if length is None:
        raise InvalidInput(f"activity is kept for 90 days, not for {within}")
    latest = db.now() // length * length
    periods = {latest - age: _NOTHING for age in reversed(range(0, within, length))}
    subject = sums.of_job(job) if job is not None else sums.of_queue(queue) if queue is not None else None
    for start, amounts in sums.read(db, length, list(periods), subject):
        periods[start] = sums.merged(periods[start], amounts)
    return [_period(start, length, amounts) for start, amounts in periods.items()]


def _period(start: Millis, length: Millis, amounts: Sum) -> Activity:
    timed = amounts.timed
    return Activity(
        start=to_datetime(start),
        length=timedelta(milliseconds=length),
        attempts=amounts.attempts,
        succeeded=amounts.succeeded,
        failed=amounts.failed,
        mean_wait=amounts.waited / timed / 1000 if timed else None,
        longest_wait=amounts.longest_wait / 1000 if timed else None,
        mean_duration=amounts.ran / timed / 1000 if timed else None,
        longest_duration=amounts.longest_run / 1000 if timed else None,
    )


def totals(db: Connection) -> list[JobTotals]:
    return [
        JobTotals(
            job,
            queue,
            {ending: amounts[ending] for ending in Ending if ending in amounts},
            _histogram(amounts, "wait"),
            _histogram(amounts, "duration"),
        )
        for (job, queue), amounts in sums.totals(db).items()
    ]


def _histogram(amounts: Mapping[str, int], name: str) -> Histogram:
    bounds = [*(bound / 1000 for bound in DURATION_BOUNDS), float("inf")]
    counts = accumulate(amounts.get(f"{name} {bucket}", 0) for bucket in range(len(bounds)))
    return Histogram(dict(zip(bounds, counts, strict=True)), amounts.get(name, 0) / 1000)
