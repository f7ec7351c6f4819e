"""Turning triggers into runs. A job has at most one triggered run that has not started."""

import msgspec
from msgspec.structs import replace

from bide.engine.policy import Policies, Policy
from bide.engine.work import BATCH, Work
from bide.model.records import Cause, JobRecord, Timer
from bide.model.spec import Unreadable
from bide.model.states import PENDING, Origin
from bide.model.triggers import Debounced, Event, Startup, Timed
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules import schedule
from bide.rules.admission import Admission
from bide.store import pending, timers
from bide.store.base import Connection, as_json

NEXT_RUN = "next"
"""The unique name that triggers and manual requests share, so that all of them merge into one unstarted run."""


def fire_due(work: Work) -> None:
    work.db.exclusive()  # Each time fires once, on whichever owner comes first.
    due = timers.open_at(work.db, work.now, BATCH)
    for timer in due:
        if timer.wake_at is not None and timer.wake_at <= work.now:
            trigger = timer.trigger
            work.woken_for.append((timer.job_id, isinstance(trigger, Timed) and not trigger.flex))
        _fire(work, timer)


def fire_at_start(work: Work) -> None:
    for job in work.catalog.named.values():
        if Startup() in job.spec.on:
            run_for(work, job, Cause(Startup().describe()))


def end_bursts(work: Work) -> None:
    """Fire the events that wait only to see whether more will follow, since a drain will not wait."""
    work.db.exclusive()
    for timer in timers.awaiting_quiet(work.db):
        if isinstance(timer.trigger, Event) and timer.trigger.debounce is None:
            _fire(work, timer)


def _fire(work: Work, timer: Timer) -> None:
    job, trigger, now = work.job(timer.job_id), timer.trigger, work.now
    if isinstance(trigger, Debounced):
        run = run_for(work, job, Cause(trigger.describe(), timer.signs, timer.first_sign_at, timer.scopes))
        timers.save(work.db, Timer(timer.id, job.id, trigger, (), timer.anchored_at, last_run=run))
        return
    if isinstance(trigger, Unreadable):  # Its run is held, and the owner that can start it sets the timer going again.
        timers.save(work.db, schedule.parked(replace(timer, last_run=run_for(work, job, Cause(trigger.describe())))))
        return
    assert timer.due_at is not None
    count, following = schedule.pass_times(trigger, timer.due_at, now)
    moved = schedule.armed(replace(timer, anchored_at=now), following, work.random)
    if not schedule.is_skipped(trigger, timer.due_at, now):
        cause = Cause(trigger.describe(), count, timer.due_at, period=schedule.period(trigger, following))
        # A run that waits to be retried will do this time's work too.
        merged = timer.last_run not in work.stuck and _merge(work.db, timer.last_run, cause)
        last_run = timer.last_run if merged else run_for(work, job, cause)
        moved = schedule.parked(replace(moved, last_run=last_run))
    timers.save(work.db, moved)


def unpark(work: Work, job: int) -> None:
    """The job's triggered run is about to start or end: count what it stood for, and set the timers going again."""
    work.db.exclusive()
    for timer in timers.of_job(work.db, job):
        if timer.due_at is not None and timer.wake_at is None and not isinstance(timer.trigger, Unreadable):
            count, following = schedule.pass_times(timer.trigger, timer.due_at, work.now)
            if count:
                _merge(work.db, timer.last_run, Cause("", count, period=schedule.period(timer.trigger, following)))
                timer = replace(timer, anchored_at=work.now)
            timers.save(work.db, schedule.armed(timer, following, work.random))


def run_for(
    work: Work,
    job: JobRecord,
    cause: Cause,
    origin: Origin = Origin.TRIGGER,
    unique: str = NEXT_RUN,
    at: Millis | None = None,
) -> int:
    """Make a run of the job, or merge the cause into the one that waits."""
    work.db.exclusive()
    work.db.notify_others()
    spec = job.spec
    run = NewRun(spec.name, spec.payload, spec.version, origin=origin, unique=unique, at=at, cause=as_json(cause))
    (id,), admission = work.admitter.admit(work.db, spec, [run], work.now, bounded=False)
    if admission is Admission.COALESCE:
        _merge(work.db, id, cause)
    return id


def _merge(db: Connection, id: int | None, more: Cause) -> bool:
    run = None if id is None else pending.find(db, id)
    if run is None or run.state not in PENDING:
        return False
    cause = msgspec.json.decode(run.cause, type=Cause) if run.cause else replace(more, count=1, scopes=None)
    count = cause.count + more.count
    alert = more.alert and replace(more.alert, count=count)
    scopes = schedule.merge_scopes(cause.scopes, more.scopes)
    pending.set_cause(
        db, run.id, as_json(replace(cause, count=count, scopes=scopes, alert=alert, period=more.period or cause.period))
    )
    return True


def emit(db: Connection, policies: Policies, name: str, scope: str | None, now: Millis) -> int:
    """Note an event on each trigger that listens for it, and return how many do. No backlog can build up."""
    listening = [
        timer
        for timer in timers.for_event(db, name)
        if isinstance(timer.trigger, Event) and timer.trigger.covers(scope)
    ]
    for timer in listening:
        timers.save(db, schedule.signalled(timer, now, scope))
    if any(timer.due_at is None for timer in listening):  # Otherwise the owner already has a time to look.
        db.notify()
    return len(listening) + sum(policy.on_event(db, name, scope) for policy in policies[Policy.on_event])
