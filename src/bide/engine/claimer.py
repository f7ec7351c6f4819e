"""Choosing what starts, and claiming it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bide.engine import decision, overdue, triggers
from bide.engine.pace import Pace
from bide.engine.policy import Policy
from bide.engine.ready_lanes import Entry, ReadyLanes
from bide.engine.work import LOCKED_RETRY, Work
from bide.model.device import Reading, Signal
from bide.model.records import JobRecord, Lane, OwnerInfo, Reason
from bide.model.units import SECOND
from bide.model.work import Attempt
from bide.rules.admission import earliest
from bide.rules.eligibility import free_slots
from bide.rules.facts import Facts, load_keys
from bide.rules.fairness import Shares
from bide.store import claims, lanes
from bide.store.base import Connection, Query

_MANY_SLOTS = 16
"""With this many free, equals are given several slots at a turn, since each turn costs a statement."""
_NEW_FOR = SECOND


class Claim(NamedTuple):
    job: JobRecord
    lane: Lane
    attempts: list[Attempt]
    load_keys: tuple[str, ...]


class Claimer:
    """With `only`, it claims no runs but those, and what they need in order to end."""

    def __init__(self, only: Collection[int] | None) -> None:
        self._only = only
        self._shares = Shares()
        self.pace = Pace()
        self.ready = ReadyLanes(self._shares)
        self._mark: lanes.Mark | None = None
        self._changed: set[int] = set()
        self._owner: OwnerInfo | None = None
        self._readings: Mapping[Signal, Reading] = {}
        self._share: int | None = None
        self._newly_seen: list[Entry] = []

    def forget(self) -> None:
        """Read and judge every lane again."""
        self._mark = None

    def note_changes(self, work: Work) -> None:
        self._changed |= work.changed_jobs
        if work.changed_everything:
            self.forget()
        work.changed_jobs, work.changed_everything = set(), False

    def first_queries(self, db: Connection) -> list[Query]:
        """What `refresh` will most likely ask of a shared store."""
        if self._mark is None or self._only is not None:
            return []
        return [lanes.changes_query(db, self._mark, self._changed)]

    def refresh(self, work: Work, facts: Facts) -> set[int]:
        """Read again the lanes of each job for which something has changed. Returns the removed jobs among them."""
        self.note_changes(work)
        # What is left of a headless run only shrinks, so its changing releases nothing.
        owner = facts.owner and replace(facts.owner, time_left=None)
        if owner != self._owner:
            self.forget()
        signals = [] if facts.readings == self._readings else _differing(facts.readings, self._readings)
        self._owner, self._readings = owner, facts.readings
        changed, self._changed = self._changed | self.ready.jobs_to_review(signals, work.now), set()
        if self._mark is None:
            changed.update(self.ready.jobs)
        if self._only is None:
            also, found, self._mark = lanes.changes(work.db, self._mark, changed)
            return self._replace(work, changed | also, found)
        within = [
            run for policy in work.policies[Policy.runs_within] for run in policy.runs_within(work.db, self._only)
        ]
        return self._replace(work, changed, lanes.of_runs(work.db, {*self._only, *within}))

    def _replace(self, work: Work, jobs: set[int], found: list[Lane]) -> set[int]:
        self._newly_seen = []
        by_job, removed = defaultdict[int, list[Lane]](list), set[int]()
        for lane in found:
            by_job[lane.job_id].append(lane)
        for id in jobs | by_job.keys():
            entries = []
            if its_lanes := by_job.get(id):
                job = work.job(id)
                if job.removal:
                    removed.add(id)
                else:
                    needed = work.catalog.signals_needed
                    entries = [Entry(job, lane, needed(job.spec, lane.origin), work.now) for lane in its_lanes]
            self.ready.replace(id, entries)
            if work.db.shared:
                self._newly_seen += (entry for entry in entries if entry.unmoved_since == work.now)
        self._changed |= removed
        return removed

    def claim(self, work: Work, facts: Facts) -> list[Claim]:
        """Fill the free slots, asking the one function that decides before each claim."""
        claimed: list[Claim] = []
        self._share, facts.claiming = None, True
        self.ready.open_lines()
        while entry := self.ready.take_next(facts.busy):
            if holds := decision.reasons(work.db, work.catalog, entry.job, entry.lane, facts):
                self._set_aside(work, entry, holds)
            else:
                claimed += self._take_turn(work, entry, facts)
        work.wake_by(self.ready.next_review())
        # Only one owner is woken for a new run. If this one has to leave it, another may have room.
        if any(entry.live and work.now - entry.lane.since < _NEW_FOR for entry in self._newly_seen):
            work.db.notify_others()
        return claimed

    def _set_aside(self, work: Work, entry: Entry, holds: list[Reason]) -> None:
        if lasting := [hold for hold in holds if hold.limit is None]:
            until = earliest(*(hold.until for hold in lasting))
            if until is not None and until <= work.now:  # What it waits for is due, but its row is locked.
                until = work.now + LOCKED_RETRY
            self.ready.hold(entry, [signal for hold in lasting for signal in hold.signals])
            self.ready.review_by(entry, until)
        else:
            self.ready.put_in_line(entry, str(holds[0].limit))
            work.wake_by(holds[0].until)
        if work.catalog.listeners and entry.job.id in self._changed:
            # The job has just had a turn, so this lane may be empty. It is read again before any alert.
            self.ready.review_by(entry, max(work.now + LOCKED_RETRY, entry.lane.since + entry.job.spec.overdue))
        elif work.catalog.listeners:
            self.ready.review_by(entry, overdue.check(work, entry, holds))

    def _take_turn(self, work: Work, entry: Entry, facts: Facts) -> list[Claim]:
        job, lane = entry.job, entry.lane
        singly = work.catalog.is_limited(job.spec)
        size = 1 if singly else self.pace.batch_size(job, lane)
        wanted = 1 if singly else size * self._slots_for(entry, facts)
        attempts = self._take(work, job, lane, wanted)
        keys = load_keys(job.spec, lane.queue(job.spec))
        claimed = [Claim(job, lane, attempts[start : start + size], keys) for start in range(0, len(attempts), size)]
        if claimed:
            self._shares.note(job.id, job.spec, len(claimed))
            for key in keys:
                facts.busy[key] += len(claimed)
        # The job's other lanes go to the back too, since it is the job that has had its turn.
        left = [other for other in self.ready.of_job(job.id) if other is not entry]
        entries = [Entry(job, other.lane, other.signals, work.now) for other in left]
        if len(attempts) == wanted and not lane.only_head and _matters_in_this_step(work, entry, facts):
            rest = lane if lane.partitioned else replace(lane, head=attempts[-1].run + 1)
            entries.append(Entry(job, rest, entry.signals, work.now))
        self.ready.replace(job.id, entries)
        self._changed.add(job.id)
        return claimed

    def _slots_for(self, entry: Entry, facts: Facts) -> int:
        free, contenders = free_slots(entry.job.spec, entry.lane, facts), self.ready.contenders
        if contenders == 1:
            return max(1, free)
        if self._share is None:
            self._share = free // contenders if free >= _MANY_SLOTS and self.ready.are_all_equals else 1
        return max(1, min(free, self._share))

    def _take(self, work: Work, job: JobRecord, lane: Lane, count: int) -> list[Attempt]:
        if lane.origin.serves_triggers:
            triggers.unpark(work, job.id)
        for policy in work.policies[Policy.claim]:
            if (attempts := policy.claim(work, job, lane)) is not None:
                break
        else:
            attempts = claims.claim(work.db, lane, count, work.owner, work.now, work.stuck)
            if not attempts and work.db.shared and not work.stuck and job.id not in self._changed:
                work.look_again_soon()
        if attempts:
            for policy in work.policies[Policy.on_claim]:
                policy.on_claim(work, job, lane, attempts)
        return attempts


def _matters_in_this_step(work: Work, entry: Entry, facts: Facts) -> bool:
    """A lane is read again after its turn. With no slot left for it, only an overdue alert could come of the rest."""
    spec = entry.job.spec
    return bool(work.catalog.listeners) or spec.slot_kind is None or free_slots(spec, entry.lane, facts) > 0


def _differing(readings: Mapping[Signal, Reading], others: Mapping[Signal, Reading]) -> list[Signal]:
    return [signal for signal in readings.keys() | others.keys() if readings.get(signal) != others.get(signal)]
