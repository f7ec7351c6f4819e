"""The indexes from which a search can draw its candidates. Each gives ids and nothing more."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import Protocol

from bide.model.states import State
from bide.store import lanes
from bide.store.base import Connection, Row
from bide.store.pending import in_states

_FEW_JOBS, _FEW_RUNS = 8, 128


class Index(Protocol):
    ordered: bool
    """Whether its newest ids are as cheap to find as any others."""

    def size(self, db: Connection, most: int) -> int: ...

    def some(self, db: Connection, most: int) -> list[int]: ...

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]: ...


class _Ranges:
    """An index that consists of the rows of some queries."""

    def _queries(self, db: Connection) -> Iterator[Row]:
        """Each query, followed by its values."""
        raise NotImplementedError

    def size(self, db: Connection, most: int) -> int:
        count = 0
        for query, *values in self._queries(db):
            if count < most:
                count += db.value(f"SELECT count(*) FROM ({query} LIMIT ?) AS candidates", *values, most - count)
        return count

    def some(self, db: Connection, most: int) -> list[int]:
        found = list[int]()
        for query, *values in self._queries(db):
            if len(found) < most:
                found += db.column(f"{query} LIMIT ?", *values, most - len(found))
        return found


class Keyed(_Ranges):
    """The rows of `table` whose `column` has one value, in an index that ends with the run's id."""

    ordered = True

    def __init__(self, table: str, column: str, value: object, test: str = "TRUE", id: str = "id") -> None:
        self._from, self._column, self._value, self._id = f"SELECT {id} FROM {table} WHERE {test}", column, value, id

    def _queries(self, db: Connection) -> Iterator[Row]:
        yield self.between(db, 0, 2**62)

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        query, *values = self.between(db, first, last)
        return db.column(f"{query} LIMIT ?", *values, most)

    def between(self, db: Connection, first: int, last: int) -> Row:
        column, id = self._column, self._id
        if db.shared:  # Given an equality, PostgreSQL may walk the primary key. Without one, SQLite would not seek.
            seek = f"{column} BETWEEN ? AND ? AND {id} BETWEEN ? AND ? ORDER BY {column} DESC, {id} DESC"
            return f"{self._from} AND {seek}", self._value, self._value, first, last
        return f"{self._from} AND {column} = ? AND {id} BETWEEN ? AND ? ORDER BY {id} DESC", self._value, first, last


class Listed:
    ordered = True

    def __init__(self, ids: Sequence[int]) -> None:
        self._ids = ids

    def size(self, db: Connection, most: int) -> int:
        return min(len(self._ids), most)

    def some(self, db: Connection, most: int) -> list[int]:
        return list(self._ids[:most])

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        return nlargest(most, {id for id in self._ids if first <= id <= last})


class Everything(_Ranges):
    ordered = True

    def _queries(self, db: Connection) -> Iterator[Row]:
        yield ("SELECT id FROM bide_runs ORDER BY id DESC",)

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        query = "SELECT id FROM bide_runs WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?"
        return db.column(query, first, last, most)


class Either:
    def __init__(self, parts: Sequence[Index]) -> None:
        self._parts, self.ordered = parts, all(part.ordered for part in parts)

    def size(self, db: Connection, most: int) -> int:
        """A run that is in two parts counts twice."""
        count = 0
        for part in self._parts:
            if count < most:
                count += part.size(db, most - count)
        return count

    def some(self, db: Connection, most: int) -> list[int]:
        found = set[int]()
        for part in self._parts:
            if len(found) < most:
                found.update(part.some(db, most))
        return list(found)[:most]

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        return nlargest(most, {id for part in self._parts for id in part.newest(db, first, last, most)})


class InState(_Ranges):
    """The runs of many jobs, or of all, in a state other than ready. Their index is ordered only within each job."""

    ordered = False

    def __init__(self, state: State, jobs: Sequence[int] | None) -> None:
        self._test, self._jobs = in_states(state), jobs

    def _among(self, db: Connection, column: str) -> Row:
        return ("TRUE",) if self._jobs is None else (f"{column} IN {{ids}}", db.ids(self._jobs))

    def _queries(self, db: Connection) -> Iterator[Row]:
        among, *values = self._among(db, "job_id")
        order = "" if values else "ORDER BY job_id"  # It keeps PostgreSQL to this index.
        yield f"SELECT id FROM bide_runs WHERE {self._test} AND {among} {order}", *values

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        if most > _FEW_RUNS:
            among, *values = self._among(db, "job_id")
            query = f"""SELECT id FROM bide_runs WHERE {self._test} AND {among} AND id + 0 BETWEEN ? AND ?
                ORDER BY id + 0 DESC LIMIT ?"""
            return db.column(query, *values, first, last, most)
        # The newest runs all belong to the jobs whose own newest are the newest.
        heads = self._heads(db, first, last, most)
        first = heads[-1][1] if len(heads) == most else first
        each = (Keyed("bide_runs", "job_id", job, self._test) for job, _ in heads)
        return nlargest(most, (id for index in each for id in index.newest(db, first, last, most)))

    def _heads(self, db: Connection, first: int, last: int, most: int) -> list[tuple[int, int]]:
        seek = "job_id BETWEEN job.id AND job.id" if db.shared else "job_id = job.id"
        among, *values = self._among(db, "job.id")
        heads = db.rows(
            f"""SELECT job.id, coalesce((
                SELECT run.id FROM bide_runs AS run WHERE {self._test} AND {seek} AND run.id BETWEEN ? AND ?
                ORDER BY job_id DESC, run.id DESC LIMIT 1
            ), 0) FROM bide_jobs AS job WHERE {among} ORDER BY 2 DESC LIMIT ?""",
            first,
            last,
            *values,
            most,
        )
        return [(job, head) for job, head in heads if head]


class Ready(_Ranges):
    """The ready runs of one job or of all. Their index is ordered only within each lane."""

    def __init__(self, job: int | None) -> None:
        self._job, self.ordered = job, job is not None

    def _queries(self, db: Connection) -> Iterator[Row]:
        bounds = (0, 2**62) if self._job is None else lanes.of_job(self._job)
        yield "SELECT id FROM bide_runs WHERE state = 'ready' AND lane BETWEEN ? AND ? ORDER BY lane", *bounds

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        if self._job is None:
            query = """SELECT id FROM bide_runs WHERE state = 'ready' AND lane >= 0 AND id + 0 BETWEEN ? AND ?
                ORDER BY id + 0 DESC LIMIT ?"""
            return db.column(query, first, last, most)
        each = (
            Keyed("bide_runs", "queue", lane.named_queue, f"state = 'ready' AND lane = {lane.key}")
            for lane in lanes.heads(db, self._job)
        )
        return Either(list(each)).newest(db, first, last, most)


def in_any_state(states: Sequence[State], jobs: Sequence[int] | None) -> Index:
    """It may hold the ready runs of other jobs too."""
    if jobs is None or len(jobs) > _FEW_JOBS:
        return Either([Ready(None) if state is State.READY else InState(state, jobs) for state in states])
    return Either(
        [
            Ready(job) if state is State.READY else Keyed("bide_runs", "job_id", job, in_states(state))
            for job in jobs
            for state in states
        ]
    )
