"""The store seen as a whole: what is coming, and how much has been done."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from bide.model.triggers import Every, Timed
from bide.model.units import Millis, optional_datetime, to_datetime
from bide.model.views import Counters, Upcoming
from bide.rules import schedule
from bide.runtime.client import Runtime
from bide.store import counters as counted
from bide.store import history, job_search, lanes, timers

_PARTS = 96
_RUNS_PER_PART = 20


class _Span:
    """A stretch of time in equal parts. Work is done once for each part, however much falls due in it."""

    def __init__(self, start: Millis, length: Millis) -> None:
        self.start, self.end, self._part = start, start + length, -(-length // _PARTS)

    def parts(self) -> list[tuple[Millis, Millis]]:
        return [(start, min(start + self._part, self.end)) for start in range(self.start, self.end, self._part)]

    def next_part(self, time: Millis) -> Millis:
        return time + self._part - (time - self.start) % self._part

    def thinned(self, times: Iterable[Millis]) -> list[datetime]:
        firsts = {self.next_part(time): time for time in sorted(times, reverse=True)}
        return [to_datetime(time) for time in reversed(firsts.values())]


def upcoming(runtime: Runtime, within: Millis, limit: int | None = None) -> list[Upcoming]:
    fired, due = defaultdict[int, list[Millis]](list), defaultdict[int, list[Millis]](list)
    with runtime.read() as db:
        span = _Span(db.now(), within)
        for job, time in history.due_in_each(db, span.parts(), _RUNS_PER_PART):
            due[job].append(time)
        chosen, alike = None, dict[object, list[Millis]]()
        if limit is not None:
            chosen = {*timers.soonest_jobs(db, limit), *islice(due, limit)}
            due = defaultdict(list, {job: times for job, times in due.items() if job in chosen})
        for timer in timers.every(db) if chosen is None else timers.of_jobs(db, chosen):
            if isinstance(timer.trigger, Timed):
                key = timer.trigger, next(schedule.upcoming(timer, span.start), None)
                if key not in alike:  # Many jobs may share a rule.
                    alike[key] = list(_times(*key, span))
                fired[timer.job_id] += alike[key]
        names = job_search.names_of(db, {*fired, *due})
    found = (
        Upcoming(name, span.thinned(fired[id]), span.thinned(due[id]))
        for id, name in names.items()
        if fired[id] or due[id]
    )
    return sorted(found, key=lambda each: (min(each.triggers[:1] + each.runs[:1]), each.job))[:limit]


def _times(trigger: Timed, time: Millis | None, span: _Span) -> Iterator[Millis]:
    while time is not None and time < span.end:
        yield time
        passed = span.next_part(time) - 1
        if isinstance(trigger, Every):
            passed -= (passed - time) % trigger.interval
        time = schedule.next_time(trigger, passed)


def counters(runtime: Runtime) -> Counters:
    with runtime.read() as db:
        totals, waits = counted.totals(db), lanes.waits(db)
    return Counters(
        counted.of_attempts(totals),
        retries=totals[counted.RETRIES],
        wakeups=totals[counted.WAKEUPS],
        extension_cpu=totals[counted.CPU],
        extension_network=totals[counted.NETWORK],
        due_since=optional_datetime(min((since for _, _, since in waits), default=None)),
    )
