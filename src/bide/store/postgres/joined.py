"""Bide's statements within a caller's transaction."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from bide.model.clock import Clock
from bide.model.errors import InvalidInput
from bide.model.units import Millis
from bide.store import meta
from bide.store.base import Access, Arrival, Connection, Row
from bide.store.callers.postgres import PostgresCaller
from bide.store.postgres import text
from bide.store.postgres.dialect import NOW, PostgresConnection, render

_GREETING = f"""SELECT {NOW}, current_database()::text, pg_postmaster_start_time()::text,
    to_regclass('bide_store') = to_regclass($1), current_setting('search_path'),
    current_setting('server_encoding'), current_setting('client_encoding')"""


class JoinedConnection(PostgresConnection):
    def __init__(self, caller: PostgresCaller, now: Millis, patience: Millis, codec: str | None, channel: str) -> None:
        self._caller, self._patience, self._codec = caller, patience, codec
        self._channel = channel
        self._expected: Arrival | None = None
        self._sent: set[str] = set()
        self.begun(now)

    def changed(self, sql: str, *values: object) -> int:
        return self._caller.execute(render(sql).decode(), self.storable(values)).changed

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self._caller.execute(render(sql).decode(), self.storable(values)).rows

    def expect_arrival(self, queue: str, handler: str) -> None:
        self._expected = Arrival(0, queue, handler)

    def insert(self, sql: str, rows: Sequence[Row]) -> Sequence[int]:
        if self._expected is None or not sql.startswith("INSERT INTO bide_runs "):
            return super().insert(sql, rows)
        # The statement that stores the run also sends its notification, which saves a round trip.
        after_id, self._expected = json.dumps(self._expected).removeprefix("[0"), None
        query = f"{sql} RETURNING id, pg_notify(?, '[' || id::text || ?::text)::text"
        ids = self.column(query, *rows[0], self._channel, after_id)
        self._sent.update(f"[{id}{after_id}" for id in ids)
        return ids

    def ids(self, ids: Iterable[int]) -> object:
        return list(ids)

    def script(self, sql: str) -> None:
        self._caller.execute(sql, ())

    def in_transaction(self) -> bool:
        return self._caller.in_transaction

    def send_notifications(self) -> None:
        """The server holds them back until the caller commits."""
        for payload in self.notifications - self._sent:
            self.rows("SELECT pg_notify(?, ?)::text", self._channel, payload)


class Joiner:
    """It lets callers' connections into one store, and refuses those to any other database."""

    def __init__(self, db: Connection, location: str, channel: str, patience: Millis, clock: Clock | None) -> None:
        """`db` is a connection of the store's own."""
        self._location, self._channel, self._patience, self._clock = location, channel, patience, clock
        self._uid = meta.uid(db)
        query = """SELECT relnamespace::regnamespace::text, current_database()::text
            FROM pg_class WHERE oid = 'bide_store'::regclass"""
        self._schema, self._database = db.rows(query)[0]
        self._known_server: str | None = None  # A server is known by the instant at which it started.

    @contextmanager
    def joined(self, caller: PostgresCaller, access: Access) -> Iterator[Connection]:
        with ExitStack() as stack:
            if caller.autocommit and not caller.in_transaction:
                stack.enter_context(_transaction(caller))
            greeting = caller.execute(_GREETING, [f"{self._schema}.bide_store"]).rows[0]
            now, database, server, finds_tables, callers_path, *encodings = greeting
            now = now if self._clock is None else self._clock.wall()
            db = JoinedConnection(caller, now, self._patience, text.codec_of(*encodings), self._channel)
            if access == "write" or not finds_tables:
                stack.enter_context(db.savepoint())
            if not finds_tables:
                db.rows("SELECT set_config('search_path', ?, true)", self._schema)
            if database != self._database or not (finds_tables or db.has_table("bide_store")):
                raise self._stranger()
            if server != self._known_server and meta.uid(db) != self._uid:
                raise self._stranger()
            self._known_server = server
            yield db
            db.send_notifications()
            if not finds_tables:
                db.rows("SELECT set_config('search_path', ?, true)", callers_path)

    def _stranger(self) -> InvalidInput:
        return InvalidInput(f"that connection is to another database than the store {self._location}")


@contextmanager
def _transaction(caller: PostgresCaller) -> Iterator[None]:
    try:
        caller.execute("BEGIN", ())
        yield
        caller.execute("COMMIT", ())
    except BaseException:
        with suppress(Exception):  # The first error is the one to report.
            caller.execute("ROLLBACK", ())
        raise
