"""Job definitions and their switches."""

from functools import lru_cache

import msgspec

from bide.model.errors import NotFound
from bide.model.records import JobRecord
from bide.model.spec import JobSpec
from bide.model.units import Millis, did_you_mean
from bide.model.value import from_json
from bide.store import extensions, meta
from bide.store.base import Connection, Row, as_json

_SELECT = "SELECT id, spec, device, paused_at, review_at, quarantined_at, removal FROM bide_jobs"


@lru_cache(maxsize=1024)
def _spec(stored: str) -> JobSpec:
    spec: JobSpec = from_json(msgspec.json.decode(stored))
    return spec


def _record(row: Row) -> JobRecord:
    return JobRecord(row[0], _spec(row[1]), *row[2:])


def find(db: Connection, name: str) -> JobRecord | None:
    row = db.row(f"{_SELECT} WHERE name = ? AND removal IS NULL", name)
    return _record(row) if row else None


def named(db: Connection, name: str) -> JobRecord:
    job = find(db, name)
    if job is None:
        raise missing(db, name)
    return job


def missing(db: Connection, name: str) -> NotFound:
    grant = extensions.grant(db, name.partition("/")[0])
    if grant and not grant.consented:
        return NotFound(
            f"the extension {grant.id} has no grant, and so no jobs: `bide ext enable {grant.id}` gives one"
        )
    return NotFound(f"there is no job named {name!r}{did_you_mean(name, names(db))}: `bide status` lists the jobs")


def names(db: Connection) -> list[str]:
    return db.column("SELECT name FROM bide_jobs WHERE removal IS NULL")


def current(db: Connection) -> list[JobRecord]:
    return [_record(row) for row in db.rows(f"{_SELECT} WHERE removal IS NULL ORDER BY revision")]


def ids_ever_named(db: Connection, name: str) -> list[int]:
    """Removed jobs too, whose history is still there."""
    return db.column("SELECT id FROM bide_jobs WHERE name = ?", name)


def changed_since(db: Connection, revision: int) -> list[JobRecord]:
    return [_record(row) for row in db.rows(f"{_SELECT} WHERE revision > ? ORDER BY revision", revision)]


def add(db: Connection, spec: JobSpec, device: str | None) -> int:
    row = (spec.name, as_json(spec.to_json()), meta.next_revision(db), device, spec.extension)
    return db.insert("INSERT INTO bide_jobs (name, spec, revision, device, extension) VALUES (?, ?, ?, ?, ?)", [row])[0]


def redefine(db: Connection, job: int, spec: JobSpec, device: str | None) -> None:
    _change(db, job, "spec = ?, device = ?", as_json(spec.to_json()), device)


def rename(db: Connection, job: int, spec: JobSpec) -> None:
    """Its runs, triggers and history go by its id, and so stay with it."""
    _change(db, job, "name = ?, spec = ?", spec.name, as_json(spec.to_json()))


def pause(db: Connection, job: int, now: Millis) -> None:
    _change(db, job, "paused_at = coalesce(paused_at, ?)", now)


def set_review(db: Connection, job: int, since: Millis | None) -> None:
    _change(db, job, "review_at = ?", since)


def quarantine(db: Connection, job: int, now: Millis) -> None:
    _change(db, job, "quarantined_at = coalesce(quarantined_at, ?)", now)


def resume(db: Connection, job: int) -> None:
    _change(db, job, "paused_at = NULL, quarantined_at = NULL")


def remove(db: Connection, job: int, running: str) -> None:
    _change(db, job, "removal = ?, state = NULL", running)
    db.run("DELETE FROM bide_triggers WHERE job_id = ?", job)


def _change(db: Connection, job: int, assignments: str, *values: object) -> None:
    db.run(f"UPDATE bide_jobs SET {assignments}, revision = ? WHERE id = ?", *values, meta.next_revision(db), job)


def state(db: Connection, job: int) -> str | None:
    stored: str | None = db.value("SELECT state FROM bide_jobs WHERE id = ?", job)
    return stored


def save_state(db: Connection, job: int, value: str) -> None:
    db.run("UPDATE bide_jobs SET state = ? WHERE id = ?", value, job)


def mark_overdue(db: Connection, job: int, run: int) -> bool:
    """True the first time for each run."""
    return bool(
        db.run("UPDATE bide_jobs SET overdue_run = ? WHERE id = ? AND coalesce(overdue_run, 0) < ?", run, job, run)
    )


def is_removed(db: Connection, job: int | None) -> bool:
    return db.row("SELECT 1 FROM bide_jobs WHERE id = ? AND removal IS NULL", job) is None


def by_id(db: Connection, job: int) -> JobRecord:
    return _record(db.rows(f"{_SELECT} WHERE id = ?", job)[0])
