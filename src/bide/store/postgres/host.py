"""The host's own SQL, inside a transaction of Bide's."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import psycopg

from bide.model.errors import Conflict
from bide.model.units import Duration, Millis
from bide.store.base import HostSql, Row
from bide.store.postgres.dialect import numbered
from bide.store.postgres.server import Raw

_ENDS_TRANSACTION = re.compile(
    r"(?:\s|--[^\n]*|/\*.*?\*/)*+(?:commit|end|abort|begin|start|prepare\s+transaction|rollback(?!.*\bto\b))\b",
    re.IGNORECASE | re.DOTALL,
)


class PostgresHostSql(HostSql):
    def __init__(self, raw: Raw, deadline: Millis | None) -> None:
        self._raw: Raw | None = raw
        self._deadline, self._began = deadline, time.monotonic()

    def close(self) -> None:
        self._raw = None

    def too_slow(self) -> Conflict:
        return Conflict(f"the host's SQL took over {Duration(self._deadline or 0)}: commit smaller batches")

    def execute(self, sql: str, parameters: Any = ()) -> Any:
        statement, (values,) = _bound(sql, [parameters])
        cursor = self._cursor(sql)
        # In a pipeline the server takes only one statement at a time, so a COMMIT cannot follow a semicolon.
        with cursor.connection.pipeline() if ";" in sql else nullcontext():
            return cursor.execute(statement, values)

    def executemany(self, sql: str, rows: Iterable[Any]) -> Any:
        cursor = self._cursor(sql)
        if listed := list(rows):
            cursor.executemany(*_bound(sql, listed))
        return cursor

    def _cursor(self, sql: str) -> psycopg.RawCursor[Row]:
        if self._raw is None:
            raise Conflict("this transaction has ended")
        if _ENDS_TRANSACTION.match(sql):
            raise Conflict("the host's SQL may not end the transaction")
        if self._deadline is not None and time.monotonic() - self._began > self._deadline / 1000:
            raise self.too_slow()
        return psycopg.RawCursor(self._raw)


def _bound(sql: str, rows: list[Any]) -> tuple[bytes, list[Any]]:
    """Values are marked as on SQLite, so that an app moves between the stores unchanged."""
    if not rows[0]:
        return sql.encode(), rows
    named = isinstance(rows[0], Mapping)
    statement, names = numbered(sql, named)
    return statement.encode(), [[row[name] for name in names] for row in rows] if named else rows
