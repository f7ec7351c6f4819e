"""Putting new runs in the store, for clients and owners alike."""

from collections.abc import Sequence

from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.model.work import NewRun
from bide.rules.admission import Admission, room, timing
from bide.store import jobs, pending
from bide.store.base import Connection


class Admitter:
    def __init__(self, max_pending: int) -> None:
        self.max_pending = max_pending
        # Each new run takes an id, so after one count we know up to which id the limit cannot be passed.
        self._safe_up_to: dict[tuple[str | None, int], int] = {}

    def admit(
        self, db: Connection, spec: JobSpec, runs: Sequence[NewRun], now: Millis, bounded: bool = True
    ) -> tuple[Sequence[int], Admission]:
        """Store runs that differ only in their payload. Runs that merge are bounded by that, and need no count."""
        found = pending.job_and_newest_run(db, spec.name)
        if found is None:
            raise jobs.missing(db, spec.name)
        job, newest = found
        first = runs[0]
        priority = spec.rank if first.priority is None else first.priority
        times = timing(spec, first, now)
        if first.unique is not None and (holder := pending.holder_of(db, job, first.unique)):
            if first.replace or first.origin > holder.origin:
                pending.replace(db, holder.id, first, priority, times, now)
            return [holder.id], Admission.COALESCE
        if bounded:
            self._check_room(db, None, None, self.max_pending, newest, len(runs))
            if spec.max_pending:
                self._check_room(db, job, spec.name, spec.max_pending, newest, len(runs))
        ids = pending.add(db, [pending.new_row(job, run, priority, times, now) for run in runs])
        if not ids:  # another client took the unique name first
            return self.admit(db, spec, runs, now, bounded)
        return ids, Admission.ADMIT if times.due_at is None else Admission.DELAY

    def _check_room(
        self, db: Connection, job: int | None, name: str | None, limit: int, newest: int, count: int
    ) -> None:
        if newest + count > self._safe_up_to.get((name, limit), limit):
            whose = "the app" if name is None else f"job {name!r}"
            self._safe_up_to[name, limit] = newest + room(pending.count_open(db, job), count, limit, whose)
