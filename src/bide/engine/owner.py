"""The owner's loop: stand by until the store is ours, then step and wait, in a thread of its own."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from bide.engine.step import GATHER, Engine, Step
from bide.engine.work import log
from bide.model.errors import StoreBusy, StoreError
from bide.model.units import MINUTE, SECOND, Millis
from bide.rules.admission import earliest
from bide.store.base import Ownership, Stop, Store
from bide.system.interruptible import InterruptibleEvent

Notify = Callable[[], None]
Goal = Callable[[Step | None], bool]
"""Whether the caller has what it came for. It is given each step, or None when another owner has made a change."""

_LONGEST_RETRY = SECOND
_SILENT_PATIENCE = 3.0
_LONGEST_WAIT = 24 * 60 * MINUTE


class _Notifier:
    """Any thread or signal handler may notify the owner through it."""

    def __init__(self) -> None:
        self._pending: SimpleQueue[None] = SimpleQueue()

    def notify(self) -> None:
        self._pending.put(None)

    def wait(self, longest: Millis | None) -> None:
        with suppress(Empty):
            if longest != 0:
                self._pending.get(timeout=None if longest is None else min(longest, _LONGEST_WAIT) / 1000)
            for _ in range(self._pending.qsize()):
                self._pending.get_nowait()


class _Inheritance(NamedTuple):
    engine: Engine
    ownership: Ownership
    notifier: _Notifier
    temporary: bool  # The ownership is only a temporary owner's.


class Owner:
    def __init__(
        self,
        store: Store,
        build: Callable[[Ownership, Notify, Engine | None], Engine],
        watch_clock: Callable[[Notify], Stop | None],
        goal: Goal | None,
        notifies_service: bool = True,
        previous: "Owner | None" = None,
        temporary: bool = False,
    ) -> None:
        """If this process's `previous` owner keeps the store only for its stuck threads, this one takes both over."""
        self._notifies_service = notifies_service
        self._store, self._build, self._watch_clock, self._goal = store, build, watch_clock, goal
        self._lingering: Engine | None = None
        self._bequeathed, self._leaving = False, threading.Lock()
        inheritance = previous.bequeath(store, temporary) if previous else None
        self._temporary = inheritance.temporary if inheritance else temporary
        self._inherited = inheritance.engine if inheritance else None
        if inheritance:
            self._ownership: Ownership = inheritance.ownership
            self._notifier: _Notifier = inheritance.notifier
        else:
            self._ownership = store.temporary_ownership() if temporary else store.ownership()
            self._notifier = _Notifier()
        self._thread = threading.Thread(target=self._run, name="bide-owner", daemon=True)
        self._stopping = self._hurried = False
        self._grace: Millis | None = None
        self._pid = os.getpid()
        self._error: BaseException | None = None
        self._done = InterruptibleEvent()
        self._started = threading.Event()
        self.standing_by = not self._ownership.take()

    @property
    def lingers(self) -> bool:
        return self._lingering is not None

    def start(self) -> None:
        """Return once the owner has made its first step, or is standing by."""
        self._thread.start()
        self._started.wait()

    def stop(self, grace: Millis | None) -> None:
        """With no `grace`, attempts that are not idempotent are waited for."""
        self._grace = earliest(self._grace, grace)
        self._stopping = True
        self._notifier.notify()

    def hurry(self) -> None:
        """Once it is stopping, it is not to wait for idempotent attempts."""
        self._hurried = True

    def notify(self) -> None:
        self._notifier.notify()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for the owner to finish, and raise what ended it, if that was an error."""
        if os.getpid() != self._pid:  # A forked child has no such thread, and nothing to wait for.
            return True
        done = self._done.wait(seconds)
        if done and self._error:
            raise self._error
        return done

    def bequeath(self, store: Store, to_temporary: bool) -> _Inheritance | None:
        """End this owner if it only lingers, and hand what it holds to the next owner of that store."""
        # A temporary owner's right is not enough for an owner that is to run everything.
        if store is not self._store or (self._temporary and not to_temporary):
            return None
        if not self._thread.is_alive():  # A forked child has no such thread.
            return None
        with self._leaving:
            engine, self._lingering = self._lingering, None
            self._bequeathed |= engine is not None
        if engine:
            self._notifier.notify()
            self._thread.join()
        return _Inheritance(engine, self._ownership, self._notifier, self._temporary) if engine else None

    def _run(self) -> None:
        try:
            if not self.standing_by or self._stand_by():
                self._own()
        except BaseException as error:
            if self._started.is_set() and self._goal is None:
                log.error("the owner has stopped: %s", error)
            self._error = error
        finally:
            with self._leaving:
                self._lingering = None
            if not self._bequeathed:
                self._ownership.release()
            # The service must see to what this owner leaves undone.
            if self._notifies_service and not self.standing_by:
                self._ownership.notify_service()
            with suppress(OSError):  # The store's folder may be gone.
                self._ownership.notify_followers()  # They learn that the store has no owner now.
            self._done.set()
            self._started.set()

    def _stand_by(self) -> bool:
        def taken() -> None:
            self.standing_by = False
            self._notifier.notify()

        with ExitStack() as stack:
            if self._goal:
                stack.callback(self._store.follow(self._notifier.notify))
            self._ownership.stand_by(taken)
            self._started.set()
            while not self._stopping and not self._reached(None):
                if not self.standing_by:
                    return True
                self._notifier.wait(None)
        return False

    def _own(self) -> None:
        with ExitStack() as stack:
            engine = self._build(self._ownership, self._notifier.notify, self._inherited)
            stack.callback(engine.close)
            if not self._inherited:
                self._ownership.listen(
                    self._notifier.notify
                )  # Listening begins before the first step, so that no notification is missed.
            if self._notifies_service:  # Clients now notify only us, so the service must watch for our death.
                self._ownership.notify_service()
            stop_watching = self._watch_clock(self._notifier.notify)
            if stop_watching:
                stack.callback(stop_watching)
            if self._store.shared:
                stack.callback(engine.lease.keep_watch())
            self._loop(engine, told_of_sleep=stop_watching is not None)
            with suppress(StoreError):
                engine.leave()

    def _loop(self, engine: Engine, told_of_sleep: bool) -> None:
        while step := self._step_patiently(engine):
            self._started.set()
            self._ownership.notify_followers()
            if engine.stopping and not engine.slots.active and not engine.slots.finished:
                if not engine.slots.stuck or self._bequeathed:
                    return
                if not self._done.is_set():  # The caller may go on, but the lock stays until those threads have ended.
                    self._lingering = engine
                    self._done.set()
            elif not engine.stopping and self._reached(step):
                self.stop(_LONGEST_WAIT)
            # Without word of a resume, a wait that does not count sleep must be checked now and then.
            self._notifier.wait(step.wait if told_of_sleep or step.wait is None else min(step.wait, MINUTE))
            while engine.expects_more():
                self._notifier.wait(GATHER)

    def _reached(self, step: Step | None) -> bool:
        try:
            return self._goal is not None and self._goal(step)
        except StoreBusy:
            self._notifier.notify()
        except Exception as error:
            # The error may be the caller's own, and attempts must not be left running with no owner.
            self._error, self._goal = error, None
            self.stop(0)
        return False

    def _step_patiently(self, engine: Engine) -> Step | None:
        """Wait out a store that is locked, full or down. None if the owner is to stop, and has waited long enough."""
        began, complaint, give_up_at = time.monotonic(), None, None
        while True:
            if self._stopping:
                engine.stop(self._grace)
                engine.slots.hurried = self._hurried
            self._ownership.give_way()
            try:
                step = engine.step()
            except StoreError as error:
                busy, now = isinstance(error, StoreBusy), time.monotonic()
                if not busy and (self._goal or not self._started.is_set()):  # A caller is still there to be told.
                    raise
                if complaint is None and (not busy or now - began > _SILENT_PATIENCE):
                    log.warning("waiting for the store: %s", complaint := str(error))
                if engine.stopping and not engine.slots.active:
                    give_up_at = give_up_at or now + (_SILENT_PATIENCE if engine.slots.finished else 0)
                    if now >= give_up_at:
                        return None  # The next owner will recover what could not be completed.
                self._started.set()
                self._notifier.wait(min(_LONGEST_RETRY, 20 + round((now - began) * 200)))
                continue
            if complaint:
                log.warning("the store is back")
            return step
