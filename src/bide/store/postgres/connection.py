"""A connection of Bide's own, which spends a round trip only where an answer is needed.

A write waits in the pipeline for the next read or the commit. Reads that a transaction is sure to make go with BEGIN.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from bide.model.errors import Conflict
from bide.model.units import SECOND, Millis
from bide.store.base import HostSql, Query, Row, RowLocked
from bide.store.postgres.dialect import NOW, PLANNING, PostgresConnection, render
from bide.store.postgres.host import PostgresHostSql
from bide.store.postgres.pipeline import Pipeline
from bide.store.postgres.server import BoundedConnection

_MARGIN = 2 * SECOND  # We wait this much longer than the server's own timeout for it to say so.
_OPENING_PATIENCE = 5 * SECOND
# The host's SQL waits only this long for a lock, since the owner's other work waits for it.
_OWNERS_LOCK_PATIENCE = 100
_MOST_QUEUED = 1000
_USUAL_PLANNING = "".join(f"SET LOCAL {name} TO DEFAULT; " for name in PLANNING)


class Mode(NamedTuple):
    """A kind of transaction. Its settings are local, so they override the role's and a pooler may pass it on."""

    begin: bytes
    configure: bytes  # This statement also reads the time.
    longest_statement: Millis

    @classmethod
    def of(cls, isolation: str, longest_statement: Millis, **settings: object) -> "Mode":
        settings = {"lock_timeout": 0, "idle_in_transaction_session_timeout": 0, **PLANNING, **settings}
        settings["statement_timeout"] = longest_statement
        calls = [f"set_config('{name}', '{value}', true)" for name, value in settings.items()]
        calls += [
            "CASE current_setting('synchronous_commit') WHEN 'off'"
            " THEN set_config('synchronous_commit', 'on', true) END",
            # Only PostgreSQL 17 and later have this setting.
            "CASE WHEN current_setting('transaction_timeout', true) <> '0'"
            " THEN set_config('transaction_timeout', '0', true) END",
        ]
        configure = f"SELECT {NOW}, {', '.join(calls)}"
        return cls(f"BEGIN ISOLATION LEVEL {isolation}".encode(), configure.encode(), longest_statement)


class OwnConnection(PostgresConnection):
    raw: BoundedConnection

    def __init__(self, raw: BoundedConnection, patience: Millis) -> None:
        super().__init__(raw, patience)
        self._pipeline = Pipeline(raw)
        self._prefetched: dict[Query, PGresult] = {}

    def begin(self, mode: Mode, ahead: Sequence[Query]) -> Millis:
        """Returns the server's time."""
        self._mode = mode
        self._pipeline.queue(mode.begin)
        self._pipeline.queue(mode.configure)
        for sql, values in ahead:
            self._pipeline.queue(render(sql), self.storable(values))
        self.raw.patience = min(_OPENING_PATIENCE, mode.longest_statement)
        _, configured, *answers = self._pipeline.sync()
        self._prefetched = dict(zip(ahead, answers, strict=True))
        self._wait_for(mode.longest_statement)
        now: Millis = self._pipeline.rows(configured)[0][0]
        return now

    def commit(self, notifications: Iterable[tuple[str, str]]) -> None:
        """Each notification is a channel and a payload."""
        for notification in notifications:
            self._pipeline.queue(b"SELECT pg_notify($1, $2)", notification)
        self._pipeline.queue(b"COMMIT")
        self._pipeline.sync()

    def roll_back(self) -> None:
        self._pipeline.discard()
        if not self.raw.closed and self.in_transaction():
            with suppress(psycopg.Error):
                self._pipeline.queue(b"ROLLBACK")
                self._pipeline.sync()

    def run(self, sql: str, *values: object) -> None:
        self._prefetched.clear()
        self.run_aside(sql, *values)

    def run_aside(self, sql: str, *values: object) -> None:
        self._pipeline.queue(render(sql), self.storable(values))
        if len(self._pipeline) >= _MOST_QUEUED:
            self._pipeline.sync()

    def changed(self, sql: str, *values: object) -> int:
        return self._ask(sql, values).command_tuples or 0

    def rows(self, sql: str, *values: object) -> list[Row]:
        prefetched = self._prefetched.pop((sql, values), None) if self._prefetched else None
        return self._pipeline.rows(self._ask(sql, values) if prefetched is None else prefetched)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.changed("SAVEPOINT bide")  # At once, so that no earlier write's error is taken for one of the block's.
        try:
            yield
            self.changed("RELEASE bide")
        except BaseException:
            self._pipeline.discard()
            self._exclusive = False  # A lock taken since the savepoint goes with it.
            if self.in_transaction():
                self.run("ROLLBACK TO bide")
                self.changed("RELEASE bide")
            raise

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        try:
            with self.savepoint():
                self.run("SET LOCAL lock_timeout = 1")
                yield
                self._pipeline.queue(self._mode.configure)
        except errors.LockNotAvailable as error:
            raise RowLocked from error

    def script(self, sql: str) -> None:
        """A migration may take as long as it needs, and is planned as any other statement of the host's would be."""
        self._wait_for(0)
        try:
            self._execute_script(f"{_USUAL_PLANNING}SET LOCAL statement_timeout = 0")
            self._execute_script(sql)
        finally:
            self._wait_for(self._mode.longest_statement)
        self._pipeline.queue(self._mode.configure)

    @contextmanager
    def for_host(self, deadline: Millis | None, read_only: bool = False) -> Iterator[HostSql]:
        host, limit = PostgresHostSql(self.raw, deadline), int(deadline or 0)
        # The host's code may think for a while between its statements, and is stopped by the deadline if too long.
        idle = max(limit + _MARGIN, self._patience) if limit else "DEFAULT"
        self._execute_script(
            f"{_USUAL_PLANNING}SET LOCAL lock_timeout = {_OWNERS_LOCK_PATIENCE if limit else 0}; "
            f"SET LOCAL statement_timeout = {limit}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {idle}"
        )
        self._wait_for(limit)
        try:
            yield host
        except (errors.QueryCanceled, errors.IdleInTransactionSessionTimeout) as error:
            if deadline is None:
                raise
            raise host.too_slow() from error
        except errors.ReadOnlySqlTransaction as error:
            if read_only:
                raise Conflict("tables.read() cannot write: use tables.write()") from error
            raise
        finally:
            host.close()
            self._wait_for(self._mode.longest_statement)
        if self.raw.info.transaction_status != TransactionStatus.INTRANS:
            raise Conflict("a statement of the host's failed, which on PostgreSQL fails its whole transaction")
        self._pipeline.queue(self._mode.configure)

    def _ask(self, sql: str, values: Sequence[object]) -> PGresult:
        self._prefetched.clear()  # Even a statement that returns rows may write.
        self._pipeline.queue(render(sql), self.storable(values))
        return self._pipeline.sync()[-1]

    def _execute_script(self, sql: str) -> None:
        self._prefetched.clear()
        if self._pipeline:
            self._pipeline.sync()
        super().script(sql)

    def _wait_for(self, longest_statement: Millis) -> None:
        """0 is no limit, as it is to the server."""
        self.raw.patience = longest_statement + _MARGIN if longest_statement else None
