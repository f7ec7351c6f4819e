"""The alerts about how a job has been faring: it warns, is slow, has had no success, or has recovered."""

import heapq
import logging
from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from bide.engine import alerts
from bide.engine.catalog import Catalog
from bide.engine.policy import Policy
from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.records import JobRecord, Lane
from bide.model.states import State
from bide.model.units import Millis, roughly, to_millis
from bide.model.work import Attempt, Changes
from bide.store import history, meta
from bide.store.base import Connection
from bide.store.pending import RunRef


class _Health(msgspec.Struct, omit_defaults=True):
    troubled: bool = False
    succeeded_at: Millis | None = None  # For a job that has never succeeded, it is when the watch began.
    alerted_at: Millis = 0

    def stale_at(self, stale: Millis) -> Millis:
        return max(self.succeeded_at or 0, self.alerted_at) + stale


def _name(job: int) -> str:
    return f"health {job}"


class HealthPolicy(Policy):
    def __init__(self) -> None:
        self._may_go_stale: dict[int, JobRecord] = {}
        self._may_be_slow: set[int] = set()
        self._recovery_is_heard = False
        self._look_at: dict[int, Millis] = {}  # When each of the jobs that may go stale is next looked at.
        self._looks: list[tuple[Millis, int]] = []  # The same as a heap, which also holds times that were replaced.
        self._slow_slots: set[int] = set()

    def on_reload(self, db: Connection, catalog: Catalog, changed: Sequence[JobRecord]) -> bool:
        for job in changed:
            self._may_go_stale.pop(job.id, None)
            self._look_at.pop(job.id, None)
            self._may_be_slow.discard(job.id)
            if job.spec.stale and not job.removal:
                self._may_go_stale[job.id] = job
                self._look(job.id, 0)
            if job.spec.slow:
                self._may_be_slow.add(job.id)
        self._recovery_is_heard = any("recovered" in trigger.kinds for _, trigger in alerts.listeners(catalog))
        return False

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        """One enqueued run's success says nothing about another's failure, so such a job does not recover."""
        spec = job.spec
        return spec.stale is not None or (self._recovery_is_heard and bool(spec.on or spec.command))

    def on_end(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        job = work.job(run.job_id)
        if state not in (State.SUCCEEDED, State.FAILED, State.UNKNOWN) or job.removal or not self.watches(job, ()):
            return
        before = meta.document(work.db, _name(job.id), _Health)
        if state is State.SUCCEEDED:
            after = _Health(succeeded_at=work.now if job.spec.stale else None)
        else:
            after = replace(before, troubled=True)
        if after != before:
            meta.save_document(work.db, _name(job.id), after)
        if before.troubled and not after.troubled:
            message = f"{job.spec.name} has recovered: run {run.id} succeeded"
            alerts.raise_alert(work, "recovered", job, message, run.id)

    def on_commit(self, work: Work, job: JobRecord, attempt: Attempt, changes: Changes) -> None:
        for warning in changes.warnings:
            _warn(work, "warning", job, f"{job.spec.name}: {warning}", attempt.run)

    def on_claim(self, work: Work, job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        if job.spec.slow:
            work.wake_by(work.now + job.spec.slow)

    def on_step(self, work: Work, slots: Slots, awake: Millis) -> None:
        if self._may_be_slow:
            self._alert_slow(work, slots, awake)
        while self._looks:
            at, job = self._looks[0]
            is_current = self._look_at.get(job) == at
            if is_current and at > work.now:
                work.wake_by(at)
                break
            heapq.heappop(self._looks)
            if is_current:
                work.db.exclusive()
                self._look(job, self._alert_stale(work, self._may_go_stale[job]))

    def _look(self, job: int, at: Millis) -> None:
        self._look_at[job] = at
        heapq.heappush(self._looks, (at, job))

    def _alert_slow(self, work: Work, slots: Slots, awake: Millis) -> None:
        self._slow_slots &= slots.active.keys()
        for slot in slots:
            job = work.job(slot.job.id)
            if not job.spec.slow or slot.id in self._slow_slots or not slot.open:
                continue
            began_at = slot.execution.began_at
            taken = awake - (awake if began_at is None else began_at)
            if taken < job.spec.slow:
                work.wake_by(work.now + job.spec.slow - taken)
                continue
            run = next(iter(slot.open))
            _warn(work, "slow", job, f"{job.spec.name}: run {run} is still going after {roughly(taken)}", run)
            work.afterwards.append(partial(self._slow_slots.add, slot.id))

    def _alert_stale(self, work: Work, job: JobRecord) -> Millis:
        """Returns when to look at the job again. The alert is repeated after each such stretch."""
        stale, before = job.spec.stale or 0, meta.document(work.db, _name(job.id), _Health)
        successes = (run.finished_at for run in history.newest(work.db, [job.id], [State.SUCCEEDED], 1))
        known = [to_millis(time) for time in successes if time] + ([before.succeeded_at] if before.succeeded_at else [])
        succeeded_at = min(max(known, default=work.now), work.now)
        health = replace(before, succeeded_at=succeeded_at, alerted_at=min(before.alerted_at, work.now))
        if health.stale_at(stale) <= work.now:
            _warn(
                work, "stale", job, f"{job.spec.name} has had no success for {roughly(work.now - succeeded_at)}", None
            )
            health = replace(health, troubled=True, alerted_at=work.now)
        if health != before:
            meta.save_document(work.db, _name(job.id), health)
        return health.stale_at(stale)

    def next_time(self, db: Connection) -> Millis | None:
        times = (
            meta.document(db, _name(job.id), _Health).stale_at(job.spec.stale or 0)
            for job in self._may_go_stale.values()
        )
        return min(times, default=None)

    def on_removal(self, work: Work, job: JobRecord) -> bool:
        meta.delete_document(work.db, _name(job.id))
        meta.delete_document(work.db, alerts.quiet_name(job.id))
        return True


def _warn(work: Work, kind: str, job: JobRecord, message: str, run: int | None) -> None:
    alerts.raise_alert(work, kind, job, message, run)
    work.log(logging.WARNING, "%s", message)
