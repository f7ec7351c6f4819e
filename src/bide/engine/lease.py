"""This owner's record in the store and, where there are many owners, its lease.

An owner has a lease only while it holds runs, so an idle one sends no heartbeat. It renews after a quarter of the
lease: in a step, or from a thread and a connection of its own if the step is slow or fails.
If it cannot, it asks its attempts to stop at three quarters, and kills them before anyone may take them over.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.clock import Clock
from bide.model.errors import StoreError
from bide.model.records import OwnerInfo
from bide.model.states import Ending
from bide.model.units import MINUTE, SECOND, Millis
from bide.store import meta
from bide.store.base import Store, as_json

_LOST = "its owner could not renew its lease"
_LONGEST_STEP = 2 * MINUTE
"""An owner whose step hangs for longer lets its lease run out, so that another can take its runs over."""
_LOOK_AT_COMPANY = SECOND
"""Where there are no leases, nothing tells an owner that one beside it has finished a run, or died."""


class Lease:
    def __init__(self, store: Store, slots: Slots, clock: Clock, lease: Millis) -> None:
        self._store, self._slots, self._clock, self._lease = store, slots, clock, lease
        self.id: int | None = None
        # On a store with no leases, a temporary owner may work beside this one, or this may be one.
        self.may_have_company = False
        self.others_stuck: list[int] = []
        self._published: OwnerInfo | None = None
        self._renewed_at: Millis | None = None  # It is in awake time, and taken before the step that renewed the lease.
        self._until: Millis | None = None
        self._sure = True
        self._lost: set[int] = set()
        self._changed = threading.Condition()
        self._attended_at: Millis = 0

    @property
    def winding_up(self) -> bool:
        """Attempts from a lost lease are still stopping. Their runs may be ready again, and must not meet them."""
        if self._lost:
            self._lost &= self._slots.active.keys()
        return bool(self._lost)

    def doubt(self) -> None:
        """A step failed, and may or may not have committed."""
        self._published, self._sure = None, False

    def attend(self, work: Work, info: OwnerInfo, member: int | None, awake: Millis) -> bool:
        """Set `work.owner`, and return whether this owner has just joined."""
        self._attended_at = awake
        if member is not None:
            work.owner = member
            return False
        if self._slots.active:
            work.log(logging.WARNING, "this owner's lease ran out, and its runs have been taken over")
        for slot in self._slots:
            slot.stop(Ending.STOPPED, _LOST, awake)
            self._lost.add(slot.id)
        self._published = self._until = None
        work.owner = owner = meta.add_owner(work.db, info, work.now)
        if work.db.shared:  # The commit's answer may be lost, and a server gives an id out only once even so.
            self.id = owner
        else:
            work.afterwards.append(lambda: setattr(self, "id", owner))
        return True

    def dead(self, work: Work, presence: str) -> list[int]:
        db = work.db
        others = [owner for owner in meta.owners(db) if owner.id != work.owner]
        gone = self._store.gone(db, others, presence)
        if db.shared:
            return meta.lock_unleased(db, gone, work.now)
        beside = [owner for owner in others if owner.id not in gone]
        self.may_have_company = bool(presence or beside)
        self.others_stuck = [run for owner in beside for run in owner.info.stuck]
        if self.may_have_company:
            work.wake_by(work.now + _LOOK_AT_COMPANY)
        return gone

    def publish(self, work: Work, info: OwnerInfo) -> None:
        if info != self._published:
            meta.publish_owner(work.db, work.owner, as_json(info))
            self._published = info

    def keep_lease(self, work: Work, awake: Millis, needed: bool) -> None:
        """`awake` is from before the step read the store's time."""
        if not work.db.shared:
            return
        quarter, held = self._lease // 4, self._until is not None
        age = 0 if self._until is None else work.now - (self._until - self._lease)
        if needed != held or not self._sure or not 0 <= age < quarter:
            renewed_at, until, age = self._clock.awake(), work.now + self._lease, 0
            # The time that the step has taken is added, or a slow one would store a lease that has already run out.
            meta.set_lease(work.db, work.owner, until + renewed_at - awake if needed else None, self._lease)
            if needed != held or not self._sure:  # The others watch over a lease, but must first hear of it.
                work.db.notify_later()

            def remember() -> None:
                with self._changed:
                    self._until, self._renewed_at = (until, renewed_at) if needed else (None, None)
                    self._sure = True
                    if needed != held:
                        self._changed.notify_all()

            work.afterwards.append(remember)
        if needed:
            work.wake_by(work.now + quarter - age)

    def _renew_if_late(self) -> Millis | None:
        """Renew a lease that the steps have not. Returns how soon to look again."""
        renewed_at, awake = self._renewed_at, self._clock.awake()
        if renewed_at is None or self.id is None:
            return None
        if awake < renewed_at + self._lease // 3:
            return renewed_at + self._lease // 3 - awake
        if awake - self._attended_at < max(_LONGEST_STEP, 4 * self._lease):
            with suppress(StoreError):
                with self._store.step() as db:
                    still_ours = meta.renew_lease(db, self.id, db.now() + self._lease)
                with self._changed:
                    if still_ours and self._renewed_at is not None:
                        self._renewed_at = max(self._renewed_at, awake)
        return self._lease // 20

    def enforce(self) -> Millis | None:
        """Stop the attempts of a lease that is running out. Returns how soon to look again. Any thread may call it."""
        renewed_at, awake = self._renewed_at, self._clock.awake()
        if renewed_at is None:
            return None
        stop_at, kill_at = renewed_at + self._lease * 3 // 4, renewed_at + self._lease * 19 // 20
        if awake < stop_at:
            return stop_at - awake
        for slot in list(self._slots.active.values()):
            slot.stop(Ending.STOPPED, _LOST, awake)
            if awake >= kill_at and not slot.killed:
                slot.kill_at = awake
                slot.execution.kill()
        return kill_at - awake if awake < kill_at else None

    def keep_watch(self) -> Callable[[], None]:
        """Renew and enforce the lease, each from a thread, since a step or a renewal can hang. Returns how to stop."""
        ended = threading.Event()

        def repeat(duty: Callable[[], Millis | None]) -> None:
            while not ended.is_set():
                wait = duty()
                with self._changed:
                    if wait is None and self._renewed_at is not None:
                        wait = self._lease // 4  # It has just been taken, or ran out and may yet be renewed.
                    if not ended.is_set():
                        self._changed.wait(None if wait is None else wait / 1000)

        def end() -> None:
            with self._changed:
                ended.set()
                self._changed.notify_all()

        for duty in (self._renew_if_late, self.enforce):
            threading.Thread(target=repeat, args=(duty,), name="bide-lease", daemon=True).start()
        return end

    def leave(self) -> None:
        if self.id is not None:
            with self._store.step() as db:
                meta.remove_owner(db, self.id)
                db.notify_others()
