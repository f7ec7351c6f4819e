"""What a look sees of a store that is missing or in an earlier format, since looking must not create or upgrade it."""

import errno
import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from bide.store.sqlite.dialect import SqliteConnection
from bide.store.sqlite.transactions import Database, Transaction


class StandIn:
    """A private copy in today's format. It is made again whenever the store's files have changed."""

    def __init__(self, store: Database, open_copy: Callable[[str], Database]) -> None:
        self._store, self._open_copy = store, open_copy
        self._copy: Database | None = None
        self._copied_at: list[tuple[int, int]] = []
        self._guard = threading.RLock()

    def database(self) -> Database:
        with self._guard, self._store.explained():
            stamps = _stamps(self._store.path)
            if self._copy is None or stamps != self._copied_at:
                self._copy, self._copied_at = self._make_copy(), stamps
            return self._copy

    def drop(self) -> None:
        """The copy's files go once no transaction has it open."""
        self._copy = None

    def _make_copy(self) -> Database:
        if not os.path.exists(self._store.path):
            _require_creatable(self._store.path)
        try:
            folder = tempfile.mkdtemp(prefix="bide-")
        except OSError:  # In a container, the store's volume may be all that can be written.
            folder = tempfile.mkdtemp(prefix="bide-", dir=_nearest_folder(self._store.path))
        copy = self._open_copy(os.path.join(folder, "copy.db"))
        weakref.finalize(copy, _remove, folder, copy.pool.close_idle, os.getpid())
        if os.path.exists(self._store.path):
            with Transaction(self._store, None) as db, closing(sqlite3.connect(copy.path)) as raw:
                assert isinstance(db, SqliteConnection)
                db.raw.backup(raw)
        copy.upgrade()
        return copy


def _require_creatable(path: str) -> None:
    """A store that could never be made must not pass for an empty one."""
    nearest = _nearest_folder(path)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        number = errno.EACCES if nearest.is_dir() else errno.ENOTDIR
        raise OSError(number, os.strerror(number), str(nearest))


def _nearest_folder(path: str) -> Path:
    return next(folder for folder in Path(path).parents if os.path.exists(folder))


def _stamps(path: str) -> list[tuple[int, int]]:
    files = [os.stat(name) for name in (path, f"{path}-wal") if os.path.exists(name)]
    return [(file.st_mtime_ns, file.st_size) for file in files]


def _remove(folder: str, close: Callable[[], None], pid: int) -> None:
    if os.getpid() == pid:  # A forked child leaves the copy to its parent.
        close()
        shutil.rmtree(folder, ignore_errors=True)
