"""The transaction that `tables.write()` opens, which an enqueue can join."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from bide.model.errors import Conflict, InvalidInput
from bide.store.base import Connection, HostSql, Store


class TablesTransaction(HostSql):
    def __init__(self, store: Store, db: Connection, sql: HostSql) -> None:
        self._store, self._sql = store, sql
        self._db: Connection | None = db

    def execute(self, sql: str, parameters: Any = ()) -> Any:
        return self._sql.execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any]) -> Any:
        return self._sql.executemany(sql, rows)

    @contextmanager
    def joined(self, store: Store) -> Iterator[Connection]:
        """Bide's own access. If the block raises, what the host has written stays."""
        if store is not self._store:
            raise InvalidInput("that transaction is another app's: pass one from this app's tables.write()")
        if self._db is None or not self._db.in_transaction():
            raise Conflict("this transaction has ended")
        with self._db.for_bide(), self._db.savepoint():
            yield self._db

    def close(self) -> None:
        self._db = None
