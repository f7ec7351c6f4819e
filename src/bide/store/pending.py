"""Runs that are not running: adding them, counting them and moving them along."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bide.model.records import Lane
from bide.model.search import error_kind
from bide.model.states import PENDING, TRANSITIONS, Origin, Priority, State, sources_of
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules.admission import Timing
from bide.store import lanes, partitions
from bide.store.base import Connection, Row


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
    part: str | None
    metadata: str | None


def in_states(*states: State) -> str:
    """A test that SQLite will answer from the partial index, which it does only for the index's own words."""
    return f"state <> 'ready' AND state IN ({_quoted(states)})"


def _quoted(states: Collection[State]) -> str:
    return ", ".join(f"'{state}'" for state in states)


def jobs_in_state(state: State) -> str:
    """A clause that defines `heads (job)`. It hops from job to job by index, however many runs each has."""
    first = f"SELECT job_id FROM bide_runs WHERE {in_states(state)} AND job_id > %s ORDER BY job_id LIMIT 1"
    return f"""WITH RECURSIVE heads (job) AS (
        SELECT ({first % 0}) UNION ALL SELECT ({first % "heads.job"}) FROM heads WHERE job IS NOT NULL
    )"""


def job_and_newest_run(db: Connection, name: str) -> Row | None:
    return db.row(
        "SELECT id, (SELECT coalesce(max(id), 0) FROM bide_runs) FROM bide_jobs WHERE name = ? AND removal IS NULL",
        name,
    )


def new_row(job: int, run: NewRun, priority: Priority, timing: Timing, now: Millis) -> Row:
    due_at, deadline, expires_at = timing
    key = run.key or os.urandom(16).hex()
    basics = (job, int(run.origin), int(priority), run.version, key, run.payload, now)
    is_placed = run.queue or run.part or run.precedence
    if not (due_at or deadline is not None or run.unique or run.parent or run.cause or is_placed):
        return basics if run.metadata is None else (*basics, run.metadata)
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
        run.queue,
        run.part,
        run.metadata,
        run.precedence,
    )


_BASICS = "job_id, origin, priority, version, key, payload, created_at"
# Binding a value costs more than storing it, so the usual run has a statement of its own.
_INSERTS = {
    7: f"INSERT INTO bide_runs ({_BASICS}, state) VALUES (?, ?, ?, ?, ?, ?, ?, 'ready')",
    8: f"INSERT INTO bide_runs ({_BASICS}, metadata, state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'ready')",
    26: f"""INSERT INTO bide_runs ({_BASICS}, state, ready_at, due_at, delay, deadline, expires_at, finish_by,
        unique_name, open_name, checkpoint, cause, parent, depth, step, item, queue, part, metadata, precedence)
        VALUES ({", ".join("?" * 26)})
        ON CONFLICT DO NOTHING""",
}


def add(db: Connection, rows: Sequence[Row]) -> Sequence[int]:
    """Insert rows of `new_row` that were made with the same options. One whose unique name is taken gets no id."""
    return db.insert(_INSERTS[len(rows[0])], rows)


def holder_of(db: Connection, job: int, unique: str) -> RunRef | None:
    return _first(_refs(db, "WHERE job_id = ? AND open_name = ? {for_update}", job, unique))


def replace(db: Connection, old: RunRef, run: NewRun, priority: Priority, timing: Timing, now: Millis) -> None:
    due_at, deadline, expires_at = timing
    values = {
        "state": "ready" if due_at is None else "waiting",
        "origin": int(run.origin),
        "priority": int(priority),
        "precedence": run.precedence,
        "version": run.version,
        "payload": run.payload,
        "ready_at": now,
        "due_at": due_at,
        "delay": None if due_at is None else run.delay,
        "deadline": deadline,
        "expires_at": expires_at,
        "finish_by": run.finish_by,
        "queue": run.queue,
        "part": run.part,
        "metadata": run.metadata,
    }
    assignments = ", ".join(f"{column} = ?" for column in values)
    db.run(f"UPDATE bide_runs SET {assignments}, {lanes.readied(db)} WHERE id = ?", *values.values(), old.id)
    if old.part is not None and old.part != run.part:
        partitions.offer(db, old.part, now)


def force(db: Connection, lane: Lane, now: Millis) -> list[int]:
    """Let the lane's runs start without their conditions, and return their ids."""
    origin = Origin.FORCED_ENQUEUE if lane.origin.enqueued else Origin.FORCED
    query = "SELECT id FROM bide_runs WHERE state = 'ready' AND lane = ? AND queue = ? {for_update}"
    runs = db.column(query, lane.key, lane.named_queue)
    db.for_ids(f"UPDATE bide_runs SET origin = ?, {lanes.readied(db)}", (int(origin),), runs)
    partitions.offer_runs(db, runs, now)
    return runs


def set_cause(db: Connection, id: int, cause: str) -> None:
    db.run("UPDATE bide_runs SET cause = ? WHERE id = ?", cause, id)


def count_active(db: Connection, job: int | None) -> int:
    others = in_states(State.WAITING, State.RETRY_SCHEDULED, State.RUNNING)
    first, last = (0, lanes.LAST_JOB) if job is None else (job, job)
    count: int = db.value(
        f"""SELECT (SELECT count(*) FROM bide_runs WHERE state = 'ready' AND lane BETWEEN ? AND ?)
                 + (SELECT count(*) FROM bide_runs WHERE {others} AND job_id BETWEEN ? AND ?)""",
        lanes.of_job(first)[0],
        lanes.of_job(last)[1],
        first,
        last,
    )
    return count


def count_open(db: Connection, job: int) -> int:
    """The job's runs that are active or await a person."""
    awaiting: int = db.value("SELECT count(*) FROM bide_runs WHERE attention = 1 AND job_id = ?", job)
    return count_active(db, job) + awaiting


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
        *_refs(db, "WHERE state = 'ready' AND lane BETWEEN ? AND ? LIMIT ? {skip_locked}", *lanes.of_job(job), limit),
        *_refs(db, f"WHERE {later} AND job_id = ? LIMIT ? {{skip_locked}}", job, limit),
    ]


def in_state(db: Connection, job: int, state: State, limit: int) -> list[RunRef]:
    return _refs(db, f"WHERE {in_states(state)} AND job_id = ? LIMIT ?", job, limit)


def past_deadline(db: Connection, now: Millis, limit: int) -> list[RunRef]:
    return _refs(db, "WHERE deadline <= ? AND state <> 'running' ORDER BY deadline LIMIT ? {skip_locked}", now, limit)


def promote_due(db: Connection, now: Millis, limit: int) -> list[int]:
    """Make the runs whose time has come ready, and return the job of each."""
    query = "SELECT id, job_id, part FROM bide_runs WHERE due_at <= ? ORDER BY due_at LIMIT ? {skip_locked}"
    due = db.rows(query, now, limit)
    if due:
        update = "UPDATE bide_runs SET state = 'ready', ready_at = due_at, due_at = NULL, delay = NULL"
        db.for_ids(f"{update}, {lanes.readied(db)}", (), [run for run, _, _ in due])
    if partitioned := [run for run, _, part in due if part is not None]:
        partitions.offer_runs(db, partitioned, now)
    return [job for _, job, _ in due]


def close(db: Connection, run: RunRef, state: State, now: Millis, error: str | None, attention: bool = False) -> None:
    """End a run that no owner holds."""
    assert state in TRANSITIONS[run.state]
    db.run(
        """UPDATE bide_runs SET state = ?, finished_at = ?, error = coalesce(?, error), attention = ?,
            error_kind = coalesce(?, error_kind), due_at = NULL, delay = NULL, deadline = NULL, open_name = NULL
        WHERE id = ?""",
        state.value,
        now,
        error,
        int(attention),
        error and error_kind(error, None),
        run.id,
    )
    if state is State.SUCCEEDED:
        db.run("UPDATE bide_runs SET payload = NULL, checkpoint = NULL, error = NULL WHERE id = ?", run.id)


def mark_resolved(db: Connection, id: int) -> None:
    db.run("UPDATE bide_runs SET resolved = 1 WHERE id = ?", id)


def set_attention(db: Connection, id: int, needed: bool) -> None:
    db.run("UPDATE bide_runs SET attention = ? WHERE id = ?", int(needed), id)


def dismiss_failures(db: Connection, job: int, now: Millis) -> None:
    failed = "attention = 1 AND job_id = ? AND state = 'failed'"
    for part in set(db.column(f"SELECT part FROM bide_runs WHERE {failed}", job)) - {None}:
        partitions.offer(db, part, now)
    db.run(f"UPDATE bide_runs SET attention = 0 WHERE {failed}", job)


REOPENABLE = tuple(state for state in sources_of(State.READY) if state not in (*PENDING, State.RUNNING))


def reopen(db: Connection, id: int, now: Millis) -> None:
    """Give a run that has ended a fresh set of attempts, with its key and checkpoint and without its deadlines."""
    db.run(
        f"""UPDATE bide_runs SET state = 'ready', ready_at = ?, spent = 0, attention = 0, finished_at = NULL,
            expires_at = NULL, finish_by = NULL, resolved = NULL, {lanes.readied(db)}
        WHERE id = ? AND state || '' IN ({_quoted(REOPENABLE)}) AND payload IS NOT NULL""",
        now,
        id,
    )
    partitions.offer_runs(db, [id], now)


def schedule_retry(db: Connection, id: int, delay: Millis, now: Millis) -> None:
    db.run(
        """UPDATE bide_runs SET state = 'retry_scheduled', due_at = ?, delay = ?, deadline = expires_at, attention = 0,
            finished_at = NULL WHERE id = ?""",
        now + delay,
        delay,
        id,
    )


def redefine(db: Connection, job: int, unique: str, payload: str, version: int) -> None:
    """Give the unstarted run of that name new arguments. Its partition is worked out anew when it is next in line."""
    if run := holder_of(db, job, unique):
        query = f"UPDATE bide_runs SET payload = ?, version = ?, part = NULL, {lanes.readied(db)} WHERE id = ?"
        db.run(query, payload, version, run.id)
        if run.part is not None:
            partitions.offer(db, run.part, db.now())


def hasten(db: Connection, id: int, now: Millis) -> None:
    db.run("UPDATE bide_runs SET due_at = ? WHERE id = ? AND due_at IS NOT NULL", now, id)


def hasten_by_error(db: Connection, beginning: str, now: Millis, due_by: Millis) -> None:
    """Make due the runs that have put themselves off with an error that begins so."""
    query = """SELECT id FROM bide_runs WHERE due_at > ? AND due_at <= ? AND state || '' = 'waiting'
        AND error LIKE ? {skip_locked}"""
    if runs := db.column(query, now, due_by, f"{beginning}%"):
        db.for_ids("UPDATE bide_runs SET due_at = ?", (now,), runs)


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
        now,
        id,
    )


def set_result(db: Connection, id: int, result: str | None) -> None:
    db.run("UPDATE bide_runs SET result = ?, payload = NULL WHERE id = ?", result, id)


def release_held(db: Connection, id: int, now: Millis) -> None:
    query = (
        "UPDATE bide_runs SET due_at = ?, deadline = NULL WHERE id = ? AND state || '' = 'waiting' AND due_at IS NULL"
    )
    db.run(query, now, id)


def count_children(db: Connection, id: int, more: int) -> int:
    db.run("UPDATE bide_runs SET children = children + ? WHERE id = ?", more, id)
    total: int = db.value("SELECT children FROM bide_runs WHERE id = ?", id)
    return total


def free_names(db: Connection, runs: Collection[int]) -> None:
    """No later run with one of their unique names merges with them."""
    db.run("UPDATE bide_runs SET unique_name = NULL, open_name = NULL WHERE id IN {ids}", db.ids(runs))
