"""A store in a PostgreSQL database."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from bide.model.clock import Clock
from bide.model.errors import Conflict, InvalidInput, StoreError
from bide.model.records import OwnerInfo
from bide.model.units import SECOND, Millis
from bide.store import meta, schema
from bide.store.base import Access, Ahead, Arrival, Connection, Ownership, Query, Stop, Store
from bide.store.callers import Caller
from bide.store.callers.postgres import PostgresCaller
from bide.store.drafts import Draft
from bide.store.meta import OwnerRecord
from bide.store.postgres.connection import Mode, OwnConnection
from bide.store.postgres.dialect import PostgresConnection
from bide.store.postgres.joined import Joiner
from bide.store.postgres.listener import POOLER_ADVICE, Listener, hears_echo
from bide.store.postgres.ownership import SharedOwnership
from bide.store.postgres.server import Server

T = TypeVar("T")
_MOST_IDLE = 4
_CLIENT_PATIENCE = 30 * SECOND
_LONGEST_CLIENT_STATEMENT = 60 * SECOND
_PRESENT_FOR = 10 * SECOND
_LONGEST_DELAY = SECOND


class PostgresStore(Store):
    """The time is the server's, unless a simulator supplies `clock`."""

    shared = True

    def __init__(self, url: str, app: str, lease: Millis, clock: Clock | None, tenant: str | None = None) -> None:
        self.server, self._app, self._clock, self._patience = Server(url), app, clock, int(lease) // 4
        self.longest_delay = min(_LONGEST_DELAY, self._patience) / 1000
        self.location = self.server.shown + (f" (tenant {tenant})" if tenant else "")
        # A tenant has a schema and channels of its own, so no statement needs to remember to filter.
        self._schema = tenant and f"bide_{tenant}"
        self._work_channel, self._changes = (f"{self._schema or 'bide'}_{news}" for news in ("work", "changes"))
        within = {"search_path": self._schema} if self._schema else {}
        self._idle: list[OwnConnection] = []
        self._pid = os.getpid()
        self._is_current = False
        self._joiner: Joiner | None = None
        self._reading = Mode.of("REPEATABLE READ READ ONLY", _LONGEST_CLIENT_STATEMENT, **within)
        self._writing = Mode.of("READ COMMITTED", _LONGEST_CLIENT_STATEMENT, lock_timeout=_CLIENT_PATIENCE, **within)
        self._stepping = Mode.of(
            "READ COMMITTED",
            max(int(lease), 5 * SECOND),
            lock_timeout=self._patience,
            idle_in_transaction_session_timeout=self._patience,
            **within,
        )

    def migrate(self) -> None:
        with self._transaction(self._writing, checked=False) as db:
            if self._schema and db.value("SELECT current_schema()") is None:
                db.script(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")
            schema.upgrade(db, "postgres", self._app)

    def bare(self) -> AbstractContextManager[Connection]:
        """A short transaction that needs none of the store's tables."""
        return self._transaction(self._stepping, checked=False)

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._reading)

    def write(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._writing)

    def step(self, ahead: Ahead | None = None) -> AbstractContextManager[Connection]:
        return self._transaction(self._stepping, [self._changes], ahead=ahead)

    def joined(self, caller: Caller, access: Access) -> AbstractContextManager[Connection]:
        if not isinstance(caller, PostgresCaller):
            raise InvalidInput(f"that connection is to SQLite, another database than the store {self.location}")
        if self._joiner is None:
            with self.read() as db:
                self._joiner = Joiner(db, self.location, self._work_channel, self._patience, self._clock)
        return self._joiner.joined(caller, access)

    def shortcut(self, caller: PostgresCaller, draft: Draft, arrival: Arrival) -> Query | None:
        return self._joiner.shortcut(caller, draft, arrival) if self._joiner else None

    def ownership(self) -> Ownership:
        return SharedOwnership(self, self._work_channel)

    def follow(self, changed: Callable[[], None]) -> Stop:
        return Listener(self, (self._changes, self._work_channel), changed).close

    def peers(self) -> list[OwnerInfo]:
        with self.read() as db:
            return [owner.info for owner in self.living(db, meta.owners(db))]

    def announce(self, channel: str) -> None:
        with self._transaction(self._stepping, [channel], checked=False):
            pass

    def mark_present(self, name: str, present: bool) -> None:
        with self._transaction(self._stepping) as db:
            db.run(
                """DELETE FROM bide_presence WHERE name IN (
                    SELECT name FROM bide_presence WHERE name = ? OR until < ? {skip_locked}
                )""",
                name,
                db.now(),
            )
            if present:
                db.run("INSERT INTO bide_presence VALUES (?, ?)", name, db.now() + _PRESENT_FOR)

    def living(self, db: Connection, owners: Sequence[OwnerRecord]) -> list[OwnerRecord]:
        query = """SELECT application_name FROM pg_stat_get_activity(NULL)
            UNION ALL SELECT name FROM bide_presence WHERE until > ?"""
        present = set(db.column(query, db.now())) if owners else set()
        return [
            owner
            for owner in owners
            if owner.info.presence in present and (owner.lease_until is None or owner.lease_until > db.now())
        ]

    def check(self) -> list[str]:
        with self.read() as db:
            needed = {"fsync": "a crash can lose accepted runs", "autovacuum": "claiming will slow down"}
            off = [name for name in needed if db.value("SELECT current_setting(?)", name) == "off"]
        problems = [f"the server has {name} off, so {needed[name]}: turn it on" for name in off]
        with suppress(psycopg.Error), self.server.connect() as connection:
            if not hears_echo(self, connection, f"bide_echo_{os.urandom(8).hex()}"):
                problems.append(POOLER_ADVICE)
        return problems

    def backup(self, path: str) -> None:
        raise Conflict(f"{self.location} is a PostgreSQL store: back it up with pg_dump")

    def restore(self, path: str, prepare: Callable[[Connection], T]) -> tuple[T, str | None]:
        raise Conflict(
            f"{self.location} is a PostgreSQL store: stop its owners, load what pg_dump wrote with pg_restore or "
            "psql, and run `bide recover`"
        )

    def close(self) -> None:
        while connection := self._take_idle():
            connection.raw.close()

    @contextmanager
    def _transaction(
        self, mode: Mode, channels: Sequence[str] = (), checked: bool = True, ahead: Ahead | None = None
    ) -> Iterator[Connection]:
        db, committing = None, False
        try:
            db = self._begin(mode, ahead if self._is_current else None)
            if checked and not self._is_current:
                if not schema.is_current(db):
                    raise StoreError(
                        f"the store {self.location} is not migrated: run `bide migrate` on it, with the same --app"
                    )
                self._is_current = True
            yield db
            committing = mode is not self._reading
            to_owners = [(self._work_channel, payload) for payload in db.notifications]
            db.commit([(channel, "") for channel in channels] + to_owners)
        except psycopg.Error as error:
            if db and not isinstance(error, psycopg.errors.LockNotAvailable):
                db.raw.close()  # After a failover it would lead to the wrong server.
            if explained := self.server.explain(error, committing):
                raise explained from None
            raise
        finally:
            if db:
                self._give_back(db)

    def _begin(self, mode: Mode, ahead: Ahead | None) -> OwnConnection:
        idle = self._take_idle()
        db = idle or OwnConnection(self.server.connect(), self._patience)
        try:
            self._set_time(db, db.begin(mode, ahead(db) if ahead else ()))
        except psycopg.Error:
            db.raw.close()
            if idle is None:
                raise
            self.close()  # The server has restarted or frozen, so the other idle connections are no better.
            return self._begin(mode, ahead)
        return db

    def _set_time(self, db: PostgresConnection, servers: Millis) -> None:
        db.begun(servers if self._clock is None else self._clock.wall())

    def _take_idle(self) -> OwnConnection | None:
        if self._pid != os.getpid():  # After a fork they are the parent's. psycopg drops them without closing them.
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, db: OwnConnection) -> None:
        db.roll_back()
        has_room = self.keeps_connections and len(self._idle) < _MOST_IDLE
        if has_room and db.raw.info.transaction_status == TransactionStatus.IDLE:
            self._idle.append(db)
        else:
            db.raw.close()
