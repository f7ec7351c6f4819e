"""Runs that are not running: adding them, counting them and moving them along."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bide.model.states import PENDING, TRANSITIONS, Origin, Priority, State, sources_of
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules.admission import Timing
from bide.store.base import Connection, Row

LANES_PER_JOB = 2**24


class RunRef(NamedTuple):
    id: int
    job_id: int
    state: State
    origin: Origin
    attempts: int
    spent: int
    interruptions: int
    cause: str | None
    parent: int | None
    step: str | None
    item: int | None
    key: str
    payload: str | None


def in_states(*states: State) -> str:
    """A test that SQLite will answer from the partial index, which it does only for the index's own words."""
    return f"state <> 'ready' AND state IN ({_quoted(states)})"


def _quoted(states: Collection[State]) -> str:
    return ", ".join(f"'{state}'" for state in states)


def lane_range(job: int) -> tuple[int, int]:
    return job * LANES_PER_JOB, (job + 1) * LANES_PER_JOB - 1


def job_and_newest_run(db: Connection, name: str) -> Row | None:
    return db.row(
        "SELECT id, (SELECT coalesce(max(id), 0) FROM bide_runs) FROM bide_jobs WHERE name = ? AND removal IS NULL",
        name,
    )


def new_row(job: int, run: NewRun, priority: Priority, timing: Timing, now: Millis) -> Row:
    due_at, deadline, expires_at = timing
    key = run.key or os.urandom(16).hex()
    basics = (job, int(run.origin), int(priority), run.version, key, run.payload, now)
    if not (due_at or deadline is not None or run.unique or run.parent or run.cause):
        return basics
    state, ready_at = ("ready", now) if due_at is None and not run.held else ("waiting", None)
    times = (ready_at, due_at, None if due_at is None else run.delay, deadline, expires_at, run.finish_by)
    return (
        *basics,
        state,
        *times,
        run.unique,
        run.unique,
        run.checkpoint,
        run.cause,
        run.parent,
        run.depth,
        run.step,
        run.item,
    )


_BASICS = "job_id, origin, priority, version, key, payload, created_at"
# Binding a value costs more than storing it, so the usual run has a statement of its own.
_INSERTS = {
    7: f"INSERT INTO bide_runs ({_BASICS}, state) VALUES (?, ?, ?, ?, ?, ?, ?, 'ready')",
    22: f"""INSERT INTO bide_runs ({_BASICS}, state, ready_at, due_at, delay, deadline, expires_at, finish_by,
        unique_name, open_name, checkpoint, cause, parent, depth, step, item) VALUES ({", ".join("?" * 22)})
        ON CONFLICT DO NOTHING""",
}


def add(db: Connection, rows: Sequence[Row]) -> Sequence[int]:
    """Insert rows of `new_row` that were made with the same options. One whose unique name is taken gets no id."""
    return db.insert(_INSERTS[len(rows[0])], rows)


def holder_of(db: Connection, job: int, unique: str) -> RunRef | None:
    return _first(_refs(db, "WHERE job_id = ? AND open_name = ? {for_update}", job, unique))


def replace(db: Connection, id: int, run: NewRun, priority: Priority, timing: Timing, now: Millis) -> None:
    due_at, deadline, expires_at = timing
    db.run(
        """UPDATE bide_runs SET state = ?, origin = ?, priority = ?, version = ?, payload = ?, ready_at = ?,
            due_at = ?, delay = ?, deadline = ?, expires_at = ?, finish_by = ? WHERE id = ?""",
        *("ready" if due_at is None else "waiting", int(run.origin), int(priority), run.version, run.payload),
        *(now, due_at, None if due_at is None else run.delay, deadline, expires_at, run.finish_by, id),
    )


def set_cause(db: Connection, id: int, cause: str) -> None:
    db.run("UPDATE bide_runs SET cause = ? WHERE id = ?", cause, id)


def count_open(db: Connection, job: int | None) -> int:
    """Runs that are active or await a person."""
    others = in_states(State.WAITING, State.RETRY_SCHEDULED, State.RUNNING)
    first, last = (0, 2**38) if job is None else (job, job)
    count: int = db.value(
        f"""SELECT (SELECT count(*) FROM bide_runs WHERE state = 'ready' AND lane BETWEEN ? AND ?)
                 + (SELECT count(*) FROM bide_runs WHERE {others} AND job_id BETWEEN ? AND ?)
                 + (SELECT count(*) FROM bide_runs WHERE attention = 1 AND job_id BETWEEN ? AND ?)""",
        *(lane_range(first)[0], lane_range(last)[1], first, last, first, last),
    )
    return count


def _refs(db: Connection, clause: str, *values: object) -> list[RunRef]:
    rows = db.rows(
        f"SELECT {', '.join(RunRef._fields)} FROM bide_runs {clause}",
        *values,
    )
    return [RunRef(id, job, State(state), Origin(origin), *rest) for id, job, state, origin, *rest in rows]


def _first(refs: list[RunRef]) -> RunRef | None:
    return refs[0] if refs else None


def find(db: Connection, id: int) -> RunRef | None:
    return _first(_refs(db, "WHERE id = ? {for_update}", id))


def find_unlocked(db: Connection, id: int) -> RunRef | None:
    """An owner must not wait for a row that a caller's open transaction may hold."""
    return _first(_refs(db, "WHERE id = ? {skip_locked}", id))


def of_job(db: Connection, job: int, limit: int) -> list[RunRef]:
    later = in_states(State.WAITING, State.RETRY_SCHEDULED)
    return [
        *_refs(db, "WHERE state = 'ready' AND lane BETWEEN ? AND ? LIMIT ? {skip_locked}", *lane_range(job), limit),
        *_refs(db, f"WHERE {later} AND job_id = ? LIMIT ? {{skip_locked}}", job, limit),
    ]


def in_state(db: Connection, job: int, state: State, limit: int) -> list[RunRef]:
    return _refs(db, f"WHERE {in_states(state)} AND job_id = ? LIMIT ?", job, limit)


def past_deadline(db: Connection, now: Millis, limit: int) -> list[RunRef]:
    return _refs(db, "WHERE deadline <= ? AND state <> 'running' ORDER BY deadline LIMIT ? {skip_locked}", now, limit)


def promote_due(db: Connection, now: Millis, limit: int) -> list[int]:
    """Make the runs whose time has come ready, and return the job of each."""
    return db.column(
        """WITH due AS (SELECT id FROM bide_runs WHERE due_at <= ? ORDER BY due_at LIMIT ? {skip_locked})
        UPDATE bide_runs SET state = 'ready', ready_at = due_at, due_at = NULL, delay = NULL
        WHERE id IN (SELECT id FROM due) RETURNING job_id""",
        now,
        limit,
    )


def close(db: Connection, run: RunRef, state: State, now: Millis, error: str | None, attention: bool = False) -> None:
    """End a run that no owner holds."""
    assert state in TRANSITIONS[run.state]
    db.run(
        """UPDATE bide_runs SET state = ?, finished_at = ?, error = coalesce(?, error), attention = ?,
            due_at = NULL, delay = NULL, deadline = NULL, open_name = NULL WHERE id = ?""",
        *(state.value, now, error, int(attention), run.id),
    )
    if state is State.SUCCEEDED:
        db.run("UPDATE bide_runs SET payload = NULL, checkpoint = NULL, error = NULL WHERE id = ?", run.id)


def set_attention(db: Connection, id: int, needed: bool) -> None:
    db.run("UPDATE bide_runs SET attention = ? WHERE id = ?", int(needed), id)


def dismiss_failures(db: Connection, job: int) -> None:
    db.run("UPDATE bide_runs SET attention = 0 WHERE attention = 1 AND job_id = ? AND state = 'failed'", job)


REOPENABLE = tuple(state for state in sources_of(State.READY) if state not in (*PENDING, State.RUNNING))


def reopen(db: Connection, id: int, now: Millis) -> None:
    """Give a run that has ended a fresh set of attempts, with its key and checkpoint and without its deadlines."""
    db.run(
        f"""UPDATE bide_runs SET state = 'ready', ready_at = ?, spent = 0, attention = 0, finished_at = NULL,
            expires_at = NULL, finish_by = NULL WHERE id = ? AND state || '' IN ({_quoted(REOPENABLE)})
            AND payload IS NOT NULL""",
        now,
        id,
    )


def schedule_retry(db: Connection, id: int, delay: Millis, now: Millis) -> None:
    db.run(
        """UPDATE bide_runs SET state = 'retry_scheduled', due_at = ?, delay = ?, deadline = expires_at, attention = 0,
            finished_at = NULL WHERE id = ?""",
        *(now + delay, delay, id),
    )


def redefine(db: Connection, job: int, unique: str, payload: str, version: int) -> None:
    db.run(
        "UPDATE bide_runs SET payload = ?, version = ? WHERE job_id = ? AND open_name = ?",
        payload,
        version,
        job,
        unique,
    )


def hasten(db: Connection, id: int, now: Millis) -> None:
    db.run("UPDATE bide_runs SET due_at = ? WHERE id = ? AND due_at IS NOT NULL", now, id)


def shift_delays(db: Connection, jump: Millis, up_to_run: int, now: Millis) -> None:
    """Keep relative waits as long as they were meant to be, across a jump of the wall clock."""
    relative = "due_at IS NOT NULL AND delay IS NOT NULL"
    if jump:
        db.run(f"UPDATE bide_runs SET due_at = due_at + ? WHERE {relative} AND id + 0 <= ?", jump, up_to_run)
    db.run(f"UPDATE bide_runs SET due_at = ? + delay WHERE {relative} AND due_at > ? + delay", now, now)


def set_going(db: Connection, id: int, now: Millis) -> None:
    """Start a workflow's run. It is running, but in no owner's hands."""
    db.run(
        """UPDATE bide_runs SET state = 'running', started_at = coalesce(started_at, ?), open_name = NULL, error = NULL,
            deadline = NULL, owner = NULL WHERE id = ?""",
        *(now, id),
    )


def set_result(db: Connection, id: int, result: str | None) -> None:
    db.run("UPDATE bide_runs SET result = ?, payload = NULL WHERE id = ?", result, id)


def release_held(db: Connection, id: int, now: Millis) -> None:
    query = (
        "UPDATE bide_runs SET due_at = ?, deadline = NULL WHERE id = ? AND state || '' = 'waiting' AND due_at IS NULL"
    )
    db.run(query, now, id)


def count_children(db: Connection, id: int, more: int) -> int:
    total: int = db.value("UPDATE bide_runs SET children = children + ? WHERE id = ? RETURNING children", more, id)
    return total
