"""Putting new runs in the store, for clients and owners alike."""

from collections.abc import Sequence

from bide.model.errors import InvalidInput
from bide.model.grants import MAX_EXTENSION_PAYLOAD
from bide.model.spec import JobSpec
from bide.model.units import Millis, format_size
from bide.model.work import NewRun
from bide.rules import authority
from bide.rules.admission import Admission, room, timing
from bide.store import extensions, flows, jobs, meta, pending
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
                _copy_graph(db, spec, [holder.id], runs)
            return [holder.id], Admission.COALESCE
        if bounded:
            self._check_room(db, None, None, self.max_pending, newest, len(runs))
            if spec.max_pending:
                self._check_room(db, job, spec.name, spec.max_pending, newest, len(runs))
        if spec.extension:
            _check_extension(db, spec, spec.extension, runs, bounded)
        ids = pending.add(db, [pending.new_row(job, run, priority, times, now) for run in runs])
        if not ids:  # another client took the unique name first
            return self.admit(db, spec, runs, now, bounded)
        _copy_graph(db, spec, ids, runs)
        return ids, Admission.ADMIT if times.due_at is None else Admission.DELAY

    def _check_room(
        self, db: Connection, job: int | None, name: str | None, limit: int, newest: int, count: int
    ) -> None:
        if newest + count > self._safe_up_to.get((name, limit), limit):
            whose = "the app" if name is None else f"job {name!r}"
            self._safe_up_to[name, limit] = newest + room(pending.count_open(db, job), count, limit, whose)


def _check_extension(db: Connection, spec: JobSpec, extension: str, runs: Sequence[NewRun], bounded: bool) -> None:
    if any(len(run.payload.encode()) > MAX_EXTENSION_PAYLOAD for run in runs):
        raise InvalidInput(
            f"the arguments of {spec.name} are over an extension's limit of {format_size(MAX_EXTENSION_PAYLOAD)}"
        )
    if bounded:
        db.exclusive()
        count = sum(pending.count_open(db, job) for job in extensions.job_ids(db, extension))
        room(count, len(runs), authority.ceiling(meta.settings(db), "pending"), f"the extension {extension}")


def _copy_graph(db: Connection, spec: JobSpec, ids: Sequence[int], runs: Sequence[NewRun]) -> None:
    """From this moment a workflow has its graph for good, and hears the events that its steps will wait for."""
    if graph := spec.graph:
        for id, run in zip(ids, runs, strict=True):
            flows.add(db, id, graph, run.payload)
