"""Bide's statements on a PostgreSQL connection."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import chain, count

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from bide.model.errors import Conflict
from bide.model.units import Millis
from bide.store.base import Arrival, Connection, HostSql, Row
from bide.store.postgres import text
from bide.store.postgres.server import Raw
from bide.store.postgres.wakeups import EVERYONE, LATER

NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
# A job queue's statistics are always stale, and every statement of ours has an index that suits it.
PLANNING = {"enable_seqscan": "off", "enable_bitmapscan": "off", "jit": "off", "plan_cache_mode": "force_generic_plan"}
_ROWS_PER_INSERT = 500
_TOKENS = re.compile(
    r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$(\w*)\$.*?\$\1\$|::|(?P<mark>\?|:[A-Za-z_]\w*)""", re.DOTALL
)


@lru_cache(maxsize=512)
def numbered(sql: str, named: bool = False) -> tuple[str, list[str]]:
    """The statement with `$1` for each `?`, or for each `:name`, and those names."""
    numbers, names = count(1), []

    def number(token: re.Match[str]) -> str:
        if token["mark"] is None or (token["mark"] != "?") != named:
            return token[0]
        names.append(token["mark"][1:])
        return f"${next(numbers)}"

    return _TOKENS.sub(number, sql), names


@lru_cache(maxsize=512)
def render(sql: str) -> bytes:
    locks = {"for_update": "FOR UPDATE", "skip_locked": "FOR UPDATE SKIP LOCKED", "for_keeps": "FOR KEY SHARE"}
    return numbered(sql.replace("IN {ids}", "= ANY (?::bigint[])").format(**locks))[0].encode()


def _in_chunks(sql: str, rows: Sequence[Row]) -> Iterator[tuple[str, Iterable[object]]]:
    """An INSERT of one row, as INSERTs of many."""
    head, _, rest = sql.partition("VALUES ")
    one, tail = rest[: rest.index(")") + 1], rest[rest.index(")") + 1 :]
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        yield f"{head}VALUES {', '.join([one] * len(some))}{tail}", chain(*some)


class PostgresConnection(Connection):
    shared = True

    def __init__(self, raw: Raw, patience: Millis) -> None:
        self.raw, self._patience = raw, patience
        self.cursor = psycopg.RawCursor(raw, row_factory=tuple_row)
        self._codec = text.codec_of(*map(raw.info.parameter_status, ("server_encoding", "client_encoding")))
        self.begun(0)

    def begun(self, now: Millis) -> None:
        self._now = now
        self._exclusive = self.was_exclusive = False
        self.notifications: set[str] = set()
        """The payloads to send to the owners with the commit."""

    def run(self, sql: str, *values: object) -> None:
        self.changed(sql, *values)

    def changed(self, sql: str, *values: object) -> int:
        return self.cursor.execute(render(sql), self.storable(values)).rowcount

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self.cursor.execute(render(sql), self.storable(values)).fetchall()

    def insert(self, sql: str, rows: Sequence[Row]) -> Sequence[int]:
        ids = [id for many, values in _in_chunks(sql, rows) for id in self.column(f"{many} RETURNING id", *values)]
        return sorted(ids)  # Ids are drawn in the order of the rows, but are not promised back in it.

    def insert_all(self, sql: str, rows: Sequence[Row]) -> None:
        for many, values in _in_chunks(sql, rows):
            self.run(many, *values)

    def ids(self, ids: Iterable[int]) -> object:
        return f"{{{','.join(map(str, ids))}}}"

    def for_ids(self, sql: str, values: Row, ids: Sequence[int], test: str = "", test_values: Row = ()) -> None:
        self.run(f"{sql} WHERE id IN {{ids}} {test}", *values, self.ids(ids), *test_values)

    def script(self, sql: str) -> None:
        self.cursor.execute(sql.encode(), prepare=False)

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return self.row(query, name) is not None

    def has_running_owner(self) -> bool:
        query = """SELECT 1 FROM bide_owners WHERE lease_until > ?
            OR info::json ->> 'presence' IN (SELECT application_name FROM pg_stat_get_activity(NULL))"""
        return self.row(query, self.now()) is not None

    def now(self) -> Millis:
        return self._now

    def exclusive(self) -> None:
        if not self._exclusive:
            # A process that freezes now would hold up every owner, so the server is told to give up on it.
            self.run(
                """SELECT set_config('idle_in_transaction_session_timeout', ?, true),
                    pg_advisory_xact_lock(hashtext('bide ' || current_schema()))""",
                str(int(self._patience)),
            )
            self._exclusive = self.was_exclusive = True

    def notify(self) -> None:
        self.notifications.add(EVERYONE)

    def notify_one(self, arrival: Arrival) -> None:
        self.notifications.add(json.dumps(arrival))

    def notify_later(self) -> None:
        self.notifications.add(LATER)

    def in_transaction(self) -> bool:
        return self.raw.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        try:
            with super().savepoint():
                yield
        except BaseException:
            self._exclusive = False  # A lock taken since the savepoint goes with it.
            raise

    def for_host(self, deadline: Millis | None, read_only: bool = False) -> AbstractContextManager[HostSql]:
        raise Conflict("the host's SQL goes through a connection of Bide's own")

    def storable(self, values: Sequence[object]) -> Sequence[object]:
        return values if self._codec is None else text.storable(values, self._codec)
