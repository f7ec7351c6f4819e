"""The engine. Every way of running Bide calls `Engine.step`, and waits as long as it says."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bide.engine import completion, recovery, requests, revoking, triggers
from bide.engine.admission import Admitter
from bide.engine.catalog import Catalog
from bide.engine.claimer import Claim, Claimer
from bide.engine.clock_jumps import JumpDetector
from bide.engine.conditions import Sensing
from bide.engine.definitions import define
from bide.engine.facts import facts_at
from bide.engine.inbox import Inbox
from bide.engine.lease import Lease
from bide.engine.ports import GRACE, Limits, Purpose, Surroundings
from bide.engine.retention import Retention
from bide.engine.slots import Slot, Slots
from bide.engine.wakeups import Planner
from bide.engine.watches import Watches
from bide.engine.work import BATCH, Work
from bide.model.device import Signal
from bide.model.records import Lane, OwnerInfo
from bide.model.spec import JobSpec
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Batch
from bide.rules.admission import earliest
from bide.rules.authority import next_expiry
from bide.store import claims, counters, flows, meta, pending
from bide.store.base import Connection, Store
from bide.store.meta import Outlook

GATHER: Millis = 1
_MOST_STEPS_SEEN = 10 * BATCH


class Step(NamedTuple):
    wait: Millis | None  # until the next step is needed, unless something wakes the owner first
    idle: bool  # nothing is running, and nothing may start now


class Engine:
    def __init__(
        self,
        store: Store,
        around: Surroundings,
        limits: Limits,
        purpose: Purpose,
        notify: Callable[[], None],
        heir_to: "Engine | None" = None,
    ) -> None:
        """With `heir_to`, it takes on the stuck threads of an engine that has closed, and had the same `notify`."""
        self._store, self._around, self._purpose = store, around, purpose
        self._clock, self._notify = around.clock, notify
        self._catalog, self._admitter = Catalog(around.device), Admitter(limits.max_pending)
        self._inbox: Inbox = heir_to._inbox if heir_to else Inbox(Slots(), notify)
        self._inbox.reopen()
        self.slots = self._inbox.slots
        self._claimer = Claimer(self.slots)
        self._jumps, self._retention, self._planner = JumpDetector(), Retention(limits), Planner(limits.wakeups)
        self._sensing = Sensing(around.sensors, self.slots, around.device, notify)
        self._watches = Watches(around.files, around.clock, notify)
        self._info = OwnerInfo(
            os.getpid(), around.device, limits.concurrency, {}, around.presence, purpose.only is not None
        )
        self.lease = Lease(store, self.slots, around.clock, limits.lease)
        self._skew = 0
        self._declared: Mapping[str, JobSpec] | None = None
        self._removed: deque[int] = deque()
        self._unsure = False  # whether the last step failed, and may or may not have committed
        self._stop_at: Millis | None = None
        self._stop_idempotent_at: Millis | None = None
        self._flexible = False
        self._ends_at = None if purpose.lifespan is None else around.clock.awake() + purpose.lifespan

    def step(self) -> Step:
        """Complete what has ended, fire what is due and start what may. Safe to call again if it raises."""
        awake = self._clock.awake()
        self._count_down(awake)
        self._take_reports(awake)
        self._supervise(awake)
        self._inbox.apply_commits(self._store, self._work, self._around.host)
        try:
            elapsed = self._clock.elapsed()
            with self._store.step() as db:
                work = self._work(db)
                claimed, idle = self._decide(work, awake, elapsed)
        except BaseException:
            self._unsure, self._catalog = True, Catalog(self._around.device)
            self.lease.doubt()
            raise
        self._unsure, self._skew = False, work.skew
        self.slots.finished.clear()
        for claim in claimed:
            self._start(claim)
        for action in work.afterwards:
            action()
        wait = self._next_wait(work)
        return Step(wait, idle and wait != 0)

    @property
    def stopping(self) -> bool:
        return self._info.stopping

    def expects_more(self) -> bool:
        """Whether attempts are about to end that could share the next step, and its sync, with those that have."""
        if not 0 < self._inbox.reports < len(self.slots.active):
            return False
        just_now = self._clock.awake() - GATHER
        return sum(slot.quick and slot.filled_at >= just_now for slot in self.slots) > self._inbox.reports

    def stop(self, grace: Millis | None) -> None:
        """Claim nothing more, and after `grace` stop what is still running.

        With no `grace`, only idempotent attempts are stopped, since stopping any other would leave its run unknown.
        """
        awake = self._clock.awake()
        self._stop_idempotent_at = earliest(self._stop_idempotent_at, awake + (GRACE if grace is None else grace))
        if grace is not None:
            self._stop_at = earliest(self._stop_at, awake + grace)
        self._info = replace(self._info, stopping=True)

    def leave(self) -> None:
        """Sign off. With attempts not completed, the record stays for the next owner to recover."""
        if not (self.slots.active or self.slots.finished or self._unsure):
            self.lease.leave()

    def close(self) -> None:
        for slot in self.slots:
            slot.execution.stop()
            slot.execution.kill()
        self._inbox.close()
        self._around.runner.close()
        self._watches.close()
        self._sensing.close()

    def _work(self, db: Connection) -> Work:
        work = Work(db, self._catalog, self._admitter, self._around.random, self._clock.wall())
        work.grants, work.flows = self._around.grants, self._around.flows
        return work

    def _count_down(self, awake: Millis) -> None:
        if self._ends_at is not None:
            self._info = replace(self._info, lifespan=self._purpose.lifespan, time_left=max(0, self._ends_at - awake))
            if awake >= self._ends_at:
                self.stop(0)

    def _take_reports(self, awake: Millis) -> None:
        for slot in self._inbox.sort(awake):
            self._claimer.note_pace(slot, awake)
            self._retention.note(slot.job.id, slot.size)

    def _supervise(self, awake: Millis) -> Millis | None:
        until_stop = None
        for slot in self.slots if self._info.stopping else ():
            slot.recall()
            stop_at = self._stop_idempotent_at if slot.job.spec.idempotent or slot.job.spec.daemon else self._stop_at
            if stop_at is not None and stop_at <= awake:
                slot.stop(Ending.STOPPED, "its owner shut down", awake)
            elif stop_at is not None:
                until_stop = earliest(until_stop, stop_at - awake)
        return earliest(until_stop, self.lease.enforce(), self.slots.supervise(awake, self._clock.wall() + self._skew))

    def _decide(self, work: Work, awake: Millis, elapsed: Millis) -> tuple[list[Claim], bool]:
        work.stuck = self.slots.stuck.values()
        outlook = self._catch_up(work, awake, elapsed)
        revoking.stop_unauthorised(work, self.slots, awake)
        self._inbox.store_progress(work, awake)
        completion.complete_all(work, self.slots.finished)
        drains = requests.apply(work, self.slots, awake) if outlook.request is not None else []
        caught_up = self._advance(work, outlook, awake, hurried=self._purpose.draining or bool(drains))
        claimed = self._claim(work, awake) if caught_up else []
        if not self._info.temporary:
            self._retention.prune(work)
        others_busy = self._plan(work, outlook).lease_until is not None
        self._publish(work)
        self.lease.keep_lease(work, awake, needed=bool(claimed or self.slots.active))
        idle = not (claimed or self.slots.active or work.again or (others_busy and not self._info.temporary))
        if idle and not self._info.temporary and self._ends_at is None and (not self._info.stopping or work.stuck):
            for request in drains:
                meta.remove_request(work.db, request)
        if any(job.spec.extension for job, _, _ in claimed):
            work.wake_by(next_expiry(self._catalog.settings, work.now))
        work.counted[counters.WAKEUPS] += bool(work.woken_for)
        counters.add(work.db, work.owner, work.counted)  # last, so that its rows are locked only for the commit
        return claimed, idle

    def _catch_up(self, work: Work, awake: Millis, elapsed: Millis) -> Outlook:
        """Bring memory and store into line: definitions, settings, the clock, and owners that have died."""
        db, read_by, first = work.db, self._clock.elapsed(), self._declared is None
        if self._around.host.declared is not self._declared:
            self._declare(work)
        if first:
            work.grants.arrive(work)
        outlook = meta.outlook(db, self.lease.id)
        joined = self.lease.attend(work, self._info, outlook.member, awake)
        if outlook.revision != self._catalog.revision:
            self._reload(work, outlook.revision)
        lapsed = outlook.lease_until is not None and outlook.lease_until <= work.now
        if joined or lapsed:
            recovery.recover(work, self.lease.dead(work))
        moved = self._jumps.observe(work, elapsed, read_by, outlook.newest_run or 0)
        if first:
            self._arrive(work)
        if self._unsure:
            in_hand = {attempt.run for finished in self.slots.finished for attempt in finished.attempts}
            recovery.release_strays(work, in_hand.union(*(slot.open for slot in self.slots)))
        if self._watches.store_signs(work) or moved or joined or lapsed:
            outlook = meta.outlook(db, work.owner)
        return outlook

    def _declare(self, work: Work) -> None:
        host, db = self._around.host, work.db
        host.require_own(db)
        declared, peers = host.declared, self._store.living(db, meta.owners(db)) if db.shared else []
        for spec in declared.values():
            # In a rolling deploy, old code that restarts must not undo what the new has declared.
            if all(max(peer.info.handlers.get(spec.name, [0])) <= spec.version for peer in peers):
                define(db, spec, work.now, work.random)
        db.notify_others()
        self._info = replace(self._info, handlers=host.versions())
        work.afterwards.append(lambda: setattr(self, "_declared", declared))

    def _reload(self, work: Work, revision: int) -> None:
        self._removed += (job.id for job in self._catalog.load(work.db, revision) if job.removal)
        for slot in self.slots:  # a reservation was decided under the old facts
            slot.recall()
        self._around.sensors.forget()  # the anonymous route may be another now
        self._inbox.unloadable.forgive_all()  # so that `resume` gives a handler that would not load another try
        if self._catalog.grants:
            self._info = replace(self._info, unconfined=work.grants.unconfined())
        if not self._info.temporary:
            self._watches.choose(work, self._around.device)

    def _arrive(self, work: Work) -> None:
        if self._purpose.import_path:
            work.db.exclusive()
            meta.set_import_path(work.db, self._purpose.import_path)
        if not self._info.temporary and self._ends_at is None:  # or each headless run would fire them
            triggers.fire_at_start(work)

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
                triggers.fire_due(work)
            if hurried and outlook.opens_at is not None and not self.slots.active:
                triggers.end_bursts(work)
        # Completions and requests may have made a run due or late since the outlook was taken.
        if (outlook.due_at is not None and outlook.due_at <= now) or outlook.request is not None:
            work.woken_for += ((job, False) for job in set(pending.promote_due(db, now, BATCH)))
        retrying = any(attempt.expires_at for finished in self.slots.finished for attempt in finished.attempts)
        may_be_late = retrying or (outlook.deadline is not None and outlook.deadline <= now)
        late = pending.past_deadline(db, now, BATCH) if may_be_late else []
        for run in late:
            completion.expire(work, run)
        work.again |= len(late) == BATCH
        work.advanced |= bool(late or work.woken_for)
        return len(late) < BATCH

    def _claim(self, work: Work, awake: Millis) -> list[Claim]:
        if self.lease.winding_up:
            return []
        lanes = self._lanes(work.db)
        if strays := {lane.job_id for lane in lanes if work.job(lane.job_id).removal} - set(self._removed):
            self._removed += strays  # released or enqueued while their job was being removed
            work.look_again_soon()
        if not self._sensing.ready_for(work, lanes):
            work.again = True
            return []
        if self._catalog.settings.overrides:
            self._sensing.drop_lapsed_overrides(work)
        stuck = list(work.stuck)
        if (retry_in := self._inbox.unloadable.forgive(awake)) is not None:
            work.wake_by(work.now + retry_in)
        if stuck != self._info.stuck or self._inbox.unloadable.problems != self._info.broken:
            self._info = replace(self._info, stuck=stuck, broken=dict(self._inbox.unloadable.problems))
        facts = facts_at(work.now, self._catalog.settings, self._around.sensors.sensed, self._info, self.slots.busy)
        facts.busy_for_extensions = sum(slot.job.spec.extension is not None for slot in self.slots)
        self._sensing.stop_if_unmet(facts, awake)
        return self._claimer.claim(work, lanes, facts)

    def _lanes(self, db: Connection) -> list[Lane]:
        if (only := self._purpose.only) is None:
            return claims.lanes(db)
        steps = flows.open_runs(db, only, _MOST_STEPS_SEEN)
        if len(steps) == _MOST_STEPS_SEEN:  # those may all be held
            steps += (run for flow in only for run in flows.open_runs_of_each_kind(db, flow))
        return claims.lanes_of_runs(db, {*only, *steps})

    def _plan(self, work: Work, outlook: Outlook) -> Outlook:
        if work.advanced or work.db.was_exclusive or self._unsure:  # a plain success or claim moves no time
            outlook = meta.outlook(work.db, work.owner)
        fires = not self._info.temporary and not self._info.stopping
        power = self._around.sensors.sensed.get(Signal.POWER)
        on_mains = power is not None and power.reading.value == "mains"
        self._flexible = fires and power is not None and not on_mains and outlook.opens_at != outlook.wake_at
        timed = self._planner.plan(work, outlook, on_mains) if fires else outlook.due_at
        wake_at = earliest(timed, outlook.deadline, outlook.lease_until)
        if wake_at is not None and wake_at <= work.now and work.db.shared and not work.advanced:
            work.look_again_soon()
        else:
            work.wake_by(wake_at)
        work.again |= work.wake_at is not None and work.wake_at <= work.now
        return outlook

    def _publish(self, work: Work) -> None:
        info = replace(
            self._info,
            sensed=self._around.sensors.sensed,
            followed=frozenset(self._claimer.awaited) | self._sensing.followed,
            unwatched=self._watches.problems,
            wakeups_held=self._planner.held,
        )
        self.lease.publish(work, info)

    def _start(self, claim: Claim) -> None:
        job, lane, attempts = claim
        slot = Slot(next(self.slots.ids), job, lane, attempts, self._clock.awake())
        slot.quick, slot.anonymous = self._claimer.is_quick(job), self._catalog.settings.anonymous
        batch = Batch(slot.id, job.spec, lane.version, lane.alone, attempts)
        slot.execution = self._around.runner.start(batch, self._inbox.post)
        self.slots.active[slot.id] = slot

    def _next_wait(self, work: Work) -> Millis | None:
        awake, settings = self._clock.awake(), self._catalog.settings
        wait = earliest(
            self._supervise(awake),
            self._sensing.follow(self._claimer.awaited, settings, self._flexible, work.now, awake),
            self._watches.maintain(),
            None if self._ends_at is None or self._info.stopping else max(0, self._ends_at - awake),
            self._inbox.progress_due_in(awake),
            None if work.wake_at is None else max(0, work.wake_at - work.now),
        )
        return 0 if work.again or self.slots.finished else wait
