"""An app's client of its store: where the store is, transactions on it, and enqueueing."""

import os
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar
from weakref import WeakSet

from bide.engine.admission import Admitter
from bide.engine.definitions import define, define_missing
from bide.engine.ports import Limits
from bide.execution.middleware import Hooks
from bide.execution.route import AnonymousRouteSensor
from bide.execution.runners.handlers import Target
from bide.extensions import grant_changes
from bide.extensions.offers import Offers
from bide.extensions.witness import Witness
from bide.model.clock import Clock
from bide.model.device import Sensor
from bide.model.errors import Conflict, InvalidInput, NotFound, StoreError
from bide.model.limits import Workers
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules import authority
from bide.rules.admission import Admission
from bide.runtime import location
from bide.runtime.policies import new_policies
from bide.runtime.registry import Registry
from bide.store import jobs, meta, schema
from bide.store.base import Connection, Store
from bide.store.meta import OwnerRecord
from bide.system.clock import SystemClock
from bide.system.readings import Readings

if TYPE_CHECKING:
    from bide.store.postgres.elections import Elections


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
        self.handlers = self.registry.handlers
        self.versions = self.registry.versions
        self.clock: Clock = SystemClock()
        self.random = random.random
        self.host_lifespan: Millis | None = None  # where the app itself is what the system starts, as on Android
        self.own_sensors = tuple(sensors)
        self.system_sensors: Sequence[Sensor] | None = None
        self._opening = threading.RLock()
        self._store: Store | None = None
        self.place(None, None)
        self.instances.add(self)

    @classmethod
    @contextmanager
    def during_import(cls) -> Iterator[None]:
        token = _importing.set(True)
        try:
            yield
        finally:
            _importing.reset(token)

    @property
    def importing(self) -> bool:
        """True where Bide itself is importing the app's code, and not in the attempts that a worker runs meanwhile."""
        return _importing.get()

    def place(self, data_dir: str | os.PathLike[str] | None, store: str | None) -> None:
        if data_dir is not None and store is not None:
            raise InvalidInput("give either a data directory or a store, not both")
        self.close()
        self.placed_at = None if data_dir is store is None else location.store_url(self.name, data_dir, store)
        self._store = None
        self.forget_contents()

    def forget_contents(self) -> None:
        """Drop what is known of the store, which is now another or has been restored."""
        self._stored_name: str | None = None
        self._tables_in_store: Mapping[str, Sequence[str]] = {}
        self._in_store: Mapping[str, JobSpec] | None = None
        self._found_in_store: Mapping[str, JobSpec] | None = None
        self.admitter = Admitter(self.limits.max_pending, new_policies(self.witness))

    @property
    def url(self) -> str:
        if self.placed_at is None:  # as late as this, so that BIDE_HOME can be set after the app's module is imported
            self.placed_at = location.store_url(self.name, None, None)
        return self.placed_at

    @property
    def store(self) -> Store:
        if self._store is None:
            with self._opening:
                self._store = self._store or location.open_store(
                    self.url, self.name, self.clock, self.limits.lease, self.tenant
                )
        return self._store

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
        with self._preview() as db:
            define_missing(db, declared.values(), db.now(), self.random)
            yield db

    def _lacks_jobs(self, db: Connection, declared: Mapping[str, JobSpec]) -> bool:
        if not declared or self._found_in_store is declared or self.importing:
            return False
        self.require_own(db)
        if declared.keys() - jobs.names(db):
            return True
        self._found_in_store = declared
        return False

    @contextmanager
    def _preview(self) -> Iterator[Connection]:
        """A transaction that is always rolled back, so that looking at the store changes nothing."""
        with suppress(_RollBack), self.store.write() as db:
            yield db
            raise _RollBack

    def write(self) -> AbstractContextManager[Connection]:
        self.refuse_while_importing()
        self.store_declarations()
        return self.store.write()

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
        with self._preview() as db:
            db.exclusive()
            grant_changes.void_what_was_restored(db, self.witness.read_only())
            yield db

    def store_declarations(self) -> None:
        """Store new jobs, and changed ones too unless an owner is running, whose code then has the last word."""
        if self.registry.table_scripts and not self.importing:
            self.migrate_tables(asked=False)
        declared = self.registry.declared
        if not declared or self._in_store is declared or self.importing:
            return
        with self.store.read() as db:
            self.require_own(db)
            stored = {job.spec.name: job.spec for job in jobs.current(db)}
            owned = bool(self.owners(db))
        if behind := [
            spec for name, spec in declared.items() if (name not in stored if owned else stored.get(name) != spec)
        ]:
            with self.store.write() as db:
                for spec in behind:
                    define(db, spec, db.now(), self.random)
                db.notify()
        self._in_store = declared

    def owners(self, db: Connection) -> list[OwnerRecord]:
        return self.store.living(db, meta.owners(db))

    def is_own(self, db: Connection) -> bool:
        if self._stored_name is None:
            self._stored_name = meta.identity(db)[0]
        return self._stored_name == self.name

    def require_own(self, db: Connection) -> None:
        if not self.is_own(db):
            name, import_path = meta.identity(db)
            raise Conflict(
                f"the store {self.store.location} belongs to the app {name!r}, not {self.name!r}: "
                f"use bide --app {import_path or 'MODULE:NAME'}, or another store"
            )

    def refuse_while_importing(self) -> None:
        if self.importing:
            raise Conflict(
                "the module starts the app, enqueues, or changes its jobs or service when it is imported, as each "
                "worker does: move that under `if __name__ == '__main__':`"
            )

    def admit(
        self, spec: JobSpec, runs: Sequence[NewRun], connection: object = None
    ) -> tuple[Sequence[int], Admission]:
        self.refuse_while_importing()
        with self.hooks.enqueueing(runs):
            return self._admit(spec, runs, connection)

    def _admit(self, spec: JobSpec, runs: Sequence[NewRun], connection: object) -> tuple[Sequence[int], Admission]:
        if connection is not None and self.store.shared:
            self.store_declarations()  # not in the caller's transaction, where it would hold up every owner
        with self.store.write() if connection is None else self.store.joined(connection) as db:
            if self._stored_name != self.name and self.registry.declares(spec.name):
                self.require_own(db)
            now = db.now()
            try:
                admitted = self.admitter.admit(db, spec, runs, now)
            except NotFound:
                if spec.declared and spec.name not in self.registry.declared and spec.name in self.registry.handlers:
                    raise NotFound(f"{spec.name} is only a template: make a job of it with app.add") from None
                if spec.name not in self.registry.declared:
                    raise
                define_missing(db, self.registry.declared.values(), now, self.random)
                admitted = self.admitter.admit(db, spec, runs, now)
            db.notify()
        return admitted
