"""Holding a job whose `Check` has said no, until it is time to ask again.

The check itself is run by the runner, before the handler. If it says no, the claim goes back with the reason.
"""

from collections.abc import Iterator, Sequence

import msgspec

from bide.engine.policy import Policy
from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.conditions import Check
from bide.model.records import JobRecord, Lane, Reason
from bide.model.spec import JobSpec
from bide.model.states import Ending, Origin
from bide.model.units import Millis
from bide.model.work import NOT_BEGUN, Attempt, NewRun
from bide.rules.conditions import forcing
from bide.rules.facts import Facts
from bide.store import claims, jobs, meta
from bide.store.base import Connection


class _Refusal(msgspec.Struct):
    command: str = ""
    said: str = ""
    last_line: str | None = None
    at: Millis = 0


def _name(job: int) -> str:
    return f"check {job}"


def _checks(spec: JobSpec) -> list[Check]:
    return [condition for condition in spec.when if isinstance(condition, Check)]


class CheckPolicy(Policy):
    def is_limited(self, spec: JobSpec) -> bool:
        return bool(spec.when and _checks(spec))

    def on_claim(self, work: Work, job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        if self.is_limited(job.spec) and not lane.origin.forced:
            claims.count_commit(work.db, attempts[0], NOT_BEGUN)

    def on_step(self, work: Work, slots: Slots, awake: Millis) -> None:
        for finished in slots.finished:
            for outcome in finished.outcomes[:1]:
                if outcome.ending is Ending.RELEASED and outcome.refused_by is not None:
                    refusal = _Refusal(outcome.refused_by, outcome.error or "", outcome.output, work.now)
                    work.db.exclusive()
                    meta.save_document(work.db, _name(finished.lane.job_id), refusal)
                    work.changed_jobs.add(finished.lane.job_id)

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        if not job.spec.when or lane.origin.forced or not lane.head:
            return
        for check in _checks(job.spec):
            refusal = meta.document(db, _name(job.id), _Refusal)
            if refusal.command == check.command and refusal.at <= facts.now < refusal.at + check.every:
                message = f"waiting for {check.describe()}: it {refusal.said}"
                release, until = f"the check passing; it is asked every {check.every}", refusal.at + check.every
                override = forcing(job.spec, lane)
                yield Reason(
                    check.word, message, release, None, until, override, forcible=True, output=refusal.last_line
                )

    def on_admit(self, db: Connection, job: int, spec: JobSpec, runs: Sequence[NewRun], bounded: bool) -> None:
        """Someone who starts the job by hand has the check asked again at once."""
        if spec.when and runs[0].origin is Origin.MANUAL and _checks(spec):
            db.exclusive()
            if meta.delete_document(db, _name(job)):
                record = jobs.by_id(db, job)
                jobs.redefine(db, job, record.spec, record.device)  # This makes the owner judge the job afresh.

    def on_removal(self, work: Work, job: JobRecord) -> bool:
        if _checks(job.spec):
            meta.delete_document(work.db, _name(job.id))
        return True
