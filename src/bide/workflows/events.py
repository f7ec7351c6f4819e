"""Delivering an event to the steps that wait for it."""

from bide.store import flows, pending
from bide.store.base import Connection


def deliver(db: Connection, name: str, scope: str | None) -> int:
    parts = (scope or "").split("/")
    scopes = list({"/".join(parts[:length]) for length in range(len(parts) + 1)})
    if not flows.listeners(db, name, scopes):
        return 0
    db.exclusive()  # An owner may be reaching one of those steps just now.
    listening = flows.listeners(db, name, scopes)
    for flow, step in listening:
        flows.change_step(db, flow, step, heard=1, event=None)
        if item := flows.item(db, flow, step, 0):
            pending.release_held(db, item.run, db.now())
    db.notify()
    return len(listening)
