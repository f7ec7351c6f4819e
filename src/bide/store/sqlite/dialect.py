"""Bide's statements on a SQLite connection."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from bide.model.clock import Clock
from bide.model.errors import Conflict, StoreBusy, StoreError
from bide.model.units import Duration, Millis
from bide.store.base import Connection, HostSql, Row, as_json
from bide.store.sqlite import listeners
from bide.store.sqlite.ownership import OWNER_LISTENER

_REMEDIES = {
    sqlite3.SQLITE_FULL: "cannot be written, as its disk is full: free some space",
    sqlite3.SQLITE_READONLY: "is read-only: make it and its folder writable, or choose another data directory",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check that it is a file, and that you may write to it and its folder",
    sqlite3.SQLITE_PERM: "cannot be opened: check its permissions",
    sqlite3.SQLITE_IOERR: "cannot be read or written: check that its disk is healthy and not full",
    sqlite3.SQLITE_CORRUPT: "is damaged: restore it from a backup with `bide restore FILE`, or"
    " salvage it with the sqlite3 shell's .recover",
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a SQLite database: restore it from a backup with "
    "`bide restore FILE`, or move it aside",
}
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_DROP_TABLE)
_FEW = 8


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def locked_error(path: str) -> StoreBusy:
    return StoreBusy(
        f"the store {path} is locked by another transaction: if it is your own, pass its connection with "
        "options(connection=...) or commit it first; otherwise try again"
    )


def store_error(error: sqlite3.Error, path: str) -> StoreError | None:
    """The error in Bide's terms if the store is at fault, and not the statement."""
    if is_busy(error):
        return locked_error(path)
    remedy = _REMEDIES.get(_code(error))
    return StoreError(f"the store {path} {remedy} ({error})") if remedy else None


@lru_cache(maxsize=512)
def _render(sql: str) -> str:
    return sql.format(ids="(SELECT value FROM json_each(?))", for_update="", skip_locked="", for_keeps="")


class SqliteConnection(Connection):
    def __init__(self, raw: sqlite3.Connection, clock: Clock, notify: Callable[[], None]) -> None:
        self.raw = raw
        self._cursor = raw.cursor()
        self._cursor.row_factory = None  # A caller's connection may have its own.
        self._clock = clock
        self._notify = notify

    def run(self, sql: str, *values: object) -> None:
        self._cursor.execute(_render(sql), values)

    def changed(self, sql: str, *values: object) -> int:
        return self._cursor.execute(_render(sql), values).rowcount

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self._cursor.execute(_render(sql), values).fetchall()

    def insert(self, sql: str, rows: Sequence[Row]) -> Sequence[int]:
        if len(rows) > 1:
            self._cursor.executemany(sql, rows[:-1])
        last = self._cursor.execute(sql, rows[-1]).lastrowid or 0
        return range(last - len(rows) + 1, last + 1)  # There is one writer, so they are consecutive.

    def insert_all(self, sql: str, rows: Sequence[Row]) -> None:
        self._cursor.executemany(sql, rows)

    def ids(self, ids: Iterable[int]) -> object:
        return as_json(list(ids))

    def for_ids(self, sql: str, values: Row, ids: Sequence[int], test: str = "", test_values: Row = ()) -> None:
        # A backlog's ids have no gaps, and a range is the cheapest way to name them.
        if len(ids) > 1 and (last := max(ids)) - (first := min(ids)) == len(set(ids)) - 1:
            self.run(f"{sql} WHERE id BETWEEN ? AND ? {test}", *values, first, last, *test_values)
        elif len(ids) > _FEW:  # A set makes SQLite build temporary tables, which costs as much as several statements.
            self.run(f"{sql} WHERE id IN {{ids}} {test}", *values, self.ids(ids), *test_values)
        else:
            self._cursor.executemany(f"{sql} WHERE id = ? {test}", [(*values, id, *test_values) for id in ids])

    def script(self, sql: str) -> None:
        statement = ""  # The driver's executescript would commit first.
        for piece in sql.split(";"):
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                self._cursor.execute(statement)
                statement = ""
        self._cursor.execute(statement)

    def has_table(self, name: str) -> bool:
        return self.row("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", name) is not None

    def has_running_owner(self) -> bool:
        path = os.path.realpath(self.rows("PRAGMA database_list")[0][2])
        return listeners.notify(os.path.join(f"{path}-bide", OWNER_LISTENER), b"")

    def now(self) -> Millis:
        return self._clock.wall()

    def exclusive(self) -> None:
        self.was_exclusive = True  # SQLite's write lock is exclusive already.

    def notify(self) -> None:
        self._notify()  # It is sent under the write lock, so the owner's step waits for this transaction to end.

    def in_transaction(self) -> bool:
        return self.raw.in_transaction

    @contextmanager
    def for_host(self, deadline: Millis | None, read_only: bool = False) -> Iterator[HostSql]:
        host = _HostSql(self.raw)
        if read_only:
            self.run("PRAGMA query_only = ON")
        self.raw.set_authorizer(_authorize)
        if deadline is not None:
            end = time.monotonic() + deadline / 1000
            self.raw.set_progress_handler(lambda: time.monotonic() > end, 10_000)
        try:
            yield host
        except sqlite3.DatabaseError as error:
            if _code(error) == sqlite3.SQLITE_AUTH:
                raise Conflict("the host's SQL may not end the transaction or write Bide's own tables") from error
            if read_only and _code(error) == sqlite3.SQLITE_READONLY:
                raise Conflict("tables.read() cannot write: use tables.write()") from error
            if _code(error) == sqlite3.SQLITE_INTERRUPT:
                raise Conflict(f"the host's SQL took over {Duration(deadline or 0)}: commit smaller batches") from error
            raise
        finally:
            host.close()
            self.raw.set_progress_handler(None, 0)
            self.raw.set_authorizer(None)
            if read_only:
                self.run("PRAGMA query_only = OFF")
        if not self.raw.in_transaction:
            raise Conflict("the host's SQL rolled the transaction back")

    @contextmanager
    def for_bide(self) -> Iterator[None]:
        self.raw.set_authorizer(None)
        try:
            yield
        finally:
            self.raw.set_authorizer(_authorize)


def _authorize(action: int, table: str | None, *_: str | None) -> int:
    ours = action in _WRITES and (table or "").startswith("bide_")
    return sqlite3.SQLITE_DENY if ours or action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK


class _HostSql(HostSql):
    def __init__(self, raw: sqlite3.Connection) -> None:
        self._raw: sqlite3.Connection | None = raw
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def execute(self, sql: str, parameters: Any = ()) -> sqlite3.Cursor:
        return self._cursor().execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any]) -> sqlite3.Cursor:
        return self._cursor().executemany(sql, rows)

    def _cursor(self) -> sqlite3.Cursor:
        # After an error that rolls back, a further statement would commit by itself.
        if self._raw is None or not self._raw.in_transaction:
            raise Conflict("this transaction has ended")
        cursor = self._raw.cursor()
        self._cursors.add(cursor)
        return cursor

    def close(self) -> None:
        for cursor in list(self._cursors):  # A half-read cursor would pin the connection to this snapshot.
            cursor.close()
        self._raw = None
