"""Giving and withdrawing grants, together with the jobs that stand on them."""

import random
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import asdict, replace

from bide.engine.definitions import define
from bide.extensions import events
from bide.extensions.witness import Seen, Witness
from bide.model.errors import Conflict
from bide.model.grants import Grant, Kept, Standing
from bide.model.records import JobRecord
from bide.model.spec import JobSpec
from bide.store import extensions, jobs, meta
from bide.store.base import Connection


def save(db: Connection, witness: Witness, grant: Grant, new_epoch: bool = False) -> None:
    """A new epoch ends every attempt that began under an older one."""
    # The serial comes from the clock, so that it still rises if the store is restored from a copy.
    serial = max(db.now(), grant.serial + 1, witness.recall(db).serials.get(grant.id, 0) + 1)
    witness.note(db, Seen(serials={grant.id: serial}))
    extensions.save(db, replace(grant, serial=serial, epoch=serial if new_epoch else grant.epoch, since=db.now()))
    db.notify()


def give(db: Connection, witness: Witness, grant: Grant, specs: dict[str, JobSpec], new_epoch: bool) -> None:
    """Define the extension's jobs. Without a new epoch, attempts that are running finish as they began."""
    for name in specs:
        if (job := jobs.find(db, name)) and job.spec.extension != grant.id:
            raise Conflict(f"there is already a job named {name!r} that is not this extension's: remove it first")
    for job in _jobs_of(db, grant.id):
        if job.spec.name not in specs:
            jobs.remove(db, job.id, "cancel" if new_epoch else "finish")
            extensions.clear_backlog(db, job.id)
    kept = extensions.kept(db, grant.id)
    for name, spec in specs.items():
        before = jobs.find(db, name)
        define(db, spec, db.now(), random.random)
        # It heard nothing while it had no grant, and one event's scopes must not pass for another's.
        if name in kept.states or (before and events.heard_by(before.spec) != events.heard_by(spec)):
            events.restart(db, jobs.named(db, name).id, spec)
        if state := kept.states.get(name):
            jobs.save_state(db, jobs.named(db, name).id, state)
        if name in kept.paused:
            jobs.pause(db, jobs.named(db, name).id, db.now())
    extensions.keep(db, grant.id, Kept())
    save(db, witness, grant, new_epoch)


def withdraw(db: Connection, witness: Witness, grant: Grant, standing: Standing) -> None:
    """Its jobs go, and with them their runs and wakeups. What they had stored waits for the next consent."""
    kept = extensions.kept(db, grant.id)
    for job in _jobs_of(db, grant.id):
        kept.states[job.spec.name] = jobs.state(db, job.id)
        if job.paused_at is not None:
            kept.paused.append(job.spec.name)
        extensions.clear_backlog(db, job.id)
    for job_id in extensions.job_ids(db, grant.id):  # One that an update removed may still have an attempt running.
        if jobs.by_id(db, job_id).removal != "cancel":
            jobs.remove(db, job_id, "cancel")
    extensions.keep(db, grant.id, kept)
    void(db, witness, grant, standing)


def void(db: Connection, witness: Witness, grant: Grant, standing: Standing) -> None:
    save(db, witness, replace(grant, standing=standing, trusted=False, daemon=False, update=None), new_epoch=True)


def _jobs_of(db: Connection, id: str) -> list[JobRecord]:
    return [job for job_id in extensions.job_ids(db, id) if not (job := jobs.by_id(db, job_id)).removal]


def forgive(db: Connection, id: str) -> None:
    """Strikes go. What it has used today stays, or reinstalling would refill its budgets."""
    extensions.save_account(db, id, replace(extensions.account(db, id), strikes=0))


def lift_job_quarantines(db: Connection, id: str) -> None:
    for job in _jobs_of(db, id):
        if job.quarantined_at is not None:
            jobs.resume(db, job.id)
            if job.paused_at is not None:
                jobs.pause(db, job.id, job.paused_at)


def was_restored(db: Connection, witness: Witness) -> bool:
    return any(_behind(db, witness))


def void_what_was_restored(db: Connection, witness: Witness) -> list[str]:
    """Bring a store that has gone back in time into line with the witness. Returns what was voided."""
    voided = []
    for what, mend in _behind(db, witness):
        mend()
        voided.append(what)
    return voided


def _behind(db: Connection, witness: Witness) -> Iterator[tuple[str, Callable[[], None]]]:
    """Each thing that is older in the store than the witness knows it to be, and how to void it."""
    seen = witness.recall(db)
    for id, grant in extensions.grants(db).items() if seen.serials else ():
        if grant.serial < seen.serials.get(id, 0) and grant.consented:
            yield f"the grant of {id}", partial(withdraw, db, witness, grant, "needs_consent")
    for name, layer in seen.layers.items():
        layers = meta.settings(db).layers
        if name not in layers or (layers[name].not_before, layers[name].epoch) < (layer.not_before, layer.epoch):
            yield f"the {name} policy", partial(meta.change_settings, db, layers=layers | {name: layer})
    if seen.privacy and seen.privacy.anonymous and meta.settings(db).privacy_serial < seen.privacy.privacy_serial:
        yield "the privacy mode", partial(meta.change_settings, db, **asdict(seen.privacy))
