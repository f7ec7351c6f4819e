"""Saying where jobs stand and why they have not run, by the same rule that the engine obeys."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Set
from functools import cached_property
from heapq import merge
from itertools import islice

from msgspec.structs import replace

from bide.engine.catalog import Catalog
from bide.engine.facts import facts_at, usage_of
from bide.model.device import Signal
from bide.model.records import JobRecord, Lane, OwnerInfo, Reason, Sensed, Timer
from bide.model.states import INACTIVE, Origin, State
from bide.model.triggers import Timed
from bide.model.units import Millis, optional_datetime, to_datetime, to_millis
from bide.model.views import Explanation, JobInfo, Owner, RunInfo, Status, StepInfo, Why
from bide.rules import eligibility, schedule
from bide.runtime import diagnosis
from bide.runtime.client import Runtime
from bide.store import claims, history, jobs, meta, timers
from bide.store.base import Connection
from bide.store.meta import OwnerRecord
from bide.system.readings import Readings
from bide.workflows import views
from bide.workflows.decisions import BUSY

_OWNER_CODES = ("no_owner", "no_slot", "owner_stopping", "needs_resident")


class Explainer:
    def __init__(self, runtime: Runtime, count_to: int | None = None) -> None:
        self._runtime, self._count_to = runtime, count_to
        self._catalog = Catalog(runtime.device)
        self._began = runtime.clock.wall()

    @cached_property
    def _readings(self) -> Readings:
        return self._runtime.readings()

    @cached_property
    def _summoned(self) -> Millis | None:
        return self._runtime.headless_lifespan()

    def sensed(self, signals: Set[Signal], owner: OwnerInfo | None) -> Mapping[Signal, Sensed]:
        """The readings that the owner goes by: its own where it keeps them up to date, or has a sensor that we lack."""
        if owner is not None and owner.device != self._runtime.device:
            return owner.sensed
        if not self._readings.knows(signals):
            self._readings.refresh(signals)
        if owner is None:
            return self._readings.sensed
        theirs = {signal: entry for signal, entry in owner.sensed.items() if signal in owner.followed}
        return {**owner.sensed, **self._readings.sensed, **theirs}

    def status(self, only: Collection[str] | None = None) -> Status:
        with self._runtime.read() as db:
            self._catalog.load(db)
            owners = self._runtime.owners(db)
            return Status(
                app=meta.identity(db)[0],
                store=self._runtime.store.location,
                paused=self._catalog.settings.paused_at is not None,
                owners=[
                    Owner(info.pid, info.device, to_datetime(since), info.concurrency, info.temporary)
                    for _, since, _, info in owners
                ],
                jobs=[
                    self._info(db, job, owners)
                    for name, job in sorted(self._catalog.named.items())
                    if only is None or name in only
                ],
            )

    def info(self, name: str) -> JobInfo:
        with self._runtime.read() as db:
            self._catalog.load(db)
            return self._info(db, jobs.named(db, name), self._runtime.owners(db))

    def _info(self, db: Connection, job: JobRecord, owners: list[OwnerRecord]) -> JobInfo:
        now, its_timers, lanes = db.now(), timers.of_job(db, job.id), claims.lanes(db, job.id)
        holds = [hold for hold in self._holds(db, job, lanes, _residents(owners)) if not hold.passing]
        due = [lane.since for lane in lanes if holds] + [t.wake_at for t in its_timers if t.wake_at is not None]
        paused = job.paused_at is not None or self._catalog.settings.paused_at is not None
        return JobInfo(
            name=job.spec.name,
            spec=job.spec.replace(on=[timer.trigger for timer in its_timers]),
            paused=job.paused_at is not None,
            quarantined=job.quarantined_at is not None,
            needs_review=job.review_at is not None,
            next_times=[to_datetime(time) for time in _next_times(its_timers, now, 3)],
            counts=history.open_counts(db, job.id, self._count_to),
            last=next(iter(history.newest(db, [job.id], INACTIVE, 1)), None),
            held=[hold.message for hold in holds],
            stage=next((views.stage(views.steps_of(db, run.id)) for run in _running_workflows(db, job, 1)), None),
            interrupted=len(diagnosis.orphaned(db, job, owners)),
            overdue=not paused and bool(due) and now - min(due) >= job.spec.overdue,
        )

    def why(self, name: str, discreet: bool = False) -> Explanation:
        with self._runtime.read() as db:
            self._catalog.load(db)
            job, now, living = jobs.named(db, name), db.now(), self._runtime.owners(db)
            owners = _residents(living)
            its_timers, counts = timers.of_job(db, job.id), history.open_counts(db, job.id, self._count_to)
            lanes = claims.lanes(db, job.id)
            found = self._holds(db, job, lanes or [_next_lane(job, now)], owners)
            if not lanes:  # nothing is due, so only lasting reasons are of interest
                found = [reason for reason in found if not reason.passing]
                found += diagnosis.not_due(job, its_timers, counts, now)
            if not owners and self._summoned is not None:
                found += diagnosis.unseen_on_demand(job)
            if living and not owners:
                found = [diagnosis.only_temporary(reason, living[0]) for reason in found]
            found += diagnosis.about_runs(db, job, counts, living, self._count_to, discreet)
            found += self._about_steps(db, job, owners)
            for owner in owners:
                found += diagnosis.about_owner(db, job, owner.info)
            next_at = optional_datetime(next(iter(_next_times(its_timers, now, 1)), None))
        reasons = [
            Why(
                r.code,
                r.message,
                r.release,
                optional_datetime(r.since),
                optional_datetime(r.until),
                r.override,
                r.passing,
            )
            for r in found
        ]
        return Explanation(name, reasons, counts.get(State.READY, 0), counts.get(State.RUNNING, 0), next_at)

    def _about_steps(self, db: Connection, job: JobRecord, owners: list[OwnerRecord]) -> Iterator[Reason]:
        for flow in _running_workflows(db, job, 5):
            for step in views.steps_of(db, flow.id):
                if step.state not in BUSY or (run := step.run) is None:
                    continue
                message, since = f"in run {flow.id}, {views.describe(step)}", to_millis(run.created_at)
                if run.state is State.UNKNOWN:
                    yield Reason(
                        "step_unknown", message, "resolving it", since, None, f"bide resolve {run.id} --as retry"
                    )
                    continue
                until, override = run.due_at and to_millis(run.due_at), step.awaits and _emitting(job, step)
                yield Reason("step", message, "that step ending", since, until or None, override, passing=True)
                for lane in claims.lanes_of_runs(db, [run.id]):
                    for hold in self._holds(db, self._catalog.jobs[lane.job_id], [lane], owners):
                        if hold.code != "no_owner":
                            yield replace(hold, message=f"step {step.name}: {hold.message}", override=None)

    def is_held(self, db: Connection, run: RunInfo, could_own: bool) -> bool:
        """Whether something keeps the run from starting that will not pass by itself."""
        self._catalog.load(db)
        owners, lanes = self._runtime.owners(db), claims.lanes_of_runs(db, [run.id])
        if any(run.id in owner.info.stuck for owner in owners):
            return True
        if not lanes:  # it waits for a time, which an owner will see to, or for an event or a person
            return run.due_at is None or (not could_own and not _residents(owners))
        holds = self._holds(db, self._catalog.jobs[lanes[0].job_id], lanes, owners if could_own else _residents(owners))
        return any(not hold.passing and not (could_own and hold.code in _OWNER_CODES) for hold in holds)

    def _holds(self, db: Connection, job: JobRecord, lanes: list[Lane], owners: list[OwnerRecord]) -> list[Reason]:
        """What holds the lanes, on the owner that is nearest to starting them."""
        if not lanes:
            return []
        now, usage, verdicts = db.now(), usage_of(db, self._catalog, job), []
        for owner in (*owners,) or (None,):
            info, busy = (owner.info, claims.count_held_by(db, owner.id)) if owner else (None, 0)
            settings = meta.settings(db, info.device) if info and db.shared else self._catalog.settings
            signals = {Signal.NETWORK_ID} if settings.overrides else set()
            signals = signals.union(*(eligibility.signals_needed(job.spec, lane.origin, settings) for lane in lanes))
            facts = facts_at(now, settings, self.sensed(signals, info), info, busy)
            if owner and job.spec.extension:
                held = (self._catalog.jobs[lane.job_id] for lane, _ in claims.held_by(db, owner.id))
                facts.busy_for_extensions = sum(other.spec.extension is not None for other in held)
            facts.summoned = None if owner else self._summoned
            found = (
                _dated(reason, lane, self._began)
                for lane in lanes
                for reason in eligibility.reasons(job, lane, facts, usage)
            )
            verdicts.append(list({reason.message: reason for reason in found}.values()))
        return min(verdicts, key=lambda reasons: (sum(not reason.passing for reason in reasons), len(reasons)))


def _dated(reason: Reason, lane: Lane, first_looked: Millis) -> Reason:
    """Where nothing knows how long a reason has held, the run has at least waited since it was due."""
    if reason.since is None or (reason.signals and reason.since >= first_looked):
        return replace(reason, since=lane.since if lane.head else None)
    return reason


def _running_workflows(db: Connection, job: JobRecord, limit: int) -> list[RunInfo]:
    return history.newest(db, [job.id], [State.RUNNING], limit) if job.spec.graph else []


def _emitting(job: JobRecord, step: StepInfo) -> str:
    """The scope is given as its template, since the real one holds an argument."""
    scope = (
        next((each.scope for each in job.spec.graph.steps if each.name == step.name), None) if job.spec.graph else None
    )
    return shlex.join(["bide", "emit", str(step.awaits), *(["--scope", scope] if scope else [])])


def _residents(owners: list[OwnerRecord]) -> list[OwnerRecord]:
    return [owner for owner in owners if not owner.info.temporary]


def _next_lane(job: JobRecord, now: Millis) -> Lane:
    """The lane that the job's next run would be in."""
    origin = Origin.TRIGGER if job.spec.on else Origin.ENQUEUE
    return Lane(0, job.id, job.spec.version, origin, job.spec.rank, False, 0, now)


def _next_times(its_timers: list[Timer], now: Millis, count: int) -> list[Millis]:
    timed = [timer for timer in its_timers if isinstance(timer.trigger, Timed)]
    return list(islice(merge(*(schedule.upcoming(timer, now) for timer in timed)), count))
