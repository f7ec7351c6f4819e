"""Partitions: whose turn it is in a lane, and what each has running, waiting and recently started.

A partition is offered a turn whenever one of its runs becomes ready or ends. Anyone may offer one, and too many do no
harm. An owner spends them all when it looks at the partition, so one that may not start is not looked at again.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from bide.model.records import Lane
from bide.model.states import ACTIVE, State
from bide.model.units import Millis
from bide.store import lanes
from bide.store.base import Connection

_OPEN = "(finished_at IS NULL OR attention = 1)"  # SQLite uses a partial index only when given its very words.
_ADD_TURN = "INSERT INTO bide_turns (lane, queue, part, due_at)"


class Turn(NamedTuple):
    part: str
    due_at: Millis


class OpenRun(NamedTuple):
    id: int
    state: State
    due_at: Millis | None


def offer_runs(db: Connection, runs: Collection[int], now: Millis) -> None:
    """Offer a turn to the partitions of those of these runs that are ready."""
    db.run(
        f"""{_ADD_TURN} SELECT lane, queue, part, CAST(? AS BIGINT) FROM bide_runs
        WHERE id IN {{ids}} AND part || '' <> '' AND state || '' = 'ready' ORDER BY id""",
        now,
        db.ids(runs),
    )


def offer(db: Connection, part: str, now: Millis) -> None:
    """Offer the partition a turn in each lane where it has a ready run, and have every owner look at those lanes."""
    query = """SELECT lane, queue FROM bide_runs WHERE state = 'ready' AND part = ? AND (lane, queue) >= (?, ?)
        ORDER BY lane, queue LIMIT 1"""
    lane, queue = 0, ""
    while row := db.row(query, part, lane, queue):
        db.run(f"{_ADD_TURN} VALUES (?, ?, ?, ?)", *row, part, now)
        db.run(
            f"""UPDATE bide_runs SET {lanes.readied(db)} WHERE id = (
                SELECT id FROM bide_runs WHERE state = 'ready' AND part = ? AND lane = ? AND queue BETWEEN ? AND ?
                ORDER BY queue, id LIMIT 1 {{skip_locked}}
            )""",
            part,
            *row,
            row[1],
        )
        lane, queue = row[0], row[1] + "\x01"


def offer_in(db: Connection, lane: Lane, part: str, due_at: Millis) -> None:
    db.run(f"{_ADD_TURN} VALUES (?, ?, ?, ?)", lane.key, lane.named_queue, part, due_at)


def next_turn(db: Connection, lane: Lane) -> Turn | None:
    query = "SELECT part, due_at FROM bide_turns WHERE lane = ? AND queue = ? ORDER BY due_at, id LIMIT 1"
    row = db.row(query, lane.key, lane.named_queue)
    return Turn._make(row) if row else None


def spend_turns(db: Connection, part: str, lane: Lane | None = None) -> None:
    if lane is None:
        db.run("DELETE FROM bide_turns WHERE part = ?", part)
    else:
        db.run("DELETE FROM bide_turns WHERE part = ? AND lane + 0 = ? AND queue = ?", part, lane.key, lane.named_queue)


def first_ready(db: Connection, lane: Lane, part: str) -> int | None:
    query = """SELECT id FROM bide_runs WHERE state = 'ready' AND part = ? AND lane = ? AND queue BETWEEN ? AND ?
        ORDER BY queue, id LIMIT 1"""
    run: int | None = db.value(query, part, lane.key, lane.named_queue, lane.named_queue)
    return run


def of_run(db: Connection, run: int) -> str | None:
    part: str | None = db.value("SELECT part FROM bide_runs WHERE id = ?", run)
    return part


def count_running(db: Connection, part: str) -> int:
    count: int = db.value(f"SELECT count(*) FROM bide_runs WHERE part = ? AND state = ? AND {_OPEN}", part, "running")
    return count


def first_open(db: Connection, part: str, awaiting_a_person: bool) -> OpenRun | None:
    """The partition's oldest run that is active or, if those count, that awaits a person."""
    states = (*ACTIVE, State.FAILED, State.UNKNOWN) if awaiting_a_person else ACTIVE
    # Given an equality on the state, PostgreSQL may walk the primary key instead.
    first = f"""SELECT * FROM (
        SELECT id, state, due_at FROM bide_runs WHERE part = ? AND state BETWEEN ? AND ? AND {_OPEN}
        ORDER BY state, id LIMIT 1
    ) AS first"""
    values = [value for state in states for value in (part, state.value, state.value)]
    rows = db.rows(" UNION ALL ".join([first] * len(states)), *values)
    return min((OpenRun(id, State(state), due_at) for id, state, due_at in rows), default=None)


def rate_full_until(db: Connection, part: str, count: int, per: Millis, now: Millis) -> Millis | None:
    """A start that counts for longer than `per` from now was noted under a wrong clock, and is passed over."""
    query = "SELECT until FROM bide_starts WHERE part = ? AND until > ? AND until <= ? ORDER BY until DESC"
    until: Millis | None = db.value(f"{query} LIMIT 1 OFFSET ?", part, now, now + per, count - 1)
    return until


def count_start(db: Connection, part: str, per: Millis, now: Millis) -> None:
    db.run("DELETE FROM bide_starts WHERE until <= ?", now)
    db.run("INSERT INTO bide_starts VALUES (?, ?)", part, now + per)


def open_runs(db: Connection, job: int, unassigned: bool) -> list[tuple[int, str | None]]:
    """The id and partition of the job's runs that may yet run, or only of those that have no partition."""
    only = "AND part IS NULL" if unassigned else ""
    return db.rows(
        f"""SELECT id, part FROM bide_runs WHERE state = 'ready' AND lane BETWEEN ? AND ? {only}
        UNION ALL SELECT id, part FROM bide_runs
            WHERE state <> 'ready' AND state IN ('waiting', 'retry_scheduled', 'running') AND job_id = ? {only}
        UNION ALL SELECT id, part FROM bide_runs WHERE attention = 1 AND job_id = ? {only}""",
        *lanes.of_job(job),
        job,
        job,
    )


def payloads(db: Connection, runs: Sequence[int]) -> list[tuple[int, str | None]]:
    """Those that a caller's open transaction has locked are left out, since an owner must not wait for them."""
    return db.rows("SELECT id, payload FROM bide_runs WHERE id IN {ids} {skip_locked}", db.ids(runs))


def assign(db: Connection, runs: Sequence[int], part: str) -> None:
    db.for_ids(f"UPDATE bide_runs SET part = ?, {lanes.readied(db)}", (part,), runs)
