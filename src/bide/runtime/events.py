"""Emitting an event, in a transaction of Bide's own or of the framework's."""

from bide.engine import requests, triggers
from bide.runtime.client import Runtime
from bide.store import meta
from bide.store.base import as_json
from bide.store.callers import caller_of


def emit(runtime: Runtime, name: str, scope: str | None) -> int:
    """Return how many listen for it."""
    if not (runtime.in_hosts_transaction() and runtime.store.shared):
        with runtime.write() as db:
            return triggers.emit(db, runtime.admitter.policies, name, scope, db.now())
    # The triggers' rows would stay locked until the caller commits, and hold up every owner. So an owner changes them.
    runtime.refuse_while_importing()
    runtime.store_declarations()
    with runtime.preview() as db:
        listening = triggers.emit(db, runtime.admitter.policies, name, scope, db.now())
    with runtime.store.joined(caller_of(runtime.connection_to_join()), "insert") as db:
        meta.add_request(db, requests.EMIT, data=as_json([name, scope]))
        db.notify()
    return listening
