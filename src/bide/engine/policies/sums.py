"""Summing the host's attempts for charts and metrics.

The sums are kept in memory, and written when the owner runs out of work or a second has passed, so that a drain does
not pay for them at each step. A crash loses those that have not been written.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from bide.engine.clock_jumps import trusted_time
from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.records import JobRecord, Lane
from bide.model.search import DURATION_BOUNDS, OTHER
from bide.model.states import Ending
from bide.model.units import HOUR, MINUTE, SECOND, Millis
from bide.model.work import Attempt, Outcome
from bide.store import meta, spans, sums
from bide.store.base import Connection
from bide.store.sums import Sum

MOST_LABELS, MOST_LABELS_OF_ADDED_JOBS = 300, 100
"""Jobs that are added at run time can be countless, so they leave room for those that the code declares."""
_NO_FAILURES = (Ending.SUCCEEDED, Ending.DEFERRED, Ending.STOPPED, Ending.CANCELLED)
_BLOCKS_AT_ONCE = 128


class _Kind(NamedTuple):
    job: str
    declared: bool
    queue: str
    minute: Millis
    ending: Ending


class _Tally:
    def __init__(self) -> None:
        self.attempts = 0
        self.waits: list[Millis] = []
        self.durations: list[Millis] = []


# A plain tuple in the order of _Kind's fields, then the number of attempts, their waits and their durations.
_Note = tuple[tuple[str, bool, str, Millis, Ending], int, list[Millis], list[Millis]]


class SumPolicy(Policy):
    def __init__(self) -> None:
        self._committed: list[_Note] = []
        self._step: tuple[Work, list[_Note]] | None = None
        self._written_at = self._tidied_at = 0
        self._labels: set[tuple[str, str]] = set()

    def on_completed(
        self, work: Work, job: JobRecord, lane: Lane, attempts: Sequence[Attempt], outcomes: Sequence[Outcome]
    ) -> None:
        spec, first, waits, durations = job.spec, outcomes[0], [], []
        if spec.author != "host":
            return
        if first.started_at and first.finished_at:
            waits = [
                outcome.started_at + work.skew - attempt.ready_at
                for attempt, outcome in zip(attempts, outcomes, strict=True)
            ]
            durations = [outcome.finished_at - outcome.started_at for outcome in outcomes]
        if self._step is None or self._step[0] is not work:  # The notes of a step that rolled back are dropped here.
            self._step = work, []
        kind = spec.name, spec.declared, lane.queue(spec), work.now - work.now % MINUTE, first.ending
        self._step[1].append((kind, len(attempts), waits, durations))

    def on_step_end(self, work: Work, busy: bool) -> None:
        fresh = self._step[1] if self._step and self._step[0] is work else []
        self._step = None
        if busy and 0 <= work.now - self._written_at < SECOND:
            if fresh:
                work.afterwards.append(partial(self._committed.extend, fresh))
        elif fresh or self._committed:
            self._write(work, _tallies(chain(self._committed, fresh)))
            work.afterwards.append(self._committed.clear)

    def _write(self, work: Work, tallies: dict[_Kind, _Tally]) -> None:
        db, periods, totals = work.db, dict[tuple[Millis, Millis, str], Sum](), Counter[tuple[str, str, str]]()
        labels = self._labels_for(db, tallies)
        for kind, tally in tallies.items():
            amounts = _sum(kind.ending, tally)
            for subject in (sums.of_job(kind.job), sums.of_queue(kind.queue)):
                key = MINUTE, kind.minute, subject
                periods[key] = sums.merged(periods[key], amounts) if key in periods else amounts
            label = (kind.job, kind.queue) if (kind.job, kind.queue) in labels else (OTHER, OTHER)
            totals[*label, kind.ending.value] += tally.attempts
            for name, amount in chain(_histogram("wait", tally.waits), _histogram("duration", tally.durations)):
                totals[*label, name] += amount
        for (_, minute, subject), amounts in list(periods.items()):
            for length in sums.KEPT.keys() - {MINUTE}:
                key = length, minute - minute % length, subject
                periods[key] = sums.merged(periods[key], amounts) if key in periods else amounts
        sums.add(db, periods)
        sums.add_totals(db, totals)
        if not 0 <= work.now - self._tidied_at < SECOND:
            self._tidy(work)
        self._written_at = work.now

    def _labels_for(self, db: Connection, tallies: dict[_Kind, _Tally]) -> set[tuple[str, str]]:
        """A pair keeps its label for good, so that no counter ever falls."""

        def wanting_room() -> Iterator[_Kind]:
            for kind in tallies:
                most = MOST_LABELS if kind.declared else MOST_LABELS_OF_ADDED_JOBS
                if (kind.job, kind.queue) not in self._labels and len(self._labels) < most:
                    yield kind

        if any(wanting_room()):
            self._labels = sums.labels(db)
            for kind in wanting_room():
                self._labels.add((kind.job, kind.queue))
        return self._labels

    def _tidy(self, work: Work) -> None:
        spans.extend(work.db, _BLOCKS_AT_ONCE)
        if work.now // MINUTE != self._tidied_at // MINUTE:
            sums.prune(work.db, trusted_time(meta.timeline(work.db), work.now))
        if work.now // HOUR != self._tidied_at // HOUR:
            spans.forget_empty(work.db)
        self._tidied_at = work.now


def _tallies(notes: Iterator[_Note]) -> dict[_Kind, _Tally]:
    found = defaultdict[tuple[str, bool, str, Millis, Ending], _Tally](_Tally)
    for kind, attempts, waits, durations in notes:
        tally = found[kind]
        tally.attempts += attempts
        tally.waits += waits
        tally.durations += durations
    for tally in found.values():
        tally.waits, tally.durations = _in_order(tally.waits), _in_order(tally.durations)
    return {_Kind(*kind): tally for kind, tally in found.items()}


def _in_order(lengths: list[Millis]) -> list[Millis]:
    """A clock that was set back can make a length negative. Such a one counts as zero."""
    lengths.sort()
    negative = bisect_right(lengths, 0)
    return [0] * negative + lengths[negative:]


def _sum(ending: Ending, tally: _Tally) -> Sum:
    return Sum(
        attempts=tally.attempts,
        succeeded=tally.attempts if ending is Ending.SUCCEEDED else 0,
        failed=0 if ending in _NO_FAILURES else tally.attempts,
        timed=len(tally.waits),
        waited=sum(tally.waits),
        ran=sum(tally.durations),
        longest_wait=tally.waits[-1] if tally.waits else 0,
        longest_run=tally.durations[-1] if tally.durations else 0,
    )


def _histogram(name: str, lengths: list[Millis]) -> Iterator[tuple[str, int]]:
    yield name, sum(lengths)
    edges = [0, *(bisect_right(lengths, bound) for bound in DURATION_BOUNDS), len(lengths)]
    yield from ((f"{name} {bucket}", end - start) for bucket, (start, end) in enumerate(pairwise(edges)) if end > start)
