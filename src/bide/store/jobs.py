"""Job definitions and their switches."""

from functools import lru_cache

import msgspec

from bide.model.errors import BideError, MisspeltJob, NotFound
from bide.model.records import JobRecord
from bide.model.spec import JobSpec, Unreadable
from bide.model.units import Millis, did_you_mean
from bide.model.value import from_json
from bide.store import extensions, meta
from bide.store.base import Connection, Row, as_json

_SELECT = "SELECT id, name, spec, device, paused_at, review_at, quarantined_at, removal FROM bide_jobs"


@lru_cache(maxsize=16_384)
def _spec(stored: str) -> JobSpec:
    spec: JobSpec = from_json(msgspec.json.decode(stored))
    return spec


def _record(row: Row) -> JobRecord:
    id, name, stored, *switches = row
    try:
        spec = _spec(stored)
    except Exception as error:  # It runs the constructors of the app's own classes, which may raise anything.
        spec = _stand_in(name, stored, error)
    return JobRecord(id, spec, *switches)


def _stand_in(name: str, stored: str, error: Exception) -> JobSpec:
    """Enough of a definition that its runs are made, held and shown, and that it can be replaced or removed."""
    handler = Unreadable(str(error) if isinstance(error, BideError) else f"reading it raised {type(error).__name__}")
    try:
        return JobSpec(name, handler, **msgspec.structs.asdict(msgspec.json.decode(stored, type=_Basics)))
    except ValueError:
        return JobSpec(name, handler, payload="", redact=True)


class _Basics(msgspec.Struct):
    declared: bool = False
    version: int = 1
    payload: str = ""
    extension: str | None = None
    idempotent: bool = False
    redact: bool | list[str] | None = None


def find(db: Connection, name: str) -> JobRecord | None:
    row = db.row(f"{_SELECT} WHERE name = ? AND removal IS NULL", name)
    return _record(row) if row else None


def named(db: Connection, name: str) -> JobRecord:
    job = find(db, name)
    if job is None:
        raise missing(db, name)
    return job


def renamed(db: Connection) -> dict[str, JobRecord]:
    """The jobs that have been renamed in code, by their old names. It reads every job."""
    rows = db.rows(f"{_SELECT} WHERE removal IS NULL AND spec LIKE ?", '%"renamed_from"%')
    return {job.spec.renamed_from: job for job in map(_record, rows) if job.spec.renamed_from}


def named_or_renamed(db: Connection, name: str) -> JobRecord:
    """For a name that older code gives, or that a workflow stored when it started."""
    return find(db, name) or renamed(db).get(name) or named(db, name)


def missing(db: Connection, name: str) -> NotFound:
    grant = extensions.grant(db, name.partition("/")[0])
    if grant and not grant.consented:
        return NotFound(
            f"the extension {grant.id} has no grant, and so no jobs: `bide ext enable {grant.id}` gives one"
        )
    import difflib

    close = difflib.get_close_matches(name, names(db), n=1)
    message = f"there is no job named {name!r}{did_you_mean(name, close)}: `bide status` lists the jobs"
    if not close:
        return NotFound(message)
    error = MisspeltJob(message)
    error.given, error.meant = name, close[0]
    return error


def names(db: Connection) -> list[str]:
    return db.column("SELECT name FROM bide_jobs WHERE removal IS NULL")


def current(db: Connection) -> list[JobRecord]:
    return [_record(row) for row in db.rows(f"{_SELECT} WHERE removal IS NULL ORDER BY revision")]


def ids_ever_named(db: Connection, name: str) -> list[int]:
    """Removed jobs too, whose history is still there."""
    return db.column("SELECT id FROM bide_jobs WHERE name = ?", name)


def changed_since(db: Connection, revision: int) -> list[JobRecord]:
    return [_record(row) for row in db.rows(f"{_SELECT} WHERE revision > ? ORDER BY revision", revision)]


def _columns(spec: JobSpec, device: str | None) -> dict[str, str | None]:
    return {
        "spec": as_json(spec.to_json()),
        "device": device,
        "queue": spec.queue,
        "pool_name": spec.pool.name if spec.pool else None,
        "group_name": spec.group.name if spec.group else None,
        "breaker_name": spec.breaker.name if spec.breaker else None,
        "partition_name": spec.partition.name if spec.partition else None,
    }


def add(db: Connection, spec: JobSpec, device: str | None) -> int:
    row = {"name": spec.name, "revision": meta.next_revision(db), "extension": spec.extension} | _columns(spec, device)
    query = f"INSERT INTO bide_jobs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.insert(query, [tuple(row.values())])[0]


def redefine(db: Connection, job: int, spec: JobSpec, device: str | None) -> None:
    columns = _columns(spec, device)
    _change(db, job, ", ".join(f"{column} = ?" for column in columns), *columns.values())


def another_sharing(db: Connection, kind: str, name: str, other_than: str) -> JobRecord | None:
    """Some other job in the pool, group, breaker or partition of that name."""
    row = db.row(f"{_SELECT} WHERE {kind}_name = ? AND name <> ? AND removal || '' IS NULL LIMIT 1", name, other_than)
    return _record(row) if row else None


def queues(db: Connection) -> dict[int, str]:
    """Of the jobs that name one."""
    return dict(db.rows("SELECT id, queue FROM bide_jobs WHERE queue IS NOT NULL AND removal IS NULL"))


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


def touch_those_with_breaker(db: Connection, breaker: str) -> None:
    """Have every owner judge their runs again."""
    db.run("UPDATE bide_jobs SET revision = ? WHERE breaker_name = ?", meta.next_revision(db), breaker)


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
        db.changed("UPDATE bide_jobs SET overdue_run = ? WHERE id = ? AND coalesce(overdue_run, 0) < ?", run, job, run)
    )


def is_removed(db: Connection, job: int | None) -> bool:
    return db.row("SELECT 1 FROM bide_jobs WHERE id = ? AND removal IS NULL", job) is None


def by_id(db: Connection, job: int) -> JobRecord:
    return _record(db.rows(f"{_SELECT} WHERE id = ?", job)[0])
