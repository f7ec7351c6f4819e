"""Where each trigger stands."""

from collections.abc import Collection
from functools import lru_cache

import msgspec

from bide.model.records import Timer
from bide.model.spec import Unreadable
from bide.model.triggers import Event, Trigger
from bide.model.units import Millis
from bide.model.value import from_json
from bide.store.base import Connection, as_json

_SELECT = """SELECT id, job_id, rule, scopes, anchored_at, due_at, opens_at, wake_at, last_run, signs, first_sign_at
    FROM bide_triggers"""
_scopes = msgspec.json.Decoder(tuple[str, ...] | None).decode


@lru_cache(maxsize=16_384)
def _compiled(rule: str) -> Trigger:
    trigger: Trigger = from_json(msgspec.json.decode(rule))
    return trigger


def _trigger(rule: str) -> Trigger:
    try:
        return _compiled(rule)
    except Exception as error:  # It runs the constructors of the app's own classes, which may raise anything.
        return Unreadable(type(error).__name__)


def _select(db: Connection, clause: str, *values: object) -> list[Timer]:
    rows = db.rows(f"{_SELECT} {clause}", *values)
    return [Timer(id, job, _trigger(rule), _scopes(scopes), *rest) for id, job, rule, scopes, *rest in rows]


def of_job(db: Connection, job: int) -> list[Timer]:
    return _select(db, "WHERE job_id = ? ORDER BY id", job)


def for_event(db: Connection, name: str) -> list[Timer]:
    return _select(db, "WHERE event = ? ORDER BY id {for_update}", name)


def awaiting_quiet(db: Connection) -> list[Timer]:
    return _select(db, "WHERE event IS NOT NULL AND signs > 0 {for_update}")


def every(db: Connection) -> list[Timer]:
    return _select(db, "WHERE due_at IS NOT NULL")


def of_jobs(db: Connection, jobs: Collection[int]) -> list[Timer]:
    return _select(db, "WHERE job_id IN {ids} AND due_at + 0 > 0", db.ids(jobs))


def soonest_jobs(db: Connection, limit: int) -> list[int]:
    """The jobs whose schedules fall due first."""
    query = """SELECT job_id FROM bide_triggers WHERE due_at IS NOT NULL AND event IS NULL
        GROUP BY job_id ORDER BY min(due_at) LIMIT ?"""
    return db.column(query, limit)


def open_at(db: Connection, now: Millis, limit: int) -> list[Timer]:
    return _select(db, "WHERE opens_at <= ? ORDER BY opens_at LIMIT ? {for_update}", now, limit)


def last_opening_by(db: Connection, instant: Millis) -> Millis | None:
    opens_at: Millis | None = db.value("SELECT max(opens_at) FROM bide_triggers WHERE opens_at <= ?", instant)
    return opens_at


def first_wakeup(db: Connection, jobs: Collection[int], among: bool) -> Millis | None:
    """The first time at which a trigger or a delayed run wants the owner, among these jobs or outside them."""
    test, ids = f"{'' if among else 'NOT '}(job_id + 0 IN {{ids}})", db.ids(jobs)
    times = db.rows(
        f"""SELECT (SELECT wake_at FROM bide_triggers WHERE wake_at IS NOT NULL AND {test} ORDER BY wake_at LIMIT 1),
                   (SELECT due_at FROM bide_runs WHERE due_at IS NOT NULL AND {test} ORDER BY due_at LIMIT 1)""",
        ids,
        ids,
    )[0]
    return min((time for time in times if time is not None), default=None)


def add(db: Connection, job: int, trigger: Trigger, now: Millis) -> Timer:
    row = (job, as_json(trigger.to_json()), trigger.name if isinstance(trigger, Event) else None, now)
    (id,) = db.insert("INSERT INTO bide_triggers (job_id, rule, event, anchored_at) VALUES (?, ?, ?, ?)", [row])
    return Timer(id, job, trigger, (), now)


def save(db: Connection, timer: Timer) -> None:
    db.run(
        """UPDATE bide_triggers SET anchored_at = ?, due_at = ?, opens_at = ?, wake_at = ?, last_run = ?,
            signs = ?, first_sign_at = ?, scopes = ? WHERE id = ?""",
        timer.anchored_at,
        timer.due_at,
        timer.opens_at,
        timer.wake_at,
        timer.last_run,
        timer.signs,
        timer.first_sign_at,
        as_json(timer.scopes),
        timer.id,
    )


def remove(db: Connection, timer: Timer) -> None:
    db.run("DELETE FROM bide_triggers WHERE id = ?", timer.id)
