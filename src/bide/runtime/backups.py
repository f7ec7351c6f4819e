"""Backing a store up, restoring it, and making a restored store safe."""

import os

from msgspec.structs import replace

from bide.extensions import grant_changes
from bide.extensions.witness import Seen, Witness
from bide.model.states import ACTIVE
from bide.model.views import Arrivals
from bide.runtime.client import Runtime
from bide.store import extensions, history, jobs, meta
from bide.store.base import Connection


def backup(runtime: Runtime, path: str | os.PathLike[str]) -> None:
    runtime.store.backup(_resolved(path))


def restore(runtime: Runtime, path: str | os.PathLike[str]) -> Arrivals:
    def prepare(db: Connection) -> Arrivals:
        grant_changes.void_what_was_restored(db, runtime.witness)
        return _hold_for_review(db, runtime.witness)

    runtime.refuse_while_importing()
    arrivals, kept = runtime.store.restore(_resolved(path), prepare)
    runtime.forget_contents()
    return replace(arrivals, kept=kept)


def recover(runtime: Runtime) -> Arrivals:
    runtime.store.verify()
    with runtime.authority() as db:
        return _hold_for_review(db, runtime.witness)


def _resolved(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _hold_for_review(db: Connection, witness: Witness) -> Arrivals:
    arrivals = Arrivals([], [], [])
    for grant in extensions.grants(db).values():
        if grant.standing != "revoked":
            # The extension's jobs stay, so that their runs can be reviewed.
            grant_changes.void(db, witness, grant, "needs_consent")
            arrivals.extensions.append(grant.id)
    _void_policies(db, witness)
    for job in jobs.current(db):
        # Such a run may have been done since the copy was made.
        if history.newest(db, [job.id], ACTIVE, 1):
            jobs.set_review(db, job.id, db.now())
            arrivals.jobs.append(job.spec.name)
    db.notify()
    return arrivals


def _void_policies(db: Connection, witness: Witness) -> None:
    """The keys stay pinned. A later policy may have been lost with the rest, so only one signed from now on will do."""
    if layers := {
        name: replace(layer, signed=None, not_before=db.now()) for name, layer in meta.settings(db).layers.items()
    }:
        witness.note(db, Seen(layers=layers))
        meta.change_settings(db, layers=layers)
