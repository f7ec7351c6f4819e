"""Numbered migrations, for Bide's tables and for a host's own."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from bide.model.errors import StoreError
from bide.store.base import Connection

VERSION = 2
_OURS = "bide"


def is_current(db: Connection) -> bool:
    return applied(db, _OURS, VERSION) == VERSION


def upgrade(db: Connection, dialect: str, app: str) -> None:
    db.exclusive()
    if 0 < applied(db, _OURS, VERSION) < VERSION and db.has_running_owner():
        # Its next statement would fail, and it would end with its attempts cut short.
        owner = msgspec.json.decode(db.value("SELECT info FROM bide_owners ORDER BY id DESC LIMIT 1") or "{}")
        raise StoreError(
            f"an owner of an earlier release of Bide is running (process {owner.get('pid')} on {owner.get('device')}), "
            "so the store cannot be upgraded: stop every owner, or its service, and try again"
        )
    folder = Path(__file__).parent / "migrations"
    scripts = [(folder / f"{dialect}_{number}.sql").read_text("utf-8") for number in range(1, VERSION + 1)]
    if migrate(db, _OURS, scripts) == 0:
        db.run("INSERT INTO bide_store (app, uid) VALUES (?, ?)", app, os.urandom(16).hex())


def applied(db: Connection, name: str, known: int | None) -> int:
    if not db.has_table("bide_migrations"):
        return 0
    version: int = db.value("SELECT version FROM bide_migrations WHERE name = ?", name) or 0
    if known is not None and version > known:
        program = "Bide" if name == _OURS else "the app"
        raise StoreError(
            f"the store's {name!r} tables are at version {version}, newer than the {known} that this release knows: "
            f"upgrade {program}"
        )
    return version


def migrate(db: Connection, name: str, scripts: Sequence[str]) -> int:
    """Apply the scripts that have not been, and return how many had."""
    db.exclusive()
    db.script("CREATE TABLE IF NOT EXISTS bide_migrations (name TEXT PRIMARY KEY, version INTEGER NOT NULL);")
    version = applied(db, name, len(scripts))
    for number, script in enumerate(scripts[version:], version + 1):
        try:
            db.script(script)
        except Exception as error:
            error.add_note(f"in script {number} of the tables {name!r}")
            raise
    db.run(
        "INSERT INTO bide_migrations VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET version = excluded.version",
        name,
        len(scripts),
    )
    return version
