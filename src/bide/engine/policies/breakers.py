"""Circuit breakers: after too many failures in a row, the jobs that use a destination wait, and one run probes it."""

from collections.abc import Iterator, Sequence

from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.records import JobRecord, Lane, Reason
from bide.model.spec import JobSpec
from bide.model.work import Attempt, Outcome
from bide.rules.conditions import forcing
from bide.rules.facts import Facts
from bide.rules.outcomes import Transition
from bide.rules.throttles import Circuit
from bide.store import claims, jobs, meta
from bide.store.base import Connection


class BreakerPolicy(Policy):
    def is_limited(self, spec: JobSpec) -> bool:
        return spec.breaker is not None

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        breaker = job.spec.breaker
        if breaker is None or lane.origin.forced:
            return
        name = f"breaker {breaker.name}"
        circuit = meta.document(db, name, Circuit)
        until = circuit.open_until(breaker, facts.now)
        if circuit.opened_at is None or (until is None and not claims.count_running_in(db, "breaker", breaker.name)):
            return
        message = f"the breaker for {breaker.name} is open after {circuit.failures} failures in a row"
        release = "one run probing it" if until else "the probe that is running, if it succeeds"
        override, limit = forcing(job.spec, lane), None if until else name
        yield Reason("circuit_open", message, release, circuit.opened_at, until, override, limit=limit, forcible=True)

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        return job.spec.breaker is not None

    def on_transition(self, work: Work, job: JobRecord, outcome: Outcome, to: Transition) -> None:
        if breaker := job.spec.breaker:
            work.db.exclusive()
            name = f"breaker {breaker.name}"
            before = meta.document(work.db, name, Circuit)
            after = before.after(outcome, breaker, work.now)
            if after != before:
                meta.save_document(work.db, name, after)
            if after.opened_at is None and before.open_until(breaker, work.now) is not None:
                # Runs wait for the end of the cooldown, in every owner, and need wait no longer.
                work.changed_everything = True
                jobs.touch_those_with_breaker(work.db, breaker.name)
