"""The engine. Every way of running Bide calls `Engine.step`, and waits as long as it says."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from bide.engine import firing, recovery, requests, settling
from bide.engine.admitting import Admitter
from bide.engine.catalog import Catalog
from bide.engine.claiming import Claim, Claimer
from bide.engine.defining import define
from bide.engine.facts import facts_at
from bide.engine.inbox import Inbox
from bide.engine.ports import Limits, Purpose, Surroundings
from bide.engine.pruning import Pruner
from bide.engine.sensing import Sensing
from bide.engine.slots import Slot, Slots
from bide.engine.timekeeping import Timekeeper
from bide.engine.wakeups import Planner
from bide.engine.watching import Watches
from bide.engine.work import BATCH, Work
from bide.model.device import Signal
from bide.model.records import OwnerInfo, Queue
from bide.model.spec import JobSpec
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Batch
from bide.rules.admission import earliest
from bide.store import claims, meta, pending
from bide.store.base import Connection, Store, as_json
from bide.store.meta import Outlook

GATHER: Millis = 1


class Step(NamedTuple):
    wait: Millis | None  # until the next step is needed, unless something wakes the owner first
    idle: bool  # nothing is running, and nothing may start now


class Engine:
    def __init__(
        self, store: Store, around: Surroundings, limits: Limits, purpose: Purpose, wake: Callable[[], None]
    ) -> None:
        self._store, self._around, self._purpose = store, around, purpose
        self._clock, self._wake = around.clock, wake
        self._catalog, self._admitter = Catalog(), Admitter(limits.max_pending)
        self.slots = Slots()
        self._slot_ids = count(1)
        self._inbox = Inbox(self.slots, wake)
        self._claimer = Claimer(self.slots)
        self._timekeeper, self._pruner, self._planner = Timekeeper(), Pruner(limits), Planner(limits.wakeups)
        self._sensing = Sensing(around.sensors, self.slots, wake)
        self._watches = Watches(around.files, around.clock, wake)
        self._info = OwnerInfo(os.getpid(), around.device, limits.concurrency, {}, temporary=purpose.only is not None)
        self._published: OwnerInfo | None = None
        self._id: int | None = None
        self._declared: Mapping[str, JobSpec] | None = None
        self._removed: deque[int] = deque()
        self._unsure = False  # whether the last step failed, and may or may not have committed
        self._stop_at: Millis | None = None
        self._flexible = False

    def step(self) -> Step:
        """Settle what has ended, fire what is due and start what may. Safe to call again if it raises."""
        awake = self._clock.awake()
        self._take_reports(awake)
        self._supervise(awake)
        self._inbox.apply_commits(self._store, self._work, self._around.host)
        try:
            with self._store.step() as db:
                work = self._work(db)
                claimed, idle = self._decide(work, awake)
        except BaseException:
            self._unsure, self._catalog, self._published = True, Catalog(), None
            raise
        self._unsure = False
        self.slots.finished.clear()
        for claim in claimed:
            self._start(claim)
        for action in work.afterwards:
            action()
        wait = self._next_wait(work)
        return Step(wait, idle and wait != 0)

    def expects_more(self) -> bool:
        """Whether attempts are about to end that could share the next step, and its sync, with those that have."""
        if not 0 < self._inbox.reports < len(self.slots.active):
            return False
        just_now = self._clock.awake() - GATHER
        return sum(slot.quick and slot.filled_at >= just_now for slot in self.slots) > self._inbox.reports

    def stop(self, grace: Millis) -> None:
        """Claim nothing more, and after `grace` stop what is still running."""
        self._stop_at = earliest(self._stop_at, self._clock.awake() + grace)
        self._info = replace(self._info, stopping=True)

    def leave(self) -> None:
        """Sign off. With attempts unsettled, the record stays for the next owner to recover."""
        if self._id is not None and not (self.slots.active or self.slots.finished or self._unsure):
            with self._store.step() as db:
                meta.remove_owner(db, self._id)

    def close(self) -> None:
        for slot in self.slots:
            slot.execution.stop()
            slot.execution.kill()
        self._inbox.close()
        self._around.runner.close()
        self._watches.close()
        self._sensing.close()

    def _work(self, db: Connection) -> Work:
        return Work(db, self._catalog, self._admitter, self._around.random)

    def _take_reports(self, awake: Millis) -> None:
        for slot in self._inbox.sort(awake):
            self._claimer.note_pace(slot, awake)
            self._pruner.note(slot.job.id, slot.size)

    def _supervise(self, awake: Millis) -> Millis | None:
        until_stop = None
        if self._stop_at is not None:
            until_stop = self._stop_at - awake if self._stop_at > awake else None
            for slot in self.slots:
                slot.recall()
                if until_stop is None:
                    slot.stop(Ending.STOPPED, "its owner shut down", awake)
        return earliest(until_stop, self.slots.supervise(awake, self._clock.wall()))

    def _decide(self, work: Work, awake: Millis) -> tuple[list[Claim], bool]:
        owner, outlook = self._catch_up(work, awake)
        self._inbox.store_progress(work, awake)
        for finished in self.slots.finished:
            settling.settle_all(work, finished)
        drains = requests.apply(work, self.slots, awake) if outlook.request is not None else []
        caught_up = self._advance(work, outlook, awake, hurried=self._purpose.draining or bool(drains))
        claimed = self._claim(work, owner, awake) if caught_up else []
        if not self._info.temporary:
            self._pruner.prune(work)
        self._plan(work)
        self._publish(work, owner)
        idle = not (claimed or self.slots.active or work.again)
        if idle and not self._info.temporary and not self._info.stopping:
            for request in drains:
                meta.remove_request(work.db, request)
        return claimed, idle

    def _catch_up(self, work: Work, awake: Millis) -> tuple[int, Outlook]:
        """Bring memory and store into line: definitions, settings, the clock, and owners that have died."""
        db = work.db
        if self._around.host.declared is not self._declared:
            self._declare(work)
        outlook = meta.outlook(db)
        if outlook.revision != self._catalog.revision:
            self._reload(work, outlook.revision)
        moved = self._timekeeper.observe(work, self._clock.elapsed(), outlook.newest_run or 0)
        owner = self._join(work) if self._id is None else self._id
        if self._unsure:
            in_hand = {attempt.run for finished in self.slots.finished for attempt in finished.attempts}
            recovery.release_strays(work, owner, in_hand.union(*(slot.open for slot in self.slots)))
        if self._watches.store_signs(work) or moved:
            outlook = meta.outlook(db)
        return owner, outlook

    def _declare(self, work: Work) -> None:
        declared = self._around.host.declared
        for spec in declared.values():
            define(work.db, spec, work.now, work.random)
        self._info = replace(self._info, handlers=self._around.host.versions())
        work.afterwards.append(lambda: setattr(self, "_declared", declared))

    def _reload(self, work: Work, revision: int) -> None:
        self._removed += (job.id for job in self._catalog.load(work.db, revision) if job.removal)
        for slot in self.slots:  # a reservation was decided under the old facts
            slot.recall()
        self._inbox.broken.clear()  # so that `resume` gives a handler that would not load another try
        if not self._info.temporary:
            self._watches.choose(work)

    def _join(self, work: Work) -> int:
        recovery.recover(work, [owner.id for owner in meta.owners(work.db)])
        if self._purpose.import_path:
            meta.set_import_path(work.db, self._purpose.import_path)
        if not self._info.temporary:
            firing.fire_at_start(work)
        owner = meta.add_owner(work.db, self._info, work.now)
        work.afterwards.append(lambda: setattr(self, "_id", owner))
        return owner

    def _advance(self, work: Work, outlook: Outlook, awake: Millis, hurried: bool) -> bool:
        """Do what time has brought. False while runs are left that must not be claimed."""
        db, now = work.db, work.now
        while self._removed:
            job = self._catalog.jobs.get(self._removed[0])
            if job and not requests.clear_away(work, job, self.slots, awake):
                work.again = True
                break
            self._removed.popleft()
        if not self._info.temporary and not self._info.stopping:
            if outlook.opens_at is not None and outlook.opens_at <= now:
                firing.fire_due(work)
            if hurried and not self.slots.active:
                firing.end_bursts(work)
        # Settling and requests may have made a run due or late since the outlook was taken.
        if (outlook.due_at is not None and outlook.due_at <= now) or outlook.request is not None:
            work.woken_for += ((job, False) for job in set(pending.promote_due(db, now, BATCH)))
        retrying = any(attempt.expires_at for finished in self.slots.finished for attempt in finished.attempts)
        may_be_late = retrying or self._id is None or (outlook.deadline is not None and outlook.deadline <= now)
        late = pending.past_deadline(db, now, BATCH) if may_be_late else []
        for run in late:
            settling.expire(work, run)
        work.again |= len(late) == BATCH
        return len(late) < BATCH

    def _claim(self, work: Work, owner: int, awake: Millis) -> list[Claim]:
        queues = self._queues(work.db)
        if not self._sensing.ready_for(work, queues):
            work.again = True
            return []
        if self._catalog.settings.overrides:
            self._sensing.drop_lapsed_overrides(work)
        stuck = list(self.slots.stuck.values())
        if stuck != self._info.stuck or self._inbox.broken != self._info.broken:
            self._info = replace(self._info, stuck=stuck, broken=dict(self._inbox.broken))
        facts = facts_at(work.now, self._catalog.settings, self._around.sensors.sensed, self._info, self.slots.busy)
        self._sensing.stop_if_unmet(facts, awake)
        return self._claimer.claim(work, queues, facts, owner)

    def _queues(self, db: Connection) -> list[Queue]:
        only = self._purpose.only
        return claims.queues(db) if only is None else claims.queues_of_runs(db, only)

    def _plan(self, work: Work) -> None:
        outlook = meta.outlook(work.db)
        if self._info.temporary or self._info.stopping:
            outlook = outlook._replace(opens_at=None, wake_at=None)
        power = self._around.sensors.sensed.get(Signal.POWER)
        on_mains = power is not None and power.reading.value == "mains"
        self._flexible = power is not None and not on_mains and outlook.opens_at != outlook.wake_at
        work.wake_by(self._planner.plan(work, outlook, on_mains))
        work.wake_by(outlook.deadline)
        work.again |= work.wake_at is not None and work.wake_at <= work.now

    def _publish(self, work: Work, owner: int) -> None:
        info = replace(
            self._info,
            sensed=self._around.sensors.sensed,
            followed=frozenset(self._claimer.awaited) | self._sensing.followed,
            unwatched=self._watches.problems,
            wakeups_held=self._planner.held,
        )
        if info != self._published:
            meta.publish_owner(work.db, owner, as_json(info))
            self._published = info

    def _start(self, claim: Claim) -> None:
        job, queue, attempts = claim
        slot = Slot(next(self._slot_ids), job, queue, attempts, self._clock.awake())
        slot.quick = self._claimer.is_quick(job)
        batch = Batch(slot.id, job.spec, queue.version, queue.alone, attempts)
        slot.execution = self._around.runner.start(batch, self._inbox.post)
        self.slots.active[slot.id] = slot

    def _next_wait(self, work: Work) -> Millis | None:
        awake, settings = self._clock.awake(), self._catalog.settings
        wait = earliest(
            self._supervise(awake),
            self._sensing.follow(self._claimer.awaited, settings, self._flexible, work.now, awake),
            self._watches.maintain(),
            self._inbox.progress_due_in(awake),
            None if work.wake_at is None else max(0, work.wake_at - work.now),
        )
        return 0 if work.again or self.slots.finished else wait
