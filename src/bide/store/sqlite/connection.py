"""A connection of Bide's own: opening it, taking the write lock, and checkpoints."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress

from bide.model.clock import Clock
from bide.model.errors import StoreError
from bide.store.sqlite.dialect import SqliteConnection, is_busy, locked_error
from bide.store.sqlite.guards import Guard, new_guard

LOG_LIMIT = 4 * 1024 * 1024
"""A log that grows past this is checkpointed. SQLite cuts it back to this size when it starts the log afresh."""
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "temp_store = MEMORY",
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {LOG_LIMIT}",
    "schema_version",  # This first read opens the log.
)


class LogLost(StoreError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"the files of the store {path} were removed or replaced while it was open, so it accepts nothing more: "
            "restart this program"
        )


class OwnConnection(SqliteConnection):
    def __init__(self, path: str, clock: Clock, notify: Callable[[], None], patience: float) -> None:
        self.path, self._patience = path, patience
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with suppress(FileExistsError):  # SQLite would let everyone read it; its log takes the file's mode
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        self._guard = guard = new_guard(path)
        self._raws: list[sqlite3.Connection] = []
        self._finalizer = weakref.finalize(self, _close, guard, self._raws)
        self._finalizer.atexit = False  # Another thread may be in a transaction then; the pool closes idle ones.
        self._checkpointer: sqlite3.Connection | None = None
        self._is_lone = False
        try:
            if not guard.in_wal_mode():  # The change needs the database to itself, so it comes before the guard's hold.
                with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as raw:
                    self._execute_patiently(raw, "PRAGMA journal_mode = WAL")
            self._patiently(guard.hold_database, patience)
            super().__init__(self._connect(), clock, notify)
            self._patiently(guard.hold_log, patience)
        except BaseException:
            self._close_files()
            raise

    def begin_reading(self) -> None:
        self.run("BEGIN")
        self._execute_patiently(self.raw, "PRAGMA schema_version")  # This read takes the snapshot.

    def begin_writing(self, patience: float, waiting: Callable[[], object] | None = None, lone: bool = False) -> None:
        """`waiting` is called each time that the store is found locked.

        A `lone` statement may be left to commit by itself, with only the guard's lock around it.
        """
        if not self._try_to_write(lone):
            self._patiently(self._try_to_write, patience, waiting)
        self.was_exclusive = False

    def end(self, commit: bool, wrote: bool) -> None:
        try:
            if commit and not self._is_lone:
                self.run("COMMIT")
            elif self.raw.in_transaction:
                self.run("ROLLBACK")
        finally:
            self._is_lone = False
            if wrote:
                self._guard.unlock()
        if wrote and commit and not self._guard.pinned:  # Nothing has kept others from deleting the log meanwhile.
            self._log_size()

    def overwrite(self, source: str) -> None:
        """Take on another database's contents in one transaction, which other connections see like any other."""

        def refuse_if_locked(status: int, remaining: int, total: int) -> None:
            if status == sqlite3.SQLITE_BUSY:  # Python would try again for ever
                raise locked_error(self.path)

        self._patiently(self._guard.lock, self._patience)
        try:
            with closing(sqlite3.connect(source)) as other:
                other.backup(self.raw, progress=refuse_if_locked)
        finally:
            self._guard.unlock()

    def close(self) -> None:
        # A cursor keeps a statement that failed, and SQLite keeps the files and locks open for as long as that lives.
        self._cursor.close()
        self._close_files()

    def _close_files(self) -> None:
        if self._finalizer.detach():  # Calling a finalizer does nothing once the interpreter is exiting.
            _close(self._guard, self._raws)

    def _connect(self) -> sqlite3.Connection:
        raw = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        self._raws.append(raw)
        for pragma in _PRAGMAS:
            self._execute_patiently(raw, f"PRAGMA {pragma}")
        return raw

    def _try_to_write(self, lone: bool = False) -> bool:
        if not self._guard.lock():
            return False
        try:
            overgrown = self._log_size() > LOG_LIMIT
            self._is_lone = lone and self._guard.excludes_writers and not overgrown
            if not self._is_lone:
                self.run("BEGIN IMMEDIATE")
            if overgrown:
                self._checkpoint()
        except BaseException as error:
            self.end(commit=False, wrote=True)
            if isinstance(error, sqlite3.Error) and is_busy(error):
                return False
            raise
        return True

    def _checkpoint(self) -> None:
        """Checkpoint through a second connection, while this one holds the write lock.

        In SQLite before 3.51.3, 3.50.7 and 3.44.6, a checkpoint loses commits if another connection starts the log
        afresh just as it begins: see "The WAL-Reset Bug" in https://sqlite.org/wal.html. Only a writer does that.
        SQLite's automatic checkpoints run after the lock is given up, and its FULL ones go on without it.
        """
        # It fails on a full disk. The log still holds everything, and the next write tries again.
        with suppress(sqlite3.Error):
            self._checkpointer = self._checkpointer or self._connect()
            self._checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self.run("ROLLBACK")  # Only a transaction that begins after the checkpoint starts the log afresh.
        self.run("BEGIN IMMEDIATE")

    def _log_size(self) -> int:
        size = self._guard.log_size()
        if size is None:
            raise LogLost(self.path)
        return size

    def _execute_patiently(self, raw: sqlite3.Connection, sql: str) -> None:
        def execute() -> bool:
            try:
                with closing(raw.cursor()) as cursor:
                    cursor.execute(sql).fetchall()
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                return False
            return True

        self._patiently(execute, self._patience)

    def _patiently(
        self, attempt: Callable[[], bool], patience: float, waiting: Callable[[], object] | None = None
    ) -> None:
        """SQLite's own busy handler sleeps for milliseconds at a time, and cannot ask the owner to give way."""
        began = time.monotonic()
        while not attempt():
            waited = time.monotonic() - began
            if waited > patience:
                raise locked_error(self.path)
            if waiting:
                waiting()
            time.sleep(min(0.05, 0.0001 + waited / 20))


def _close(guard: Guard, raws: list[sqlite3.Connection]) -> None:
    guard.release()
    for raw in raws:
        raw.close()
    guard.close()
