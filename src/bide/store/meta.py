"""The store's one row about itself, its owners, their requests and shared limits."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

import msgspec

from bide.model.device import Signal
from bide.model.records import OwnerInfo
from bide.model.settings import Override, Settings
from bide.model.units import Millis
from bide.store.base import Connection, Query, as_json

CANCEL, DRAIN = "cancel", "drain"
"""Kinds of request. The others are the verdicts on a run."""
T = TypeVar("T", bound=msgspec.Struct)


class Timeline(msgspec.Struct, frozen=True):
    """What the owners have seen of the wall clock. While it is in doubt, `trusted` stands in for it."""

    seen: Millis | None = None
    trusted: Millis | None = None
    doubt_from: Millis | None = None
    swept: Millis | None = None


class Outlook(NamedTuple):
    """What there is to do, found by index alone."""

    revision: int
    newest_run: int | None
    request: int | None
    opens_at: Millis | None
    wake_at: Millis | None
    due_at: Millis | None
    deadline: Millis | None
    lease_until: Millis | None  # This is when the first of the other owners' leases ends.
    member: int | None  # This owner's id, unless it has been given up for dead. It cannot be until the commit.


class OwnerRecord(NamedTuple):
    id: int
    started_at: Millis
    lease_until: Millis | None
    info: OwnerInfo


class _Overrides(msgspec.Struct):
    overrides: dict[Signal, Override] = {}


class Request(NamedTuple):
    id: int
    kind: str
    run: int | None
    attempts: int | None  # If it is given, the request lapses once the run has had another attempt.
    data: str


def outlook(db: Connection, owner: int | None = None) -> Outlook:
    query, values = outlook_query(owner)
    return Outlook._make(db.rows(query, *values)[0])


def outlook_query(owner: int | None) -> Query:
    query = """
        SELECT revision,
            (SELECT max(id) FROM bide_runs),
            (SELECT min(id) FROM bide_requests),
            (SELECT min(opens_at) FROM bide_triggers WHERE opens_at IS NOT NULL),
            (SELECT min(wake_at) FROM bide_triggers WHERE wake_at IS NOT NULL),
            (SELECT min(due_at) FROM bide_runs WHERE due_at IS NOT NULL),
            (SELECT min(deadline) FROM bide_runs WHERE deadline IS NOT NULL AND state <> 'running'),
            (SELECT min(lease_until) FROM bide_owners WHERE id <> ?),
            (SELECT id FROM bide_owners WHERE id = ? {for_keeps})
        FROM bide_store"""
    return query, (owner or 0, owner or 0)


def identity(db: Connection) -> tuple[str, str | None]:
    """The app's name and import path."""
    name, import_path = db.rows("SELECT app, import_path FROM bide_store")[0]
    return name, import_path


def uid(db: Connection) -> str:
    """Random, and the same in every copy of the store."""
    stored: str = db.value("SELECT uid FROM bide_store")
    return stored


def adopt_if_unused(db: Connection, app: str) -> None:
    """`bide migrate` without --app makes the store the command's own, which is seldom what was meant."""
    db.run("UPDATE bide_store SET app = ? WHERE app = 'bide' AND NOT EXISTS (SELECT 1 FROM bide_jobs)", app)


def set_import_path(db: Connection, import_path: str) -> None:
    db.run("UPDATE bide_store SET import_path = ?", import_path)


def revision(db: Connection) -> int:
    current: int = db.value("SELECT revision FROM bide_store")
    return current


def next_revision(db: Connection) -> int:
    db.exclusive()
    db.run("UPDATE bide_store SET revision = revision + 1")
    return revision(db)


def settings(db: Connection, device: str | None = None) -> Settings:
    """With the overrides of `device`, if one is named."""
    stored = msgspec.json.decode(db.value("SELECT settings FROM bide_store"), type=Settings)
    if device is None:
        return stored
    return msgspec.structs.replace(stored, overrides=document(db, _overrides_of(db, device), _Overrides).overrides)


def change_settings(db: Connection, **changes: Any) -> None:
    next_revision(db)
    db.run("UPDATE bide_store SET settings = ?", as_json(msgspec.structs.replace(settings(db), **changes)))


def set_overrides(db: Connection, device: str, overrides: dict[Signal, Override]) -> None:
    next_revision(db)
    save_document(db, _overrides_of(db, device), _Overrides(overrides))


def _overrides_of(db: Connection, device: str) -> str:
    return f"overrides {device}" if db.shared else "overrides"  # A laptop's name can change with its network.


def timeline(db: Connection) -> Timeline:
    return msgspec.json.decode(db.value("SELECT timeline FROM bide_store"), type=Timeline)


def save_timeline(db: Connection, value: Timeline) -> None:
    db.run("UPDATE bide_store SET timeline = ?", as_json(value))


def add_owner(db: Connection, info: OwnerInfo, now: Millis) -> int:
    return db.insert("INSERT INTO bide_owners (started_at, info) VALUES (?, ?)", [(now, as_json(info))])[0]


def publish_owner(db: Connection, owner: int, info: str) -> None:
    db.run("UPDATE bide_owners SET info = ? WHERE id = ?", info, owner)


def owners(db: Connection) -> list[OwnerRecord]:
    rows = db.rows("SELECT id, started_at, lease_until, info FROM bide_owners ORDER BY id")
    return [OwnerRecord._make((*row[:-1], msgspec.json.decode(row[-1], type=OwnerInfo))) for row in rows]


def lock_unleased(db: Connection, owners: Collection[int], now: Millis) -> list[int]:
    """Those of the owners that have no lease in force and are not in the middle of a step."""
    query = "SELECT id FROM bide_owners WHERE id IN {ids} AND coalesce(lease_until, 0) <= ? {skip_locked}"
    return db.column(query, db.ids(owners), now)


def set_lease(db: Connection, owner: int, until: Millis | None, length: Millis = 0) -> None:
    """A renewal that was made meanwhile stands. One that is over `length` further off is from a wrong clock."""
    latest = None if until is None else until + length
    db.run(
        "UPDATE bide_owners SET lease_until = CASE WHEN lease_until BETWEEN ? AND ? THEN lease_until ELSE ? END"
        " WHERE id = ?",
        until,
        latest,
        until,
        owner,
    )


def renew_lease(db: Connection, owner: int, until: Millis) -> bool:
    """False if the owner has given its lease up, or has been given up for dead."""
    query = "UPDATE bide_owners SET lease_until = ? WHERE id = ? AND lease_until IS NOT NULL"
    return bool(db.changed(query, until, owner))


def remove_owner(db: Connection, owner: int) -> None:
    db.run("DELETE FROM bide_owners WHERE id = ?", owner)


def add_request(db: Connection, kind: str, run: int | None = None, data: str = "") -> int:
    """The few requests that have `data` store it after their kind and a space."""
    words = f"{kind} {data}" if data else kind
    return db.insert("INSERT INTO bide_requests (kind, run_id) VALUES (?, ?)", [(words, run)])[0]


def requests(db: Connection, limit: int) -> list[Request]:
    found = []
    query = "SELECT id, kind, run_id, attempts FROM bide_requests ORDER BY id LIMIT ?"
    for id, words, run, attempts in db.rows(query, limit):
        kind, _, data = words.partition(" ")
        found.append(Request(id, kind, run, attempts, data))
    return found


def has_request(db: Connection, request: int) -> bool:
    return db.row("SELECT 1 FROM bide_requests WHERE id = ?", request) is not None


def remove_request(db: Connection, request: int) -> None:
    db.run("DELETE FROM bide_requests WHERE id = ?", request)


def document(db: Connection, name: str, kind: type[T]) -> T:
    return msgspec.json.decode(db.value("SELECT state FROM bide_documents WHERE name = ?", name) or "{}", type=kind)


def save_document(db: Connection, name: str, state: msgspec.Struct) -> None:
    db.run(
        "INSERT INTO bide_documents VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET state = excluded.state",
        name,
        as_json(state),
    )


def delete_document(db: Connection, name: str) -> bool:
    return bool(db.changed("DELETE FROM bide_documents WHERE name = ?", name))
