"""Emitting an event, in a transaction of Bide's own or of the caller's."""

from contextlib import AbstractContextManager
from functools import partial

from bide.engine import requests, triggers
from bide.engine.definitions import define_missing
from bide.model.triggers import valid_scope
from bide.model.units import valid_name
from bide.runtime.client import Runtime
from bide.store import meta
from bide.store.base import Connection, as_json
from bide.store.callers import Caller, caller_of, caller_of_async
from bide.store.callers.tables import TablesTransaction
from bide.system.relay import Wait, relay


def emit(runtime: Runtime, name: str, scope: str | None, connection: object) -> int:
    """Return how many listen for it."""
    event = _Event(runtime, name, scope)
    if connection is None and (connection := runtime.connection_to_join()) is not None:
        runtime.store_declarations()
    if connection is None:
        with runtime.write() as db:
            return event.fire(db)
    return event.join(connection if isinstance(connection, TablesTransaction) else caller_of(connection))


async def emit_async(runtime: Runtime, name: str, scope: str | None, connection: object) -> int:
    if connection is None:
        return await runtime.offload(partial(emit, runtime, name, scope, None))
    event, caller = _Event(runtime, name, scope), await caller_of_async(connection)

    def join(wait: Wait) -> int:
        caller.wait = wait
        return event.join(caller)

    return await relay(join)


class _Event:
    def __init__(self, runtime: Runtime, name: str, scope: str | None) -> None:
        runtime.refuse_while_importing()
        self._runtime = runtime
        self._name, self._scope = valid_name(name, "event"), None if scope is None else valid_scope(scope)

    def fire(self, db: Connection) -> int:
        return triggers.emit(db, self._runtime.admitter.policies, self._name, self._scope, db.now())

    def join(self, caller: Caller | TablesTransaction) -> int:
        runtime = self._runtime
        if runtime.instead_of_joining and not isinstance(caller, TablesTransaction):
            listening = self._count_listeners()
            with runtime.store.write() as db:
                request = self._leave_to_an_owner(db)
            if runtime.mark_request:
                runtime.mark_request(caller, request)
            return listening
        if runtime.store.shared:  # The triggers' rows would stay locked until the commit, and hold up every owner.
            listening = self._count_listeners()
            with self._transaction_of(caller) as db:
                self._leave_to_an_owner(db)
            return listening
        with self._transaction_of(caller) as db:
            if declared := runtime.registry.declared:  # A connection of our own would wait for the caller's.
                runtime.require_own(db)
                define_missing(db, declared.values(), db.now(), runtime.random)
            return self.fire(db)

    def _transaction_of(self, caller: Caller | TablesTransaction) -> AbstractContextManager[Connection]:
        store = self._runtime.store
        if isinstance(caller, TablesTransaction):
            return caller.joined(store)
        return store.joined(caller, "insert" if store.shared else "write")

    def _count_listeners(self) -> int:
        self._runtime.store_declarations()
        with self._runtime.preview() as db:
            return self.fire(db)

    def _leave_to_an_owner(self, db: Connection) -> int:
        db.notify()
        return meta.add_request(db, requests.EMIT, data=as_json([self._name, self._scope]))
