"""Extensions' grants, code and private storage."""

import base64
from collections.abc import Mapping

import msgspec

from bide.model.grants import Account, Choices, Grant, Kept, Traffic
from bide.model.units import Millis
from bide.store import meta
from bide.store.base import Connection, as_json

RESCAN = ""
"""In a backlog, this stands for events that had no scope or did not fit."""
_decode = msgspec.json.Decoder(Grant).decode


def grants(db: Connection) -> dict[str, Grant]:
    return {id: _decode(record) for id, record in db.rows("SELECT id, record FROM bide_extensions ORDER BY id")}


def grant(db: Connection, id: str) -> Grant | None:
    record = db.value("SELECT record FROM bide_extensions WHERE id = ?", id)
    return None if record is None else _decode(record)


def save(db: Connection, record: Grant) -> None:
    meta.next_revision(db)
    query = "INSERT INTO bide_extensions VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record"
    db.run(query, record.id, as_json(record))
    db.run(
        "DELETE FROM bide_extension_code WHERE extension = ? AND digest NOT IN (?, ?, ?)",
        record.id,
        record.digest,
        record.update or "",
        record.previous or "",
    )


def delete(db: Connection, id: str) -> None:
    meta.next_revision(db)
    db.run("DELETE FROM bide_extensions WHERE id = ?", id)
    for document in ("kept", "choices", "traffic", "rescans"):
        db.run("DELETE FROM bide_documents WHERE name = ?", f"{document} {id}")
    for table in ("bide_extension_code", "bide_extension_data", "bide_extension_results"):
        db.run(f"DELETE FROM {table} WHERE extension = ?", id)


def account(db: Connection, id: str) -> Account:
    return meta.document(db, f"extension {id}", Account)


def save_account(db: Connection, id: str, used: Account) -> None:
    meta.save_document(db, f"extension {id}", used)


def kept(db: Connection, id: str) -> Kept:
    return meta.document(db, f"kept {id}", Kept)


def keep(db: Connection, id: str, of_jobs: Kept) -> None:
    meta.save_document(db, f"kept {id}", of_jobs)


def choices(db: Connection, id: str) -> Choices:
    return meta.document(db, f"choices {id}", Choices)


def save_choices(db: Connection, id: str, chosen: Choices) -> None:
    meta.save_document(db, f"choices {id}", chosen)


def traffic(db: Connection, id: str) -> Traffic:
    return meta.document(db, f"traffic {id}", Traffic)


def save_traffic(db: Connection, id: str, known: Traffic) -> None:
    meta.save_document(db, f"traffic {id}", known)


def has_quarantined_job(db: Connection, id: str) -> bool:
    query = "SELECT 1 FROM bide_jobs WHERE extension = ? AND removal IS NULL AND quarantined_at IS NOT NULL"
    return db.row(query, id) is not None


def job_ids(db: Connection, id: str) -> list[int]:
    """Removed jobs are included."""
    return db.column("SELECT id FROM bide_jobs WHERE extension = ?", id)


def save_code(db: Connection, id: str, digest: str, archive: bytes) -> None:
    encoded = base64.b64encode(archive).decode()
    db.run("INSERT INTO bide_extension_code VALUES (?, ?, ?) ON CONFLICT DO NOTHING", id, digest, encoded)


def code(db: Connection, id: str, digest: str) -> bytes:
    query = "SELECT archive FROM bide_extension_code WHERE extension = ? AND digest = ?"
    return base64.b64decode(db.value(query, id, digest) or "")


def stored(db: Connection, id: str, key: str) -> str | None:
    value: str | None = db.value("SELECT value FROM bide_extension_data WHERE extension = ? AND key = ?", id, key)
    return value


def sizes(db: Connection, id: str) -> dict[str, int]:
    return dict(db.rows("SELECT key, size FROM bide_extension_data WHERE extension = ?", id))


def size_of(key: str, value: str) -> int:
    return len(key.encode()) + len(value.encode()) + 64  # Empty entries must not be free.


def store(db: Connection, id: str, values: Mapping[str, str | None]) -> None:
    for key, value in values.items():
        db.run("DELETE FROM bide_extension_data WHERE extension = ? AND key = ?", id, key)
        if value is not None:
            db.run("INSERT INTO bide_extension_data VALUES (?, ?, ?, ?)", id, key, size_of(key, value), value)


def jobs_that_hear(db: Connection, event: str) -> list[int]:
    query = """SELECT job_id FROM bide_triggers
        WHERE event = ? AND (SELECT extension FROM bide_jobs WHERE bide_jobs.id = job_id) IS NOT NULL"""
    return db.column(query, event)


def add_to_backlog(db: Connection, job: int, scope: str, most: int) -> None:
    """Put a scope last among those that await the job. One that is there already moves, so it is delivered anew."""
    last = db.value("SELECT max(position) FROM bide_extension_events WHERE job_id = ?", job) or 0
    is_new = db.row("SELECT 1 FROM bide_extension_events WHERE job_id = ? AND scope = ?", job, scope) is None
    # Positions start again at 1 with an empty backlog, so the last one bounds the count.
    if is_new and last >= most and db.value("SELECT count(*) FROM bide_extension_events WHERE job_id = ?", job) >= most:
        scope = RESCAN
    db.run(
        """INSERT INTO bide_extension_events VALUES (?, ?, ?)
        ON CONFLICT (job_id, scope) DO UPDATE SET position = excluded.position""",
        job,
        scope,
        last + 1,
    )


def backlog(db: Connection, job: int, limit: int) -> dict[int, str]:
    """The first scopes that await the job, by their positions."""
    query = "SELECT position, scope FROM bide_extension_events WHERE job_id = ? ORDER BY position LIMIT ?"
    return dict(db.rows(query, job, limit))


def clear_backlog(db: Connection, job: int, up_to: int = 2**62) -> None:
    db.run("DELETE FROM bide_extension_events WHERE job_id = ? AND position <= ?", job, up_to)


def hold_result(db: Connection, id: str, run: int, result: str, until: Millis) -> None:
    """The run itself keeps only a mark, by which a result that is gone can be told from one that was None."""
    db.run("DELETE FROM bide_extension_results WHERE run_id = ?", run)
    db.run("INSERT INTO bide_extension_results VALUES (?, ?, ?, ?)", run, id, result, until)
    db.run("UPDATE bide_runs SET result = 'true' WHERE id = ?", run)


def take_result(db: Connection, run: int) -> str | None:
    result: str | None = db.value("SELECT result FROM bide_extension_results WHERE run_id = ? {for_update}", run)
    db.run("DELETE FROM bide_extension_results WHERE run_id = ?", run)
    return result


def drop_old_results(db: Connection, now: Millis) -> Millis | None:
    """Returns when the next one is to be dropped."""
    db.run("DELETE FROM bide_extension_results WHERE until <= ?", now)
    until: Millis | None = db.value("SELECT min(until) FROM bide_extension_results")
    return until
