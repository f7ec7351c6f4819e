"""An app's client of its store: where the store is, and transactions on it."""

import os
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeVar
from weakref import WeakSet

from bide.engine.admission import Admitter
from bide.engine.definitions import define, define_missing, superseded
from bide.engine.ports import Limits
from bide.execution.middleware import Hooks
from bide.execution.route import AnonymousRouteSensor
from bide.execution.runners.handlers import Target
from bide.extensions import grant_changes
from bide.extensions.offers import Offers
from bide.extensions.witness import Witness
from bide.model.clock import Clock
from bide.model.device import Sensor
from bide.model.errors import Conflict, InvalidInput, StoreError
from bide.model.limits import Workers
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules import authority
from bide.rules.admission import Admission
from bide.runtime import location
from bide.runtime.followers import Followers
from bide.runtime.host_database import HostDatabase
from bide.runtime.offload import StoreThreads
from bide.runtime.registry import Registry
from bide.store import jobs, meta, schema
from bide.store.base import Connection, Store
from bide.store.callers import Caller, caller_of
from bide.store.meta import OwnerRecord
from bide.system import frozen
from bide.system.clock import SystemClock
from bide.system.readings import Readings

if TYPE_CHECKING:
    from bide.store.postgres.elections import Elections


T = TypeVar("T")
Admitted = tuple[Sequence[int], Admission]


class _RollBack(Exception):
    pass


_importing = ContextVar("bide_importing", default=False)


class Runtime:
    instances: ClassVar[WeakSet["Runtime"]] = WeakSet()

    def __init__(self, name: str, limits: Limits, sensors: Sequence[Sensor], coordinator: str | None) -> None:
        self.name, self.limits = name, limits
        self.import_path: str | None = None
        self.tenant: str | None = None
        self.coordinator = coordinator
        self.registry = Registry(has_coordinator=bool(coordinator))
        self.hooks = Hooks()
        self.workers = Workers()
        self.offers, self.witness = Offers(), Witness(None)
        self.clock: Clock = SystemClock()
        self.random = random.random
        # It is set where the app itself is what the system starts, as on Android.
        self.host_lifespan: Millis | None = None
        self.own_sensors = tuple(sensors)
        self.system_sensors: Sequence[Sensor] | None = None
        self.database: HostDatabase | None = None
        self.instead_of_joining: Callable[[Caller, Sequence[NewRun], Callable[[], Admitted]], Admitted] | None = None
        """In a test, this is given the connection that runs would join, and how to put them in a stand-in store."""
        self.mark_request: Callable[[Caller, int], None] | None = None
        """In a test, this is told of a request in the stand-in store that belongs to a connection's transaction."""
        self._threads = StoreThreads()
        self._followers: Followers | None = None
        self._opening = threading.RLock()
        self._store: Store | None = None
        self.place(None, None)
        self.instances.add(self)

    @classmethod
    @contextmanager
    def during_import(cls) -> Iterator[None]:
        import logging

        token = _importing.set(True)
        try:
            yield
        finally:
            _importing.reset(token)
            # By default `dictConfig` disables the loggers that exist already, and failures would go unreported.
            logging.getLogger("bide").disabled = False

    @property
    def importing(self) -> bool:
        """True where Bide itself is importing the app's code, and not in the attempts that a worker runs meanwhile."""
        return _importing.get() or frozen.is_before_its_role()

    def place(self, data_dir: str | os.PathLike[str] | None, store: str | None) -> None:
        if data_dir is not None and store is not None:
            raise InvalidInput("give either a data directory or a store, not both")
        self.placed_at = None if data_dir is store is None else location.store_url(self.name, data_dir, store)
        self._forget_store()

    def _forget_store(self) -> None:
        self.close()
        self._store = None
        self._databases_address: str | None = None
        self.forget_contents()

    def forget_contents(self) -> None:
        """Drop what is known of the store, which is now another or has been restored."""
        self._stored_name: str | None = None
        self._tables_in_store: Mapping[str, Sequence[str]] = {}
        self._in_store: Mapping[str, JobSpec] | None = None
        self._found_in_store: Mapping[str, JobSpec] | None = None
        self.__dict__.pop("admitter", None)  # What it has counted was in another store.

    @cached_property
    def admitter(self) -> Admitter:
        from bide.runtime.policies import new_policies  # A program that only reads never loads them.

        return Admitter(self.limits.max_pending, new_policies(self.witness))

    @property
    def url(self) -> str:
        if self.placed_at is None and self.database:
            return location.store_url(self.name, None, self.database.address())
        # It is chosen this late so that BIDE_HOME can be set after the app's module is imported.
        if self.placed_at is None:
            self.placed_at = location.store_url(self.name, None, None)
        return self.placed_at

    @property
    def store(self) -> Store:
        database = self.database if self.placed_at is None else None
        address = database.address() if database else None
        store = self._store
        if store is None or address != self._databases_address:
            with self._opening:
                if self._store and address != self._databases_address:
                    self._forget_store()
                store = self._store or location.open_store(
                    self.url, self.name, self.clock, self.limits.lease, self.tenant
                )
                store.keeps_connections = database is None or database.keeps_connections()
                self._store, self._databases_address = store, address
        return store

    @property
    def has_opened_store(self) -> bool:
        """Until then, asking for `store` imports its driver, which is too slow for an event loop."""
        return self._store is not None

    @property
    def followers(self) -> Followers:
        store = self.store
        with self._opening:
            if self._followers is None or self._followers.store is not store or self._followers.pid != os.getpid():
                self._followers = Followers(store)
            return self._followers

    async def offload(self, function: Callable[[], T]) -> T:
        """Make a short call on the store for async code.

        It goes to the framework's thread only for a transaction. Each request has one, and would open a connection.
        """
        database, offloaded = self.database, None
        if database and (in_transaction := database.offload(database.in_transaction)) and await in_transaction:
            offloaded = database.offload(function)
        return await (offloaded or self._threads.call(function))

    def in_hosts_transaction(self) -> bool:
        """Whether the calling code has a transaction open on the database that is the store."""
        return self.database is not None and self.instead_of_joining is None and self.database.in_transaction()

    def joins_transaction(self) -> bool:
        """Whether runs and requests go into that transaction, where no owner sees them until it commits."""
        return self._hosts_connection() is not None

    def holds_write_lock(self) -> bool:
        """Whether that transaction keeps every other connection from writing, and so every owner from working."""
        return self.joins_transaction() and not self.store.shared

    def connection_to_join(self) -> object | None:
        """The framework's connection, if an enqueue belongs to its transaction."""
        if self.instead_of_joining and self.database and self.database.in_transaction():
            return self.database.connection()
        return self._hosts_connection()

    def _hosts_connection(self) -> object | None:
        database = self.database
        return database.connection() if database and self.in_hosts_transaction() and database.holds_store() else None

    def read_runs(self, job: str | None = None) -> AbstractContextManager[Connection]:
        """A look at runs, which also sees those that the calling code has enqueued and not yet committed."""
        if job is not None and self.registry.declares(job):
            with self.store.read() as db:
                is_stored = jobs.find(db, job) is not None
            if not is_stored:  # Only `read` knows of a job that is merely declared.
                return self.read()
        connection = self._hosts_connection()
        return self.store.read() if connection is None else self.store.joined(caller_of(connection), "read")

    def _writing(self, joined: bool = False) -> AbstractContextManager[Connection]:
        if joined or self.holds_write_lock():
            return self.store.joined(caller_of(self._hosts_connection()), "write")
        return self.store.write()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
        if "elections" in self.__dict__:
            self.elections.close()

    @property
    def device(self) -> str:
        import socket

        return os.environ.get("BIDE_DEVICE") or socket.gethostname()

    @property
    def service_folder(self) -> str:
        return location.service_folder(self.name, self.url, self.store.location)

    def headless_lifespan(self) -> Millis | None:
        """How long the owners have that the system starts on demand, or None if it starts none."""
        from bide.runtime import service_intent as intents

        intent = intents.load(self.service_folder)
        working = intent and intent.starts_on_demand(self.service_folder)
        return intent.working_time() if intent and working else self.host_lifespan

    def readings(self) -> Readings:
        if self.system_sensors is None:
            from bide.system.sensors import system_sensors

            self.system_sensors = system_sensors()
        return Readings([AnonymousRouteSensor(self.settings), *self.own_sensors, *self.system_sensors], self.clock)

    def migrate(self) -> None:
        self.store.migrate()
        with self.store.write() as db:
            meta.adopt_if_unused(db, self.name)
        self._stored_name = None
        self.migrate_tables()

    def migrate_tables(self, asked: bool = True) -> None:
        """Give the store the host's tables, since it may have been chosen after they were declared.

        A shared store is changed only when `asked`, and may be ahead, as it is for old code in a rolling deploy.
        """
        wanted, shared = self.registry.table_scripts, self.store.shared
        if wanted == self._tables_in_store:
            return
        for name, scripts in wanted.items():
            with self.store.read() as db:
                behind = schema.applied(db, name, None if shared else len(scripts)) < len(scripts)
            if behind and shared and not asked:
                raise StoreError(f"the store's {name!r} tables are behind: run `bide migrate`, with the same --app")
            if behind:
                with self.store.write() as db:
                    schema.migrate(db, name, scripts)
        self._tables_in_store = wanted

    def settings(self) -> Settings:
        with self.store.read() as db:
            return meta.settings(db)

    @cached_property
    def elections(self) -> "Elections":
        from bide.store.postgres.elections import Elections

        return Elections(self.coordinator or "", self.limits.lease)

    def way(self, job: str) -> tuple[bool, str | None]:
        """Whether a host job's next request must take the anonymous route, and that route."""
        with self.store.read() as db:
            settings, record = meta.settings(db), jobs.find(db, job)
        asks = record is not None and authority.needs_route(record.spec, settings)
        return settings.anonymous or asks, settings.route

    def locate(self) -> Target:
        return Target(
            self.name, "", self.url, self.tenant, [self.import_path.partition(":")[0]] if self.import_path else []
        )

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A snapshot in which the app's declared jobs exist, even those that nothing has stored yet."""
        declared = self.registry.declared
        with self.store.read() as db:
            if not self._lacks_jobs(db, declared):
                yield db
                return
        with self.preview() as db:
            define_missing(db, declared.values(), db.now(), self.random)
            yield db

    def _lacks_jobs(self, db: Connection, declared: Mapping[str, JobSpec]) -> bool:
        if not declared or self._found_in_store is declared or self.importing:
            return False
        self.require_own(db)
        if declared.keys() - jobs.names(db) - superseded(db, declared).keys():
            return True
        self._found_in_store = declared
        return False

    @contextmanager
    def preview(self) -> Iterator[Connection]:
        """A transaction that is always rolled back, so that looking at the store changes nothing."""
        with suppress(_RollBack), self._writing() if self.holds_write_lock() else self.store.rehearse() as db:
            yield db
            raise _RollBack

    def write(self, *, joined: bool = False) -> AbstractContextManager[Connection]:
        self.refuse_while_importing()
        self.store_declarations()
        return self._writing(joined)

    def write_requests(self) -> AbstractContextManager[Connection]:
        """A request locks nothing that an owner needs, so it joins the framework's transaction on either store."""
        return self.write(joined=self.joins_transaction())

    @contextmanager
    def authority(self) -> Iterator[Connection]:
        """A transaction on grants and policies, in which nothing counts that a restore has brought back."""
        with self.write() as db:
            db.exclusive()
            if grant_changes.void_what_was_restored(db, self.witness):
                db.notify()
            yield db

    @contextmanager
    def read_authority(self) -> Iterator[Connection]:
        """The same for reading. What a restore has brought back is shown as void, but is left for a writer to void."""
        with self.read() as db:
            if not grant_changes.was_restored(db, self.witness):
                yield db
                return
        with self.preview() as db:
            db.exclusive()
            grant_changes.void_what_was_restored(db, self.witness.read_only())
            yield db

    def store_declarations(self) -> None:
        """Store new jobs, and changed ones too unless an owner is running, whose code then has the last word."""
        if self.registry.table_scripts and not self.importing:
            self.migrate_tables(asked=False)
        declared = self.registry.declared
        store = self.store  # It comes first, since a store that has moved has none of the old one's jobs.
        if not declared or self._in_store is declared or self.importing:
            return
        if not store.shared:
            store.migrate()  # Otherwise the look below would upgrade a copy first.
        with store.read() as db:
            self.require_own(db)
            stored = {job.spec.name: job.spec for job in jobs.current(db)}
            owned = bool(self.owners(db))
            stored |= {name: declared[name] for name in superseded(db, declared)}
        if behind := [
            spec for name, spec in declared.items() if (name not in stored if owned else stored.get(name) != spec)
        ]:
            with self._writing() as db:
                for spec in behind:
                    define(db, spec, db.now(), self.random)
                db.notify()
            if self.holds_write_lock():
                return  # The caller may yet roll them back.
        self._in_store = declared

    def owners(self, db: Connection) -> list[OwnerRecord]:
        return self.store.living(db, meta.owners(db))

    def is_own(self, db: Connection) -> bool:
        name = self._stored_name
        if name is None:
            name = meta.identity(db)[0]
            if not self.store.is_stand_in(db):  # Another app may yet create the store.
                self._stored_name = name
        return name == self.name

    def require_own(self, db: Connection) -> None:
        if not self.is_own(db):
            name, import_path = meta.identity(db)
            raise Conflict(
                f"the store {self.store.location} belongs to the app {name!r}, not {self.name!r}: "
                f"use bide --app {import_path or 'MODULE:NAME'}, or another store"
            )

    def refuse_while_importing(self) -> None:
        if frozen.is_before_its_role():
            raise Conflict(frozen.MISSING_CALL)
        if _importing.get():
            raise Conflict(
                "the module starts the app, enqueues, or changes its jobs or service when it is imported, as each "
                "worker does: move that under `if __name__ == '__main__':`"
            )
