"""Claiming runs and completing their attempts. Every write for an attempt names its fencing token."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from bide.model.records import Lane
from bide.model.search import error_kind
from bide.model.states import ACTIVE, TRANSITIONS, State
from bide.model.units import Millis
from bide.model.work import MAX_EFFECTS, Attempt, Outcome
from bide.rules.outcomes import Transition
from bide.store import lanes
from bide.store.base import Connection, Row, RowLocked, as_json
from bide.store.pending import in_states, jobs_in_state

RECEIPTS_KEPT = 100
_RUNNING = in_states(State.RUNNING)
# Spelt so, it avoids the index on state, which PostgreSQL would scan for each run.
_IS_RUNNING = "state || '' = 'running'"
_HELD = f"id = ? AND attempts = ? AND {_IS_RUNNING}"
_ATTEMPT = """id, attempts, spent, key, payload, checkpoint, cause, parent, depth, commits, interruptions,
    expires_at, finish_by, step, item, unique_name, coalesce(ready_at, created_at), part, metadata"""


def _chosen(lane: Lane, count: int, passing_over: Collection[int] = ()) -> tuple[str, Row]:
    """The clauses that choose and lock the lane's first runs, and their values."""
    barred = f"AND NOT (id IN ({', '.join(map(str, map(int, passing_over)))}))" if passing_over else ""
    if lane.only_head:
        return f"FROM bide_runs WHERE id = ? AND state || '' = 'ready' {barred} {{skip_locked}}", (lane.head,)
    # Given an equality on the queue too, PostgreSQL may walk the primary key past held runs.
    clauses = f"""FROM bide_runs WHERE state = 'ready' AND lane = ? AND queue BETWEEN ? AND ? AND id >= ? {barred}
        ORDER BY queue, id LIMIT ? {{skip_locked}}"""
    return clauses, (lane.key, lane.named_queue, lane.named_queue, lane.head, count)


def claim(
    db: Connection, lane: Lane, count: int, owner: int, now: Millis, passing_over: Collection[int]
) -> list[Attempt]:
    """Up to `count` runs of the lane, from its head on."""
    chosen, choice = _chosen(lane, count, passing_over)
    update = (
        "UPDATE bide_runs SET state = 'running', attempts = attempts + 1, owner = ?, started_at = ?, open_name = NULL"
    )
    if db.shared:  # One statement saves a round trip there. On SQLite it would cost a temporary table.
        both = f"{update} WHERE id = ANY (ARRAY(SELECT id {chosen})) RETURNING {_ATTEMPT}"
        return [Attempt(*row) for row in sorted(db.rows(both, owner, now, *choice))]
    attempts = [Attempt(id, number + 1, *rest) for id, number, *rest in db.rows(f"SELECT {_ATTEMPT} {chosen}", *choice)]
    db.for_ids(update, (owner, now), [attempt.run for attempt in attempts])
    return attempts


def first_ready(db: Connection, lane: Lane, count: int) -> list[int]:
    chosen, choice = _chosen(lane, count)
    return db.column(f"SELECT id {chosen}", *choice)


def release(db: Connection, attempt: Attempt, owner: int) -> None:
    """Undo a claim whose handler was never called. The next claim has the same token, so this names the owner too."""
    if attempt.unique is not None and attempt.number == 1:
        # The run takes its unique name back, unless another has it, as one may in a caller's open transaction.
        with suppress(RowLocked), db.without_waiting():
            db.run(
                f"""UPDATE bide_runs SET open_name = unique_name WHERE {_HELD} AND owner = ? AND NOT EXISTS (
                    SELECT 1 FROM bide_runs AS other
                    WHERE other.job_id = bide_runs.job_id AND other.open_name = bide_runs.unique_name
                )""",
                attempt.run,
                attempt.number,
                owner,
            )
    db.run(
        f"""UPDATE bide_runs SET state = 'ready', attempts = attempts - 1, owner = NULL, {lanes.readied(db)},
            commits = 0, started_at = CASE WHEN attempts > 1 THEN started_at END
        WHERE {_HELD} AND owner = ?""",
        attempt.run,
        attempt.number,
        owner,
    )


_RECEIPT = "INSERT INTO bide_attempts (run_id, number, owner, ending, started_at, finished_at, commits, effects)"
_SUCCEED = """UPDATE bide_runs SET state = 'succeeded', spent = spent + 1, deadline = NULL, error = NULL, output = NULL,
    checkpoint = NULL, payload = NULL, metadata = NULL"""


def succeed_plainly(db: Connection, moments: Mapping[tuple[int, Millis, Millis], Sequence[int]]) -> None:
    """Complete successes that left nothing to store, as most do. They are grouped by token, start and end."""
    if db.shared:
        columns = zip(*((run, *moment) for moment, runs in moments.items() for run in runs), strict=True)
        db.run_aside(
            f"""WITH done AS (
                {_SUCCEED}, started_at = began, finished_at = ended
                FROM unnest(?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[]) AS outcome (run, token, began, ended)
                WHERE id = run AND attempts = token AND {_IS_RUNNING}
                RETURNING id, attempts, owner, state, started_at, finished_at, commits, effects
            ) {_RECEIPT} SELECT * FROM done""",
            *map(db.ids, columns),
        )
        return
    for (token, *times), runs in moments.items():
        fenced = (tuple(times), runs, f"AND attempts = ? AND {_IS_RUNNING}", (token,))
        db.for_ids(
            f"{_RECEIPT} SELECT id, attempts, owner, 'succeeded', ?, ?, commits, effects FROM bide_runs", *fenced
        )
        db.for_ids(f"{_SUCCEED}, started_at = ?, finished_at = ?", *fenced)


def save_result(db: Connection, attempt: Attempt, result: str) -> None:
    """For an attempt that is about to succeed plainly."""
    db.run_aside(f"UPDATE bide_runs SET result = ? WHERE {_HELD}", result, attempt.run, attempt.number)


def holds(db: Connection, attempt: Attempt) -> int | None:
    """How many commits the attempt has made, or None if its fencing token no longer holds."""
    commits: int | None = db.value(
        f"SELECT commits FROM bide_runs WHERE {_HELD} {{for_update}}", attempt.run, attempt.number
    )
    return commits


def complete(db: Connection, attempt: Attempt, outcome: Outcome, to: Transition, now: Millis, attention: bool) -> None:
    assert to.state in TRANSITIONS[State.RUNNING]
    held, active, succeeded = (attempt.run, attempt.number), to.state in ACTIVE, to.state is State.SUCCEEDED
    error_class = outcome.error_class and outcome.error_class.value
    db.run(
        f"""INSERT INTO bide_attempts (run_id, number, owner, ending, started_at, finished_at, commits, error_class,
            error, effects, output)
        SELECT id, attempts, owner, ?, coalesce(?, started_at), ?, commits, ?, ?, effects, coalesce(?, output)
        FROM bide_runs WHERE {_HELD}""",
        outcome.ending.value,
        outcome.started_at or None,
        outcome.finished_at or now,
        error_class,
        outcome.error,
        outcome.output,
        *held,
    )
    db.run(
        f"""UPDATE bide_runs SET state = ?, spent = ?, interruptions = ?, attention = ?, ready_at = ?, due_at = ?,
            delay = ?, deadline = ?, started_at = coalesce(?, started_at), finished_at = ?, error = ?, result = ?,
            error_kind = ?, commits = 0, effects = NULL, output = NULL
            {", checkpoint = NULL, payload = NULL, metadata = NULL" if succeeded else ""}
            {f", {lanes.readied(db)}" if to.state is State.READY else ""}
        WHERE {_HELD}""",
        to.state.value,
        to.spent,
        to.interruptions,
        int(attention),
        now,
        None if to.delay is None else now + to.delay,
        to.delay,
        attempt.expires_at if active else None,
        outcome.started_at or None,
        None if active else outcome.finished_at or now,
        outcome.error,
        outcome.result,
        outcome.error and (outcome.error_type or error_kind(outcome.error, outcome.error_class)),
        *held,
    )
    if attempt.number > RECEIPTS_KEPT:
        db.run(
            "DELETE FROM bide_attempts WHERE run_id = ? AND number <= ?", attempt.run, attempt.number - RECEIPTS_KEPT
        )


def save_checkpoint(db: Connection, attempt: Attempt, checkpoint: str) -> None:
    db.run(f"UPDATE bide_runs SET checkpoint = ? WHERE {_HELD}", checkpoint, attempt.run, attempt.number)


def checkpoint_of(db: Connection, run: int) -> str | None:
    checkpoint: str | None = db.value("SELECT checkpoint FROM bide_runs WHERE id = ?", run)
    return checkpoint


def count_commit(db: Connection, attempt: Attempt, number: int) -> None:
    db.run(f"UPDATE bide_runs SET commits = ? WHERE {_HELD}", number, attempt.run, attempt.number)


def add_effects(db: Connection, attempt: Attempt, effects: Sequence[str]) -> None:
    held = (attempt.run, attempt.number)
    kept = msgspec.json.decode(db.value(f"SELECT effects FROM bide_runs WHERE {_HELD}", *held) or "[]")
    db.run(f"UPDATE bide_runs SET effects = ? WHERE {_HELD}", as_json([*kept, *effects][-MAX_EFFECTS:]), *held)


def show_progress(db: Connection, attempt: Attempt, progress: str | None, output: str | None) -> None:
    db.run(
        f"UPDATE bide_runs SET progress = coalesce(?, progress), output = coalesce(?, output) WHERE {_HELD}",
        progress,
        output,
        attempt.run,
        attempt.number,
    )


def held_by(db: Connection, owner: int) -> list[tuple[Lane, Attempt]]:
    rows = db.rows(f"SELECT {lanes.COLUMNS}, {_ATTEMPT} FROM bide_runs WHERE {_RUNNING} AND owner = ?", owner)
    return [(lanes.from_row(row[: lanes.WIDTH]), Attempt(*row[lanes.WIDTH :])) for row in rows]


def count_running(db: Connection, job: int) -> int:
    count: int = db.value(f"SELECT count(*) FROM bide_runs WHERE {_RUNNING} AND job_id = ?", job)
    return count


def count_running_in(db: Connection, kind: Literal["pool", "breaker"], name: str) -> int:
    """It goes through the jobs that are running something, since a pool may have thousands that are not."""
    count: int = db.value(
        f"""{jobs_in_state(State.RUNNING)}
        SELECT CAST(coalesce(sum((SELECT count(*) FROM bide_runs WHERE {_RUNNING} AND job_id = job)), 0) AS BIGINT)
        FROM heads WHERE (SELECT {kind}_name FROM bide_jobs WHERE id = job) = ?""",
        name,
    )
    return count


def in_hand(db: Connection) -> list[tuple[int, int, str]]:
    """The owner, job and named queue of each run that an owner holds."""
    return db.rows(f"SELECT owner, job_id, queue FROM bide_runs WHERE {_RUNNING} AND owner IS NOT NULL")


def running_without(db: Connection, job: int, owners: Collection[int]) -> list[int]:
    query = f"SELECT id FROM bide_runs WHERE {_RUNNING} AND job_id = ? AND owner > 0 AND NOT (owner IN {{ids}})"
    return db.column(query, job, db.ids(owners))
