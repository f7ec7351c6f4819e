"""Putting new runs in the store, for clients and owners alike."""

from collections.abc import Sequence
from typing import cast

from bide.engine.policy import Policies, Policy
from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules.admission import AT_ONCE, Admission, room, timing
from bide.store import jobs, pending
from bide.store.base import Connection
from bide.store.drafts import SERVERS_TIME, Draft, Drafting, NeedsStore


class Admitter:
    def __init__(self, max_pending: int, policies: Policies) -> None:
        self.max_pending, self.policies = max_pending, policies
        # Each new run takes an id, so after one count we know up to which id a limit cannot be passed.
        self._safe_up_to: dict[tuple[int | None, int], int] = {}
        self._job_ids: dict[str, int] = {}

    def admit(
        self, db: Connection, spec: JobSpec, runs: Sequence[NewRun], now: Millis, bounded: bool = True
    ) -> tuple[Sequence[int], Admission]:
        """Store runs that differ only in their payload. Runs that merge are bounded by that, and need no count."""
        found = pending.job_and_newest_run(db, spec.name)
        if found is None:
            return self.admit(db, jobs.named_or_renamed(db, spec.name).spec, runs, now, bounded)
        job, newest = found
        self._job_ids[spec.name] = job
        first = runs[0]
        holder = None if first.unique is None else pending.holder_of(db, job, first.unique)
        for policy in self.policies[Policy.on_admit]:
            policy.on_admit(db, job, spec, runs, bounded and holder is None)
        priority = spec.rank if first.priority is None else first.priority
        times = timing(spec, first, now)
        if holder:
            if first.replace or first.origin > holder.origin:
                pending.replace(db, holder, first, priority, times, now)
                self._tell_policies(db, spec, [holder.id], runs)
            return [holder.id], Admission.COALESCE
        if bounded:
            self._check_room(db, job, spec, newest, len(runs))
        ids = pending.add(db, [pending.new_row(job, run, priority, times, now) for run in runs])
        if not ids:  # Another client took the unique name first.
            return self.admit(db, spec, runs, now, bounded)
        self._tell_policies(db, spec, ids, runs)
        return ids, Admission.ADMIT if times.due_at is None else Admission.DELAY

    def draft(self, spec: JobSpec, run: NewRun, now: Millis = SERVERS_TIME) -> Draft | None:
        """What `admit` would store for a run with no unique name, if earlier admissions are enough to tell."""
        job, times, drafting = self._job_ids.get(spec.name), timing(spec, run, 0), Drafting()
        if job is None or times != AT_ONCE:
            return None
        db, priority = cast(Connection, drafting), spec.rank if run.priority is None else run.priority
        try:
            for policy in self.policies[Policy.on_admit]:
                policy.on_admit(db, job, spec, [run], True)
            ids = pending.add(db, [pending.new_row(job, run, priority, times, now)])
            self._tell_policies(db, spec, ids, [run])
        except NeedsStore:
            return None
        apps, jobs_own = self.max_pending, spec.max_pending or self.max_pending
        room_below = min(self._safe_up_to.get((None, apps), apps), self._safe_up_to.get((job, jobs_own), jobs_own))
        return Draft(*drafting.inserts[0], job, spec.name, room_below)

    def check_room_for_retry(self, db: Connection, job: int, spec: JobSpec, awaiting: int, others: int) -> None:
        """Raise QueueFull unless ended runs fit again. Those `awaiting` a person have their job's room already."""
        self._safe_up_to.clear()  # A retry takes no id.
        room(pending.count_active(db, None), awaiting + others, self.max_pending, "the app", "pending")
        if others:
            room(pending.count_open(db, job), others, spec.max_pending or self.max_pending, f"job {spec.name!r}")

    def _tell_policies(self, db: Connection, spec: JobSpec, ids: Sequence[int], runs: Sequence[NewRun]) -> None:
        for policy in self.policies[Policy.on_admitted]:
            policy.on_admitted(db, spec, ids, runs)

    def _check_room(self, db: Connection, job: int, spec: JobSpec, newest: int, count: int) -> None:
        """Runs that await a person count against their own job alone, or one job's failures would refuse all."""
        limit = self.max_pending
        if newest + count > self._safe_up_to.get((None, limit), limit):
            left = room(pending.count_active(db, None), count, limit, "the app", "pending")
            self._safe_up_to[None, limit] = newest + left
        limit = spec.max_pending or self.max_pending
        if newest + count > self._safe_up_to.get((job, limit), limit):
            left = room(pending.count_open(db, job), count, limit, f"job {spec.name!r}")
            self._safe_up_to[job, limit] = newest + left
