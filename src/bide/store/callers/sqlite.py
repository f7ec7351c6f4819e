"""A caller's aiosqlite connection, with as much of sqlite3's interface as Bide's statements use."""

from collections.abc import Sequence
from typing import Any, Self

from bide.store.base import Row
from bide.store.callers.driven import Driven
from bide.system.relay import Wait


class Aiosqlite(Driven):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.in_transaction)

    @property
    def isolation_level(self) -> object:
        return self._connection.isolation_level

    def cursor(self) -> "_Cursor":
        return _Cursor(self._connection, self.wait)


class _Cursor:
    row_factory = None

    def __init__(self, connection: Any, wait: Wait) -> None:
        self._connection, self._wait = connection, wait
        self._rows: list[Row] = []
        self.rowcount = 0
        self.lastrowid: int | None = None

    def execute(self, sql: str, values: Sequence[object] = ()) -> Self:
        async def execute() -> None:
            async with self._connection.execute(sql, values) as cursor:
                cursor.row_factory = None  # The caller's connection may have its own.
                self._rows = await cursor.fetchall() if cursor.description else []
                self.rowcount, self.lastrowid = cursor.rowcount, cursor.lastrowid

        self._wait(execute)
        return self

    def executemany(self, sql: str, rows: Sequence[Row]) -> Self:
        async def execute() -> None:
            async with self._connection.executemany(sql, rows) as cursor:
                self._rows, self.rowcount = [], cursor.rowcount

        self._wait(execute)
        return self

    def fetchall(self) -> list[Row]:
        return self._rows

    def fetchone(self) -> Row | None:
        return self._rows.pop(0) if self._rows else None
