"""Concurrency and rates, for one job or for a pool of them."""

from collections.abc import Iterator

from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.limits import Rate
from bide.model.records import JobRecord, Lane, Reason
from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.model.work import Attempt
from bide.rules.facts import Facts
from bide.rules.throttles import Window
from bide.store import claims, jobs, meta
from bide.store.base import Connection


class LimitPolicy(Policy):
    def is_limited(self, spec: JobSpec) -> bool:
        return bool(spec.most_at_once or spec.pool or spec.rate)

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        spec, most, pool = job.spec, job.spec.most_at_once, job.spec.pool
        if most and claims.count_running(db, job.id) >= most:
            message = "a run of it is still going" if most == 1 else f"{most} of its runs are going, which is its limit"
            yield Reason("concurrency", message, "that attempt ending", passing=True, limit=f"job {job.id}")
        if pool and pool.concurrency:
            running = claims.count_running_in(db, "pool", pool.name)
            if running >= pool.concurrency:
                message, release = (
                    f"the pool {pool.name!r} is full, with {running} running",
                    "an attempt in the pool ending",
                )
                yield Reason("pool_full", message, release, passing=True, limit=f"pool {pool.name}")
        if spec.rate:
            yield from rate_holds(db, f"job {spec.name}", spec.rate, "it", facts.now, shared=False)
        if pool and pool.rate:
            yield from rate_holds(db, f"pool {pool.name}", pool.rate, f"the pool {pool.name!r}", facts.now, shared=True)

    def on_claim(self, work: Work, job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        count_starts(work, job.spec)
        if job.spec.most_at_once == 1:
            attempts[0].job_state = jobs.state(work.db, job.id) or "{}"


def count_starts(work: Work, spec: JobSpec) -> None:
    """Count one start against each of the job's rates."""
    if spec.rate:
        count_start(work, f"job {spec.name}", spec.rate.per)
    if spec.pool and spec.pool.rate:
        count_start(work, f"pool {spec.pool.name}", spec.pool.rate.per)


def count_start(work: Work, window: str, per: Millis) -> None:
    meta.save_document(work.db, window, meta.document(work.db, window, Window).counted(per, work.now))


def rate_holds(db: Connection, window: str, rate: Rate, subject: str, now: Millis, shared: bool) -> Iterator[Reason]:
    """The jobs that share a rate stand in one line, or each would be judged again at every start."""
    if until := meta.document(db, window, Window).full_until(rate.count, rate.per, now):
        message = f"{subject} has reached its rate of {rate.count} in {rate.per}"
        limit = f"rate of {window}" if shared else None
        yield Reason("rate_limit", message, "time passing", until=until, passing=True, limit=limit)
