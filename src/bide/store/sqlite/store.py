"""A store in a SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from types import TracebackType

from bide.model.clock import Clock
from bide.model.errors import Conflict, InvalidInput, StoreError
from bide.store import schema
from bide.store.base import Connection, Ownership, Stop, Store
from bide.store.meta import OwnerRecord
from bide.store.sqlite import listeners
from bide.store.sqlite.dialect import SqliteConnection, is_busy, store_error
from bide.store.sqlite.ownership import (
    FOLLOWER_PREFIX,
    OWNER_LISTENER,
    FileOwnership,
    followers_in,
    notices_in,
    notify_all,
)
from bide.store.sqlite.pool import Pool

OLDEST_SQLITE = (3, 35)
_OWNER_PATIENCE = 0.25
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "temp_store = MEMORY",
    "journal_size_limit = 16777216",
)


class SqliteStore(Store):
    def __init__(self, path: str, app: str, clock: Clock, patience: float) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(f"Bide needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}")
        self.location = os.path.realpath(path)  # two names for one file must meet at one lock
        self._folder = f"{self.location}-bide"
        self._owner_listener = os.path.join(self._folder, OWNER_LISTENER)
        self._notices = notices_in(self._folder)
        self._app, self._clock, self._patience = app, clock, patience
        self._pool = Pool(self._connect)
        self._writer: int | None = None
        self._checked = False
        self._unheard = False  # the open transaction notified no owner, so none will tell the followers

    def migrate(self) -> None:
        with self.read():
            pass  # the first connection runs the migrations

    def read(self) -> AbstractContextManager[Connection]:
        return _Transaction(self, None)

    def write(self) -> AbstractContextManager[Connection]:
        return _Transaction(self, self._patience, client=True)

    def step(self) -> AbstractContextManager[Connection]:
        return _Transaction(self, _OWNER_PATIENCE)

    @contextmanager
    def joined(self, connection: object) -> Iterator[Connection]:
        if not isinstance(connection, sqlite3.Connection):
            raise InvalidInput(f"connection must be a sqlite3.Connection, not a {type(connection).__name__}")
        db = SqliteConnection(connection, self._clock, self._notify)
        with self._explained():
            path = db.rows("PRAGMA database_list")[0][2]
            if os.path.realpath(path) != self.location:
                raise InvalidInput(
                    f"that connection is to {path or 'a memory database'}, but the store is {self.location}: "
                    "give the app store='sqlite:///...' with your database's path"
                )
            # A connection that commits each statement by itself still needs the notification inside the transaction.
            commits_itself = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
            begun_here = not connection.in_transaction
            if begun_here:
                db.run("BEGIN IMMEDIATE")
            try:
                with db.savepoint():
                    if not schema.is_current(db):  # here, since our own connection would wait for the caller's
                        schema.upgrade(db, "sqlite", self._app)
                    yield db
            except BaseException:
                if begun_here and connection.in_transaction:
                    db.run("ROLLBACK")
                raise
            if begun_here and commits_itself:
                db.run("COMMIT")

    def ownership(self) -> Ownership:
        self._make_listener_folder()
        return FileOwnership(self._folder)

    def follow(self, changed: Callable[[], None]) -> Stop:
        self._make_listener_folder()
        with self._explained():
            listener = listeners.Listener(
                os.path.join(self._folder, FOLLOWER_PREFIX + os.urandom(8).hex()), lambda _: changed()
            )
            listeners.notify(self._owner_listener, listeners.FOLLOWING)
        return listener.close

    def living(self, db: Connection, owners: Sequence[OwnerRecord]) -> list[OwnerRecord]:
        return list(owners[-1:]) if listeners.notify(self._owner_listener, b"") else []

    def check(self) -> list[str]:
        with self.read() as db:
            findings = [line for line in db.column("PRAGMA quick_check(3)") if line != "ok"]
        problems = [f"it is damaged ({line.splitlines()[-1]}): restore it from a backup" for line in findings]
        if os.stat(self.location).st_mode & 0o077 and os.stat(os.path.dirname(self.location)).st_mode & 0o011:
            problems.append(f"other users can open it: chmod 600 {self.location}")
        return problems

    def close(self) -> None:
        self._pool.close_idle()

    def _notify(self) -> None:
        if not listeners.notify(self._owner_listener, listeners.WRITTEN):
            listeners.leave_notice(self._notices)
            self._unheard = True
        if self.on_notify:
            self.on_notify()

    def _make_listener_folder(self) -> None:
        with self.read(), self._explained():
            os.makedirs(self._folder, 0o700, exist_ok=True)

    def _connect(self) -> SqliteConnection:
        os.makedirs(os.path.dirname(self.location), 0o700, exist_ok=True)
        with suppress(FileExistsError):  # SQLite would let everyone read it; its log takes the file's mode
            os.close(os.open(self.location, os.O_CREAT | os.O_EXCL, 0o600))
        raw = sqlite3.connect(self.location, timeout=0, isolation_level=None, check_same_thread=False)
        db = SqliteConnection(raw, self._clock, self._notify)
        try:
            for pragma in _PRAGMAS:
                self._patiently(db, f"PRAGMA {pragma}", self._patience)
            if not self._checked:
                self._begin(db, None)
                current = schema.is_current(db)
                db.run("COMMIT")
                if not current:
                    self._begin(db, self._patience)
                    schema.upgrade(db, "sqlite", self._app)
                    db.run("COMMIT")
                self._checked = True
        except BaseException:
            db.close()
            raise
        return db

    def _begin(self, db: SqliteConnection, patience: float | None, client: bool = False) -> None:
        if patience is not None:
            self._patiently(db, "BEGIN IMMEDIATE", patience, client)
        else:
            db.run("BEGIN")
            self._patiently(db, "PRAGMA schema_version", self._patience)  # takes the snapshot

    def _patiently(self, db: SqliteConnection, sql: str, patience: float, client: bool = False) -> None:
        """SQLite's own busy handler sleeps for milliseconds at a time, and cannot ask the owner to give way."""
        began = None
        while True:
            try:
                db.rows(sql)
                return
            except sqlite3.OperationalError as error:
                began = began or time.monotonic()
                waited = time.monotonic() - began
                if not is_busy(error) or waited > patience:
                    raise
            if client:
                listeners.notify(self._owner_listener, listeners.WAITING)
            time.sleep(min(0.05, 0.0001 + waited / 20))

    def _explain(self, error: BaseException) -> None:
        if isinstance(error, sqlite3.Error) and (explained := store_error(error, self.location)):
            raise explained from error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(error) from error
        except sqlite3.Error as error:
            self._explain(error)
            raise

    def _unusable(self, error: OSError) -> StoreError:
        return StoreError(
            f"the store {self.location} cannot be used ({error.strerror}: {error.filename}): "
            "choose a data directory that you may write to"
        )


class _Transaction:
    """A class and not a generator, since each enqueue pays for it."""

    __slots__ = ("_client", "_db", "_patience", "_store")

    def __init__(self, store: SqliteStore, patience: float | None, client: bool = False) -> None:
        self._store, self._patience, self._client = store, patience, client

    def __enter__(self) -> Connection:
        store, writes = self._store, self._patience is not None
        if writes and store._writer == threading.get_ident():
            raise Conflict(
                "this thread already has a transaction open on the store, and would wait for itself: "
                "do this after app.tables.write() has ended, or in the handler and not in on_commit"
            )
        try:
            self._db = db = store._pool.take()
            try:
                store._begin(db, self._patience, self._client)
            except BaseException:
                store._pool.give_back(db)
                raise
        except OSError as error:
            raise store._unusable(error) from error
        except sqlite3.Error as error:
            store._explain(error)
            raise
        if writes:
            db.was_exclusive = False
            store._writer = threading.get_ident()
        return db

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        store, db, unheard = self._store, self._db, False
        if self._patience is not None:
            store._writer, unheard, store._unheard = None, store._unheard, False
        try:
            if error is None:
                db.run("COMMIT")
            elif db.raw.in_transaction:
                db.run("ROLLBACK")
        except sqlite3.Error as failure:
            store._explain(error or failure)
            raise
        finally:
            store._pool.give_back(db)
        if error is not None:
            store._explain(error)
        elif unheard:
            with suppress(OSError):  # it is committed, whoever hears of it
                notify_all(followers_in(store._folder))
