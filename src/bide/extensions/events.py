"""The scopes of events that await an extension's job. Each is kept until a run that was given it has succeeded."""

import msgspec

from bide.engine import triggers
from bide.engine.work import Work
from bide.model.records import Cause, JobRecord
from bide.model.spec import JobSpec
from bide.model.states import State
from bide.model.triggers import Event
from bide.store import extensions, jobs, pending, timers
from bide.store.base import Connection

HANDLES_PER_RUN = 100
MOST_WAITING = 10_000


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
    extensions.clear_backlog(db, job)
    if spec.sandboxed and heard_by(spec):
        extensions.add_to_backlog(db, job, extensions.RESCAN, MOST_WAITING)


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
