"""The scopes of events that await an extension's job. Each is kept until a run that was given it has succeeded."""

import msgspec

from bide.engine import triggers
from bide.engine.work import Work
from bide.model.records import Cause, JobRecord
from bide.model.spec import JobSpec
from bide.model.states import State
from bide.model.triggers import Event
from bide.model.work import Attempt
from bide.store import extensions, jobs, meta, pending, timers
from bide.store.base import Connection, Store

HANDLES_PER_RUN = 100
MOST_WAITING = 10_000
_RUNS_REMEMBERED = 20


class _Rescan(msgspec.Struct):
    """The position of a signal to rescan, and the runs that have begun since it came."""

    signal: int = 0
    runs: list[int] = []


class _Rescans(msgspec.Struct):
    by_job: dict[int, _Rescan] = {}


def note(db: Connection, name: str, scope: str | None) -> None:
    listeners = extensions.jobs_that_hear(db, name)
    if not listeners:
        return
    for timer in timers.for_event(db, name):  # This locks the triggers, so each backlog has one writer at a time.
        listens = timer.job_id in listeners and isinstance(timer.trigger, Event) and timer.trigger.covers(scope)
        if listens and jobs.by_id(db, timer.job_id).spec.sandboxed:
            extensions.add_to_backlog(db, timer.job_id, scope or extensions.RESCAN, MOST_WAITING)


def restart(db: Connection, job: int, spec: JobSpec) -> None:
    """Drop the scopes that await the job. It has missed changes, so its next run is told to rescan."""
    last = max(extensions.backlog(db, job, MOST_WAITING + 1), default=0)
    if spec.sandboxed and heard_by(spec):  # It goes after the others, so that no attempt takes it for one that it has.
        extensions.add_to_backlog(db, job, extensions.RESCAN, MOST_WAITING)
    extensions.clear_backlog(db, job, last)


def to_deliver(store: Store, job: JobRecord, attempt: Attempt, backlog: dict[int, str]) -> dict[int, str]:
    """The part of the backlog that the attempt has dealt with if it succeeds.

    A rescan that goes on from a checkpoint misses changes to what it has passed, so only the signal that a run began
    with is its own.
    """
    signal = next((position for position, scope in backlog.items() if scope == extensions.RESCAN), None)
    if signal is None:
        return backlog
    with store.write() as db:
        rescan = _rescan(db, job)
        runs = rescan.runs if rescan.signal == signal else []
        if attempt.number == 1:
            runs = [*runs, attempt.run][-_RUNS_REMEMBERED:]
            _save_rescan(db, job, _Rescan(signal, runs))
    if attempt.run in runs:
        return backlog
    return {position: scope for position, scope in backlog.items() if position < signal}


def clear(db: Connection, job: JobRecord, delivered: int) -> None:
    extensions.clear_backlog(db, job.id, delivered)
    if 0 < _rescan(db, job).signal <= delivered:  # A later signal may be given the same position.
        _save_rescan(db, job, _Rescan())


def _rescan(db: Connection, job: JobRecord) -> _Rescan:
    return meta.document(db, f"rescans {job.spec.extension}", _Rescans).by_job.get(job.id, _Rescan())


def _save_rescan(db: Connection, job: JobRecord, rescan: _Rescan) -> None:
    db.exclusive()  # The extension's other jobs share the document.
    name = f"rescans {job.spec.extension}"
    meta.save_document(db, name, _Rescans(meta.document(db, name, _Rescans).by_job | {job.id: rescan}))


def heard_by(spec: JobSpec) -> list[tuple[str, str | None]]:
    return [(trigger.name, trigger.scope) for trigger in spec.on if isinstance(trigger, Event)]


def after_run(work: Work, job: JobRecord, state: State) -> None:
    """A success is followed by a run for the next scopes. After a failure they wait for the job's next trigger."""
    event = next((trigger for trigger in job.spec.on if isinstance(trigger, Event)), None)
    if event is None or job.removal:
        return
    timers.for_event(work.db, event.name)  # This takes the lock that `note` takes.
    first = extensions.backlog(work.db, job.id, HANDLES_PER_RUN)
    if first and state is State.SUCCEEDED:
        triggers.run_for(work, job, Cause(event.describe(), len(first)))
    elif state is State.FAILED:  # They go to the back, so that one that cannot be handled does not hold up the rest.
        for scope in first.values():
            extensions.add_to_backlog(work.db, job.id, scope, MOST_WAITING)


def adopt_stored(db: Connection, job: JobRecord) -> None:
    """In store format 1, the scopes that awaited a job were on its trigger and in the cause of its next run."""
    for timer in timers.of_job(db, job.id) if job.spec.sandboxed else ():
        if not isinstance(timer.trigger, Event):
            continue
        waiting = [timer.scopes] if timer.signs else []
        run = pending.find(db, timer.last_run) if timer.last_run else None
        if run and run.cause:
            waiting.append(msgspec.json.decode(run.cause, type=Cause).scopes)
        for scopes in waiting:
            for scope in scopes or [extensions.RESCAN]:
                extensions.add_to_backlog(db, job.id, scope, MOST_WAITING)
