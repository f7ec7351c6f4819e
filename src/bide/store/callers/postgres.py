"""A caller's connection to PostgreSQL, from any driver. Its errors stay the driver's, for the caller to handle."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from bide.model.errors import InvalidInput
from bide.store.base import Row
from bide.store.callers.driven import Driven

_IDLE = 0  # This is libpq's status for a connection with no transaction open.


class Result(NamedTuple):
    rows: list[Row]
    changed: int


class PostgresCaller(Driven, ABC):
    def execute(self, sql: str, values: Sequence[object]) -> Result:
        """Execute one statement, whose values are marked $1, $2 and so on, in order."""
        return self.wait(lambda: self.execute_async(sql, values))

    async def execute_async(self, sql: str, values: Sequence[object]) -> Result:
        """An async driver has this, and a plain one `execute`."""
        raise NotImplementedError

    @property
    @abstractmethod
    def route(self) -> Hashable:
        """Connections that share it most likely lead to the same database. Asking costs no round trip."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @property
    @abstractmethod
    def autocommit(self) -> bool:
        """Whether a statement outside a transaction commits itself, and does not begin one."""


class Psycopg(PostgresCaller):
    def __init__(self, connection: Any) -> None:
        if connection.pgconn.pipeline_status:  # Answers come late there, and each is needed at once.
            raise InvalidInput("that connection is in pipeline mode: enqueue before or after its `pipeline()` block")
        self._connection = connection

    def execute(self, sql: str, values: Sequence[object]) -> Result:
        from psycopg import RawCursor, rows

        cursor = RawCursor(self._connection, row_factory=rows.tuple_row).execute(sql.encode(), values)
        return Result([] if cursor.rownumber is None else cursor.fetchall(), cursor.rowcount)

    @property
    def route(self) -> Hashable:
        raw = self._connection.pgconn  # Its `info` would decode each of these, for every enqueue.
        return raw.host, raw.port, raw.db, raw.parameter_status(b"client_encoding")

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.info.transaction_status != _IDLE)

    @property
    def autocommit(self) -> bool:
        return bool(self._connection.autocommit)


class AsyncPsycopg(Psycopg):
    execute = PostgresCaller.execute

    async def execute_async(self, sql: str, values: Sequence[object]) -> Result:
        from psycopg import AsyncRawCursor, rows

        cursor = await AsyncRawCursor(self._connection, row_factory=rows.tuple_row).execute(sql.encode(), values)
        return Result([] if cursor.rownumber is None else await cursor.fetchall(), cursor.rowcount)


class Psycopg2(Psycopg):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def route(self) -> Hashable:
        info = self._connection.info
        return info.host, info.port, info.dbname, info.parameter_status("client_encoding")

    def execute(self, sql: str, values: Sequence[object]) -> Result:
        import importlib

        plain_cursor = importlib.import_module("psycopg2.extensions").cursor
        with self._connection.cursor(cursor_factory=plain_cursor) as cursor:
            cursor.execute(_with_percent_marks(sql), tuple(values))
            return Result(cursor.fetchall() if cursor.description else [], cursor.rowcount)


class Asyncpg(PostgresCaller):
    autocommit = True

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def execute_async(self, sql: str, values: Sequence[object]) -> Result:
        if _RETURNS_ROWS.search(sql):
            records = await self._connection.fetch(sql, *values)
            return Result([tuple(record) for record in records], len(records))
        count = (await self._connection.execute(sql, *values)).rpartition(" ")[2]
        return Result([], int(count) if count.isdecimal() else 0)

    @property
    def route(self) -> Hashable:
        return int(self._connection.get_server_pid())  # asyncpg does not tell its address.

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.is_in_transaction())


class ThroughSqlAlchemy(PostgresCaller):
    """SQLAlchemy must see each statement: it begins transactions late, and drops a connection that has failed."""

    def __init__(self, connection: Any, driver: PostgresCaller) -> None:
        self._connection, self._driver = connection, driver

    def execute(self, sql: str, values: Sequence[object]) -> Result:
        marked = sql if self._connection.dialect.paramstyle == "numeric_dollar" else _with_percent_marks(sql)
        result = self._connection.exec_driver_sql(marked, tuple(values))
        return Result([tuple(row) for row in result] if result.returns_rows else [], result.rowcount)

    @property
    def route(self) -> Hashable:
        return self._driver.route

    @property
    def in_transaction(self) -> bool:
        return self._driver.in_transaction

    @property
    def autocommit(self) -> bool:
        return bool(self._connection.connection.dbapi_connection.autocommit)


class ThroughAsyncSqlAlchemy(ThroughSqlAlchemy):
    execute = PostgresCaller.execute

    def __init__(self, connection: Any, driver: PostgresCaller) -> None:
        super().__init__(connection.sync_connection, driver)
        self._run_sync = connection.run_sync

    async def execute_async(self, sql: str, values: Sequence[object]) -> Result:
        result: Result = await self._run_sync(lambda _: ThroughSqlAlchemy.execute(self, sql, values))
        return result


_RETURNS_ROWS = re.compile(r"^\s*(?:SELECT|WITH)\b|\bRETURNING\b")


@lru_cache(maxsize=128)
def _with_percent_marks(sql: str) -> str:
    return re.sub(r"\$\d+", "%s", sql.replace("%", "%%"))
