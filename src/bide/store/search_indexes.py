"""The indexes from which a search can draw its candidates. Each gives ids and nothing more."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Protocol

from bide.model.states import State
from bide.store import lanes
from bide.store.base import Connection
from bide.store.pending import in_states

_FEW = 128


class Index(Protocol):
    ordered: bool
    """Whether its newest ids are as cheap to find as any others."""

    def some(self, db: Connection, most: int) -> list[int]: ...

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]: ...


class Keyed:
    """The rows of `table` whose `column` has one value, in an index that ends with the run's id."""

    ordered = True

    def __init__(self, table: str, column: str, value: object, test: str = "TRUE", id: str = "id") -> None:
        self._from, self._column, self._value, self._id = f"SELECT {id} FROM {table} WHERE {test}", column, value, id

    def some(self, db: Connection, most: int) -> list[int]:
        return self.newest(db, 0, 2**62, most)

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        query, values = self.statement(db, first, last, most)
        return db.column(query, *values)

    def statement(self, db: Connection, first: int, last: int, most: int) -> tuple[str, tuple[object, ...]]:
        column, id = self._column, self._id
        if db.shared:  # Given an equality, PostgreSQL may walk the primary key. Without one, SQLite would not seek.
            seek = f"{column} BETWEEN ? AND ? AND {id} BETWEEN ? AND ? ORDER BY {column} DESC, {id} DESC"
            return f"{self._from} AND {seek} LIMIT ?", (self._value, self._value, first, last, most)
        seek = f"{column} = ? AND {id} BETWEEN ? AND ? ORDER BY {id} DESC"
        return f"{self._from} AND {seek} LIMIT ?", (self._value, first, last, most)


class Listed:
    ordered = True

    def __init__(self, ids: Sequence[int]) -> None:
        self._ids = ids

    def some(self, db: Connection, most: int) -> list[int]:
        return list(self._ids[:most])

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        return nlargest(most, {id for id in self._ids if first <= id <= last})


class Everything:
    ordered = True

    def some(self, db: Connection, most: int) -> list[int]:
        return self.newest(db, 0, 2**62, most)

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        return db.column(
            "SELECT id FROM bide_runs WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?", first, last, most
        )


class Either:
    def __init__(self, parts: Sequence[Index]) -> None:
        self._parts, self.ordered = parts, all(part.ordered for part in parts)

    def some(self, db: Connection, most: int) -> list[int]:
        found = set[int]()
        for part in self._parts:
            if len(found) < most:
                found.update(part.some(db, most))
        return list(found)[:most]

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        return nlargest(most, {id for part in self._parts for id in part.newest(db, first, last, most)})


class InState:
    """The runs of some jobs, or of all, in a state other than ready. Their index is ordered within each job."""

    ordered = False

    def __init__(self, state: State, jobs: Sequence[int] | None) -> None:
        self._test, self._jobs = in_states(state), jobs

    def some(self, db: Connection, most: int) -> list[int]:
        query = f"SELECT id FROM bide_runs WHERE {self._test}"
        if self._jobs is None:
            return db.column(f"{query} ORDER BY job_id LIMIT ?", most)
        return db.column(f"{query} AND job_id IN {{ids}} ORDER BY job_id LIMIT ?", db.ids(self._jobs), most)

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        jobs = self._jobs
        if jobs is None and most > _FEW:
            query = (
                f"SELECT id FROM bide_runs WHERE {self._test} AND id + 0 BETWEEN ? AND ? ORDER BY id + 0 DESC LIMIT ?"
            )
            return db.column(query, first, last, most)
        if jobs is None:  # The newest runs all belong to the jobs whose own newest are the newest.
            heads = self._heads(db, first, last, most)
            jobs, first = [job for job, _ in heads], heads[-1][1] if len(heads) == most else first
        return _newest_of_each(db, [Keyed("bide_runs", "job_id", job, self._test) for job in jobs], first, last, most)

    def _heads(self, db: Connection, first: int, last: int, most: int) -> list[tuple[int, int]]:
        seek = "job_id BETWEEN job.id AND job.id" if db.shared else "job_id = job.id"
        heads = db.rows(
            f"""SELECT job.id, coalesce((
                SELECT run.id FROM bide_runs AS run WHERE {self._test} AND {seek} AND run.id BETWEEN ? AND ?
                ORDER BY job_id DESC, run.id DESC LIMIT 1
            ), 0) FROM bide_jobs AS job ORDER BY 2 DESC LIMIT ?""",
            *(first, last, most),
        )
        return [(job, head) for job, head in heads if head]


class Ready:
    """The ready runs of some jobs, or of all. Their index is ordered within each lane."""

    ordered = False

    def __init__(self, jobs: Sequence[int] | None) -> None:
        self._jobs = jobs

    def some(self, db: Connection, most: int) -> list[int]:
        found = list[int]()
        query = "SELECT id FROM bide_runs WHERE state = 'ready' AND lane BETWEEN ? AND ? ORDER BY lane LIMIT ?"
        for bounds in [(0, 2**62)] if self._jobs is None else map(lanes.of_job, self._jobs):
            if len(found) < most:
                found += db.column(query, *bounds, most - len(found))
        return found

    def newest(self, db: Connection, first: int, last: int, most: int) -> list[int]:
        if self._jobs is None:
            query = """SELECT id FROM bide_runs WHERE state = 'ready' AND lane >= 0 AND id + 0 BETWEEN ? AND ?
                ORDER BY id + 0 DESC LIMIT ?"""
            return db.column(query, first, last, most)
        query = """SELECT id FROM bide_runs WHERE state = 'ready' AND lane = ? AND queue = ? AND id BETWEEN ? AND ?
            ORDER BY id DESC LIMIT ?"""
        each = (lane for job in self._jobs for lane in lanes.heads(db, job))
        return nlargest(
            most, (id for lane in each for id in db.column(query, lane.key, lane.named_queue, first, last, most))
        )


def in_any_state(states: Sequence[State], jobs: Sequence[int] | None) -> Index:
    return Either([Ready(jobs) if state is State.READY else InState(state, jobs) for state in states])


def _newest_of_each(db: Connection, indexes: Sequence[Keyed], first: int, last: int, most: int) -> list[int]:
    """It takes one round trip."""
    statements = [index.statement(db, first, last, most) for index in indexes]
    query = " UNION ALL ".join(f"SELECT id FROM ({each}) AS newest" for each, _ in statements)
    return nlargest(most, db.column(query, *(value for _, values in statements for value in values))) if query else []
