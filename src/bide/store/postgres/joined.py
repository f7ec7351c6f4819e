"""Bide's statements within a caller's transaction."""

import json
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache

from bide.model.clock import Clock
from bide.model.errors import InvalidInput
from bide.model.units import Millis
from bide.store import meta
from bide.store.base import Access, Arrival, Connection, Query, Row
from bide.store.callers.postgres import PostgresCaller
from bide.store.drafts import SERVERS_TIME, Draft
from bide.store.postgres import text
from bide.store.postgres.dialect import NOW, PostgresConnection, render

_SERVER = "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint"  # A server is known by when it started.
_MOST_ROUTES = 1000
_GREETING = f"""SELECT {NOW}, current_database()::text, {_SERVER},
    to_regclass('bide_store') = to_regclass($1), current_setting('search_path'),
    current_setting('server_encoding'), current_setting('client_encoding')"""


class JoinedConnection(PostgresConnection):
    def __init__(self, caller: PostgresCaller, now: Millis, patience: Millis, codec: str | None, channel: str) -> None:
        self._caller, self._patience, self._codec = caller, patience, codec
        self._channel = channel
        self.begun(now)

    def changed(self, sql: str, *values: object) -> int:
        return self._caller.execute(render(sql).decode(), self.storable(values)).changed

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self._caller.execute(render(sql).decode(), self.storable(values)).rows

    def ids(self, ids: Iterable[int]) -> object:
        return list(ids)

    def script(self, sql: str) -> None:
        self._caller.execute(sql, ())

    def in_transaction(self) -> bool:
        return self._caller.in_transaction

    def send_notifications(self) -> None:
        """The server holds them back until the caller commits."""
        for payload in self.notifications:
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
        self._known_server: int | None = None
        self._routes: set[Hashable] = set()  # These have led here, with no need to convert text.

    @contextmanager
    def joined(self, caller: PostgresCaller, access: Access) -> Iterator[Connection]:
        with ExitStack() as stack:
            if caller.autocommit and not caller.in_transaction:
                stack.enter_context(_transaction(caller))
            greeting = caller.execute(_GREETING, [f"{self._schema}.bide_store"]).rows[0]
            now, database, server, finds_tables, callers_path, *encodings = greeting
            now = now if self._clock is None else self._clock.wall()
            codec = text.codec_of(*encodings)
            db = JoinedConnection(caller, now, self._patience, codec, self._channel)
            if access == "write" or not finds_tables:
                stack.enter_context(db.savepoint())
            if not finds_tables:
                db.rows("SELECT set_config('search_path', ?, true)", self._schema)
            if database != self._database or not (finds_tables or db.has_table("bide_store")):
                raise self._stranger()
            if server != self._known_server and meta.uid(db) != self._uid:
                raise self._stranger()
            self._known_server = server
            if len(self._routes) > _MOST_ROUTES:
                self._routes.clear()
            if codec is None and self._clock is None:
                self._routes.add(caller.route)
            yield db
            db.send_notifications()
            if not finds_tables:
                db.rows("SELECT set_config('search_path', ?, true)", callers_path)

    def shortcut(self, caller: PostgresCaller, draft: Draft, arrival: Arrival) -> Query | None:
        if caller.route not in self._routes:
            return None
        marks = tuple(NOW if value is SERVERS_TIME else "NULL" if value is None else "?" for value in draft.row)
        values = [value for value, mark in zip(draft.row, marks, strict=True) if mark == "?"]
        values += (self._schema, draft.job, draft.name, draft.room_below, self._database, self._known_server)
        values.append(json.dumps(arrival).removeprefix("[0"))
        return _guarded(draft.insert, marks, self._schema, self._channel), tuple(values)

    def _stranger(self) -> InvalidInput:
        return InvalidInput(f"that connection is to another database than the store {self._location}")


@lru_cache(maxsize=64)
def _guarded(insert: str, marks: tuple[str, ...], schema: str, channel: str) -> str:
    """The INSERT, made to check for itself what the usual way has asked beforehand."""
    head, _, rest = insert.partition("VALUES (")
    listed, _, conflict_clause = rest.partition(")")
    guarded = f"""{head.replace("bide_runs", f"{schema}.bide_runs")} SELECT {listed.replace("?", "%s") % marks}
        WHERE {schema}.bide_may_enqueue(?, ?, ?, ?, ?, ?)
        {conflict_clause} RETURNING id, pg_notify('{channel}', '[' || id::text || ?::text)::text"""
    return render(guarded).decode()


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
