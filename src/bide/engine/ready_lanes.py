"""The lanes that have ready runs, arranged so that a step looks only at those that may have a turn.

A lane that is held stays out of sight until the fact that holds it changes. One that has met a limit stands in that
limit's line, and since a limit holds all of its line or none, only the first in line is asked about again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count

from bide.model.device import Signal
from bide.model.records import JobRecord, Lane
from bide.model.units import Millis
from bide.rules.fairness import Shares, share_of, tier

_UNLIMITED = ""
_SHORT_LINE = 4
_SPARE_PLACES = 256


class Entry:
    """`unmoved_since` is when this owner first saw the lane's present head."""

    __slots__ = ("awaits", "job", "lane", "live", "review_at", "signals", "unmoved_since")

    def __init__(self, job: JobRecord, lane: Lane, signals: frozenset[Signal], now: Millis) -> None:
        self.job, self.lane, self.signals, self.unmoved_since = job, lane, signals, now
        self.live = True
        self.awaits: frozenset[Signal] | None = None  # Not None while it is held.
        self.review_at: Millis | None = None


_Place = tuple[int, int, int, int, int, Entry]
"""The job's last turn, the origin, precedence and head of the lane, and a number that breaks ties."""
_Line = dict[tuple[int, str, int], list[_Place]]
"""A heap for each priority and group, since a group's rank changes with every start."""


class ReadyLanes:
    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._by_job: dict[int, list[Entry]] = {}
        self._lines: dict[str, _Line] = defaultdict(dict)
        self._open = {_UNLIMITED}
        self._awaiting: dict[Signal, set[Entry]] = {}
        self._reviews: list[tuple[Millis, int, Entry]] = []
        self._needed: Counter[frozenset[Signal]] = Counter()
        self._serial = count()
        self._entries = self._dropped = 0
        self.contenders = 0  # The lanes that are not held.

    @property
    def signals_needed(self) -> set[Signal]:
        return set[Signal]().union(*self._needed)

    @property
    def signals_awaited(self) -> set[Signal]:
        return set(self._awaiting)

    @property
    def jobs(self) -> Iterable[int]:
        return self._by_job.keys()

    def of_job(self, job: int) -> list[Entry]:
        return self._by_job.get(job, [])

    def replace(self, job: int, entries: list[Entry]) -> None:
        """Give the job these lanes, which are all yet to be judged."""
        for old in self._by_job.pop(job, ()):
            self._drop(old)
            for entry in entries:
                if (entry.lane.key, entry.lane.head) == (old.lane.key, old.lane.head):
                    entry.unmoved_since = old.unmoved_since
        if entries:
            self._by_job[job] = entries
        for entry in entries:
            self._entries += 1
            self.contenders += 1
            self._needed[entry.signals] += 1
            self._queue_up(entry, _UNLIMITED)
        if self._dropped > self._entries + _SPARE_PLACES:
            self._sweep()

    def open_lines(self) -> None:
        """Any limit may have room again. Short lines are dissolved, so that choosing looks at few."""
        for limit, line in list(self._lines.items()):
            if limit != _UNLIMITED and sum(map(len, line.values())) <= _SHORT_LINE:
                del self._lines[limit]
                for entry in _standing_in(line):
                    self._queue_up(entry, _UNLIMITED)
        self._open = {_UNLIMITED, *self._lines}

    def take_next(self, busy: Counter[str]) -> Entry | None:
        """The lane whose turn it is. It must then be held, put in line or replaced."""
        best, best_rank = None, None
        for limit in self._open:
            line = self._lines[limit]
            for (priority, group, weight), heap in list(line.items()):
                while heap and not heap[0][-1].live:
                    heappop(heap)
                if not heap:
                    del line[priority, group, weight]
                    continue
                rank = (priority, busy[group] / weight, self._shares.served(group), heap[0])
                if best_rank is None or rank < best_rank:
                    best, best_rank = heap, rank
        return heappop(best)[-1] if best else None

    @property
    def are_all_equals(self) -> bool:
        """Whether the lanes that may yet have a turn in this step have one priority and group."""
        return len({rank for limit in self._open for rank in self._lines[limit]}) <= 1

    def put_in_line(self, entry: Entry, limit: str) -> None:
        self._open.discard(limit)
        self._queue_up(entry, limit)

    def hold(self, entry: Entry, signals: Iterable[Signal]) -> None:
        self.contenders -= 1
        entry.awaits = frozenset(signals)
        for signal in entry.awaits:
            self._awaiting.setdefault(signal, set()).add(entry)

    def review_by(self, entry: Entry, instant: Millis | None) -> None:
        if instant is not None and (entry.review_at is None or instant < entry.review_at):
            entry.review_at = instant
            heappush(self._reviews, (instant, next(self._serial), entry))

    def next_review(self) -> Millis | None:
        while self._reviews and not self._reviews[0][-1].live:
            heappop(self._reviews)
        return self._reviews[0][0] if self._reviews else None

    def jobs_to_review(self, changed: Iterable[Signal], now: Millis) -> set[int]:
        """Those with a lane whose time has come, or that awaits one of these signals."""
        jobs = {entry.job.id for signal in changed for entry in self._awaiting.get(signal, ())}
        while (instant := self.next_review()) is not None and instant <= now:
            jobs.add(heappop(self._reviews)[-1].job.id)
        return jobs

    def _queue_up(self, entry: Entry, limit: str) -> None:
        lane = entry.lane
        turn = self._shares.last_turn(lane.job_id)
        place = (turn, -lane.origin, -lane.precedence, lane.head, next(self._serial), entry)
        spec = entry.job.spec
        heappush(self._lines[limit].setdefault((tier(spec, lane.priority), *share_of(spec)), []), place)

    def _drop(self, entry: Entry) -> None:
        """Its places in the heaps stay until they come to the top, or there are enough for a sweep."""
        entry.live = False
        self._entries -= 1
        self._dropped += 1
        self.contenders -= entry.awaits is None
        self._needed[entry.signals] -= 1
        if not self._needed[entry.signals]:
            del self._needed[entry.signals]
        for signal in entry.awaits or ():
            self._awaiting[signal].discard(entry)
            if not self._awaiting[signal]:
                del self._awaiting[signal]

    def _sweep(self) -> None:
        self._dropped = 0
        for line in self._lines.values():
            for heap in line.values():
                heap[:] = [place for place in heap if place[-1].live]
                heapify(heap)
        self._reviews = [review for review in self._reviews if review[-1].live]
        heapify(self._reviews)


def _standing_in(line: _Line) -> Iterator[Entry]:
    return (place[-1] for heap in line.values() for place in heap if place[-1].live)
