"""A store in a SQLite file."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import TypeVar, cast

from bide.model.clock import Clock
from bide.model.errors import Conflict, InvalidInput, NotFound, StoreBusy, StoreError
from bide.store import meta, schema
from bide.store.base import Access, Ahead, Connection, Ownership, Stop, Store
from bide.store.callers import Caller
from bide.store.callers.postgres import PostgresCaller
from bide.store.drafts import Draft
from bide.store.meta import OwnerRecord
from bide.store.sqlite import listeners
from bide.store.sqlite.connection import OwnConnection
from bide.store.sqlite.dialect import SqliteConnection, is_busy
from bide.store.sqlite.guards import Guard, new_guard
from bide.store.sqlite.ownership import (
    FOLLOWER_PREFIX,
    LOCK,
    OWNER_LISTENER,
    FileOwnership,
    followers_in,
    notices_in,
    notify_all,
)
from bide.store.sqlite.stand_ins import StandIn
from bide.store.sqlite.temporary_ownership import TemporaryOwnership, any_in, is_locked, listener_path
from bide.store.sqlite.transactions import Database, Transaction

T = TypeVar("T")
OLDEST_SQLITE = (3, 34)
_OWNER_PATIENCE = 0.25


class SqliteStore(Store):
    def __init__(self, path: str, app: str, clock: Clock, patience: float) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(f"Bide needs SQLite 3.34 or later, and this Python has {sqlite3.sqlite_version}")
        self.location = os.path.realpath(path)  # Two names for one file must meet at one lock.
        self._folder = f"{self.location}-bide"
        self._owner_listener = os.path.join(self._folder, OWNER_LISTENER)
        self._notices = notices_in(self._folder)
        self._app, self._clock, self._patience = app, clock, patience
        self._database = Database(self.location, app, clock, patience, self._notify)
        self._stand_in = StandIn(self._database, self._open_copy)
        self._callers_guard: Guard | None = None
        self._has_folder = False

    def migrate(self) -> None:
        self._database.upgrade()

    def read(self) -> AbstractContextManager[Connection]:
        return Transaction(self._database_to_look_at(), None)

    def rehearse(self) -> AbstractContextManager[Connection]:
        return Transaction(self._database_to_look_at(), self._patience, self._ask_owner_to_give_way)

    def is_stand_in(self, db: Connection) -> bool:
        return isinstance(db, OwnConnection) and db.path != self.location

    def write(self) -> AbstractContextManager[Connection]:
        return Transaction(self._database, self._patience, self._ask_owner_to_give_way)

    def write_at_once(self) -> AbstractContextManager[Connection]:
        return Transaction(self._database, 0)

    def insert_draft(self, draft: Draft) -> int | None:
        insert, (_, *row), job, name, room_below = draft
        with Transaction(self._database, self._patience, self._ask_owner_to_give_way, lone=True) as db:
            db.notify()  # The owner's step waits for the guard's lock, and so comes after the commit.
            try:
                return db.insert(_checking_its_job(insert), [(job, name, room_below, *row)])[0]
            except sqlite3.Error as error:
                # The store is busy only if the host writes through a connection of its own, which has no guard.
                if isinstance(error, sqlite3.IntegrityError) or is_busy(error):
                    return None
                raise

    def step(self, ahead: Ahead | None = None) -> AbstractContextManager[Connection]:
        return Transaction(self._database, _OWNER_PATIENCE)

    @contextmanager
    def joined(self, caller: Caller, access: Access) -> Iterator[Connection]:
        if isinstance(caller, PostgresCaller):
            raise InvalidInput(f"that connection is to PostgreSQL, another database than the store {self.location}")
        connection = cast(sqlite3.Connection, caller)
        db = SqliteConnection(connection, self._clock, self._notify)
        with self._database.explained():
            path = db.rows("PRAGMA database_list")[0][2]
            if os.path.realpath(path) != self.location:
                raise InvalidInput(
                    f"that connection is to {path or 'a memory database'}, but the store is {self.location}: "
                    "give the app store='sqlite:///...' with your database's path"
                )
            # A connection that commits each statement by itself still needs the notification inside the transaction.
            commits_itself = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
            begun_here = not connection.in_transaction
            if begun_here:
                db.run("BEGIN IMMEDIATE")
            try:
                with db.savepoint():
                    if not begun_here and access != "read":
                        _take_write_lock(db)
                    if not schema.is_current(db):  # A connection of our own would wait for the caller's.
                        schema.upgrade(db, "sqlite", self._app)
                    self._guard_callers_connection()
                    yield db
            except BaseException:
                if begun_here and connection.in_transaction:
                    db.run("ROLLBACK")
                raise
            if begun_here and commits_itself:
                db.run("COMMIT")

    def ownership(self) -> Ownership:
        self.migrate()
        self._make_listener_folder()
        return FileOwnership(self._folder)

    def temporary_ownership(self) -> Ownership:
        self.migrate()
        self._make_listener_folder()
        return TemporaryOwnership(self._folder)

    def follow(self, changed: Callable[[], None]) -> Stop:
        self._make_listener_folder()
        with self._database.explained():
            listener = listeners.Listener(
                os.path.join(self._folder, FOLLOWER_PREFIX + os.urandom(8).hex()), lambda _: changed()
            )
            listeners.notify(self._owner_listener, listeners.FOLLOWING)
        return listener.close

    def living(self, db: Connection, owners: Sequence[OwnerRecord]) -> list[OwnerRecord]:
        holders = [owner for owner in owners if not owner.info.presence]
        living = holders[-1:] if listeners.notify(self._owner_listener, b"") else []
        for owner in owners:
            if owner.info.presence and listeners.notify(listener_path(self._folder, owner.info.presence), b""):
                living.append(owner)
        return living

    def gone(self, db: Connection, owners: Sequence[OwnerRecord], presence: str) -> list[int]:
        """An owner with no `presence` holds the store's lock, so any other such owner that it finds is dead."""
        living = {owner.id for owner in self.living(db, owners)}
        return [
            owner.id
            for owner in owners
            if not (presence or owner.info.presence)
            or (owner.id not in living and not is_locked(self._folder, owner.info.presence or LOCK))
        ]

    def check(self) -> list[str]:
        with self.read() as db:
            findings = [line for line in db.column("PRAGMA quick_check(3)") if line != "ok"]
        if not os.path.exists(self.location):
            return []
        problems = [f"it is damaged ({line.splitlines()[-1]}): restore it from a backup" for line in findings]
        is_open = os.stat(self.location).st_mode & 0o077 and os.stat(os.path.dirname(self.location)).st_mode & 0o011
        if is_open and os.name == "posix":  # On Windows a file's mode says nothing of who may open it.
            problems.append(f"other users can open it: chmod 600 {self.location}")
        return problems

    def verify(self) -> None:
        with self.read() as db:
            finding = db.value("PRAGMA integrity_check(1)")
        if finding != "ok":
            raise StoreError(
                f"the store {self.location} is damaged ({finding.splitlines()[-1]}), as it is when a copy is put "
                "beside a later -wal file: put the copy in its place with `bide restore FILE`"
            )

    def backup(self, path: str) -> None:
        from bide.store.sqlite import backups

        if not os.path.exists(self.location):
            raise NotFound(f"there is no store at {self.location} to back up: check --app and --data-dir")
        # A backup that is made before an upgrade must open in the earlier release.
        with self._as_it_lies() as db:
            assert isinstance(db, SqliteConnection)
            if not db.has_table("bide_store"):
                raise NotFound(f"{self.location} holds no store of Bide's yet, so there is nothing to back up")
            self._refuse_own_file(path)
            backups.check_replaceable(path, meta.uid(db))
            backups.write(db.raw, path)

    def restore(self, path: str, prepare: Callable[[Connection], T]) -> tuple[T, str | None]:
        from bide.store.sqlite import backups

        self._refuse_own_file(path)
        with self._database.explained(), ExitStack() as stack:
            self._make_listener_folder()
            ownership = FileOwnership(self._folder)
            if not ownership.take() or any_in(self._folder):
                ownership.release()
                raise Conflict(f"an owner is running on the store {self.location}: stop it, and then restore")
            stack.callback(ownership.notify_followers)
            stack.callback(ownership.notify_service)
            stack.callback(ownership.release)
            draft = stack.enter_context(backups.draft_beside(self.location))
            if (app := backups.stage(path, draft)) != self._app:
                raise Conflict(f"{path} is a backup of the app {app!r}, not {self._app!r}: name that app with --app")
            # The copy is made safe first, so that the store is never the bare backup, even after a crash.
            staged = self._open_copy(draft)
            with closing(staged), Transaction(staged, self._patience) as db:
                prepared = prepare(db)
            return prepared, self._replace_with(draft)

    def close(self) -> None:
        guard, self._callers_guard = self._callers_guard, None
        if guard:
            guard.release()
            guard.close()
        self._stand_in.drop()
        self._database.close()

    def _database_to_look_at(self) -> Database:
        if not self._database.is_current():
            return self._stand_in.database()
        self._stand_in.drop()
        return self._database

    def _as_it_lies(self) -> AbstractContextManager[Connection]:
        """A snapshot of the file itself, in whichever format it is."""
        return Transaction(self._database, None)

    def _open_copy(self, path: str) -> Database:
        return Database(path, self._app, self._clock, self._patience, lambda: None)

    def _replace_with(self, draft: str) -> str | None:
        """Returns where the store's present contents are kept, if it has any."""
        from bide.store.sqlite import backups

        self.close()
        kept = f"{self.location}.before-restore-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
        if os.path.exists(self.location):
            try:
                with self._as_it_lies() as db:
                    assert isinstance(db, SqliteConnection)
                    backups.write(db.raw, kept)
            except StoreBusy:
                raise
            except StoreError:  # The store is damaged, and so can only be kept as it lies.
                self.close()
            else:
                with closing(OwnConnection(self.location, self._clock, self._notify, self._patience)) as own:
                    own.overwrite(draft)
                return kept
        backups.move(self.location, kept)
        backups.move(draft, self.location)
        return kept if os.path.exists(kept) else None

    def _refuse_own_file(self, path: str) -> None:
        with suppress(OSError):
            if os.path.samefile(path, self.location):
                raise InvalidInput(f"{path} is the store itself: name another file")

    def _guard_callers_connection(self) -> None:
        """A process that only enqueues through its own connection has none of ours, whose guard would cover both."""
        if self._callers_guard is None:
            guard = new_guard(self.location)
            if guard.in_wal_mode() and os.path.exists(f"{self.location}-shm"):
                guard.hold_database()
                guard.hold_log()
                self._callers_guard = guard
            else:
                guard.release()

    def _ask_owner_to_give_way(self) -> None:
        listeners.notify(self._owner_listener, listeners.WAITING)

    def _notify(self) -> None:
        if not self._may_have_listeners():
            self._database.after_commit = self._notify_followers  # One may come before the commit.
        elif not listeners.notify(self._owner_listener, listeners.WRITTEN):
            listeners.leave_notice(self._notices)
            self._database.after_commit = self._notify_followers  # There is no owner to tell them.
        if self.on_notify:
            self.on_notify()

    def _notify_followers(self) -> None:
        if self._may_have_listeners():
            with suppress(OSError):  # The change is committed, whoever hears of it.
                notify_all(followers_in(self._folder))

    def _may_have_listeners(self) -> bool:
        self._has_folder = self._has_folder or os.access(self._folder, os.F_OK)
        return self._has_folder

    def _make_listener_folder(self) -> None:
        with self._database.explained():
            os.makedirs(os.path.dirname(self.location), 0o700, exist_ok=True)
            os.makedirs(self._folder, 0o700, exist_ok=True)


@cache
def _checking_its_job(insert: str) -> str:
    """The first value is the job's id. If the draft no longer holds it is NULL, which the table refuses."""
    job = """SELECT id FROM bide_jobs WHERE id = ? AND name = ? AND removal IS NULL
        AND (SELECT coalesce(max(id), 0) FROM bide_runs) < ?"""
    return insert.replace("VALUES (?", f"VALUES (({job})", 1)


def _take_write_lock(db: Connection) -> None:
    """SQLite waits for the lock only in a transaction that has not read yet, so this comes before our reads."""
    try:
        db.run("DELETE FROM bide_requests WHERE 0")
    except sqlite3.OperationalError as error:
        if is_busy(error):  # Otherwise the tables are not there yet.
            raise
