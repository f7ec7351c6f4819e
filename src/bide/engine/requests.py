"""Doing what clients have asked: cancelling, retrying and resolving runs, and clearing up after removed jobs."""

import msgspec

from bide.engine import children, completion, triggers
from bide.engine.policy import Policy
from bide.engine.slots import Slots
from bide.engine.work import BATCH, Work
from bide.model.records import JobRecord
from bide.model.states import PENDING, Ending, State
from bide.model.units import Millis
from bide.store import history, meta, pending
from bide.store.meta import CANCEL, DRAIN
from bide.store.pending import RunRef

PING = "ping"
"""Its data names an owner, which answers by removing it, and the time after which any other owner may."""
EMIT = "emit"
"""Its data is the name and scope of an event that was emitted in a caller's transaction."""
REMOVED = "its job was removed"


def apply(work: Work, slots: Slots, awake: Millis) -> list[int]:
    """Apply the requests, and return those of clients that wait for the owner to be idle."""
    work.db.exclusive()
    done = 0
    requests = meta.requests(work.db, BATCH)
    for request in requests:
        if request.kind == PING:
            owner, lapses_at = map(int, request.data.split())
            if owner == work.owner or lapses_at < work.now:
                meta.remove_request(work.db, request.id)
            continue
        if request.kind == EMIT:
            name, scope = msgspec.json.decode(request.data)
            triggers.emit(work.db, work.policies, name, scope, work.now)
            meta.remove_request(work.db, request.id)
            work.again = True
        if request.run is None:
            continue
        run = pending.find_unlocked(work.db, request.run)
        if run is None and history.job_of(work.db, request.run):
            work.look_again_soon()
            continue
        if run and request.attempts in (None, run.attempts) and not carry_out(work, run, request.kind, slots, awake):
            continue  # The request stands until the attempt has ended, also across a crash.
        meta.remove_request(work.db, request.id)
        work.db.notify_others()
        done += 1
    work.again |= len(requests) == BATCH and done > 0
    children.enqueue_waiting(work, [request for request in requests if request.kind == children.ENQUEUE])
    return [request.id for request in requests if request.kind == DRAIN]


def carry_out(work: Work, run: RunRef, kind: str, slots: Slots, awake: Millis) -> bool:
    """Return whether it is done."""
    if any(policy.on_request(work, run, kind) for policy in work.policies[Policy.on_request]):
        return True
    if kind != CANCEL:
        completion.resolve(work, run, kind)
    elif run.state is State.RUNNING:
        slot = slots.holding(run.id)
        if slot and len(slot.open) == 1:
            slot.stop(Ending.CANCELLED, "was cancelled", awake)
        elif slot:  # It may only be reserved, while another run of the slot is executing.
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
                slot.stop(Ending.CANCELLED, REMOVED, awake)
    runs = pending.of_job(work.db, job.id, BATCH)
    for id in [run.id for run in runs]:
        run = pending.find(work.db, id)  # Ending one run can end others.
        if run and run.state in PENDING:
            completion.close_pending(work, run, State.CANCELLED, REMOVED)
    done = [policy.on_removal(work, job) for policy in work.policies[Policy.on_removal]]
    pending.dismiss_failures(work.db, job.id, work.now)
    return len(runs) < BATCH and all(done)
