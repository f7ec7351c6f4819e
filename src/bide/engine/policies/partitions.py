"""Partitions: limits and an order for the runs that share an argument's value, which take turns with the others."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from bide.engine.policy import Policy
from bide.engine.slots import Slots
from bide.engine.work import BATCH, Work
from bide.model.limits import Partition
from bide.model.records import JobRecord, Lane, Reason
from bide.model.spec import JobSpec
from bide.model.states import State
from bide.model.units import SECOND, Millis
from bide.model.work import Attempt, NewRun
from bide.rules import partitions as rules
from bide.rules.admission import earliest
from bide.rules.facts import Facts
from bide.store import claims, jobs, lanes, meta, partitions
from bide.store.base import Connection
from bide.store.partitions import Turn
from bide.store.pending import RunRef

_MOST_PASSED_OVER = 100
_UNCLAIMABLE_RETRY = SECOND


class _Applied(msgspec.Struct):
    """The settings by which a job's runs were given their partitions and turns."""

    settings: str = ""


class PartitionPolicy(Policy):
    def __init__(self) -> None:
        self._partly_assigned: set[int] = set()

    def on_admit(self, db: Connection, job: int, spec: JobSpec, runs: Sequence[NewRun], bounded: bool) -> None:
        if spec.partition:
            for run in runs:
                run.part = rules.key(job, spec, run.payload)

    def on_admitted(self, db: Connection, spec: JobSpec, ids: Sequence[int], runs: Sequence[NewRun]) -> None:
        if spec.partition:
            one_of_each = {run.part: id for id, run in zip(reversed(ids), reversed(runs), strict=True)}
            partitions.offer_runs(db, one_of_each.values(), db.now())

    def is_limited(self, spec: JobSpec) -> bool:
        return spec.partition is not None

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        """A lane goes on while any partition has a turn. Otherwise its first run speaks for it."""
        partition = job.spec.partition
        if partition is None or not lane.partitioned:
            return
        turn = None if lane.only_head else partitions.next_turn(db, lane)
        is_due = turn is not None and _is_due(turn, partition, facts.now)
        if turn and is_due and (facts.claiming or _may_use(db, partition, lane, turn.part, facts.now)):
            return
        part = partitions.of_run(db, lane.head)
        if part is None or (run := lane.head if lane.only_head else partitions.first_ready(db, lane, part)) is None:
            return
        for reason in _holds(db, partition, part, run, facts.now):
            yield replace(reason, until=earliest(reason.until, turn.due_at)) if turn and not is_due else reason

    def runs_within(self, db: Connection, runs: Collection[int]) -> Iterator[int]:
        for lane in lanes.of_runs(db, runs):
            partition = jobs.by_id(db, lane.job_id).spec.partition if lane.partitioned else None
            part = partitions.of_run(db, lane.head) if partition and partition.ordered else None
            if part and (first := partitions.first_open(db, part, awaiting_a_person=False)):
                yield first.id

    def claim(self, work: Work, job: JobRecord, lane: Lane) -> list[Attempt] | None:
        partition = job.spec.partition
        if partition is None or (lane.partitioned and lane.only_head):
            return None
        if not lane.partitioned:  # They were enqueued by code that did not know of the partition yet.
            _assign(work, job, unassigned=True)
            return []
        for _ in range(_MOST_PASSED_OVER):
            turn = partitions.next_turn(work.db, lane)
            if turn is None or not _is_due(turn, partition, work.now):
                # The rule may have let the lane go for its first run's sake, as when its limits were just raised.
                part = partitions.of_run(work.db, lane.head)
                attempts = self._take_turn(work, partition, lane, part) if part else []
                if not attempts and (turn := partitions.next_turn(work.db, lane)):
                    work.wake_by(turn.due_at)
                return attempts
            if attempts := self._take_turn(work, partition, lane, turn.part):
                return attempts
        work.again = True
        return []

    def _take_turn(self, work: Work, partition: Partition, lane: Lane, part: str) -> list[Attempt]:
        db = work.db
        # They are spent first, so that each run whose client offered one is in sight of what follows.
        partitions.spend_turns(db, part, lane)
        if (run := partitions.first_ready(db, lane, part)) is None:
            return []
        if holds := list(_holds(db, partition, part, run, work.now)):
            if [hold.code for hold in holds] == ["partition_rate"]:  # The end of a run lifts any other.
                partitions.offer_in(db, lane, part, holds[0].until or work.now)
            return []
        attempts = claims.claim(db, replace(lane, head=run, only_head=True), 1, work.owner, work.now, work.stuck)
        if not attempts:  # Its row is locked, or a thread of its last attempt will not stop.
            partitions.offer_in(db, lane, part, work.now + _UNCLAIMABLE_RETRY)
        elif partition.concurrency != 1:
            partitions.offer_in(db, lane, part, work.now)
        return attempts

    def on_claim(self, work: Work, job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        partition, part = job.spec.partition, attempts[0].part
        if partition and partition.rate and part:
            partitions.count_start(work.db, part, int(partition.rate.per), work.now)

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        return job.spec.partition is not None or (bool(attempts) and attempts[0].part is not None)

    def on_wait(self, work: Work, job: JobRecord, attempt: Attempt) -> None:
        if attempt.part or job.spec.partition:
            _offer_afresh(work, partitions.of_run(work.db, attempt.run))

    def on_end(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        _offer_afresh(work, run.part)

    def on_dismissed(self, work: Work, run: RunRef) -> None:
        _offer_afresh(work, run.part)

    def on_jobs_changed(self, work: Work, changed: Sequence[JobRecord]) -> None:
        """Pending runs follow a new argument or name, and those that were held are judged by the new limits."""
        for job in changed:
            self._apply_settings(work, job)

    def on_step(self, work: Work, slots: Slots, awake: Millis) -> None:
        for id in self._partly_assigned.copy():
            self._apply_settings(work, work.job(id))

    def _apply_settings(self, work: Work, job: JobRecord) -> None:
        self._partly_assigned.discard(job.id)
        if job.spec.partition is None or job.removal:
            return
        name, applied = f"partitions {job.id}", _Applied(f"{job.spec.partition!r} {job.spec.partition_default}")
        if meta.document(work.db, name, _Applied) == applied:
            return
        work.db.exclusive()
        if _assign(work, job, unassigned=False):
            meta.save_document(work.db, name, applied)
        else:
            self._partly_assigned.add(job.id)


def _is_due(turn: Turn, partition: Partition, now: Millis) -> bool:
    """A turn that is further off than any wait was offered under a wrong clock."""
    longest_wait = max(_UNCLAIMABLE_RETRY, partition.rate.per if partition.rate else 0)
    return not now < turn.due_at <= now + longest_wait


def _may_use(db: Connection, partition: Partition, lane: Lane, part: str, now: Millis) -> bool:
    run = partitions.first_ready(db, lane, part)
    return run is not None and not any(_holds(db, partition, part, run, now))


def _holds(db: Connection, partition: Partition, part: str, run: int, now: Millis) -> Iterator[Reason]:
    standing = rules.Standing(running=partitions.count_running(db, part) if partition.concurrency else 0)
    if rate := partition.rate:
        full_until = partitions.rate_full_until(db, part, rate.count, int(rate.per), now)
        standing = standing._replace(rate_full_until=full_until)
    if partition.ordered and (first := partitions.first_open(db, part, partition.on_failure == "hold")):
        standing = standing._replace(first=first.id, first_state=first.state, first_due_at=first.due_at)
    return rules.holds(partition, run, standing)


def _offer_afresh(work: Work, part: str | None) -> None:
    """The partition goes to the back of each lane where it has a ready run, and leaves the others."""
    if part is not None:
        work.db.exclusive()
        partitions.spend_turns(work.db, part)
        partitions.offer(work.db, part, work.now)


def _assign(work: Work, job: JobRecord, unassigned: bool) -> bool:
    """Give the job's open runs their partitions, and return whether none was locked and so left out."""
    db, left = work.db, dict(partitions.open_runs(work.db, job.id, unassigned))
    ids = sorted(left)
    moved: dict[str, list[int]] = defaultdict(list)
    touched: dict[str | None, None] = {}  # They are offered their turns in the order of their first runs.
    for start in range(0, len(ids), BATCH):
        for run, payload in sorted(partitions.payloads(db, ids[start : start + BATCH])):
            old, new = left.pop(run), rules.key(job.id, job.spec, payload or "{}")
            touched[new] = touched[old] = None
            if new != old:
                moved[new].append(run)
    for part, its_runs in moved.items():
        partitions.assign(db, its_runs, part)
    for each in touched:
        _offer_afresh(work, each)
    if moved:
        work.changed_jobs.add(job.id)
        work.again = True
        db.notify_others()
    if left:
        work.look_again_soon()
    return not left
