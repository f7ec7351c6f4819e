"""Doing what clients have asked: cancelling, retrying and resolving runs, and clearing up after removed jobs."""

from bide.engine import completion
from bide.engine.slots import Slots
from bide.engine.work import BATCH, Work
from bide.model.records import JobRecord
from bide.model.states import PENDING, Ending, State
from bide.model.units import Millis
from bide.store import flows, history, meta, pending
from bide.store.pending import RunRef

CANCEL, DRAIN = "cancel", "drain"


def apply(work: Work, slots: Slots, awake: Millis) -> list[int]:
    """Apply the requests, and return those of clients that wait for the owner to be idle."""
    work.db.exclusive()
    drains, done = [], 0
    requests = meta.requests(work.db, BATCH)
    for request in requests:
        if request.run is None:
            drains.append(request.id)
            continue
        run = pending.find_unlocked(work.db, request.run)
        if run is None and history.job_of(work.db, request.run):
            work.look_again_soon()
            continue
        if run and request.kind != CANCEL:
            completion.resolve(work, run, request.kind)
        elif run and not _cancel(work, run, slots, awake):
            continue  # the request stands until the attempt has ended, also across a crash
        meta.remove_request(work.db, request.id)
        work.db.notify_others()
        done += 1
    work.again |= len(requests) == BATCH and done > 0
    return drains


def _cancel(work: Work, run: RunRef, slots: Slots, awake: Millis) -> bool:
    if run.state is State.RUNNING and not slots.holding(run.id) and flows.is_in_flight(work.db, run.id):
        work.flows.cancel(work, run)
    elif run.state is State.RUNNING:
        slot = slots.holding(run.id)
        if slot and len(slot.open) == 1:
            slot.stop(Ending.CANCELLED, "was cancelled", awake)
        elif slot:  # it may only be reserved, and another run be the one that is executing
            slot.recall()
        return False
    elif run.state in PENDING or run.state is State.UNKNOWN:
        completion.close_pending(work, run, State.CANCELLED, None)
    return True


def clear_away(work: Work, job: JobRecord, slots: Slots, awake: Millis) -> bool:
    """Cancel a removed job's runs, and return whether none is left to cancel."""
    for slot in slots:
        if slot.job.id == job.id:
            slot.recall()
            if job.removal == "cancel":
                slot.stop(Ending.CANCELLED, "its job was removed", awake)
    runs = pending.of_job(work.db, job.id, BATCH)
    if job.removal == "cancel" and (job.spec.graph or job.spec.extension):
        runs += pending.in_state(work.db, job.id, State.RUNNING if job.spec.graph else State.UNKNOWN, BATCH)
    for id in [run.id for run in runs]:
        run = pending.find(work.db, id)  # ending one run of a workflow can end others
        if run and run.state is State.RUNNING and flows.is_in_flight(work.db, id):
            work.flows.cancel(work, run)
        elif run and run.state in (*PENDING, State.UNKNOWN):
            completion.close_pending(work, run, State.CANCELLED, "its job was removed")
    pending.dismiss_failures(work.db, job.id)
    return len(runs) < BATCH
