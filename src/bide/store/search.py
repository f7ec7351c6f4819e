"""Finding the runs that match some criteria.

No planner knows how rare a tag, a state or a job is in a queue whose contents change by the second. So a search counts
some way into each index that could serve, draws candidates from the rarest, and tests them against all criteria by
primary key.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from bide.model.search import Criteria, FailureGroup
from bide.model.spec import DEFAULT_QUEUE
from bide.model.states import State
from bide.model.units import to_datetime
from bide.store import jobs, spans
from bide.store.base import Connection, Row
from bide.store.search_indexes import Either, Everything, Index, Keyed, Listed, in_any_state

_SMALL = 30_000
"""The ids of an index with fewer runs than this are quicker to sort than to find in order."""
_RECENT, _CHUNK, _MOST_JOBS, _ALL = 2000, 20_000, 2000, 2**62
_HAS_ERROR = "error_kind IS NOT NULL AND error IS NOT NULL"
_FAILURE = "state IN ('failed', 'unknown')"


class Search:
    """`also` is a further test, in SQL, of `run` and its `job`."""

    def __init__(self, db: Connection, criteria: Criteria, also: str = "TRUE") -> None:
        self._db, self._criteria = db, criteria
        self._jobs = None if criteria.job is None else jobs.ids_ever_named(db, criteria.job)
        if criteria.job is not None and not self._jobs:
            raise jobs.missing(db, criteria.job)
        self._parts = _partition_keys(db, criteria.partition)
        tests = [*self._tests(), (also,)]
        self._where = " AND ".join(f"({test})" for test, *_ in tests)
        self._values = [value for _, *values in tests for value in values]

    def newest(self, limit: int, before: int | None = None) -> list[int]:
        index, criteria = self._rarest(), self._criteria
        highest = _ALL if before is None else min(before, _ALL) - 1
        stretches = spans.ranges(self._db, criteria.since, criteria.until, highest)
        if not index.ordered and index.size(self._db, _SMALL) < _SMALL:
            index = Listed(index.some(self._db, _SMALL))
        return list(islice((id for stretch in stretches for id in self._walk(index, *stretch, limit)), limit))

    def all(self, most: int | None = None) -> list[int]:
        """The oldest first. If there are more than `most`, any that many."""
        index, criteria = self._rarest(), self._criteria
        if isinstance(index, Everything):
            return self.newest(most or _ALL)[::-1]
        if most:  # Where many match, the first candidates are enough.
            some = index.some(self._db, 4 * most)
            found = list(islice(self._matches(some, most), most))
            if len(found) == most or len(some) < 4 * most:
                return sorted(found)
        stretches = spans.ranges(self._db, criteria.since, criteria.until, _ALL)
        ids = sorted(index.some(self._db, _ALL))
        candidates = [
            id for first, last in reversed(stretches) for id in ids[bisect_left(ids, first) : bisect_right(ids, last)]
        ]
        return list(islice(self._matches(candidates, most or _CHUNK), most))

    def among(self, ids: Collection[int]) -> list[int]:
        """The job is found in a subquery, so that neither planner can begin with it."""
        return self._db.column(
            f"""SELECT run.id FROM bide_runs AS run WHERE run.id IN {{ids}}
            AND (SELECT 1 FROM bide_jobs AS job WHERE job.id = run.job_id AND {self._where}) = 1""",
            self._db.ids(ids),
            *self._values,
        )

    def failures(self, limit: int) -> list[FailureGroup]:
        """The groups whose latest failure is the latest."""
        criteria, db = self._criteria, self._db
        test, values = _FAILURE, list[object]()
        if criteria == Criteria(criteria.job, criteria.states, with_extensions=criteria.with_extensions):
            states = ", ".join(repr(state.value) for state in criteria.states) or "NULL"
            test += f" AND state || '' IN ({states})" * (len(criteria.states) < 2)
            test += f" AND job_id IN ({', '.join(map(str, self._jobs))})" if self._jobs else ""
        else:
            test, values = "id IN {ids}", [db.ids(self.all())]
        rows = db.rows(
            f"""SELECT job.name, error_kind, failure.state, amount, awaiting, first_at, last_at FROM (
                SELECT job_id, error_kind, state, count(*) AS amount, sum(attention) AS awaiting,
                    min(finished_at) AS first_at, max(finished_at) AS last_at
                FROM bide_runs WHERE {test} GROUP BY job_id, error_kind, state
            ) AS failure JOIN bide_jobs AS job ON job.id = job_id WHERE job.extension IS NULL
            ORDER BY last_at DESC, job.name, error_kind LIMIT ?""",
            *values,
            limit,
        )
        return [
            FailureGroup(job, kind, State(state), count, awaiting, to_datetime(first), to_datetime(last))
            for job, kind, state, count, awaiting, first, last in rows
        ]

    def _matches(self, candidates: Sequence[int], size: int = 64) -> Iterator[int]:
        """In the candidates' order. It tests more at a time as it goes on, since most callers want only the first."""
        start = 0
        while some := candidates[start : start + size]:
            passed = set(self.among(some))
            yield from (id for id in some if id in passed)
            start, size = start + size, min(4 * size, _CHUNK)

    def _walk(self, index: Index, first: int, last: int, wanted: int) -> Iterator[int]:
        if not index.ordered:  # What is common is usually among the newest runs, which are much quicker to list.
            recent = Everything().newest(self._db, first, last, _RECENT)
            yield from self._matches(recent)
            if len(recent) < _RECENT:
                return
            last = recent[-1] - 1
        size = min(wanted + 10, _CHUNK)
        while candidates := index.newest(self._db, first, last, size):
            yield from self._matches(candidates, size)
            if len(candidates) < size:
                return
            last, size = candidates[-1] - 1, min(8 * size, _CHUNK if index.ordered else _ALL)

    def _rarest(self) -> Index:
        """Of those that are not small, the first is taken."""
        first, *others = [*self._indexes()] or [Everything()]
        if not others:
            return first
        rarest, least = first, first.size(self._db, _SMALL)
        for index in others:
            if (size := index.size(self._db, least)) < least:
                rarest, least = index, size
        return rarest

    def _indexes(self) -> Iterator[Index]:
        criteria, db = self._criteria, self._db
        if criteria.ids is not None:
            yield Listed(criteria.ids)
        if criteria.workflow is not None:
            yield Listed(db.column("SELECT run_id FROM bide_items WHERE flow = ?", criteria.workflow))
        for tag in criteria.tags:
            yield Keyed("bide_tags", "tag", tag, id="run_id")
        if self._parts is not None:
            yield Either([Keyed("bide_runs", "part", part, "part IS NOT NULL") for part in self._parts])
        if criteria.error is not None:
            yield Keyed("bide_runs", "error_kind", criteria.error, _HAS_ERROR)
        if self._jobs is not None:
            yield in_any_state(criteria.states, self._jobs)
            return
        if criteria.queue is not None:
            query = f"SELECT id FROM bide_jobs WHERE coalesce(queue, '{DEFAULT_QUEUE}') = ? LIMIT {_MOST_JOBS + 1}"
            if len(its_jobs := db.column(query, criteria.queue)) <= _MOST_JOBS:
                named = Keyed("bide_runs", "queue", criteria.queue, "queue <> ''")
                yield Either([named, in_any_state(criteria.states, its_jobs)])
        if len(criteria.states) < len(State):
            yield in_any_state(criteria.states, None)

    def _tests(self) -> Iterator[Row]:
        """Each test, followed by its values."""
        criteria = self._criteria
        if not criteria.with_extensions:
            yield ("job.extension IS NULL",)
        yield (f"run.state IN ({', '.join(repr(state.value) for state in criteria.states) or 'NULL'})",)
        for tag in criteria.tags:
            yield "EXISTS (SELECT 1 FROM bide_tags WHERE run_id = run.id AND tag = ?)", tag
        if criteria.ids is not None:
            yield "run.id IN {ids}", self._db.ids(criteria.ids)
        if self._parts is not None:
            yield f"run.part IN ({', '.join('?' * len(self._parts)) or 'NULL'})", *self._parts
        moments = ("run.created_at", "run.ready_at", "run.started_at", "run.finished_at")
        for test, value in (
            ("job.name = ?", criteria.job),
            (f"coalesce(nullif(run.queue, ''), job.queue, '{DEFAULT_QUEUE}') = ?", criteria.queue),
            ("run.error_kind = ? AND run.error IS NOT NULL", criteria.error),
            ("run.created_at >= ?", criteria.since),
            ("run.created_at < ?", criteria.until),
            ("run.parent = ? AND run.step IS NOT NULL", criteria.workflow),
            ("run.step = ?", criteria.step),
            ("run.created_at <= ?", criteria.created_by),
            *((f"coalesce({moment}, 0) <= ?", criteria.unchanged_since) for moment in moments),
        ):
            if value is not None:
                yield test, value


def _partition_keys(db: Connection, value: str | None) -> list[str] | None:
    """The key that the value has under each name that partitions go by."""
    if value is None:
        return None
    names, after = [], ""
    query = "SELECT min(part) FROM bide_runs WHERE part IS NOT NULL AND part > ?"
    while (part := db.value(query, after)) is not None:
        names.append(part.partition("=")[0])
        after = f"{names[-1]}>"  # This sorts just after every key that begins with the name and "=".
    return [f"{name}={value}" for name in names]
