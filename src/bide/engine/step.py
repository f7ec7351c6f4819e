"""The engine. Every way of running Bide calls `Engine.step`, and waits as long as it says."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bide.engine import completion, recovery, requests, triggers
from bide.engine.admission import Admitter
from bide.engine.catalog import Catalog
from bide.engine.claimer import Claim, Claimer
from bide.engine.clock_jumps import JumpDetector
from bide.engine.conditions import Conditions
from bide.engine.definitions import define, undo_renames
from bide.engine.inbox import Inbox
from bide.engine.lease import Lease
from bide.engine.policy import Policy
from bide.engine.ports import Limits, Purpose, Surroundings, describe_owner, with_config
from bide.engine.retention import Retention
from bide.engine.shutdown import Shutdown
from bide.engine.slots import Slot, Slots
from bide.engine.wakeups import Planner
from bide.engine.watches import Watches
from bide.engine.work import BATCH, Work
from bide.model.device import Signal
from bide.model.spec import DEFAULT_QUEUE, JobSpec
from bide.model.units import Millis
from bide.model.work import Batch
from bide.rules.admission import earliest
from bide.rules.facts import facts_at
from bide.store import claims, counters, meta, pending
from bide.store.base import Connection, Query, Store
from bide.store.meta import Outlook

GATHER: Millis = 1


class Step(NamedTuple):
    wait: Millis | None  # The next step is needed after this long, unless something notifies the owner first.
    idle: bool  # Nothing is running, and nothing may start now.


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
        self._policies, self._limits = around.policies, limits
        self._catalog = Catalog(around.device, self._policies)
        self._admitter = Admitter(limits.max_pending, self._policies)
        self.inbox: Inbox = heir_to.inbox if heir_to else Inbox(Slots(), notify)
        self.inbox.reopen()
        self.slots = self.inbox.slots
        self.lease = Lease(store, self.slots, around.clock, limits.lease)
        self._claimer = Claimer(purpose.only)
        self._jumps, self._retention, self._planner = (
            JumpDetector(purpose.only is not None),
            Retention(limits),
            Planner(limits.wakeups),
        )
        self._conditions = Conditions(around.sensors, self.slots, around.device, notify)
        self._watches = Watches(around.files, around.clock, notify)
        self._shutdown = Shutdown(self.slots, purpose.lifespan, around.clock.awake())
        self._info = describe_owner(around.device, limits, purpose, around.presence)
        self._skew = 0
        self._declared: Mapping[str, JobSpec] | None = None
        self._removed: deque[int] = deque()
        self._unsure = False  # The last step failed, and may or may not have committed.
        self._flexible = False

    def step(self) -> Step:
        """Complete what has ended, fire what is due and start what may. Safe to call again if it raises."""
        awake = self._clock.awake()
        self._info = self._shutdown.describe(self._info, awake)
        self._take_reports(awake)
        self._supervise(awake)
        self.inbox.commits.apply(self._store, self._work, self._around.host, self._clock)
        work, claimed, idle = self._transact(awake)
        self.slots.finished.clear()
        for claim in claimed:
            self._start(claim)
        for action in work.afterwards:
            action()
        wait = self._next_wait(work)
        return Step(wait, idle and wait != 0)

    def _transact(self, awake: Millis) -> tuple[Work, list[Claim], bool]:
        work, elapsed = None, self._clock.elapsed()
        try:
            with self._store.step(self._first_queries) as db:
                work = self._work(db)
                claimed, idle = self._decide(work, awake, elapsed)
        except BaseException:
            self.inbox.commits.note_outage()
            if work is not None:  # Memory may now hold what the store does not.
                self._unsure, self._catalog = True, Catalog(self._around.device, self._policies)
                self.lease.doubt()
            raise
        self._unsure, self._skew = False, work.skew
        return work, claimed, idle

    def _first_queries(self, db: Connection) -> list[Query]:
        return [meta.outlook_query(self.lease.id), *self._claimer.first_queries(db)]

    def _decide(self, work: Work, awake: Millis, elapsed: Millis) -> tuple[list[Claim], bool]:
        """The stages of a step, all in its one transaction."""
        outlook = self._catch_up(work, awake, elapsed)
        for policy in self._policies[Policy.on_step]:
            policy.on_step(work, self.slots, awake)
        self.inbox.store_progress(work, awake)
        completion.complete_all(work, self.slots.finished)
        drains = requests.apply(work, self.slots, awake) if outlook.request is not None else []
        caught_up = self._advance(work, outlook, awake, hurried=self._purpose.draining or bool(drains))
        claimed = self._claim(work, awake) if caught_up else []
        if not self._info.temporary:
            self._retention.prune(work)
        outlook = self._plan(work, outlook)
        self._publish(work)
        self.lease.keep_lease(work, awake, needed=bool(claimed or self.slots.active))
        idle = not (claimed or self.slots.active or work.again or self._others_are_busy(work, outlook))
        if idle:
            self._answer_drains(work, drains)
        elif self._purpose.draining and outlook.lease_until is not None and not self.slots.active:
            work.look_again_soon()  # The others say that they have finished only after a while.
        self._claimer.note_changes(work)
        for policy in self._policies[Policy.on_step_end]:
            policy.on_step_end(work, busy=bool(claimed or self.slots.active))
        work.counted[counters.WAKEUPS] += bool(work.woken_for)
        counters.add(work.db, work.owner, work.counted)  # It comes last, so that its rows are locked only briefly.
        return claimed, idle

    @property
    def stopping(self) -> bool:
        return self._shutdown.begun

    def expects_more(self) -> bool:
        """Whether attempts are about to end that could share the next step, and its sync, with those that have."""
        if not 0 < self.inbox.reports < len(self.slots.active):
            return False
        reports = self.inbox.reports
        return self.slots.count_quick_since(self._clock.awake() - GATHER, reports + 1) > reports

    def stop(self, grace: Millis | None) -> None:
        """Claim nothing more, and after `grace` stop what is still running.

        With no `grace`, only idempotent attempts are stopped, since stopping any other would leave its run unknown.
        """
        self._shutdown.begin(grace, self._clock.awake())

    def leave(self) -> None:
        """Sign off. With attempts not completed, the record stays for the next owner to recover."""
        if not (self.slots.active or self.slots.finished or self._unsure):
            self.lease.leave()

    def close(self) -> None:
        for slot in self.slots:
            slot.execution.stop()
            slot.execution.kill()
        self.inbox.close()
        self._around.runner.close()
        self._watches.close()
        self._conditions.close()

    def _work(self, db: Connection) -> Work:
        return Work(db, self._catalog, self._admitter, self._around.random, self._clock.wall())

    def _take_reports(self, awake: Millis) -> None:
        for slot in self.inbox.sort(awake):
            self._claimer.pace.note(slot, awake)
            self._retention.note(slot.job.id, slot.size)

    def _supervise(self, awake: Millis) -> Millis | None:
        return earliest(
            self._shutdown.enforce(awake),
            self.lease.enforce(),
            self.slots.supervise(awake, self._clock.wall() + self._skew),
        )

    def _others_are_busy(self, work: Work, outlook: Outlook) -> bool:
        """Whether other owners are running anything that could lead to more work in this one's queues."""
        if outlook.lease_until is None or self._info.temporary:
            return False
        return not self._info.queues or any(
            (named or work.job(job).spec.queue or DEFAULT_QUEUE) in self._info.queues
            for _, job, named in claims.in_hand(work.db)
        )

    def _answer_drains(self, work: Work, drains: list[int]) -> None:
        """An owner that is about to leave lets the clients that wait take over, and do what is left themselves."""
        leaving = self._purpose.lifespan is not None or (self._info.stopping and not self.slots.stuck)
        if not self._info.temporary and not leaving:
            for request in drains:
                meta.remove_request(work.db, request)

    def _catch_up(self, work: Work, awake: Millis, elapsed: Millis) -> Outlook:
        """Bring memory and store into line: definitions, settings, the clock, and owners that have died."""
        db, read_by, first = work.db, self._clock.elapsed(), self._declared is None
        if self._around.host.declared is not self._declared:
            self._declare(work)
        if first:
            for policy in self._policies[Policy.on_start]:
                policy.on_start(work)
        outlook = meta.outlook(db, self.lease.id)
        joined = self.lease.attend(work, self._info, outlook.member, awake)
        if outlook.revision != self._catalog.revision:
            self._reload(work, outlook.revision)
        lapsed = outlook.lease_until is not None and outlook.lease_until <= work.now
        if joined or lapsed or self.lease.may_have_company:
            recovery.recover(work, self.lease.dead(work, self._info.presence))
        work.stuck = [*self.slots.stuck.values(), *self.lease.others_stuck]
        moved = self._jumps.observe(work, elapsed, read_by, outlook.newest_run or 0)
        work.changed_everything |= moved
        if first:
            self._arrive(work)
        if self._unsure:
            ended = [attempt for finished in self.slots.finished for attempt in finished.attempts]
            recovery.release_strays(work, ended + [attempt for slot in self.slots for attempt in slot.open.values()])
        if self._watches.store_signs(work) or moved or joined or lapsed:
            outlook = meta.outlook(db, work.owner)
        return outlook

    def _declare(self, work: Work) -> None:
        host, db = self._around.host, work.db
        host.require_own(db)
        declared, peers = host.declared, self._store.living(db, meta.owners(db)) if db.shared else []
        superseded = undo_renames(db, declared, {name for peer in peers for name in peer.info.handlers})
        for spec in (spec for name, spec in declared.items() if name not in superseded):
            # In a rolling deploy, old code that restarts must not undo what the new has declared.
            if all(max(peer.info.handlers.get(spec.name, [0])) <= spec.version for peer in peers):
                define(db, spec, work.now, work.random)
        db.notify_others()
        self._info = replace(self._info, handlers=host.versions())
        work.afterwards.append(lambda: setattr(self, "_declared", declared))

    def _reload(self, work: Work, revision: int) -> None:
        changed, everything = self._catalog.load(work.db, revision)
        self._removed += (job.id for job in changed if job.removal)
        work.changed_jobs.update(job.id for job in changed)
        work.changed_everything |= everything
        for slot in self.slots:
            slot.recall()  # Its reservations were decided under the old facts.
            self._conditions.guard(slot, self._catalog)
        if everything:
            self._around.sensors.forget()  # A sensor may go by the settings.
            self._resize()
        self.inbox.unloadable.forgive_all()  # This is how `resume` gives such a handler another try.
        self._info = replace(self._info, unreadable=dict(self._catalog.unreadable))
        for policy in self._policies[Policy.on_jobs_changed]:
            policy.on_jobs_changed(work, changed)
        for policy in self._policies[Policy.describe_owner]:
            self._info = policy.describe_owner(self._info)
        if not self._info.temporary:
            self._watches.choose(work, self._around.device)

    def _resize(self) -> None:
        limits = with_config(self._limits, self._catalog.settings.config)
        sized = describe_owner(self._around.device, limits, self._purpose)
        self._info = replace(self._info, concurrency=sized.concurrency, command_concurrency=sized.command_concurrency)

    def _arrive(self, work: Work) -> None:
        if self._purpose.import_path:
            work.db.exclusive()
            meta.set_import_path(work.db, self._purpose.import_path)
        # A headless owner starts many times a day, and nobody means those by a trigger at start.
        if not self._info.temporary and self._purpose.lifespan is None:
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
        self._note_troubles(work, awake)
        facts = facts_at(
            work.now, self._catalog.settings, self._around.sensors.sensed, self._info, self.slots.busy.copy()
        )
        # Runs may have been released or enqueued while their job was being removed.
        if strays := self._claimer.refresh(work, facts) - set(self._removed):
            self._removed += strays
            work.look_again_soon()
        if not self._conditions.are_fresh(work, self._claimer.ready.signals_needed):
            work.again = True
            return []
        self._conditions.drop_lapsed_overrides(work)
        self._conditions.stop_if_unmet(self._catalog, facts, awake)
        return self._claimer.claim(work, facts)

    def _note_troubles(self, work: Work, awake: Millis) -> None:
        stuck, unloadable = list(self.slots.stuck.values()), self.inbox.unloadable
        if (retry_in := unloadable.forgive(awake)) is not None:
            work.wake_by(work.now + retry_in)
        if stuck != self._info.stuck or unloadable.problems != self._info.broken:
            self._info = replace(self._info, stuck=stuck, broken=dict(unloadable.problems))

    def _plan(self, work: Work, outlook: Outlook) -> Outlook:
        if work.advanced or work.db.was_exclusive or self._unsure:  # A plain success or claim moves no time.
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
            followed=self._conditions.followed | self._claimer.ready.signals_awaited,
            unwatched=self._watches.problems,
            wakeups_held=self._planner.held,
        )
        self.lease.publish(work, info)

    def _start(self, claim: Claim) -> None:
        job, lane, attempts, load_keys = claim
        slot = Slot(next(self.slots.ids), job, lane, attempts, self._clock.awake(), load_keys)
        slot.quick = self._claimer.pace.is_quick(job)
        batch = Batch(slot.id, job.spec, lane.version, lane.alone, attempts, forced=lane.origin.forced)
        slot.execution = self._around.runner.start(batch, self.inbox.post)
        self.slots.fill(slot)
        self._conditions.guard(slot, self._catalog)

    def _next_wait(self, work: Work) -> Millis | None:
        awake, settings = self._clock.awake(), self._catalog.settings
        wait = earliest(
            self._supervise(awake),
            self._conditions.follow(self._claimer.ready.signals_awaited, settings, self._flexible, work.now, awake),
            self._watches.maintain(),
            self.inbox.commits.due_in(awake),
            self.inbox.progress_due_in(awake),
            None if work.wake_at is None else max(0, work.wake_at - work.now),
        )
        return 0 if work.again or self.slots.finished else wait
