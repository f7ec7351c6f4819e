"""Reading runs and receipts for people."""

from collections.abc import Collection, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import Annotated

import msgspec

from bide.model.errors import ErrorClass, NotFound
from bide.model.records import Cause, Lane
from bide.model.spec import DEFAULT_QUEUE
from bide.model.states import ACTIVE, Ending, Origin, Priority, State
from bide.model.units import Millis, optional_datetime, to_datetime, to_millis
from bide.model.views import Receipt, RunInfo
from bide.model.work import Progress
from bide.rules.partitions import value_of
from bide.store import lanes
from bide.store.base import Connection, Row
from bide.store.pending import in_states

USER_UNIQUE = "="
"""Starts the stored form of a user's unique name, so that it cannot meet one of Bide's own."""

_SELECT = """SELECT run.id, job.name, run.state, attempts, spent, origin, priority, key, unique_name, parent, cause,
    attention, error, progress, created_at, due_at, started_at, finished_at, step, job.extension,
    coalesce(nullif(run.queue, ''), job.queue), part, error_kind, resolved, owner,
    (SELECT max(error_class) FROM bide_attempts AS attempt
        WHERE run.error IS NOT NULL AND run_id = run.id AND attempt.error = run.error)
    FROM bide_runs AS run JOIN bide_jobs AS job ON job.id = run.job_id"""

_MANY = 1000
_OPEN = {
    State.READY: "state = 'ready' AND lane BETWEEN ? AND ?",
    **{state: f"{in_states(state)} AND job_id = ?" for state in (State.RETRY_SCHEDULED, State.RUNNING, State.WAITING)},
    **{state: f"attention = 1 AND job_id = ? AND state = '{state}'" for state in (State.FAILED, State.UNKNOWN)},
}


def _info(row: Row) -> RunInfo:
    id, job, state, attempts, spent, origin, priority, key, unique, parent, cause, attention, error = row[:13]
    progress, created_at, due_at, started_at, finished_at, step, extension, queue, part = row[13:22]
    error_kind, resolved, owner, error_class = row[22:]
    return RunInfo(
        id,
        job,
        State(state),
        attempts,
        spent,
        Origin(origin).word,
        Priority(priority).name.lower(),
        key,
        unique=unique[1:] if unique and unique.startswith(USER_UNIQUE) else None,
        parent=parent,
        step=step,
        merged=msgspec.json.decode(cause, type=Cause).count - 1 if cause else 0,
        needs_attention=bool(attention),
        error=error,
        progress=msgspec.json.decode(progress, type=Progress) if progress else None,
        created_at=to_datetime(created_at),
        due_at=optional_datetime(due_at),
        started_at=optional_datetime(started_at),
        finished_at=optional_datetime(finished_at),
        error_class=error_class and ErrorClass(error_class),
        extension=extension,
        queue=queue or DEFAULT_QUEUE,
        partition=part and value_of(part),
        error_kind=error and error_kind,
        resolved=bool(resolved),
        owner=owner,
    )


def run(db: Connection, id: int) -> RunInfo:
    row = db.row(f"{_SELECT} WHERE run.id = ?", id) if 0 < id < 2**63 else None
    if row is None:
        raise NotFound(f"there is no run {id}, or it has left the history: `bide runs` lists the runs")
    return _info(row)


def runs(db: Connection, ids: Collection[int]) -> list[RunInfo]:
    """The newest first."""
    return [_info(row) for row in db.rows(f"{_SELECT} WHERE run.id IN {{ids}} ORDER BY run.id DESC", db.ids(ids))]


def data(db: Connection, id: int) -> Row:
    """The run's arguments, checkpoint and result."""
    return db.rows("SELECT payload, checkpoint, result FROM bide_runs WHERE id = ?", id)[0]


def result(db: Connection, id: int) -> str | None:
    stored: str | None = db.value("SELECT result FROM bide_runs WHERE id = ?", id)
    return stored


def newest(
    db: Connection, jobs: Collection[int] | None, states: Collection[State], limit: int, before: int | None = None
) -> list[RunInfo]:
    """The newest runs in `states`, of some jobs or of all."""
    before = 2**62 if before is None else before
    if jobs is None and len(states) == len(State):
        return [
            _info(row) for row in db.rows(f"{_SELECT} WHERE run.id < ? ORDER BY run.id DESC LIMIT ?", before, limit)
        ]
    ids: list[int] = []
    for job in db.column("SELECT id FROM bide_jobs") if jobs is None else jobs:
        ranges = [(in_states(state), "job_id", job) for state in states if state is not State.READY]
        if State.READY in states:
            ids += (id for lane in lanes.heads(db, job) for id in _last_ready(db, lane, before, limit))
        ids += _last_ids(db, ranges, before, limit)
    if not ids:
        return []
    return runs(db, nlargest(limit, ids))


def _last_ready(db: Connection, lane: Lane, before: int, limit: int) -> list[int]:
    seek = "queue BETWEEN ? AND ? AND id < ? ORDER BY queue DESC," if db.shared else "queue = ? AND id < ? ORDER BY"
    queue = [lane.named_queue] * (1 + db.shared)
    query = f"SELECT id FROM bide_runs WHERE state = 'ready' AND lane = ? AND {seek} id DESC LIMIT ?"
    return db.column(query, lane.key, *queue, before, limit)


def _last_ids(db: Connection, ranges: list[tuple[str, str, int]], before: int, limit: int) -> list[int]:
    """The last ids in each range of an index, in one round trip."""
    # Given an equality, PostgreSQL may walk the primary key instead. Without one, SQLite would not seek to `before`.
    seek = "{0} BETWEEN ? AND ? AND id < ? ORDER BY {0} DESC," if db.shared else "{0} = ? AND id < ? ORDER BY"
    parts = [
        f"SELECT id FROM (SELECT id FROM bide_runs WHERE {test} AND {seek.format(column)} id DESC LIMIT ?) AS last"
        for test, column, _ in ranges
    ]
    values = (value for _, _, key in ranges for value in (*[key] * (1 + db.shared), before, limit))
    return db.column(" UNION ALL ".join(parts), *values) if parts else []


def receipts(db: Connection, id: int) -> list[Receipt]:
    rows = db.rows(
        """SELECT number, ending, started_at, finished_at, error, error_class, output, commits, effects
        FROM bide_attempts WHERE run_id = ?
        UNION ALL
        SELECT attempts, NULL, started_at, NULL, NULL, NULL, output, commits, effects
        FROM bide_runs WHERE id = ? AND state || '' = 'running'
        ORDER BY 1""",
        id,
        id,
    )
    return [
        Receipt(
            id,
            number,
            ending and Ending(ending),
            to_datetime(started_at),
            optional_datetime(finished_at),
            error,
            error_class and ErrorClass(error_class),
            output,
            max(0, commits),
            msgspec.json.decode(effects or "[]"),
        )
        for number, ending, started_at, finished_at, error, error_class, output, commits, effects in rows
    ]


def open_counts(db: Connection, job: int, most: int | None = None) -> dict[State, int]:
    """How many of the job's runs are active or need attention, by state. Each count stops at `most`."""
    source = "bide_runs WHERE {}" if most is None else f"(SELECT 1 FROM bide_runs WHERE {{}} LIMIT {int(most)}) AS runs"
    counts = ", ".join(f"(SELECT count(*) FROM {source.format(test)})" for test in _OPEN.values())
    (row,) = db.rows(f"SELECT {counts}", *lanes.of_job(job), *[job] * (len(_OPEN) - 1))
    return {state: count for state, count in zip(_OPEN, row, strict=True) if count}


def next_due(db: Connection, job: int, state: State, among: int) -> RunInfo | None:
    """Of a few runs, all are looked at. One of many is sooner met by going through the store's due times."""
    few = f"{in_states(state)} AND job_id = ? AND due_at + 0 > 0 ORDER BY due_at + 0"
    many = f"due_at IS NOT NULL AND job_id + 0 = ? AND state || '' = '{state}' ORDER BY due_at"
    id = db.value(f"SELECT id FROM bide_runs WHERE {few if among < _MANY else many} LIMIT 1", job)
    return run(db, id) if id else None


def due_in_each(db: Connection, stretches: Sequence[tuple[Millis, Millis]], limit: int) -> list[tuple[int, Millis]]:
    """The job and the time of the first runs that fall due in each stretch of time, in one round trip."""
    first = "SELECT job_id, due_at FROM bide_runs WHERE due_at >= ? AND due_at < ? ORDER BY due_at LIMIT ?"
    query = " UNION ALL ".join([f"SELECT * FROM ({first}) AS due"] * len(stretches))
    return sorted(db.rows(query, *(value for stretch in stretches for value in (*stretch, limit))), key=itemgetter(1))


def needing_attention(db: Connection, job: int, state: State) -> int:
    newest: int = db.value(
        "SELECT max(id) FROM bide_runs WHERE attention = 1 AND job_id = ? AND state = ?", job, state.value
    )
    return newest


def last_interruptions(db: Connection, job: int, count: int) -> list[tuple[State, int]]:
    """The state of each of the job's newest runs that succeeded or failed, and how often its process died."""
    ids = _last_ids(db, [(in_states(state), "job_id", job) for state in (State.SUCCEEDED, State.FAILED)], 2**62, count)
    rows = db.rows("SELECT state, interruptions FROM bide_runs WHERE id IN {ids}", db.ids(nlargest(count, ids)))
    return [(State(state), interruptions) for state, interruptions in rows]


def job_of(db: Connection, id: int) -> int | None:
    job: int | None = db.value("SELECT job_id FROM bide_runs WHERE id = ?", id)
    return job


def active_among(db: Connection, ids: Collection[int]) -> set[int]:
    rows = db.rows("SELECT id, state FROM bide_runs WHERE id IN {ids}", db.ids(ids))
    return {id for id, state in rows if State(state) in ACTIVE}


def payload(db: Connection, id: int) -> tuple[str | None, int]:
    """A run's stored arguments, unless they were not kept, and their version."""
    stored, version = db.row("SELECT payload, version FROM bide_runs WHERE id = ?", id) or (None, 0)
    return stored, version


def has_payload(db: Connection, id: int) -> bool:
    return db.row("SELECT 1 FROM bide_runs WHERE id = ? AND payload IS NOT NULL", id) is not None


class PastRun(msgspec.Struct, array_like=True):
    """An ended run as it travels: with no key, arguments or output."""

    state: State
    attempts: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    created_at: Annotated[int, msgspec.Meta(ge=0, lt=2**47)]
    finished_at: Annotated[int, msgspec.Meta(ge=0, lt=2**47)]


def past_runs(db: Connection, job: int, states: Collection[State], limit: int) -> list[PastRun]:
    return [
        PastRun(run.state, run.attempts, to_millis(run.created_at), to_millis(run.finished_at or run.created_at))
        for run in reversed(newest(db, [job], states, limit))
    ]


def add_past_runs(db: Connection, job: int, runs: Sequence[PastRun]) -> None:
    if runs:
        db.insert(
            """INSERT INTO bide_runs (job_id, state, attempts, created_at, finished_at, origin, priority, version, key)
            VALUES (?, ?, ?, ?, ?, 0, 3, 1, '')""",
            [(job, run.state.value, run.attempts, run.created_at, run.finished_at) for run in runs],
        )
