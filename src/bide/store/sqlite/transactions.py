"""Transactions on a SQLite file, and its errors in Bide's terms."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import TracebackType

from bide.model.clock import Clock
from bide.model.errors import Conflict, StoreError
from bide.store import schema
from bide.store.base import Connection
from bide.store.sqlite.connection import LogLost, OwnConnection
from bide.store.sqlite.dialect import store_error
from bide.store.sqlite.pool import Pool

Callback = Callable[[], object]


class Database:
    """One file's connections. Its tables are made, or brought up to date, before the first write."""

    def __init__(self, path: str, app: str, clock: Clock, patience: float, notify: Callable[[], None]) -> None:
        self.path, self._app, self._patience = path, app, patience
        self.pool = Pool(partial(OwnConnection, path, clock, notify, patience))
        self._writer: int | None = None
        self._checked = self._lost = False
        self.after_commit: Callback | None = None
        """What to call if the transaction that now holds the write lock commits."""

    def is_current(self) -> bool:
        """Whether the file exists and has today's tables."""
        if not self._checked and os.path.exists(self.path):
            with Transaction(self, None) as db:
                self._checked = schema.is_current(db)
        return self._checked

    def upgrade(self) -> None:
        if self.is_current():
            return
        with self.explained():
            db = self.pool.take()
            try:
                db.begin_writing(self._patience)
                schema.upgrade(db, "sqlite", self._app)
                db.end(commit=True, wrote=True)
            except BaseException:
                db.end(commit=False, wrote=True)
                raise
            finally:
                self.pool.give_back(db)
        self._checked = True

    def begin(self, patience: float | None, waiting: Callback | None, lone: bool) -> OwnConnection:
        """With no `patience` for the write lock, the transaction only reads."""
        if patience is not None and self._writer == threading.get_ident():
            raise Conflict(
                "this thread already has a transaction open on the store, and would wait for itself: "
                "do this after app.tables.write() has ended, or in the handler and not in on_commit"
            )
        if self._lost:
            raise LogLost(self.path)
        if patience is not None and not self._checked:
            self.upgrade()
        db = None
        try:
            db = self.pool.take()
            if patience is None:
                db.begin_reading()
            else:
                db.begin_writing(patience, waiting, lone)
                self._writer = threading.get_ident()
            return db
        except BaseException as error:
            if db:
                self.pool.give_back(db)
            self._explain_own(error)
            raise

    def end(self, db: OwnConnection, wrote: bool, error: BaseException | None) -> None:
        after_commit = None
        if wrote:
            after_commit = self.after_commit
            self._writer = self.after_commit = None
        try:
            db.end(error is None, wrote)
        except (sqlite3.Error, LogLost) as failure:
            self._explain(error or failure)
            raise
        finally:
            self.pool.give_back(db)
        if error is not None:
            self._explain(error)
        elif after_commit:
            after_commit()

    def close(self) -> None:
        self.pool.close_idle()
        self._checked = self._checked and not self._lost
        self._lost = False

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._explain_own(error)
            raise

    def _explain_own(self, error: BaseException) -> None:
        """For where an OSError can only be about the store's files, and is not the caller's."""
        if isinstance(error, OSError):
            raise StoreError(
                f"the store {self.path} cannot be used ({error.strerror}: {error.filename}): "
                "choose a data directory that you may write to"
            ) from error
        self._explain(error)

    def _explain(self, error: BaseException) -> None:
        self._lost |= isinstance(error, LogLost)
        if isinstance(error, sqlite3.Error) and (explained := store_error(error, self.path)):
            raise explained from error


class Transaction:
    """A class and not a generator, since each enqueue pays for it."""

    __slots__ = ("_database", "_db", "_lone", "_patience", "_waiting")

    def __init__(
        self, database: Database, patience: float | None, waiting: Callback | None = None, lone: bool = False
    ) -> None:
        self._database, self._patience, self._waiting, self._lone = database, patience, waiting, lone

    def __enter__(self) -> Connection:
        self._db = self._database.begin(self._patience, self._waiting, self._lone)
        return self._db

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._database.end(self._db, self._patience is not None, error)
