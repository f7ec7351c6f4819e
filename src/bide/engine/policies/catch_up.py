"""Keeping the order of calendar commands that make up for missed times, as after a night asleep."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.records import Cause, JobRecord, Lane, Reason
from bide.model.spec import JobSpec
from bide.model.states import ACTIVE, Origin, State
from bide.model.triggers import Calendar
from bide.model.units import MINUTE, Millis, roughly, to_millis
from bide.model.views import RunInfo
from bide.model.work import Attempt
from bide.rules import schedule
from bide.rules.conditions import forcing
from bide.rules.facts import Facts
from bide.store import history, jobs, lookups, timers
from bide.store.base import Connection
from bide.store.pending import RunRef


class _Active(NamedTuple):
    """A calendar command's run that has not ended. `due_at` is the latest of the times that it stands for."""

    job: JobRecord
    run: RunInfo
    due_at: Millis


class CatchUpPolicy(Policy):
    def __init__(self) -> None:
        self._waiting_for: dict[int, set[int]] = defaultdict(set)
        self._active: dict[int, _Active] = {}
        self._read_for: Millis | None = None

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        if lane.origin is not Origin.TRIGGER or not lane.head or not _is_calendar_command(job.spec):
            return
        # The lane's head is only a bound, once the run before it has been claimed in this step.
        run = next((run for run in history.newest(db, [job.id], [State.READY], 2) if run.id == lane.head), None)
        if run is None:
            return
        first_missed = _first_time(db, run.id)
        caught_up_at = to_millis(run.created_at)
        if run.attempts or first_missed is None or caught_up_at - first_missed <= schedule.ON_TIME:
            return
        rules = _rules(db, job)
        due_at = _latest_time(rules, first_missed, caught_up_at)
        if not rules or caught_up_at - due_at <= schedule.ON_TIME + max(rule.flex or 0 for rule in rules):
            return
        # At its next regular time the job is no longer catching up.
        if facts.now >= (next_at := min(schedule.next_time(rule, caught_up_at) or 0 for rule in rules)):
            return
        # Only the nearest is named, so that one run's end has one other judged again, and not all the later ones.
        for other in self._earlier(db, job, first_missed, due_at, caught_up_at):
            gap = due_at - other.due_at
            if facts.now < caught_up_at + gap and self._is_still_active(db, other):
                self._waiting_for[other.job.id].add(job.id)
                message = f"it is catching up after {other.job.spec.name}, which was due {roughly(gap)} before it"
                release = f"run {other.run.id} ending, or that much time passing"
                until, override = min(caught_up_at + gap, next_at), forcing(job.spec, lane)
                yield Reason("catch_up", message, release, caught_up_at, until, override, forcible=True)
                return

    def _earlier(
        self, db: Connection, job: JobRecord, first_missed: Millis, due_at: Millis, caught_up_at: Millis
    ) -> list[_Active]:
        """Latest first. The runs of one absence are made together, so the others are read once for all of them."""
        if self._read_for != caught_up_at:
            found = [each for other in jobs.current(db) for each in _active_runs(db, other)]
            self._active = {each.run.id: each for each in sorted(found, key=lambda each: -each.due_at)}
            self._read_for = caught_up_at
        # A run that was already held before the absence, perhaps for weeks, keeps no other waiting.
        return [
            other
            for other in self._active.values()
            if other.due_at < due_at
            and other.job.id != job.id
            and other.job.device == job.device
            and (other.run.state is State.RUNNING or to_millis(other.run.created_at) >= first_missed)
        ]

    def _is_still_active(self, db: Connection, other: _Active) -> bool:
        if lookups.state(db, other.run.id) in ACTIVE:
            return True
        del self._active[other.run.id]
        return False

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        return job.id in self._waiting_for

    def on_end(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        work.changed_jobs.update(self._waiting_for.pop(run.job_id, ()))

    def on_jobs_changed(self, work: Work, changed: Sequence[JobRecord]) -> None:
        self._read_for = None
        for job in changed:
            work.changed_jobs.update(self._waiting_for.pop(job.id, ()))


def _is_calendar_command(spec: JobSpec) -> bool:
    return spec.command is not None and any(isinstance(trigger, Calendar) for trigger in spec.on)


def _active_runs(db: Connection, job: JobRecord) -> Iterator[_Active]:
    if not _is_calendar_command(job.spec) or job.paused_at or job.quarantined_at or job.review_at:
        return
    for run in history.newest(db, [job.id], (State.READY, State.RUNNING, State.RETRY_SCHEDULED), 2):
        if (first := _first_time(db, run.id)) is not None:
            yield _Active(job, run, _latest_time(_rules(db, job), first, to_millis(run.created_at)))


def _first_time(db: Connection, id: int) -> Millis | None:
    cause = lookups.cause(db, id)
    return msgspec.json.decode(cause, type=Cause).due_at if cause else None


def _rules(db: Connection, job: JobRecord) -> list[Calendar]:
    """The timers' triggers, unlike the definition's, know their zones."""
    return [timer.trigger for timer in timers.of_job(db, job.id) if isinstance(timer.trigger, Calendar)]


def _latest_time(rules: list[Calendar], first: Millis, now: Millis) -> Millis:
    """The last of the rules' times from `first` to `now`, found by halving, so that any absence is cheap."""
    latest, beyond = first, now
    while beyond - latest >= MINUTE:
        middle = (latest + beyond) // 2
        following = min((schedule.next_time(rule, middle) or 0 for rule in rules), default=now + 1)
        if following <= now:
            latest = following
        else:
            beyond = middle
    return latest
