"""Copying a store to a file while it is in use, and putting such a copy back."""

import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from bide.model.errors import InvalidInput, StoreError

_COMPANIONS = ("-wal", "-shm", "-journal")


def write(source: sqlite3.Connection, path: str) -> None:
    """Copy the snapshot that `source` reads. The file at `path` is replaced only by a copy that is whole and synced."""
    try:
        with draft_beside(path) as draft:
            with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
                source.backup(copy)
                # The copy is then one file, which a read-only disk can hold.
                copy.execute("PRAGMA journal_mode = DELETE")
                if damage := _damage(copy):
                    raise StoreError(f"the store is damaged ({damage}), so {path} was not written: restore a backup")
            os.replace(draft, path)
        sync_folder(path)
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(f"the backup cannot be written to {path} ({cause}): choose another place") from None


def check_replaceable(path: str, uid: str) -> None:
    """A backup replaces nothing but an earlier backup of the same store."""
    if not os.path.lexists(path):
        return
    with suppress(sqlite3.Error, InvalidInput), closing(_open(path)) as earlier:
        if not os.path.exists(f"{path}-wal") and earlier.execute("SELECT uid FROM bide_store").fetchone() == (uid,):
            return
    raise InvalidInput(f"{path} exists, and is not an earlier backup of this store: choose a new file")


def stage(path: str, draft: str) -> str:
    """Copy a backup to `draft`, check all of it, and return the name of its app."""
    try:
        with closing(_open(path)) as source, closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            (app,) = source.execute("SELECT app FROM bide_store").fetchone()
            source.backup(copy)
            if damage := _damage(copy):
                raise sqlite3.DatabaseError(damage)
    except (sqlite3.DatabaseError, TypeError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise
        raise InvalidInput(f"{path} is damaged, or is not a backup of a store ({error}): choose another") from None
    return str(app)


def move(path: str, to: str) -> None:
    """The log goes first, so that it is never left beside another database."""
    for suffix in (*_COMPANIONS, ""):
        with suppress(FileNotFoundError):
            os.replace(path + suffix, to + suffix)
    sync_folder(to)


@contextmanager
def draft_beside(path: str) -> Iterator[str]:
    """An empty file that only this user can read. Whatever is left of it is removed."""
    folder, name = os.path.split(path)
    descriptor, draft = tempfile.mkstemp(".partial", f".{name}.", folder)
    os.close(descriptor)
    try:
        yield draft
    finally:
        for suffix in ("", *_COMPANIONS):
            with suppress(FileNotFoundError):
                os.unlink(draft + suffix)


def sync_folder(path: str) -> None:
    if sys.platform != "win32":  # Windows cannot open a folder
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _open(path: str) -> sqlite3.Connection:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise InvalidInput(f"the backup {path} is not a file that can be read: check its path")
    # A copy of a whole folder has its latest commits in the log beside it. Any other is read without a trace.
    mode = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    return sqlite3.connect(f"{Path(path).as_uri()}?{mode}", uri=True)


def _damage(db: sqlite3.Connection) -> str | None:
    (finding,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    return None if finding == "ok" else str(finding).splitlines()[-1]
