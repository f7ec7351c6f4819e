"""Keeping history within its bounds, a little at each step. Pruning never wakes the owner."""

from collections import Counter, deque

import msgspec
from msgspec.structs import replace

from bide.engine.clock_jumps import trusted_time
from bide.engine.policy import Policy
from bide.engine.ports import Limits
from bide.engine.work import BATCH, Work
from bide.model.states import ENDED, State
from bide.model.triggers import Timed
from bide.model.units import HOUR, Millis
from bide.store import meta, retention

_SWEEP_EVERY = 6 * HOUR
_CHORES_PER_STEP = 40
_LAST_SCHEDULED = 20
"""So many runs of a scheduled job are kept whatever their age, or a monthly job would have no history."""


class _Chore(msgspec.Struct):
    job: int
    state: State
    after: int = 0
    over_cap: int | None = None  # Runs up to this id are past the row cap.


class Retention:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._chores: deque[_Chore] = deque()
        self._ended: Counter[int] = Counter()
        self._swept: Millis | None = None

    def note(self, job: int, runs: int) -> None:
        self._ended[job] += runs
        if self._ended[job] > self._limits.history_rows // 10:
            del self._ended[job]
            self._chores += (_Chore(job, state) for state in ENDED)

    def prune(self, work: Work) -> None:
        if self._swept is None or abs(work.now - self._swept) > _SWEEP_EVERY:
            self._plan_sweep(work)
        if not self._chores:
            return
        work.db.exclusive()
        cutoff = trusted_time(meta.timeline(work.db), work.now) - (
            work.catalog.settings.config.history or self._limits.history
        )
        for _ in range(min(_CHORES_PER_STEP, len(self._chores))):
            if not self._prune_some(work, self._chores[0], cutoff):
                break
            self._chores.popleft()
        work.again |= bool(self._chores)

    def _plan_sweep(self, work: Work) -> None:
        work.db.exclusive()
        timeline = meta.timeline(work.db)
        self._swept = timeline.swept
        if self._swept is None or abs(work.now - self._swept) > _SWEEP_EVERY:
            self._swept = work.now
            meta.save_timeline(work.db, replace(timeline, swept=work.now))
            self._chores += (_Chore(job, state) for state in ENDED for job in retention.jobs_with_runs(work.db, state))
            self._chores += (_Chore(job.id, ENDED[-1]) for job in work.catalog.jobs.values() if job.removal)

    def _prune_some(self, work: Work, chore: _Chore, cutoff: Millis) -> bool:
        """Return whether the chore is done."""
        db, job = work.db, work.catalog.jobs.get(chore.job)
        removed = job is None or job.removal is not None
        if chore.over_cap is None:
            chore.over_cap = retention.nth_newest(db, chore.job, chore.state, self._limits.history_rows)
        # A job keeps its last result. Even a removed one keeps the store's newest row, which holds the id counter.
        caps = [
            cap for policy in work.policies[Policy.retention] if job and (cap := policy.retention(job.spec)) is not None
        ]
        if caps:
            cutoff = max(cutoff, work.now - min(caps))
        if job is None or removed:
            keep_from = meta.outlook(db).newest_run
        else:
            last = _LAST_SCHEDULED if not caps and any(isinstance(each, Timed) for each in job.spec.on) else 1
            keep_from = retention.nth_newest(db, chore.job, chore.state, min(last, self._limits.history_rows) - 1)
        rows = retention.oldest(db, chore.job, chore.state, chore.after, keep_from or 0, BATCH)
        old = [id for id, _, ended, kept in rows if not kept and (id <= chore.over_cap or ended < cutoff)]
        if old:
            retention.delete(db, old)
            for policy in work.policies[Policy.on_pruned]:
                policy.on_pruned(work, chore.job)
        if len(rows) == BATCH and (rows[-1][0] < chore.over_cap or rows[-1][1] < cutoff):
            chore.after = rows[-1][0]
            return False
        if removed and chore.state is ENDED[-1]:
            retention.delete_job_if_spent(db, chore.job)
        return True
