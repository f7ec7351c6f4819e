"""Choosing what starts, and claiming it."""

import logging
from collections import Counter

from bide.engine import triggers
from bide.engine.facts import count_start, usage_of
from bide.engine.slots import Slot, Slots
from bide.engine.work import Work
from bide.model.device import Signal
from bide.model.records import JobRecord, Lane, Reason
from bide.model.units import Millis, roughly
from bide.model.work import RESERVATION, Attempt
from bide.rules.eligibility import Facts, reasons
from bide.rules.fairness import Shares, share_of
from bide.store import claims, jobs, pending

MOST_AHEAD = 128
_MOST_BEGUN = 100
_DELIBERATE = ("paused", "automation_paused")

Claim = tuple[JobRecord, Lane, list[Attempt]]


class Claimer:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._shares = Shares()
        self._ahead: dict[int, int] = {}
        self._basis: object = None
        self._verdicts: dict[tuple[int, Millis | None], list[Reason]] = {}
        self.awaited: set[Signal] = set()

    def claim(self, work: Work, lanes: list[Lane], facts: Facts) -> list[Claim]:
        """Fill the free slots, asking the one eligibility rule before each claim."""
        assert facts.owner is not None
        self.awaited = set()
        basis = (work.catalog.revision, facts.readings, facts.owner, facts.busy >= facts.owner.concurrency)
        if basis != self._basis:
            self._basis, self._verdicts = basis, {}
        lanes = [lane for lane in lanes if self._may_start(work, work.job(lane.job_id), lane, facts)]
        for lane in [lane for lane in lanes if work.job(lane.job_id).spec.graph]:
            lanes.remove(lane)
            self._begin_workflows(work, lane)
        claimed: list[Claim] = []
        while lanes and facts.busy < facts.owner.concurrency:
            lane = lanes[0] if len(lanes) == 1 else self._fairest(work, lanes, claimed)
            job = work.job(lane.job_id)
            # Only a limit can have changed since the rule was last asked.
            stale = bool(claimed) and job.spec.limited and not self._may_start(work, job, lane, facts)
            # With nobody to be fair to, one statement fills every free slot.
            alone = len(lanes) == 1 and not job.spec.limited
            size, slots = self._size(job, lane), facts.owner.concurrency - facts.busy if alone else 1
            attempts = [] if stale else self._take(work, job, lane, size * slots)
            for start in range(0, len(attempts), size):
                claimed.append((job, lane, attempts[start : start + size]))
                self._shares.note(job)
                facts.busy += 1
                facts.busy_for_extensions += job.spec.extension is not None
            if len(attempts) < size * slots or lane.only_head:
                lanes.remove(lane)
        return claimed

    def _begin_workflows(self, work: Work, lane: Lane) -> None:
        """A workflow takes no slot. Its first steps become ready, and the next step claims them."""
        job = work.job(lane.job_id)
        work.db.exclusive()
        ready = claims.first_ready(work.db, lane, 1 if job.spec.limited else _MOST_BEGUN)
        if not ready:
            work.look_again_soon()
        for id in ready:
            if lane.origin.serves_triggers:
                triggers.unpark(work, job.id)
            count_start(work.db, job, usage_of(work.db, work.catalog, job), work.now)
            if run := pending.find(work.db, id):
                work.flows.begin(work, run)
            work.again = True

    def _fairest(self, work: Work, lanes: list[Lane], claimed: list[Claim]) -> Lane:
        running = [slot.job for slot in self._slots] + [job for job, _, _ in claimed]
        busy = Counter(share_of(job)[0] for job in running)
        return min(lanes, key=lambda lane: self._shares.rank(work.job(lane.job_id), lane, busy))

    def _may_start(self, work: Work, job: JobRecord, lane: Lane, facts: Facts) -> bool:
        if job.removal:
            return False
        # The rule is pure, so its answer stands until a fact changes. Only limits depend on the time.
        holds = None if job.spec.limited else self._verdicts.get((lane.key, job.quarantined_at))
        if holds is None:
            if job.spec.limited:  # SKIP LOCKED alone would let two owners spend the same allowance
                work.db.exclusive()
            holds = reasons(job, lane, facts, usage_of(work.db, work.catalog, job))
            self._verdicts[lane.key, job.quarantined_at] = holds
        for hold in holds:
            self.awaited.update(hold.signals)
            work.wake_by(hold.until)
        if holds and work.catalog.listeners:
            _alert_if_overdue(work, job, lane, holds)
        return not holds

    def _take(self, work: Work, job: JobRecord, lane: Lane, count: int) -> list[Attempt]:
        db, spec, stuck = work.db, job.spec, work.stuck
        if lane.origin.serves_triggers:
            triggers.unpark(work, job.id)
        attempts = claims.claim(db, lane, count, work.owner, work.now, stuck)
        if not attempts and db.shared and not stuck:
            work.look_again_soon()
        if attempts and spec.limited:
            count_start(db, job, usage_of(db, work.catalog, job), work.now)
            if spec.most_at_once == 1:
                attempts[0].job_state = jobs.state(db, job.id) or "{}"
        if attempts and spec.extension:
            attempts[0].epoch = work.catalog.grants[spec.extension].epoch
        work.flows.supply_results(work, attempts)
        return attempts

    def _size(self, job: JobRecord, lane: Lane) -> int:
        spec = job.spec
        # A run that was interrupted goes singly, so that a second crash is laid only at the door of those running.
        if not spec.idempotent or spec.limited or lane.suspect or spec.budget.metered or spec.scope != "this_device":
            return 1
        return self._ahead.get(job.id, 1)

    def is_quick(self, job: JobRecord) -> bool:
        return job.id in self._ahead

    def note_pace(self, slot: Slot, awake: Millis) -> None:
        """Claim further ahead while a job's batches prove short, and less once one does not."""
        if slot.released:
            self._ahead[slot.job.id] = max(1, (slot.size - slot.released) // 2)
        elif awake - (slot.execution.began_at or slot.filled_at) <= RESERVATION // 2:
            self._ahead[slot.job.id] = min(MOST_AHEAD, max(2 * slot.size, self._ahead.get(slot.job.id, 1)))
        elif slot.size == 1:
            self._ahead.pop(slot.job.id, None)


def _alert_if_overdue(work: Work, job: JobRecord, lane: Lane, holds: list[Reason]) -> None:
    # A long queue that moves is not overdue, and neither is one that a person has paused.
    if all(hold.passing for hold in holds) or any(hold.code in _DELIBERATE for hold in holds):
        return
    if work.now < lane.since + job.spec.overdue:
        work.wake_by(lane.since + job.spec.overdue)
    elif jobs.mark_overdue(work.db, job.id, lane.head):
        causes = "; ".join(hold.message for hold in holds if not hold.passing)
        message = f"{job.spec.name} is overdue by {roughly(work.now - lane.since)}: {causes}"
        triggers.raise_alert(work, "overdue", job, message, lane.head)
        work.log(logging.WARNING, "%s", message)
        work.again = True
