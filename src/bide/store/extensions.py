"""Extensions' grants, code and private storage."""

import base64
from collections.abc import Mapping

import msgspec

from bide.model.grants import Account, Grant, Kept
from bide.store import meta
from bide.store.base import Connection, as_json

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
        "DELETE FROM bide_extension_code WHERE extension = ? AND digest NOT IN (?, ?)",
        *(record.id, record.digest, record.update or ""),
    )


def delete(db: Connection, id: str) -> None:
    meta.next_revision(db)
    db.run("DELETE FROM bide_extensions WHERE id = ?", id)
    db.run("DELETE FROM bide_documents WHERE name = ?", f"kept {id}")
    for table in ("bide_extension_code", "bide_extension_data"):
        db.run(f"DELETE FROM {table} WHERE extension = ?", id)


def account(db: Connection, id: str) -> Account:
    return meta.document(db, f"extension {id}", Account)


def save_account(db: Connection, id: str, used: Account) -> None:
    meta.save_document(db, f"extension {id}", used)


def kept(db: Connection, id: str) -> Kept:
    return meta.document(db, f"kept {id}", Kept)


def keep(db: Connection, id: str, of_jobs: Kept) -> None:
    meta.save_document(db, f"kept {id}", of_jobs)


def job_ids(db: Connection, id: str) -> list[int]:
    """Those of removed jobs too."""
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
    return len(key.encode()) + len(value.encode()) + 64  # so that empty entries are not free


def store(db: Connection, id: str, values: Mapping[str, str | None]) -> None:
    for key, value in values.items():
        db.run("DELETE FROM bide_extension_data WHERE extension = ? AND key = ?", id, key)
        if value is not None:
            db.run("INSERT INTO bide_extension_data VALUES (?, ?, ?, ?)", id, key, size_of(key, value), value)
