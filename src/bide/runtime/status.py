"""Saying where jobs stand and why they have not run, by the same rule that the engine obeys."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from heapq import merge
from itertools import islice

from msgspec.structs import replace

from bide.model.records import JobRecord, Lane, Reason, Timer
from bide.model.states import INACTIVE, Origin, State
from bide.model.triggers import Timed
from bide.model.units import Millis, optional_datetime, to_datetime, to_millis
from bide.model.views import Explanation, JobInfo, Owner, QueueInfo, RunInfo, Status, StepInfo, Why
from bide.rules import schedule
from bide.runtime import details, diagnosis, listings, queues
from bide.runtime.client import Runtime
from bide.runtime.holds import HoldFinder, residents
from bide.store import claims, history, jobs, lanes, meta, timers
from bide.store.base import Connection
from bide.store.meta import OwnerRecord
from bide.workflows import views
from bide.workflows.decisions import BUSY


class Explainer(HoldFinder):
    def __init__(self, runtime: Runtime, count_to: int | None = None) -> None:
        super().__init__(runtime)
        self._count_to = count_to

    def status(self, only: Collection[str] | None = None) -> Status:
        with self._runtime.read() as db:
            owners = self._runtime.owners(db)
            chosen = jobs.current(db) if only is None else [job for name in set(only) if (job := jobs.find(db, name))]
            if chosen:
                self._load(db)
            return Status(
                app=meta.identity(db)[0],
                store=self._runtime.store.location,
                paused=meta.settings(db, self._runtime.device).paused_at is not None,
                owners=_owners(db, owners),
                jobs=[self._info(db, job, owners) for job in sorted(chosen, key=lambda job: job.spec.name)],
                queues=queues.describe(db, residents(owners), self._count_to) if only is None else [],
            )

    def queues(self) -> list[QueueInfo]:
        with self._runtime.read() as db:
            return queues.describe(db, residents(self._runtime.owners(db)), self._count_to)

    def info(self, name: str) -> JobInfo:
        with self._runtime.read() as db:
            self._load(db)
            return self._info(db, jobs.named(db, name), self._runtime.owners(db))

    def _info(self, db: Connection, job: JobRecord, owners: list[OwnerRecord]) -> JobInfo:
        now, its_timers, its_lanes = db.now(), timers.of_job(db, job.id), lanes.heads(db, job.id)
        holds = [hold for hold in self._holds(db, job, its_lanes, residents(owners)) if not hold.passing]
        due = [lane.since for lane in its_lanes if holds] + [t.wake_at for t in its_timers if t.wake_at is not None]
        paused = job.paused_at is not None or self._catalog.settings.paused_at is not None
        counts, next_times = history.open_counts(db, job.id, self._count_to), _next_times(its_timers, now, 3)
        ahead = bool(next_times) or State.WAITING in counts or State.RETRY_SCHEDULED in counts
        stops = self._stops(db, job, _next_lane(job, now), residents(owners)) if ahead else []
        return JobInfo(
            name=job.spec.name,
            spec=job.spec.replace(on=[timer.trigger for timer in its_timers]),
            paused=job.paused_at is not None,
            quarantined=job.quarantined_at is not None,
            needs_review=job.review_at is not None,
            next_times=[to_datetime(time) for time in next_times],
            counts=counts,
            stopped_by=[reason.message for reason in stops],
            last=self._last(db, job),
            held=[hold.message for hold in holds],
            stage=next((views.stage(views.steps_of(db, run.id)) for run in _running_workflows(db, job, 1)), None),
            interrupted=len(diagnosis.orphaned(db, job, owners)),
            overdue=not paused and bool(due) and now - min(due) >= job.spec.overdue,
        )

    def _last(self, db: Connection, job: JobRecord) -> RunInfo | None:
        last = next(iter(history.newest(db, [job.id], INACTIVE, 1)), None)
        return listings.listed(self._runtime, db, [last])[0] if last and (last.error or last.partition) else last

    def why(self, name: str, discreet: bool = False) -> Explanation:
        def is_discreet(run: RunInfo) -> bool:
            return discreet or bool(details.redacted(self._runtime.registry, db, run.id, run.parent))

        with self._runtime.read() as db:
            self._load(db)
            job, now, living = jobs.named(db, name), db.now(), self._runtime.owners(db)
            owners = residents(living)
            its_timers, counts = timers.of_job(db, job.id), history.open_counts(db, job.id, self._count_to)
            its_lanes = lanes.heads(db, job.id)
            found = self._holds(db, job, its_lanes or [_next_lane(job, now)], owners)
            if not its_lanes:  # Nothing is due, so only lasting reasons are of interest.
                found = [reason for reason in found if not reason.passing]
                if counts.get(State.WAITING) or counts.get(State.RETRY_SCHEDULED):
                    # Forcing would pass those runs by and make a new one, with the job's default arguments.
                    found = [_without_forcing(reason) for reason in found]
                found += diagnosis.not_due(job, its_timers, counts, now)
            if not owners and self._headless_lifespan is not None:
                found += diagnosis.unseen_on_demand(job)
            if living and not owners:
                found = [diagnosis.only_temporary(reason, living[0]) for reason in found]
            found += diagnosis.about_runs(db, job, counts, living, self._count_to, is_discreet)
            found += diagnosis.about_definition(job, owners)
            found += self._about_steps(db, job, owners)
            for owner in owners:
                found += diagnosis.about_owner(db, job, owner.info)
            next_at = optional_datetime(next(iter(_next_times(its_timers, now, 1)), None))
        reasons = [
            Why(
                r.code,
                f"{r.message} ({r.output})" if r.output and not discreet else r.message,
                r.release,
                optional_datetime(r.since),
                optional_datetime(r.until),
                r.override,
                r.passing,
                r.forcible,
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
                until = to_millis(run.due_at) if run.due_at else None
                release, override = _event_release(job, step) if step.awaits else ("that step ending", None)
                yield Reason("step", message, release, since, until, override, passing=True)
                for lane in lanes.of_runs(db, [run.id]):
                    for hold in self._holds(db, self._catalog.job(db, lane.job_id), [lane], owners):
                        if hold.code != "no_owner":
                            yield replace(hold, message=f"step {step.name}: {hold.message}", override=None)


def _without_forcing(reason: Reason) -> Reason:
    return replace(reason, override=None) if (reason.override or "").endswith(" --force") else reason


def _owners(db: Connection, owners: list[OwnerRecord]) -> list[Owner]:
    running = Counter(owner for owner, _, _ in claims.in_hand(db)) if owners else Counter()
    return [
        Owner(
            pid=info.pid,
            device=info.device,
            since=to_datetime(since),
            concurrency=info.concurrency,
            temporary=info.temporary,
            queues=info.queues,
            id=id,
            running=running[id],
            stopping=info.stopping,
        )
        for id, since, _, info in owners
    ]


def _running_workflows(db: Connection, job: JobRecord, limit: int) -> list[RunInfo]:
    return history.newest(db, [job.id], [State.RUNNING], limit) if job.spec.graph else []


def _event_release(job: JobRecord, step: StepInfo) -> tuple[str, str | None]:
    """What frees a step that waits for an event, and a command if one can be given without showing an argument."""
    declared = next((each for each in job.spec.graph.steps if each.name == step.name), None) if job.spec.graph else None
    if declared is None:
        return "that event", None
    if declared.scope_names:
        return f"that event, in the scope {declared.scope} with this run's arguments filled in", None
    scope = ["--scope", declared.scope_for({})] if declared.scope else []
    return "that event", shlex.join(["bide", "emit", str(step.awaits), *scope])


def _next_lane(job: JobRecord, now: Millis) -> Lane:
    """The lane that the job's next run would be in."""
    origin = Origin.TRIGGER if job.spec.on else Origin.ENQUEUE
    return Lane(0, job.id, job.spec.version, origin, job.spec.rank, False, 0, now)


def _next_times(its_timers: list[Timer], now: Millis, count: int) -> list[Millis]:
    timed = [timer for timer in its_timers if isinstance(timer.trigger, Timed)]
    return list(islice(merge(*(schedule.upcoming(timer, now) for timer in timed)), count))
